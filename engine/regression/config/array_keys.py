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
from engine.core.io.arrays import by_coordinate_name
from engine.core.io.frames import WEIGHT

_PRIORS = ("prior", "task.prior")
_PRIOR_KEYS = ("mu", "w", "weights", "w_covariance", "x_covariance")
_KEYS = {
    *(f"{prior}.{key}" for prior in _PRIORS for key in _PRIOR_KEYS),
    *(f"task.{key}" for key in ("mu", "w", "x_covariance")),
}


def with_prior_arrays(document: Document) -> Document:
    given = {key: value for key, value in leaves(document.data) if value is not None}
    doubts: dict[str, str] = {}
    loaded = with_arrays(document, _KEYS, partial(_from_table, set(given), doubts))
    values = dict(leaves(loaded.data))
    for prior in _PRIORS:
        mu, w = keys = f"{prior}.mu", f"{prior}.w"
        # Centres without a doubt tell the shape of the other centres, and so settle their reading.
        for key, other in ((mu, w), (w, mu)):
            if key in doubts and (
                other in doubts or not _has_shape(values.get(other), values[key])
            ):
                raise document.error(key, doubts[key])
        read = [key for key in keys if isinstance(given.get(key), str | os.PathLike)]
        if read and np.ndim(values[read[0]]) == 2:
            count, dim = np.shape(values[read[0]])
            what = f"{counted(count, 'centres')} in {counted(dim, 'dimensions')}"
            note_reading(prior, [given[key] for key in read], what)
    return loaded


def _has_shape(centres: Any, like: np.ndarray) -> bool:
    return np.asarray(centres, dtype=object).shape == like.shape


def _from_table(given: set[str], doubts: dict[str, str], table: pd.DataFrame, key: str) -> Any:
    """One table may hold the columns mu1, ..., w1, ... and weight, and serve all three keys."""
    section, _, name = key.rpartition(".")
    doubt = table.attrs["doubt"]
    weights = [label for label in table if WEIGHT.fullmatch(str(label))]
    if name == "weights" and weights:
        return table[weights[0]].to_numpy()
    if weights and name == "w" and section != "task" and f"{section}.weights" not in given:
        warn(f"the table of {key} has weights, which go unused; name it as {section}.weights too")
    table = table.drop(columns=weights)
    if name in ("mu", "w") and section != "task":
        if doubt:
            doubts[key] = doubt
        return np.asarray(by_coordinate_name(table, name))
    # Any other reading has another size, and the centres decide what the size must be.
    if 1 in table.shape:
        if name in ("mu", "w"):
            by_coordinate_name(table, name)  # It refuses the columns of the other key.
        return table.squeeze(axis=table.shape.index(1))
    is_symmetric = len(table) == table.shape[1] and np.allclose(table, table.T, atol=1e-4)
    if doubt and not (name.endswith("covariance") and is_symmetric):
        raise InputError(doubt)
    if name == "weights":
        raise InputError("the table has several columns, and none is named weight")
    return table
