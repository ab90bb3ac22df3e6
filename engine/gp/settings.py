"""The keys of a config for Gaussian processes, and its presets."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainValidator

from engine.core.config.schema import Section
from engine.core.config.value_types import Array, Choice, Integer, Number
from engine.gp.covariances import read_entries
from engine.problems.training_presets import Settings, TrainingPresets, on_a_cpu
from engine.scoring.sampled_problem import SampledConfig


def _midpoints(low: float, high: float) -> list[float]:
    return list((low + (high - low) * (np.arange(32) + 0.5) / 32).round(10).tolist())


PRESETS: dict[str, tuple[str, Settings]] = {
    "gp": ("neural processes: one RBF kernel", {}),
    "gp-matern": (
        "neural processes: one Matern-5/2 kernel",
        {"gp.kernels": [{"kind": "matern52"}]},
    ),
    "gp-tnp": (
        "Transformer neural processes: 1,024 RBF kernels",
        {
            "gp.noise": 0.02,
            "gp.kernels": [
                {"kind": "rbf", "length": _midpoints(0.1, 0.6), "scale": _midpoints(0.1, 1)}
            ],
            "length": 49,
        },
    ),
    "gp-pfn": (
        "prior-fitted networks: one RBF kernel in 5 dimensions",
        {
            "gp": {
                "dim": 5,
                "x_range": [0, 1],
                "noise": 0.01,
                "kernels": [{"kind": "rbf", "length": 0.6}],
            }
        },
    ),
}

_NETWORK: Settings = {"tokens": "paired", "output": "gaussian"}
TRAINING_PRESETS: TrainingPresets = {
    "gp-transformer": (
        "a Gaussian process, sized for a CPU",
        {
            "gp": {"dim": 1},
            "network": {"layers": 3, "width": 48, "heads": 3, "feed_forward": 96, **_NETWORK},
            "data": {"length": 32, "batch_size": 64},
            "training": on_a_cpu(18_000, 5e-3, 0.03),
        },
    ),
    "gp-lstm": (
        "a Gaussian process, sized for a CPU",
        {
            "gp": {"dim": 1},
            "network": {"architecture": "lstm", "layers": 1, "width": 128, "feed_forward": 128}
            | _NETWORK,
            "data": {"length": 32, "batch_size": 64},
            "training": on_a_cpu(12_000, 4e-3, 0.03),
        },
    ),
}


class GpSettings(Section):
    dim: Integer = Field(default=1, ge=1, le=1024, description="The dimension of x")
    x_range: Annotated[Any, Array(1, -1e6, 1e6)] = Field(
        default=[-2.0, 2.0], description="Each coordinate of x is uniform between these"
    )
    noise: Number = Field(
        default=0.05**0.5, ge=0, le=1e6, description="The standard deviation of a label's noise"
    )
    kernels: Annotated[Any, PlainValidator(read_entries)] = Field(
        default=read_entries({"kind": "rbf"}),
        description="Entries with a `kind`, and any `length`, `scale` and `weight`",
    )


class GpConfig(SampledConfig):
    preset: Choice[Literal[*PRESETS]] = Field(  # type: ignore[valid-type]
        default="gp", description="The settings to start from"
    )
    gp: GpSettings = Field(default=GpSettings(), description="A mixture of Gaussian processes")
