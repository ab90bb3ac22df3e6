"""Means over k or positions: what a reader must be told of them, and a stand-in for a lost one."""

from collections.abc import Iterable

import xarray as xr

_IS_BOUND = "is_upper_bound"


def bounded_mean(result: xr.Dataset, name: str, dim: str, new: str) -> xr.Dataset:
    """A variable's mean over a dimension, for a result that was saved without it.

    The same prompts serve every position, so the errors are correlated in an unknown way. Their
    mean is the error if they move together exactly, and otherwise it is an upper bound.
    """
    is_counted = result.get("in_means", xr.DataArray(True)) == 1
    long_name = f"{result[name].attrs.get('long_name', name)}, mean over {dim}"
    mean = xr.Dataset({new: result[name].where(is_counted).mean(dim)})
    mean[new].attrs = {"long_name": long_name}
    if f"{name}_stderr" in result:
        mean[f"{new}_stderr"] = result[f"{name}_stderr"].where(is_counted).mean(dim)
        mean[f"{new}_stderr"].attrs = {_IS_BOUND: 1}
    if f"{name}_unreliable" in result:
        mean[f"{new}_unreliable"] = ((result[f"{name}_unreliable"] == 1) & is_counted).any(dim)
    return mean


def k_left_out(result: xr.Dataset) -> list[int]:
    """The k that were scored, but that the means leave out. In a grid, at any point."""
    if not {"in_means", "gap", "k"} <= result.variables.keys():
        return []
    is_out = (result["in_means"] == 0) & result["gap"].notnull()  # A grid pads with NaN.
    others = [dim for dim in is_out.dims if dim != "k"]
    return [int(k) for k in result["k"].values[is_out.any(others).values]]


def notes_on_means(result: xr.Dataset, names: Iterable[str]) -> list[str]:
    """Clauses that must go with these means, wherever they are shown."""
    notes = []
    if left_out := k_left_out(result):
        first, last = min(left_out), max(left_out)
        span = f"k = {first}" if first == last else f"k from {first} to {last}"
        where = "at points where" if result["in_means"].ndim > 1 else "where"
        notes.append(f"means leave out {span}, {where} the query is 0")
    errors = (result[f"{name}_stderr"] for name in names if f"{name}_stderr" in result)
    if any(_IS_BOUND in each.attrs for each in errors):
        notes.append("the means' errors are upper bounds, as the result was saved without them")
    return notes
