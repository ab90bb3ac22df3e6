"""Centres, weights and covariances from the files that a risk config names."""

import os
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from engine.core.config.array_keys import with_arrays
from engine.core.config.documents import Document, leaves
from engine.core.errors import InputError, warn
from engine.core.io.array_notes import counted, note_reading
from engine.core.io.arrays import by_coordinate_name, to_numpy
from engine.core.io.frames import WEIGHT

_PRIORS = ("prior", "task.prior")
_PRIOR_KEYS = ("mu", "w", "weights", "w_covariance", "x_covariance")
_KEYS = {
    *(f"{prior}.{key}" for prior in _PRIORS for key in _PRIOR_KEYS),
    *(f"task.{key}" for key in ("mu", "w", "x_covariance")),
}
_SIZE_KEYS = {"rows": "components", "columns": "dim"}
_Doubts = dict[str, dict[str, str]]  # For each key, why its rows or columns may be one too many.


def with_prior_arrays(document: Document) -> Document:
    given = {key: value for key, value in leaves(document.data) if value is not None}
    doubts: _Doubts = {}
    loaded = with_arrays(document, _KEYS, partial(_from_table, set(given), doubts))
    values = dict(leaves(loaded.data))
    for prior in _PRIORS:
        keys = f"{prior}.mu", f"{prior}.w"
        for key in keys:
            for axis, doubt in doubts.get(key, {}).items():
                if not _is_settled(key, axis, values, doubts):
                    size = f"{prior}.{_SIZE_KEYS[axis]}"
                    raise document.error(key, f"{doubt}. If it is all data, give {size} beside it")
        read = [key for key in keys if isinstance(given.get(key), str | os.PathLike)]
        if read and np.ndim(values[read[0]]) == 2:
            count, dim = np.shape(values[read[0]])
            what = f"{counted(count, 'centres')} in {counted(dim, 'dimensions')}"
            note_reading(prior, [given[key] for key in read], what)
    return loaded


def _is_settled(key: str, axis: str, values: dict[str, Any], doubts: _Doubts) -> bool:
    """Whether a value that is not in doubt itself has as many centres, or as many dimensions."""
    prior, at = key.rpartition(".")[0], 0 if axis == "rows" else -1
    size = values[key].shape[at]
    if str(values.get(f"{prior}.{_SIZE_KEYS[axis]}")) == str(size):
        return True
    if axis == "rows":
        others = {f"{prior}.{name}" for name in ("mu", "w", "weights")}
    else:
        others = {other for other in _KEYS if not other.endswith("weights")}
    sure = [values[other] for other in others if other in values and not doubts.get(other)]
    shapes = [np.asarray(to_numpy(value), dtype=object).shape for value in sure]
    return any(shape and shape[at] == size for shape in shapes)


def _from_table(given: set[str], doubts: _Doubts, table: pd.DataFrame, key: str) -> Any:
    """One table may hold the columns mu1, ..., w1, ... and weight, and serve all three keys."""
    section, _, name = key.rpartition(".")
    doubts[key] = table.attrs["doubts"]
    weights = [label for label in table if WEIGHT.fullmatch(str(label))]
    if name == "weights" and weights:
        return table[weights[0]].to_numpy()
    if weights and name == "w" and section != "task" and f"{section}.weights" not in given:
        warn(f"the table of {key} has weights, which go unused; name it as {section}.weights too")
    table = table.drop(columns=weights)
    if name in ("mu", "w") and section != "task":
        return np.asarray(by_coordinate_name(table, name))
    # Any other reading has another size, and the centres decide what the size must be.
    if 1 in table.shape:
        if name in ("mu", "w"):
            by_coordinate_name(table, name)  # It refuses the columns of the other key.
        return table.squeeze(axis=table.shape.index(1))
    is_symmetric = len(table) == table.shape[1] and np.allclose(table, table.T, atol=1e-4)
    if name.endswith("covariance") and is_symmetric:
        del doubts[key]
    elif doubts[key]:
        raise InputError(next(iter(doubts[key].values())))
    if name == "weights":
        raise InputError("the table has several columns, and none is named weight")
    return table
