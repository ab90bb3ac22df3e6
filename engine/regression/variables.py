"""The dimensions of a regression result's variables."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from engine.regression.config.resolve import RiskConfig

COORDINATE_NAMES = {"k": "in-context examples", "component": "prior component"}


def dimensions(name: str, axes: int) -> tuple[str, ...]:
    return ("component",) if name == "limit_weight" else ("k", "component")[:axes]


def by_k(
    config: RiskConfig, arrays: Mapping[str, np.ndarray], reasons: Mapping[str, str]
) -> xr.Dataset:
    """One run's arrays as a dataset. `reasons` say why some of them hold NaN."""
    result = xr.Dataset({name: (dimensions(name, a.ndim), a) for name, a in arrays.items()})
    for name, reason in reasons.items():
        result[name].attrs["reason"] = reason
    coordinates = {"k": config.k, "component": np.arange(config.prior.components)}
    return result.assign_coords({dim: coordinates[str(dim)] for dim in result.dims})
