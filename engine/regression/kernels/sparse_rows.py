"""Matrices in compressed sparse rows, so that zeros, diagonals and triangles cost no work."""

from typing import NamedTuple

import numpy as np

from engine.simd.jit import inlined
from engine.simd.lanes import LaneArray, Lanes, splat


class SparseRows(NamedTuple):
    starts: np.ndarray  # Unsigned, like `columns`, so Numba skips its check for negatives.
    columns: np.ndarray
    values: np.ndarray


def sparse_rows(matrix: np.ndarray) -> SparseRows:
    """Compress a matrix, or a stack of matrices with their rows placed one after another."""
    rows = matrix.reshape(-1, matrix.shape[-1])
    starts = np.r_[0, np.count_nonzero(rows, axis=1).cumsum()]
    return SparseRows(
        starts.astype(np.uint64), rows.nonzero()[1].astype(np.uint32), rows[rows != 0]
    )


@inlined
def row_times(matrix: SparseRows, row: int, vector: LaneArray) -> Lanes:
    total = splat(0.0)
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        total += matrix.values[entry] * vector[matrix.columns[entry]]
    return total


@inlined
def add_row(matrix: SparseRows, row: int, factor: Lanes, out: LaneArray) -> None:
    for entry in range(matrix.starts[row], matrix.starts[row + 1]):
        out[matrix.columns[entry]] += matrix.values[entry] * factor
