"""The slice of a result that a plot shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.schema import checked
from engine.core.config.value_types import Integer, Number
from engine.core.errors import InputError, quoted, unknown


def with_dimensions(result: xr.Dataset, dims: Sequence[str]) -> xr.Dataset:
    """A dimension that the user has indexed away comes back, with one value."""
    return result.expand_dims([d for d in dims if d in result.coords and d not in result.dims])


def selected(result: xr.Dataset, select: Mapping[str, Any]) -> xr.Dataset:
    """Keep the entries of each named coordinate that have the given value."""
    for name, wanted in select.items():
        positions = _positions(result, name, wanted)
        result = result.isel({result[name].dims[0]: positions})
    return result


def with_predictors(result: xr.Dataset, wanted: str | Sequence[str]) -> xr.Dataset:
    if "predictor" not in result.dims:
        raise InputError("predictors: this result has none to choose from")
    known = result["predictor"].values.tolist()
    if isinstance(wanted, str):
        wanted = [wanted] if wanted in known else [name.strip() for name in wanted.split(",")]
    for name in wanted or [""]:
        if name not in known:
            raise InputError(f"predictors: {unknown('predictor', name, known)}")
    return result.sel(predictor=list(dict.fromkeys(wanted))).assign_attrs(predictors_chosen=1)


def _positions(result: xr.Dataset, name: str, wanted: Any) -> np.ndarray:
    names = [str(each) for each, values in result.coords.items() if values.ndim == 1]
    names += [str(dim) for dim in result.dims if dim not in names]
    if name not in names:
        raise InputError("select: " + unknown("dimension", name, names))
    values = result[name].values
    place = f"select: {name}"
    if values.dtype.kind in "iu":
        matches = values.astype(object) == checked(place, Integer, wanted)
    elif values.dtype.kind == "f":
        number = checked(place, Number, wanted)
        matches = values == number
        if not matches.any():  # A value as it was printed, to six digits.
            matches = np.isclose(values, number, rtol=1e-5, atol=0)
        if len(near := np.unique(values[matches])) > 1:
            raise InputError(f"{place}: {wanted} could be any of {quoted(near.tolist())}")
    else:
        matches = values.astype(str) == str(wanted).strip()
    if not matches.any():
        raise InputError(f"{place} has no {quoted(wanted)}; it has {quoted(values.tolist())}")
    return np.flatnonzero(matches)


def without_joined_dimensions(result: xr.Dataset, own: Sequence[str]) -> xr.Dataset:
    """Drop dimensions that the user added, which must have one value."""
    for dim in result.dims:
        if dim in result.indexes and not result.indexes[dim].is_unique:
            raise InputError(f"the result repeats values of {dim}; rename or drop the repeats")
        if dim not in own and result.sizes[dim] > 1:
            example = {str(dim): result[dim].values.tolist()[0]}
            raise InputError(
                f"a plot of this kind has no place for the dimension {dim!r}; choose one value "
                f"with select={example}, or --select {dim}=VALUE"
            )
    joined = [dim for dim in result.dims if dim not in own]
    return result.squeeze(joined, drop=True)
