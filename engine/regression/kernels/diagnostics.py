"""The quantities of the draft's figures 3 to 5, read from a belief that has seen the query."""

import numpy as np

from engine.regression.kernels.belief import (
    AnchoredPrior,
    Belief,
    apply_covariance,
    input_precision,
)
from engine.regression.kernels.prompts import Prompt, PromptSource
from engine.regression.kernels.quantities import BY_COMPONENT, BY_K
from engine.regression.kernels.tally import Tally, record
from engine.simd.elementary import LN_2, exp2
from engine.simd.jit import subroutine
from engine.simd.lanes import lane_array, lane_rows, splat, sqrt

_LEARNING_W, _RETRIEVAL_W = BY_K.index("learning_w_error"), BY_K.index("retrieval_w_error")
_FIRST = len(BY_K)
_WEIGHT, _PSI_MU, _PSI_W, _MU_DISTANCE, _W_DISTANCE = range(len(BY_COMPONENT))


def diagnostic_rows(components: int, dim: int) -> tuple[np.ndarray, ...]:
    return lane_rows(components, dim, dim, dim, dim)


@subroutine
def record_diagnostics(
    tally: Tally,
    prompt: Prompt,
    source: PromptSource,
    belief: Belief,
    mixture: AnchoredPrior,
    inputs: float,
    rows: tuple[np.ndarray, ...],
) -> None:
    weights, offset, shifted = lane_array(rows[0]), lane_array(rows[1]), lane_array(rows[2])
    anchor, mean = lane_array(rows[3]), lane_array(rows[4])
    components, dim = len(mixture.order), len(mixture.anchor_w)

    # Re-weighting (Eqs. 4 to 6), and the shifting of mu (Eq. 9).
    scale = input_precision(mixture, inputs)
    kept = scale * LN_2 * mixture.variance_x
    for i in range(dim):
        task = prompt.mu[i] - mixture.anchor_mu[i]
        drift = (belief.input_sum[i] - inputs * task) * (scale * LN_2 * mixture.variance_mu)
        anchor[i] = drift - kept * task
    top = splat(0.0)
    for b in range(components):
        overlap, distance = splat(-inputs * mixture.half_squared_mu_offsets[b]), splat(0.0)
        for i in range(dim):
            overlap += mixture.mu_offsets[b, i] * belief.input_sum[i]
            error = anchor[i] + kept * mixture.mu_offsets[b, i]
            distance += error * error
        record(tally, _FIRST + _MU_DISTANCE * components + mixture.order[b], sqrt(distance))
        record(tally, _FIRST + _PSI_MU * components + mixture.order[b], overlap * (-LN_2 * scale))
        record(tally, _FIRST + _PSI_W * components + mixture.order[b], belief.evidence[b] * -LN_2)
        weights[b] = belief.evidence[b] + mixture.log_weights[b] + scale * overlap
        top = max(top, weights[b])
    total = splat(0.0)
    for b in range(components):
        weights[b] = exp2(weights[b] - top)
        total += weights[b]
    share = 1.0 / total

    # The shifting of w (Eq. 10).
    apply_covariance(belief, prompt.start_error, anchor, dim)
    for i in range(dim):
        anchor[i] += prompt.noise_shift[i]
        mean[i] = splat(0.0)
    for b in range(components):
        for i in range(dim):
            offset[i] = splat(mixture.w_offsets[b, i])
        apply_covariance(belief, offset, shifted, dim)
        weight, distance = weights[b] * share, splat(0.0)
        for i in range(dim):
            mean[i] += weight * shifted[i]
            error = anchor[i] + shifted[i]
            distance += error * error
        record(tally, _FIRST + _W_DISTANCE * components + mixture.order[b], sqrt(distance))
        record(tally, _FIRST + _WEIGHT * components + mixture.order[b], weight)
    learning, retrieval = splat(0.0), splat(0.0)
    for i in range(dim):
        error = anchor[i] + mean[i]
        learning += error * error
        error = prompt.retrieval_error[i] + mean[i]
        retrieval += error * error
    record(tally, _LEARNING_W, learning)
    record(tally, _RETRIEVAL_W, retrieval)
