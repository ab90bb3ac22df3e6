"""The Bayes prediction for a large pool of exact tasks that share their inputs' distribution.

Each component's log weight is independent of the others, so one block of components runs through
all k before the next block starts. The only shared state is a running softmax for each k, which
does not grow with the pool. Logits only fall as k grows, so a component is dropped from its block
once, in every lane, it is far below the best logit found so far at the last k.
"""

import numpy as np

from engine.regression.kernels.predict import load_example
from engine.simd.elementary import exp2, exp2_of_integer
from engine.simd.jit import inlined, kernel
from engine.simd.lanes import (
    LANES,
    LaneArray,
    Lanes,
    align_stack,
    ceil,
    is_set,
    lane_array,
    lane_max,
    lane_rows,
    splat,
)

_BLOCK = 64
_LOWEST = -1e300
_NEGLIGIBLE_BITS = 64.0  # A million such weights together come to 1e-13 of the largest.


def pool_memory(length: int, dim: int) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    rows = lane_rows(length * (dim + 1), length, length, length, _BLOCK, _BLOCK)
    return rows, np.zeros(_BLOCK, np.uint32)


@inlined
def _predict_pair(w: np.ndarray, one: int, other: int, x: LaneArray) -> tuple[Lanes, Lanes]:
    first, second = w[one, 0] * x[0], w[other, 0] * x[0]
    for i in range(1, w.shape[1]):
        first += w[one, i] * x[i]
        second += w[other, i] * x[i]
    return first, second


@inlined
def _keep_those_above(floor: Lanes, logits: LaneArray, members: np.ndarray, size: int) -> int:
    kept = 0
    for slot in range(size):
        logit = logits[slot]
        logits[kept], members[kept] = logit, members[slot]
        kept += int(lane_max(logit - floor) > 0)
    return kept


@kernel
def predict_from_pool(
    w: np.ndarray,
    log_weights: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
    rows: tuple[np.ndarray, ...],
    members: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Fill `out` as `predict_prefixes` does.

    `w`, `y` and `out` are scaled so that a squared residual is a negative log likelihood in bits.
    """
    align_stack()
    prompts, length, dim = x.shape
    tops, totals, sums = lane_array(rows[1]), lane_array(rows[2]), lane_array(rows[3])
    logits, predictions = lane_array(rows[4]), lane_array(rows[5])
    for first in range(0, prompts, LANES):
        for k in range(length):
            load_example(x, y, first, k, rows[0][k * (dim + 1) :])
            tops[k], totals[k], sums[k] = splat(_LOWEST), splat(0.0), splat(0.0)
        for start in range(0, len(w), _BLOCK):
            if is_set(stop):
                return
            size, largest = min(_BLOCK, len(w) - start), splat(_LOWEST)
            for slot in range(size):
                logits[slot], members[slot] = splat(log_weights[start + slot]), start + slot
                largest = max(largest, logits[slot])
            for k in range(length):
                example = lane_array(rows[0][k * (dim + 1) :])
                for slot in range(0, size, 2):  # An odd block computes one extra, unused, value.
                    pair = _predict_pair(w, members[slot], members[slot + 1], example)
                    predictions[slot], predictions[slot + 1] = pair
                top = max(tops[k], ceil(largest))
                rescale = exp2_of_integer(tops[k] - top)
                total, weighted, largest = totals[k] * rescale, sums[k] * rescale, splat(_LOWEST)
                for slot in range(size):
                    weight = exp2(logits[slot] - top)
                    total += weight
                    weighted += weight * predictions[slot]
                for slot in range(size):
                    residual = example[dim] - predictions[slot]
                    logits[slot] -= residual * residual
                    largest = max(largest, logits[slot])
                tops[k], totals[k], sums[k] = top, total, weighted
                if k >= 7:  # Earlier, too few components are dropped to be worth the check.
                    floor = tops[length - 1] - _NEGLIGIBLE_BITS
                    size = _keep_those_above(floor, logits, members, size)
                    if size == 0:
                        break
        for k in range(length):
            sums[k] = sums[k] / totals[k]
            for lane in range(min(LANES, prompts - first)):
                out[first + lane, k] = rows[3][k, lane]
