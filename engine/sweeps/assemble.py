"""Assembling a sweep's result from the saved pieces of its points."""

import json
from collections import Counter, defaultdict
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.layers import ConfigLayer
from engine.core.config.value_types import integer_set_setting
from engine.core.io.results import labelled
from engine.core.moments import Moments, combine
from engine.regression.config.resolve import DEFAULT_PRESET
from engine.regression.risk.estimate import Estimate, diagnostic_flags, result_arrays
from engine.regression.risk.run import LONG_NAMES
from engine.regression.variables import dimensions
from engine.sweeps.points import Points
from engine.sweeps.shards import Piece, Shards


def assemble(points: Points, shards: Shards) -> xr.Dataset:
    """Build the sweep's dataset. Points with fewer components, or other k, are padded with NaN."""
    grid, sizes = points.grid, {"k": len(points.k), "component": points.components}
    tables: dict[str, np.ndarray] = {}
    reasons: dict[str, set[str]] = defaultdict(set)
    cpus: Counter[str] = Counter()
    for point in range(len(grid)):
        piece = _whole_point(points, point, shards)
        rows = points.k.searchsorted(points.config(point).k) if points.k_varies else slice(None)
        # A shard from an earlier release lacks the diagnostics' flags.
        for name, array in (piece.arrays | diagnostic_flags(piece.arrays)).items():
            dims = dimensions(name, array.ndim)
            if name not in tables:
                padding = np.nan if array.dtype.kind == "f" else 0
                shape = len(grid), *(sizes[dim] for dim in dims)
                tables[name] = np.full(shape, padding, array.dtype)
            place = (rows if dim == "k" else slice(array.shape[-1]) for dim in dims)
            tables[name][(point, *place)] = array
        for name, reason in piece.reasons.items():
            reasons[name].add(reason)
        cpus[piece.cpu] += 1

    coordinates, long_names = grid.coordinates()
    result = xr.Dataset(coords={**coordinates, "k": points.k})
    for name, table in tables.items():
        if name not in coordinates:  # A swept `prompts` is already a coordinate.
            dims = grid.dims + dimensions(name, table.ndim - 1)
            note = {"reason": "; or ".join(sorted(reasons[name]))} if name in reasons else {}
            result[name] = dims, table.reshape(grid.shape + table.shape[1:]), note
    if "component" in result.dims:
        result.coords["component"] = np.arange(points.components)
    result.attrs["cpus"] = json.dumps(cpus, sort_keys=True)
    return labelled(result, "sweep", _settings(points), {**LONG_NAMES, **long_names})


def _whole_point(points: Points, point: int, shards: Shards) -> Piece:
    units = points.units_of(point)
    if units[0].chunks is None:
        return shards.read(units[0].key)
    cpus = set()

    def part(key: bytes) -> Moments:
        piece = shards.read(key)
        cpus.add(piece.cpu)
        return Moments(int(piece.arrays.pop("size")), **piece.arrays)

    moments = combine(part(unit.key) for unit in units)
    config = points.config(point)
    return Piece(
        *result_arrays(config, Estimate.plain(config, moments)), " and ".join(sorted(cpus))
    )


def _settings(points: Points) -> dict[str, Any]:
    """The config that reruns the sweep, with the defaults that all points share written out."""
    given, first = points.grid.base.values, points.first
    shared = {k: v for k, v in first.settings().items() if k not in ("prior", "task", "k")}
    given = {
        k: v
        for k, v in given.items()
        if k in shared or k not in ("prompts", "precision", "tolerance", "max_prompts")
    }
    if "prior.mu" not in given:
        shared["prior.preset"] = DEFAULT_PRESET
    values = {**shared, **given} | ({} if points.k_varies else {"k": integer_set_setting(points.k)})
    return {**ConfigLayer(values).as_config(), "sweep": points.grid.section()}
