"""Converting users' arrays to NumPy, whichever library made them."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from engine.core.errors import InputError, quoted
from engine.core.io.frames import COORDINATE, WEIGHT, doubt_about_columns, with_names_as_index

_MEMBERS = ("component", "chain", "chains", "urn", "urns", "member", "members")


def to_numpy(values: Any) -> Any:
    """Turn tensors and arrays into NumPy's, also inside lists. Anything else is left as it is.

    Masked entries become NaN, which every caller refuses.
    """
    if isinstance(values, list | tuple):
        return [
            item if type(item) in (float, int) or isinstance(item, str) else to_numpy(item)
            for item in values
        ]
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return (tensor.double() if tensor.is_floating_point() else tensor).numpy()
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        return np.where(values.mask, np.nan, values.data)
    return np.asarray(values) if hasattr(values, "__array__") else values


def as_floats(name: str, values: Any) -> np.ndarray:
    """A float64 array from a list, an array or a tensor on any device."""
    try:
        array = np.asarray(to_numpy(values))
        if np.iscomplexobj(array):
            raise TypeError("complex values")
        return np.asarray(array, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: expected a rectangular array of real numbers: {error}") from None


def in_axis_order(array: xr.DataArray, last: tuple[str, ...] = ("from", "to")) -> xr.DataArray:
    """Components or members first, and any dimension named in `last` at its place from the end."""
    places = {
        name: at for at, name in enumerate(last, array.ndim - len(last)) if name in array.dims
    }
    order = sorted(
        (dim for dim in array.dims if dim not in places), key=lambda d: d not in _MEMBERS
    )
    for name, at in places.items():
        order.insert(max(at, 0), name)
    return array.transpose(*order)


def by_coordinate_name(values: Any, prefix: str) -> Any:
    """Order a data frame's columns, or a series, by names such as x1, x2 and x3.

    Other columns are left out, as they are from a prompt table. Without such names, or for
    anything but a frame, a series or a list of them, the order stays as it is. A frame of centres
    also loses its row names.
    """
    if isinstance(values, list | tuple):
        return [by_coordinate_name(item, prefix) for item in values]
    if hasattr(values, "coords") and values.ndim and values.dims[-1] in values.coords:  # xarray
        names = values[values.dims[-1]].values
        return values.values[..., by_coordinate_name(pd.Series(range(len(names)), names), prefix)]
    if isinstance(values, pd.DataFrame) and prefix != "x":
        values = _as_centres(values, prefix)
    is_series = hasattr(values, "iloc") and values.ndim == 1
    labels = values.index if is_series else getattr(values, "column_names", None)
    labels = getattr(values, "columns", ()) if labels is None else labels
    found = [(match, label) for label in labels if (match := COORDINATE.fullmatch(str(label)))]
    for wanted in (prefix, "x"):
        if named := sorted((int(m[2]), label) for m, label in found if m[1].lower() == wanted):
            numbers, ordered = map(list, zip(*named, strict=True))
            if numbers not in (list(range(len(named))), list(range(1, len(named) + 1))):
                raise InputError(
                    f"found columns {quoted(ordered)}; expected {wanted}1, {wanted}2 and so on"
                )
            return np.stack([to_numpy(values[label]) for label in ordered], axis=-1)
    return values


def _as_centres(frame: pd.DataFrame, prefix: str) -> pd.DataFrame:
    """A frame of mu or w without its row names and weights, if the rest has only one reading."""
    frame = with_names_as_index(frame)
    frame = frame.loc[:, [not WEIGHT.fullmatch(str(heading)) for heading in frame]]
    headings = [str(heading).lower() for heading in frame]
    named = {match[1] for heading in headings if (match := COORDINATE.fullmatch(heading))}
    if named and not named & {prefix, "x"}:
        raise InputError(f"the table has columns of {named.pop()}, and none of {prefix}")
    if not named and all(any(each.startswith(start) for each in headings) for start in ("mu", "w")):
        raise InputError("name the table's columns mu1, mu2, ..., w1, w2, ...")
    if any(isinstance(each, str) and re.fullmatch(r"-?\d+\.\d*[1-9].*", each) for each in frame):
        raise InputError("the columns' names may be a row of data; read it with header=None")
    if doubt := doubt_about_columns(frame):
        raise InputError(f"{doubt} {prefix}1, {prefix}2 and so on")
    return frame
