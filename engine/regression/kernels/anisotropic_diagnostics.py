"""The diagnostics under any covariances, from a belief whose logits have seen the query."""

import numpy as np

from engine.regression.kernels.anisotropic_belief import Belief, Mixture, largest_logit
from engine.regression.kernels.anisotropic_prompts import Prompt
from engine.regression.kernels.quantities import BY_COMPONENT, BY_K
from engine.regression.kernels.sparse_rows import add_row, row_times
from engine.regression.kernels.tally import Tally, record
from engine.simd.elementary import LN_2, dot, exp2
from engine.simd.jit import inlined, subroutine
from engine.simd.lanes import LaneArray, Lanes, lane_array, lane_rows, splat, sqrt

_LEARNING_W, _RETRIEVAL_W = BY_K.index("learning_w_error"), BY_K.index("retrieval_w_error")
_FIRST = len(BY_K)
_WEIGHT, _PSI_MU, _PSI_W, _MU_DISTANCE, _W_DISTANCE = range(len(BY_COMPONENT))


def diagnostic_rows(dim: int) -> tuple[np.ndarray, ...]:
    return lane_rows(dim, dim, dim)


@inlined
def _squared_distance(one: LaneArray, other: LaneArray, dim: int) -> Lanes:
    total = splat(0.0)
    for i in range(dim):
        total += (one[i] - other[i]) * (one[i] - other[i])
    return total


@subroutine
def record_diagnostics(
    tally: Tally,
    prompt: Prompt,
    belief: Belief,
    mixture: Mixture,
    target: int,
    inputs: float,
    rows: tuple[np.ndarray, ...],
) -> None:
    _record_inputs(tally, prompt, belief, mixture, target, inputs, rows)
    shifted, mean = lane_array(rows[0]), lane_array(rows[1])
    components, dim, rank = len(mixture.log_weights), len(mixture.first_w), mixture.rank
    top, total = largest_logit(belief, mixture), splat(0.0)
    for b in range(components):
        total += exp2(belief.logits[b] - top)
    for i in range(dim):
        mean[i] = splat(0.0)
    for b in range(components):
        for i in range(dim):
            shifted[i] = splat(0.0)
        add_row(mixture.w_offsets, b, splat(1.0), shifted)
        for j in range(rank):
            row = b % mixture.covariances * rank + j
            add_row(mixture.roots, row, belief.shifts[b * rank + j], shifted)
        weight = exp2(belief.logits[b] - top) / total
        for i in range(dim):
            mean[i] += weight * (shifted[i] - prompt.target_w[i])
        distance = sqrt(_squared_distance(shifted, prompt.w, dim))
        psi = LN_2 * (belief.evidence[target] - belief.evidence[b])
        record(tally, _FIRST + _WEIGHT * components + b, weight)
        record(tally, _FIRST + _W_DISTANCE * components + b, distance)
        record(tally, _FIRST + _PSI_W * components + b, psi)
    record(tally, _RETRIEVAL_W, dot(mean, mean, dim))
    for i in range(dim):
        mean[i] += prompt.target_w[i]
    record(tally, _LEARNING_W, _squared_distance(mean, prompt.w, dim))


@inlined
def _record_inputs(
    tally: Tally,
    prompt: Prompt,
    belief: Belief,
    mixture: Mixture,
    target: int,
    inputs: float,
    rows: tuple[np.ndarray, ...],
) -> None:
    """Record Psi_mu and the shifted mu's distance, working in the inputs' eigenbasis."""
    offset, total, task = lane_array(rows[0]), lane_array(rows[1]), lane_array(rows[2])
    components, dim = len(mixture.log_weights), len(mixture.first_mu)
    for i in range(dim):
        offset[i] = prompt.mu[i] - mixture.first_mu[i]
    for j in range(dim):
        task[j] = row_times(mixture.eigenvectors, j, offset)
        total[j] = row_times(mixture.eigenvectors, j, belief.input_sum)
    log_c_of_target = splat(0.0)
    for turn in range(components):
        b = (target + turn) % components
        for j in range(dim):
            offset[j] = splat(0.0)
        add_row(mixture.mu_offsets, b, splat(1.0), offset)
        log_c, distance = splat(0.0), splat(0.0)
        for j in range(dim):
            precision = 1 / (mixture.eigenvalues[j] + inputs * mixture.variance_mu)
            pull = total[j] - inputs * offset[j]
            log_c += precision * offset[j] * (pull + 0.5 * inputs * offset[j])
            error = offset[j] - task[j] + pull * (precision * mixture.variance_mu)
            distance += error * error
        if turn == 0:
            log_c_of_target = log_c
        record(tally, _FIRST + _PSI_MU * components + b, log_c_of_target - log_c)
        record(tally, _FIRST + _MU_DISTANCE * components + b, sqrt(distance))
