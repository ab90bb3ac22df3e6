"""An HMM's arrays, from files, from labelled tables, or from a model of hmmlearn."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from engine.core.config.array_keys import with_arrays
from engine.core.config.documents import Document
from engine.core.errors import InputError, quoted
from engine.core.io.array_notes import note_reading
from engine.core.io.arrays import in_axis_order
from engine.core.io.frames import is_counting, with_names_as_index
from engine.core.probabilities import names_of, probabilities_in

# For one HMM. A mixture's arrays may have `member` in front.
AXES = {"start": ("state",), "transitions": ("from", "to"), "emissions": ("state", "symbol")}
_ALL_AXES = {**AXES, "weights": ("member",)}
_IN_HMMLEARN = {"start": "startprob_", "transitions": "transmat_", "emissions": "emissionprob_"}


def is_from_hmmlearn(source: Any) -> bool:
    return any(each.__module__.startswith("hmmlearn.") for each in type(source).__mro__)


def with_plain_arrays(document: Document) -> Document:
    given = document.data.get("hmm")
    if is_from_hmmlearn(given):
        return replace(document, data={**document.data, "hmm": _from_hmmlearn(given)})
    if not isinstance(given, dict):
        return document
    keys = [f"hmm.{key}" for key in _ALL_AXES]
    section = dict(with_arrays(document, keys, _from_table, lambda found: found).data["hmm"])
    seen: list[tuple[str, str, list[str]]] = []
    for key in (key for key in _ALL_AXES if key in section):
        is_from_a_file = section[key] is not given[key]
        try:
            section[key] = _with_axes_in_order(section[key], _ALL_AXES[key])
            for axis, names in _names(section[key], _ALL_AXES[key]):
                _check_names(axis, names, seen)
                seen.append((key, axis, names))
        except InputError as error:
            raise document.error(f"hmm.{key}", str(error)) from None
        if is_from_a_file:
            note_reading(f"hmm.{key}", [given[key]], f"the shape {np.shape(section[key])}")
    return replace(document, data={**document.data, "hmm": section})


def _from_hmmlearn(model: Any) -> dict[str, Any]:
    if not any(each.__name__ == "CategoricalHMM" for each in type(model).__mro__):
        raise InputError(f"hmm: expected a fitted CategoricalHMM, got a {type(model).__name__}")
    if not all(hasattr(model, name) for name in _IN_HMMLEARN.values()):
        raise InputError("hmm: expected a fitted CategoricalHMM, and this one is not fitted")
    return {key: getattr(model, name) for key, name in _IN_HMMLEARN.items()}


def _from_table(table: pd.DataFrame, key: str) -> Any:
    """The table, which keeps its names, or one for each member."""
    values = probabilities_in(table, key)
    if values.ndim == 1:
        return table.iloc[0] if len(table) == 1 else table.iloc[:, 0]
    if values.ndim == 2 or len(values) == 1:
        return table
    states = table.shape[1]
    return [table.iloc[first : first + states] for first in range(0, len(table), states)]


def _with_axes_in_order(value: Any, axes: tuple[str, ...]) -> Any:
    if isinstance(value, list | tuple):
        return [_with_axes_in_order(each, axes) for each in value]
    if isinstance(value, pd.DataFrame):
        return with_names_as_index(value)
    return in_axis_order(value, axes) if isinstance(value, xr.DataArray) else value


def _names(value: Any, axes: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    """What each labelled axis counts, and its labels."""
    indexes = []
    if isinstance(value, list):
        for each in value:
            yield from _names(each, axes)
    elif isinstance(value, pd.DataFrame | pd.Series):
        indexes = value.axes
    elif isinstance(value, xr.DataArray):
        indexes = [value.get_index(dim) for dim in value.dims]
    for axis, index in zip(reversed(("member", *axes)), reversed(indexes), strict=False):
        yield "state" if axis in ("from", "to") else axis, names_of(index)


def _check_names(axis: str, names: list[str], seen: list[tuple[str, str, list[str]]]) -> None:
    """Arrays are read by position, so their labels must not say otherwise."""
    if axis == "symbol" and all(map(str.isdecimal, names)) and not is_counting(names):
        raise InputError(f"has the symbols {quoted(names)}; expected 0, 1, 2 and so on, in order")
    for key, _, others in (each for each in seen if each[1] == axis and each[2] != names):
        are_only_numbered = set(names) != set(others) and any(map(is_counting, (names, others)))
        if set(names) & set(others) and not are_only_numbered:
            listed = f"lists the {axis}s as {quoted(names)}, and {key} as {quoted(others)}"
            raise InputError(f"{listed}; give them in one order")
