"""Several results of one kind as one dataset, a `grid`, and one of them back again."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from engine.core.errors import InputError
from engine.core.io.results import labelled
from engine.core.resources import check_memory

_PADDING = {"f": np.nan, "U": "", "O": ""}  # And otherwise 0, or false.
_OWN_ATTRIBUTES = ("kind", "format_version", "iclbayes_version")
_LONG_NAME = "the attributes of this point's own result, its config included, as JSON"


def gather(
    results: Sequence[xr.Dataset | None],
    sizes: Mapping[str, int],
    coordinates: xr.Dataset,
    config: Mapping[str, Any],
) -> xr.Dataset:
    """Stack results along new dimensions, the last fastest. None stands for a point without one."""
    present = [each for each in results if each is not None]
    if len(kinds := {each.attrs["kind"] for each in present}) > 1:
        raise InputError(f"results of several kinds cannot be joined: {', '.join(sorted(kinds))}")
    labels = _labels(present)
    models = {str(name): model for each in present for name, model in each.data_vars.items()}
    shapes = {n: (len(results), *(len(labels[d]) for d in m.dims)) for n, m in models.items()}
    check_memory(16 * sum(map(math.prod, shapes.values())), f"{len(results):,} results together")

    indexes = {dim: pd.Index(values) for dim, values in labels.items()}
    variables: dict[str, Any] = {}
    for name, model in models.items():
        kind = model.dtype.kind
        table = np.full(shapes[name], _PADDING.get(kind, 0), object if kind == "U" else model.dtype)
        for row, each in enumerate(results):
            if each is not None and name in each:
                places = [indexes[d].get_indexer(each.variables[d].values) for d in model.dims]
                table[(row, *np.ix_(*places))] = each.variables[name].values
        table = table.astype(str) if table.dtype == object else table
        shape = *sizes.values(), *table.shape[1:]
        variables[name] = (*sizes, *model.dims), table.reshape(shape), model.attrs
    texts = np.array([json.dumps(_attributes(each), default=_plain) for each in results])
    variables["point_attributes"] = (
        tuple(sizes),
        texts.reshape(*sizes.values()),
        {"long_name": _LONG_NAME},
    )
    grid = xr.Dataset(variables, labels).assign_coords(coordinates.coords)
    for dim in labels:
        grid[dim].attrs = next(each[dim].attrs for each in present if dim in each.dims)
    names = {str(name): each.attrs.get("long_name", name) for name, each in grid.variables.items()}
    grid.attrs["point_kind"] = next(iter(kinds), "")
    if len(references := {each.attrs.get("bayes") for each in present}) == 1 and all(references):
        grid.attrs["bayes"] = references.pop()
    return labelled(grid, "grid", config, names)


def grid_dimensions(grid: xr.Dataset) -> list[str]:
    return list(map(str, grid["point_attributes"].dims))


def by_point(result: xr.Dataset, number: Callable[[Mapping[str, Any]], float]) -> Any:
    """A number that follows from a result's attributes, or an array of each point's in a grid."""
    if "point_attributes" not in result:
        return number(result.attrs)

    def of_point(text: str) -> float:
        return number(attributes) if (attributes := json.loads(text)) else np.nan

    texts = result["point_attributes"]
    return xr.apply_ufunc(of_point, texts, vectorize=True, output_dtypes=[float])


def one_point(grid: xr.Dataset) -> xr.Dataset:
    """A grid of a single point as that point's own result, without the padding for others."""
    point = grid.squeeze(grid_dimensions(grid)).reset_coords(drop=True)
    attributes = json.loads(point["point_attributes"].item())
    if not attributes:
        raise InputError("this point has no result, since its run diverged")
    point = point.drop_vars("point_attributes")
    numbers = [name for name, each in point.items() if each.dtype.kind == "f"]
    for dim in list(point.dims):
        along = [name for name in numbers if dim in point[name].dims]
        point = point.dropna(dim, how="all", subset=along) if along else point
    return point.assign_attrs(attributes, kind=grid.attrs["point_kind"])


def _labels(results: Sequence[xr.Dataset]) -> dict[Any, np.ndarray]:
    """Every label of each dimension: numbers in order, and names as they first come."""
    labels = {}
    for dim in dict.fromkeys(dim for each in results for dim in each.dims):
        found = dict.fromkeys(v for each in results if dim in each.dims for v in each[dim].values)
        values = np.array(list(found))
        labels[dim] = np.sort(values) if values.dtype.kind in "iuf" else values
    return labels


def _attributes(result: xr.Dataset | None) -> dict[str, Any]:
    attributes = {} if result is None else result.attrs
    return {name: value for name, value in attributes.items() if name not in _OWN_ATTRIBUTES}


def _plain(value: Any) -> Any:
    return value.tolist()
