"""The distribution of every label of given prompts: its log density, or its components.

Both kernels take x (prompts, K, d) and y (prompts, K - 1). If `parts` has entries, they fill it as
(3, prompts, K, components) with log weights in bits, means and precisions. Otherwise they replace
`values` (prompts, K) by the log density there.
"""

import numpy as np

from engine.regression.kernels import anisotropic_belief as anisotropic
from engine.regression.kernels.belief import (
    AnchoredPrior,
    count_input,
    forget,
    input_precision,
    label_precision,
    log_weight,
    open_belief,
    overlaps,
    project_pair,
    shrink_covariance,
    with_label,
)
from engine.regression.kernels.predict import load_example
from engine.simd.elementary import LN_2, LOG2_E, dot, exp2, exp2_of_integer, log
from engine.simd.jit import inlined, kernel, subroutine
from engine.simd.lanes import LANES, LaneArray, Lanes, align_stack, ceil, is_set, lane_array, splat

BLOCK = 16
WORK_ROWS = 3 * BLOCK + 6
# The work space holds a block of components, two running softmaxes, and the value to score.
_LOGITS, _MEANS, _PRECISIONS = 0, BLOCK, 2 * BLOCK
_PRIOR, _POSTERIOR, _VALUE = 3 * BLOCK, 3 * BLOCK + 2, 3 * BLOCK + 4
_LOG_TWO_PI = np.log(2 * np.pi)


@inlined
def _start(rows: np.ndarray, values: np.ndarray, first: int, k: int) -> None:
    work = lane_array(rows)
    for lane in range(min(LANES, len(values) - first)):
        rows[_VALUE, lane] = values[first + lane, k]
    work[_PRIOR], work[_PRIOR + 1] = splat(-1e300), splat(0.0)
    work[_POSTERIOR], work[_POSTERIOR + 1] = splat(-1e300), splat(0.0)


@inlined
def _add_to_softmax(work: LaneArray, running: int, size: int) -> None:
    top = work[running]
    for slot in range(size):
        top = max(top, work[_LOGITS + slot])
    top = ceil(top)
    total = work[running + 1] * exp2_of_integer(work[running] - top)
    for slot in range(size):
        total += exp2(work[_LOGITS + slot] - top)
    work[running], work[running + 1] = top, total


@inlined
def _weigh_block(work: LaneArray, size: int, precisions_differ: bool) -> None:
    """Add a block's weights to their totals, before and after it sees the value."""
    _add_to_softmax(work, _PRIOR, size)
    for slot in range(size):
        residual, precision = work[_VALUE] - work[_MEANS + slot], work[_PRECISIONS + slot]
        misfit = precision * residual * residual
        if precisions_differ:
            misfit -= log(precision)
        work[_LOGITS + slot] -= (0.5 * LOG2_E) * misfit
    _add_to_softmax(work, _POSTERIOR, size)


@subroutine
def _keep_block(
    rows: np.ndarray, size: int, parts: np.ndarray, first: int, k: int, start: int
) -> None:
    for part in range(3):
        for lane in range(min(LANES, parts.shape[1] - first)):
            for slot in range(size):
                parts[part, first + lane, k, start + slot] = rows[part * BLOCK + slot, lane]


@inlined
def _finish(rows: np.ndarray, shared: Lanes, values: np.ndarray, first: int, k: int) -> None:
    """`shared` is a precision that every component has, and that the weights have left out."""
    work = lane_array(rows)
    ratio = work[_POSTERIOR + 1] / work[_PRIOR + 1]
    whole_bits = work[_POSTERIOR] - work[_PRIOR]
    work[_VALUE] = LN_2 * whole_bits + 0.5 * (log(ratio * ratio * shared) - _LOG_TWO_PI)
    for lane in range(min(LANES, len(values) - first)):
        values[first + lane, k] = rows[_VALUE, lane]


@kernel
def isotropic_predictive(
    mixture: AnchoredPrior,
    x: np.ndarray,
    y: np.ndarray,
    values: np.ndarray,
    parts: np.ndarray,
    belief_memory: tuple[np.ndarray, ...],
    example_rows: np.ndarray,
    rows: np.ndarray,
    stop: np.ndarray,
) -> None:
    """`example_rows` has 2 d + 1 rows: an input, its label, and the anchor's shifted centre."""
    align_stack()
    (prompts, length, dim), components = x.shape, len(mixture.log_weights)
    belief, work = open_belief(belief_memory), lane_array(rows)
    example, centre = lane_array(example_rows), lane_array(example_rows[dim + 1 :])
    for first in range(0, prompts, LANES):
        forget(belief, mixture)
        for i in range(dim):
            centre[i] = splat(mixture.anchor_w[i])
        for k in range(length):
            if is_set(stop):
                return
            load_example(x, y, first, k, example_rows)
            _start(rows, values, first, k)
            count_input(belief, mixture, example, 1.0)
            q = shrink_covariance(belief, mixture, example)
            prediction, precision = dot(centre, example, dim), q * (1 / mixture.variance_y)
            residual, scale = example[dim] - prediction, input_precision(mixture, k + 1.0)
            for start in range(0, components, BLOCK):
                size = min(BLOCK, components - start)
                for slot in range(0, size - 1, 2):
                    b, at = start + slot, _MEANS + slot
                    work[slot], work[slot + 1] = overlaps(belief, mixture, b)
                    work[at], work[at + 1] = project_pair(mixture.w_offsets, b, belief.gain)
                if size % 2:  # The last is the anchor.
                    work[size - 1], work[_MEANS + size - 1] = splat(0.0), splat(0.0)
                for slot in range(size):
                    b, gap = start + slot, work[_MEANS + slot]
                    work[slot] = log_weight(belief, mixture, b, k + 1.0, scale, work[slot])
                    work[_MEANS + slot], work[_PRECISIONS + slot] = prediction + gap, precision
                    belief.evidence[b] = with_label(
                        belief.evidence[b], gap, residual, label_precision(mixture, q)
                    )
                if parts.size:
                    _keep_block(rows, size, parts, first, k, start)
                else:
                    _weigh_block(work, size, False)
            if not parts.size:
                _finish(rows, precision, values, first, k)
            move = mixture.delta_w * q * residual
            for i in range(dim):
                centre[i] += move * belief.gain[i]


@kernel
def anisotropic_predictive(
    mixture: anisotropic.Mixture,
    x: np.ndarray,
    y: np.ndarray,
    values: np.ndarray,
    parts: np.ndarray,
    belief_memory: tuple[np.ndarray, ...],
    example_rows: np.ndarray,
    rows: np.ndarray,
    stop: np.ndarray,
) -> None:
    align_stack()
    (prompts, length, dim), components = x.shape, len(mixture.log_weights)
    belief, work = anisotropic.open_belief(belief_memory), lane_array(rows)
    example, precisions_differ = lane_array(example_rows), mixture.covariances > 1
    for first in range(0, prompts, LANES):
        anisotropic.forget(belief, mixture)
        for k in range(length):
            if is_set(stop):
                return
            load_example(x, y, first, k, example_rows)
            _start(rows, values, first, k)
            base = splat(0.0)
            for i in range(dim):
                base += mixture.first_w[i] * example[i]
            anisotropic.count_input(belief, mixture, example, 1.0)
            anisotropic.weigh_inputs(belief, mixture, k + 1.0)
            anisotropic.predict_and_learn(belief, mixture, example, example[dim] - base, True)
            for start in range(0, components, BLOCK):
                size = min(BLOCK, components - start)
                for slot in range(size):
                    b = start + slot
                    work[slot], work[_MEANS + slot] = belief.logits[b], base + belief.predictions[b]
                    work[_PRECISIONS + slot] = belief.label_precisions[b * precisions_differ]
                if parts.size:
                    _keep_block(rows, size, parts, first, k, start)
                else:
                    _weigh_block(work, size, precisions_differ)
            if not parts.size:
                shared = splat(1.0) if precisions_differ else belief.label_precisions[0]
                _finish(rows, shared, values, first, k)
