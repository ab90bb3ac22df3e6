"""The keys of a training config. Nothing here imports torch."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from engine.core.config.options import Options
from engine.core.config.schema import Section, checked
from engine.core.config.value_types import Choice, Integer, IntegerSet, Number, Seed, Switch
from engine.core.resources import Threads
from engine.problems.chosen_predictors import Names
from lightning_models.networks.architectures import ARCHITECTURES
from lightning_models.networks.layouts import LAYOUTS
from lightning_models.networks.outputs import OUTPUTS

Schedule = Choice[Literal["constant", "linear", "cosine"]]
Positions = Choice[Literal["learned", "rotary", "none"]]
Optimizer = Choice[Literal["adamw", "muon"]]
Accelerator = Choice[Literal["auto", "cpu", "cuda", "mps"]]
Target = Choice[Literal["sampled", "noiseless"]]
Draws = Choice[Literal["by-row", "by-batch"]]
Steps = Annotated[Integer, Field(ge=1, le=10**10)]
Size = Annotated[Integer, Field(ge=1, le=10**6)]
Increment = Annotated[Integer, Field(ge=0, le=10**6)]
Amount = Annotated[Number, Field(ge=0, le=1e30)]


def _architecture_name(name: Any) -> Any:
    """Ours may be written in any case, and a user's class keeps its own."""
    if not isinstance(name, str):
        return name
    ours = name.strip().lower().replace("_", "-")
    return ours if ours in ARCHITECTURES else name.strip()


class NetworkSettings(Section):
    architecture: Annotated[str, BeforeValidator(_architecture_name)] = Field(
        default="transformer",
        description=f"{', '.join(f'`{name}`' for name in ARCHITECTURES)}, or a class of yours",
    )
    layers: Integer = Field(default=3, ge=1, le=1000, description="Number of layers")
    width: Size = Field(default=64, description="Features in the hidden state")
    heads: Size = Field(default=4, description="A Transformer's attention heads")
    feed_forward: Size | None = Field(
        default=None,
        description="A Transformer's inner width (4 x width), or an LSTM's extra last layer",
    )
    embedding: Size | None = Field(
        default=None, description="An LSTM's input width. `width` if left out"
    )
    positions: Positions = Field(default="learned", description="A Transformer's position encoding")
    dropout: Number = Field(default=0.0, ge=0, le=0.99, description="Dropout probability")
    tokens: Choice[Literal[*LAYOUTS]] | None = Field(  # type: ignore[valid-type]
        default=None, description="Vectors: how pairs become tokens. `interleaved` if left out"
    )
    output: Choice[Literal[*OUTPUTS]] | None = Field(  # type: ignore[valid-type]
        default=None, description="Vectors: what it predicts for a label. `point` if left out"
    )
    components: Annotated[Integer, Field(ge=1, le=1024)] | None = Field(
        default=None, description="The Gaussians in a `mixture` output. 8 if left out"
    )
    bins: Annotated[Integer, Field(ge=2, le=10**4)] | None = Field(
        default=None, description="The bins of a `histogram` output. 128 if left out"
    )
    options: Options | None = Field(
        default=None, description="Arguments of your class, or keys of a Hugging Face config"
    )
    code: str | None = Field(
        default=None, description="The digest of your class. A run fills it in"
    )


class DataSettings(Section):
    length: Integer = Field(
        default=32,
        ge=2,
        le=10**5,
        description="Pairs or tokens in a sequence. Sets a Transformer's context",
    )
    batch_size: Size = Field(
        default=64, description="Sequences per step, over all devices and parts"
    )
    validation_size: Size = Field(default=2048, description="Fixed sequences to validate on")
    draws: Draws | None = Field(
        default=None,
        description="Regression: `by-row` if left out, so that a rank draws only its own rows",
    )


class TrainingSettings(Section):
    steps: Steps | None = Field(default=None, description="Optimiser steps, each on fresh data")
    epochs: Size | None = Field(
        default=None,
        description="Instead: passes over a dataset's documents, in windows of `length`",
    )
    target: Target | None = Field(
        default=None,
        description="`noiseless` has the same optimum and less noise. `sampled` if left out",
    )
    optimizer: Optimizer = Field(
        default="adamw", description="Muon needs far fewer steps at small sizes"
    )
    learning_rate: Amount = Field(default=1e-3, description="The rate at the end of the warm-up")
    schedule: Schedule = Field(
        default="linear", description="How the rate falls to 0 after the warm-up"
    )
    warmup_steps: Integer = Field(default=0, ge=0, le=10**10, description="Steps of linear warm-up")
    weight_decay: Number = Field(default=0.0, ge=0, le=1e3, description="Decoupled weight decay")
    clip: Amount = Field(default=1.0, description="Largest gradient norm, or 0 for no clipping")
    precision: Choice[Literal["auto", "float32", "bf16"]] = Field(
        default="auto", description="`auto` is bf16 for a Transformer on a GPU that has it"
    )
    validate_every: Steps = Field(
        default=500, description="Steps between metrics, and between checkpoints"
    )
    snapshots: Integer = Field(
        default=8, ge=0, le=40, description="How many weights to keep, at 1/2, 1/4, ... of the run"
    )


class CurriculumSettings(Section):
    """Garg et al.'s: inputs and sequences grow in stages, up to the problem's and `data.length`."""

    every: Steps = Field(default=2000, description="Steps in a stage")
    first_dim: Size = Field(default=5, description="Coordinates of x that are not 0 at first")
    dim_increment: Increment = Field(default=1, description="Coordinates added at each stage")
    first_length: Integer = Field(
        default=11, ge=2, le=10**5, description="Pairs in a sequence at first"
    )
    length_increment: Increment = Field(default=2, description="Pairs added at each stage")

    def at(self, step: int, dim: int, length: int) -> tuple[int, int]:
        """The coordinates and the pairs at an optimiser step."""
        stage = step // self.every
        return (
            min(self.first_dim + stage * self.dim_increment, dim),
            min(self.first_length + stage * self.length_increment, length),
        )


def _switch_or_section(value: Any) -> Any:
    """`true` and `{}` must set a key, or the merged settings would hold no trace of them."""
    if isinstance(value, Mapping):
        return value if any(v is not None for v in value.values()) else _switch_or_section(True)
    if value is None or not checked("curriculum", Switch, value):
        return None
    return {"every": CurriculumSettings().every}


Curriculum = Annotated[CurriculumSettings | None, BeforeValidator(_switch_or_section)]


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _path_or_section(value: Any) -> Any:
    return {"run": value} if isinstance(value, str | os.PathLike) else value


class DeviceSettings(Section):
    accelerator: Accelerator = Field(
        default="auto", description="`auto` is CUDA if it works, or the CPU"
    )
    count: Integer = Field(
        default=1, ge=1, le=64, description="Devices or CPU processes. Over 1 uses DDP"
    )
    threads: Threads | None = Field(
        default=None, description="CPU threads in all. `OMP_NUM_THREADS` or every core if left out"
    )
    accumulate: Size = Field(default=1, description="Parts that each device splits its batch into")
    compile: Switch = Field(default=False, description="Use `torch.compile`, for Transformers")
    ignore_launcher: Switch | None = Field(
        default=None, description="Train alone, even as one of torchrun's or srun's several tasks"
    )


class StartSettings(Section):
    run: Annotated[str, BeforeValidator(_path_text)] = Field(
        default="", description="Its directory, relative to the config's folder"
    )
    step: Steps | None = Field(default=None, description="A snapshot's step. The last if left out")
    checksum: str | None = Field(
        default=None, description="Of those weights. A run fills it in, and they must match it"
    )


class TrainSettings(Section):
    """All but the preset and the problem's own sections."""

    network: NetworkSettings = Field(default=NetworkSettings(), description="The network to train")
    data: DataSettings = Field(default=DataSettings(), description="The sizes of its data")
    training: TrainingSettings = Field(default=TrainingSettings(), description="The optimisation")
    curriculum: Curriculum = Field(
        default=None, description="Vectors: `true` for Garg et al.'s, or the keys under it"
    )
    start_from: Annotated[StartSettings | None, BeforeValidator(_path_or_section)] = Field(
        default=None, description="A run whose weights to start from, or the keys under it"
    )
    device: DeviceSettings = Field(
        default=DeviceSettings(), description="May change when a run resumes"
    )
    tensorboard: Switch = Field(
        default=False, description="Also log the metrics to `RUN_DIR/tensorboard`"
    )
    seed: Seed = Field(default=0, description="Draws the weights, the data and dropout")


class CompareSettings(Section):
    """The options of `compare`, in a sweep of training runs."""

    k: Annotated[np.ndarray, IntegerSet(0, 10**5)] | None = None
    kind: Choice[Literal["seen", "unseen", "ood"]] | None = None
    length: Size | None = None
    prompts: Annotated[Integer, Field(ge=2, le=10**8)] | None = None
    seed: Seed | None = None
    checkpoints: Switch = True
    tests: None = None  # It is read apart from the rest, and is here for the hints.
    predictors: Names | None = None


class SweptComparison(Section):
    compare: CompareSettings = CompareSettings()
    predictors: Names | None = None  # As in a sweep of `evaluate`. It means `compare.predictors`.
