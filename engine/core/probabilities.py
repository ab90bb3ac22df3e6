"""Checking a user's rows of probabilities: their sums, up to rounding, and their names."""

import numpy as np
import pandas as pd

from engine.core.errors import InputError, MismatchError, quoted
from engine.core.io.frames import is_counting

_ROUNDING = 5.01e-6  # The error of an entry rounded to five decimals, perhaps from a float32.
_MAX_TOLERANCE = 0.01


def sums_to_one(rows: np.ndarray) -> np.ndarray:
    tolerance = np.clip(_ROUNDING * rows.shape[-1], 1e-5, _MAX_TOLERANCE)
    return np.asarray(np.abs(rows.sum(axis=-1) - 1) <= tolerance)


def check_sums(key: str, rows: np.ndarray) -> None:
    if (is_right := sums_to_one(rows)).all():
        return
    index = np.unravel_index(is_right.argmin(), is_right.shape)
    row = "row " + "".join(f"[{i}]" for i in index) if index else "it"
    problem = f"{row} sums to {rows[index].sum():.8g}; expected 1"
    if rows.ndim > 1 and sums_to_one(rows.swapaxes(-1, -2)).all():
        problem += ". The columns do sum to 1, so transpose them"
    elif abs(rows[index].sum() - 1) < _MAX_TOLERANCE:
        problem += ". If it was rounded, give five decimals or more"
    raise MismatchError(key, problem)


def probabilities_in(table: pd.DataFrame, key: str) -> np.ndarray:
    """A table of transitions holds the chains' matrices one below another."""
    values, doubt = table.to_numpy(), next(iter(table.attrs["doubts"].values()), "")
    if key.endswith(("weights", "start")) and 1 in values.shape:
        return values.ravel()  # Any other reading has another length, which is refused.
    is_square = key.endswith("transitions") and values.size and len(values) % values.shape[1] == 0
    # The sums tell row numbers from data, except that a header 0,1 and a lone row's 0 add up too.
    has_no_header = isinstance(table.columns, pd.RangeIndex)
    adds_up = has_no_header and (values[0].tolist() == [0, 1] or values[:, :1].tolist() == [[0]])
    has_known_rows = is_square or key.endswith("emissions")
    if doubt and (not sums_to_one(values).all() or (adds_up and not has_known_rows)):
        raise InputError(doubt)
    if values.size and values.max() > 1 and not (values % 1).any() and not key.endswith("weights"):
        remedy = 'divide each row by its sum, as pd.crosstab(..., normalize="index") does'
        raise InputError(f"the table holds counts; {remedy}")
    if is_square:
        check_state_names(table)
        return values.reshape(-1, values.shape[1], values.shape[1])
    return values


def names_of(axis: pd.Index) -> list[str]:
    return [str(name).removesuffix(".0") for name in axis]


def check_state_names(matrices: pd.DataFrame) -> None:
    """Where rows and columns both name the states, each matrix must list them alike."""
    rows, columns = map(names_of, matrices.axes)
    if rows == columns * (len(rows) // len(columns)) or not set(rows) & set(columns):
        return
    if set(rows) == set(columns):
        raise InputError("the rows and the columns name the states in different orders")
    if not is_counting(rows):  # Then the rows are merely numbered.
        odd = quoted(min(set(rows) ^ set(columns)))
        raise InputError(f"the state {odd} needs both a row and a column")
