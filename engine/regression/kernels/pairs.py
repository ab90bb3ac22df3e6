"""The kernels behind `risk/pairs.py`, for a pool of exact tasks with noise and inputs of size 1.

A pair of tasks at a squared distance D has the *overlap* sqrt(pi_a pi_b) D (1 + D/4)^(-k/2). Each
lane holds one task a, or one prompt, and runs through the pool.
"""

import numpy as np

from engine.regression.kernels.belief import project_pair
from engine.simd.elementary import LOG2_E, exp2, log
from engine.simd.jit import inlined, kernel
from engine.simd.lanes import LaneArray, Lanes, align_stack, is_set, lane_array, splat, where

_NEGLIGIBLE = 1e-140  # Smaller factors count as 0, before their products become subnormal.
_MAX_BITS = 200.0  # No task beats the anchor by this much, but by a chance of 2^-200.


@inlined
def _squared_distance(w: np.ndarray, b: int, own: LaneArray) -> Lanes:
    total = splat(0.0)
    for i in range(w.shape[1]):
        difference = w[b, i] - own[i]
        total += difference * difference
    return total


@inlined
def _decay(log_spread: Lanes, examples: float) -> Lanes:
    """(1 + D/4)^(-examples/2), as a square, which doubles the range of `exp2`."""
    root = exp2((-0.25 * LOG2_E * examples) * log_spread)
    return root * root


@inlined
def _log_spread(distance: Lanes) -> Lanes:
    """log(1 + D/4). The second term restores what the sum rounds away, which a large k needs."""
    spread = 1.0 + 0.25 * distance
    return log(spread) + where(distance < 1.0, 0.25 * distance - (spread - 1.0), 0.0)


@kernel
def sum_overlaps(
    w: np.ndarray,
    root_weights: np.ndarray,
    ks: np.ndarray,
    tasks: np.ndarray,
    own_w: np.ndarray,
    sums: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Add each task's overlaps with the earlier tasks to sums (block, k, lane), without its pi.

    `tasks` (block, lane) holds their indices, rising, and `own_w` (block, d, lane) their weights.
    """
    align_stack()
    for block in range(len(tasks)):
        own, totals = lane_array(own_w[block]), lane_array(sums[block])
        indices = lane_array(tasks)[block]
        for b in range(int(tasks[block, -1])):
            if is_set(stop):
                return
            distance = _squared_distance(w, b, own)
            log_spread = _log_spread(distance)
            scale = where(indices > float(b), root_weights[b] * distance, 0.0)
            decay, step, previous, stride = splat(1.0), splat(1.0), 0, 0
            for row in range(len(ks)):
                if ks[row] - previous != stride:  # Evenly spaced k share one exponential.
                    stride = ks[row] - previous
                    step = _decay(log_spread, float(stride))
                decay, previous = decay * step, ks[row]
                decay = where(decay > _NEGLIGIBLE, decay, 0.0)
                totals[row] += scale * decay


@kernel
def find_partners(
    w: np.ndarray,
    root_weights: np.ndarray,
    k: float,
    tasks: np.ndarray,
    own_w: np.ndarray,
    thresholds: np.ndarray,
    partners: np.ndarray,
    stop: np.ndarray,
) -> None:
    """For each task, find the earlier one at which its sum of overlaps passes the threshold."""
    align_stack()
    for block in range(len(tasks)):
        own, indices = lane_array(own_w[block]), lane_array(tasks)[block]
        left, partner = lane_array(thresholds)[block], splat(0.0)
        for b in range(int(tasks[block, -1])):
            if is_set(stop):
                return
            distance = _squared_distance(w, b, own)
            overlap = root_weights[b] * distance * _decay(_log_spread(distance), k)
            overlap = where(indices > float(b), overlap, 0.0)
            partner = where((left > 0.0) & (overlap > 0.0), float(b), partner)
            left -= overlap
        lane_array(partners)[block] = partner


@kernel
def sum_posteriors(
    w: np.ndarray,
    log_weights: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    anchors: np.ndarray,
    sums: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Add up the moments of w under each prompt's posterior p, and under sqrt(p), unnormalised.

    The prompts are x (block, example, d, lane) and y (block, example, lane). `anchors` (block,
    d + 1, lane) holds a likely task and its log weight, which the moments are measured from. `sums`
    (block, d + 2, 2, lane) gets the first moments, the total and the second moment.
    The pool's size must be even.
    """
    align_stack()
    dim = w.shape[1]
    for block in range(len(x)):
        labels, anchor = lane_array(y[block]), lane_array(anchors[block])
        totals = lane_array(sums[block])
        for b in range(0, len(w), 2):
            if is_set(stop):
                return
            misfit, other_misfit = splat(0.0), splat(0.0)
            for example in range(x.shape[1]):
                first, second = project_pair(w, b, lane_array(x[block, example]))
                first, second = first - labels[example], second - labels[example]
                misfit += first * first
                other_misfit += second * second
            root = _root_weight(log_weights[b] - anchor[dim] - 0.5 * misfit)
            other_root = _root_weight(log_weights[b + 1] - anchor[dim] - 0.5 * other_misfit)
            square, other_square = splat(0.0), splat(0.0)
            for i in range(dim):
                first, second = w[b, i] - anchor[i], w[b + 1, i] - anchor[i]
                square += first * first
                other_square += second * second
                _add(totals, i, root, other_root, first, second)
            _add(totals, dim, root, other_root, splat(1.0), splat(1.0))
            _add(totals, dim + 1, root, other_root, square, other_square)


@inlined
def _root_weight(log_weight: Lanes) -> Lanes:
    bits = (0.5 * LOG2_E) * log_weight
    return exp2(where(bits < _MAX_BITS, bits, _MAX_BITS))


@inlined
def _add(
    totals: LaneArray, row: int, root: Lanes, other_root: Lanes, value: Lanes, other_value: Lanes
) -> None:
    value, other_value = root * value, other_root * other_value
    totals[2 * row] = totals[2 * row] + root * value + other_root * other_value
    totals[2 * row + 1] += value + other_value
