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
def _combine_rows(matrix: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] = 0.0
    for i in range(len(weights)):
        for j in range(len(out)):
            out[j] += weights[i] * matrix[i, j]


@kernel
def fit_least_squares(
    x: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
    matrices: np.ndarray,
    vectors: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Greville's update of the pseudo-inverse. The work space is (2, d, d) and (4, d)."""
    prompts, length, dim = x.shape
    # The Gram matrix's pseudo-inverse, and the projection onto its null space.
    inverse, unseen = matrices[0], matrices[1]
    w, known, novel, gain = vectors[0], vectors[1], vectors[2], vectors[3]
    for prompt in range(prompts):
        rank = 0
        for i in range(dim):
            w[i] = 0.0
            for j in range(dim):
                inverse[i, j], unseen[i, j] = 0.0, 1.0 if i == j else 0.0
        for k in range(length):
            row = x[prompt, k]
            out[prompt, k] = _dot(w, row)
            if k == length - 1 or is_set(stop):
                break
            _combine_rows(inverse, row, known)
            spread, size = 1 + _dot(row, known), 0.0
            if rank < dim:  # Projecting twice removes what rounding left after the first time.
                _combine_rows(unseen, row, gain)
                _combine_rows(unseen, gain, novel)
                size = _dot(novel, novel)
            is_new = size > _RANK_TOLERANCE**2 * _dot(row, row)
            rank += is_new
            for i in range(dim):
                gain[i] = novel[i] / size if is_new else known[i] / spread
                w[i] += gain[i] * (y[prompt, k] - out[prompt, k])
            for i in range(dim):
                for j in range(dim):
                    inverse[i, j] -= known[i] * gain[j]
                for j in range(dim if is_new else 0):
                    inverse[i, j] += gain[i] * (spread * gain[j] - known[j])
                    unseen[i, j] -= novel[i] * gain[j]
