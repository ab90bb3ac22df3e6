"""Checking that a user's rows of probabilities sum to 1, as far as their rounding allows."""

import numpy as np

from engine.core.errors import MismatchError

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
