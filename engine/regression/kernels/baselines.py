"""Least squares and nearest neighbours at every prefix of given prompts.

Both fill out (prompts, K) from x (prompts, K, d) and y (prompts, K - 1), and predict 0 at k = 0.
"""

import numpy as np

from engine.simd.jit import kernel, subroutine
from engine.simd.lanes import LANES, align_stack, is_set, lane_array, lane_numbers, splat, where

_RANK_TOLERANCE = 1e-10  # A smaller share of an input is rounding, and no new direction.


@kernel
def average_neighbours(
    x: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
    query_rows: np.ndarray,
    distance_rows: np.ndarray,
    label_rows: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Each lane holds one query, and its nearest examples so far in order. Earlier ones win ties.

    `query_rows` has d rows, and the other two have one for each neighbour.
    """
    align_stack()
    prompts, length, dim = x.shape
    query, distances = lane_array(query_rows), lane_array(distance_rows)
    labels, neighbours = lane_array(label_rows), len(label_rows)
    for prompt in range(prompts):
        for first in range(0, length, LANES):
            if is_set(stop):
                return
            lanes = min(LANES, length - first)
            for lane in range(lanes):
                for i in range(dim):
                    query_rows[i, lane] = x[prompt, first + lane, i]
            for rank in range(neighbours):
                distances[rank], labels[rank] = splat(np.inf), splat(0.0)
            for j in range(first + lanes - 1):
                distance, label = splat(0.0), splat(y[prompt, j])
                for i in range(dim):
                    offset = query[i] - x[prompt, j, i]
                    distance += offset * offset
                distance = where(lane_numbers() > float(j - first), distance, np.inf)
                newcomer = distance
                for rank in range(min(neighbours, j + 1)):
                    held, its_label = distances[rank], labels[rank]
                    moves_down = newcomer < held
                    distances[rank] = where(moves_down, distance, held)
                    labels[rank] = where(moves_down, label, its_label)
                    distance = where(moves_down, held, distance)
                    label = where(moves_down, its_label, label)
            for rank in range(1, neighbours):
                labels[0] += labels[rank]
            for lane in range(lanes):
                count = max(1, min(neighbours, first + lane))
                out[prompt, first + lane] = label_rows[0, lane] / count


@subroutine
def _dot(left: np.ndarray, right: np.ndarray) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@subroutine
def _split(
    basis: np.ndarray, rank: int, row: np.ndarray, known: np.ndarray, rest: np.ndarray
) -> None:
    """Find a row's coordinates in the orthonormal basis, and the rest, which is outside it."""
    for i in range(len(row)):
        known[i], rest[i] = 0.0, row[i]
    for _ in range(2 if rank < len(row) else 1):  # A second pass removes the first one's rounding.
        for i in range(rank):
            share = _dot(basis[i], rest)
            known[i] += share
            for j in range(len(row)):
                rest[j] -= share * basis[i, j]


@subroutine
def _rotate_in(factor: np.ndarray, rank: int, row: np.ndarray) -> None:
    """Add a row to a triangular factor by Givens rotations. The last column holds the labels."""
    for i in range(rank):
        size = np.sqrt(factor[i, i] * factor[i, i] + row[i] * row[i])
        if size > 0:
            cos, sin = factor[i, i] / size, row[i] / size
            for j in range(i, len(row)):
                held = factor[i, j]
                factor[i, j], row[j] = cos * held + sin * row[j], cos * row[j] - sin * held


@kernel
def fit_least_squares(
    x: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
    basis: np.ndarray,
    factor: np.ndarray,
    vectors: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Update a QR factor, in a basis of the examples' span, so that the fit has the least norm.

    The work space is (d, d), (d, d + 1) and (3, d + 1).
    """
    prompts, length, dim = x.shape
    known, rest, w = vectors[0], vectors[1, :dim], vectors[2]
    for prompt in range(prompts):
        rank = 0
        factor[:] = 0.0
        for k in range(length):
            row = x[prompt, k]
            _split(basis, rank, row, known, rest)
            out[prompt, k] = _dot(w[:rank], known)
            if k == length - 1 or is_set(stop):
                break
            size = np.sqrt(_dot(rest, rest))
            if rank < dim and size > _RANK_TOLERANCE * np.sqrt(_dot(row, row)):
                for i in range(dim):
                    basis[rank, i] = rest[i] / size
                known[rank], rank = size, rank + 1
            known[dim] = y[prompt, k]
            _rotate_in(factor, rank, known)
            for i in range(rank - 1, -1, -1):
                w[i] = (factor[i, dim] - _dot(factor[i, i + 1 : rank], w[i + 1 :])) / factor[i, i]
