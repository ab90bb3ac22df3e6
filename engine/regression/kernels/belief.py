"""The posterior of Lemma 1, updated one example at a time, for one prompt in each lane.

With G the examples' Gram matrix, P = (I + delta_w G)^-1 is held as U D U' with U unit upper
triangular. Bierman's update of these factors costs as much as updating P itself, and stays accurate
when an example shrinks P by many orders of magnitude.

Centres are stored as offsets from one *anchor* component. The shifted centre of component b then
differs from the anchor's by P (w_b - w_anchor), so no centre is kept for each prompt, and the
anchor itself needs no work. Log weights are in bits, to suit `exp2`.
"""

from typing import NamedTuple

import numpy as np

from engine.simd.elementary import LOG2_E, exp2, exp2_of_integer
from engine.simd.jit import inlined, subroutine
from engine.simd.lanes import LaneArray, Lanes, ceil, lane_array, lane_rows, splat

_BLOCK = 16  # Components in one pass of the running softmax, whose buffers then stay in L1.


class AnchoredPrior(NamedTuple):
    """The prior, as offsets from the anchor component. The anchor's own row of zeros is last."""

    mu_offsets: np.ndarray
    w_offsets: np.ndarray
    half_squared_mu_offsets: np.ndarray
    log_weights: np.ndarray
    anchor_mu: np.ndarray
    anchor_w: np.ndarray
    order: np.ndarray  # Each row's component.
    variance_x: float
    variance_y: float
    variance_mu: float
    delta_w: float
    inputs_inform: bool  # False if all components have the same mu.


class Belief(NamedTuple):
    """The posterior after the examples so far."""

    upper: LaneArray  # U above its diagonal, column after column.
    diagonal: LaneArray  # D
    input_sum: LaneArray  # The sum of x - mu_anchor.
    evidence: LaneArray  # By component: the labels' log likelihood, minus the anchor's.
    gain: LaneArray  # P x for the latest x, with P from before that x.
    logits: LaneArray
    gaps: LaneArray


def belief_rows(mixture: AnchoredPrior) -> tuple[np.ndarray, ...]:
    """Memory for a `Belief`."""
    components, dim = mixture.w_offsets.shape
    block = min(components, _BLOCK)
    return lane_rows(dim * (dim - 1) // 2, dim, dim, components, dim, block, block)


@inlined
def open_belief(rows: tuple[np.ndarray, ...]) -> Belief:
    return Belief(
        lane_array(rows[0]),
        lane_array(rows[1]),
        lane_array(rows[2]),
        lane_array(rows[3]),
        lane_array(rows[4]),
        lane_array(rows[5]),
        lane_array(rows[6]),
    )


@inlined
def forget(belief: Belief, mixture: AnchoredPrior) -> None:
    """Reset the belief to the prior."""
    components, dim = mixture.w_offsets.shape
    for i in range(dim * (dim - 1) // 2):
        belief.upper[i] = splat(0.0)
    for i in range(dim):
        belief.diagonal[i], belief.input_sum[i] = splat(1.0), splat(0.0)
    for b in range(components):
        belief.evidence[b] = splat(0.0)


@subroutine
def count_input(belief: Belief, mixture: AnchoredPrior, x: LaneArray, times: float) -> None:
    for i in range(len(mixture.anchor_mu)):
        belief.input_sum[i] += times * (x[i] - mixture.anchor_mu[i])


@subroutine
def apply_covariance(belief: Belief, vector: LaneArray, out: LaneArray, dim: int) -> None:
    """Write P times `vector` to `out`."""
    column = 0
    for j in range(dim):
        projection = vector[j]
        for i in range(j):
            projection += belief.upper[column + i] * vector[i]
        scaled = belief.diagonal[j] * projection
        for i in range(j):
            out[i] += belief.upper[column + i] * scaled
        out[j] = scaled
        column += j


@inlined
def shrink_covariance(belief: Belief, mixture: AnchoredPrior, x: LaneArray) -> Lanes:
    """Set the gain to P x, add x x' to G, and return q = 1/(1 + delta_w x'P x)."""
    dim, delta = len(mixture.anchor_w), mixture.delta_w
    if delta == 0:
        for i in range(dim):
            belief.gain[i] = x[i]
        return splat(1.0)
    return bierman_update(belief.upper, belief.diagonal, belief.gain, x, dim, delta, 0)


@inlined
def bierman_update(
    upper: LaneArray,
    diagonal: LaneArray,
    gain: LaneArray,
    x: LaneArray,
    dim: int,
    delta: float,
    factor: int,
) -> Lanes:
    """Do the work of `shrink_covariance` on U D U' factorisation number `factor`.

    `upper` and `diagonal` may hold several factorisations, one after another. Each column's update
    also projects x on the next column, which is then fetched while this one is being stored.
    """
    spread, q = splat(1.0), splat(1.0)
    column, first = factor * (dim * (dim - 1) // 2), factor * dim
    projection = x[0]
    for j in range(dim):
        scaled = diagonal[first + j] * projection
        projection *= delta
        pull = projection * q
        shrunk = diagonal[first + j] * spread
        spread += projection * scaled
        q = 1.0 / spread
        diagonal[first + j] = shrunk * q
        is_last = j == dim - 1  # Its projection is not used.
        following, projection = (column, x[j]) if is_last else (column + j, x[j + 1])
        for i in range(j):
            projection += upper[following + i] * x[i]
            entry, partial = upper[column + i], gain[i]
            upper[column + i] = entry - pull * partial
            gain[i] = partial + entry * scaled
        if not is_last:
            projection += upper[following + j] * x[j]
        gain[j] = scaled
        column += j
    return q


@inlined
def project_pair(offsets: np.ndarray, b: int, vector: LaneArray) -> tuple[Lanes, Lanes]:
    """Multiply the vector by rows b and b + 1. Taking two rows at once halves the loads.

    If the number of other components is odd, the last pair includes the anchor's row of zeros,
    which is harmless.
    """
    first, second = offsets[b, 0] * vector[0], offsets[b + 1, 0] * vector[0]
    for i in range(1, offsets.shape[1]):
        first += offsets[b, i] * vector[i]
        second += offsets[b + 1, i] * vector[i]
    return first, second


@inlined
def overlaps(belief: Belief, mixture: AnchoredPrior, b: int) -> tuple[Lanes, Lanes]:
    """The mu offsets of components b and b + 1, times the input sum."""
    if mixture.inputs_inform:
        return project_pair(mixture.mu_offsets, b, belief.input_sum)
    return splat(0.0), splat(0.0)


@inlined
def with_label(evidence: Lanes, gap: Lanes, residual: Lanes, precision: Lanes) -> Lanes:
    """Add the log likelihood ratio of a component that predicts `gap` above the anchor."""
    return evidence + precision * gap * (residual - 0.5 * gap)


@inlined
def label_precision(mixture: AnchoredPrior, q: Lanes) -> Lanes:
    """Return the inverse of a label's predictive variance, scaled to give log weights in bits."""
    return q * (LOG2_E / mixture.variance_y)


@inlined
def input_precision(mixture: AnchoredPrior, inputs: float) -> float:
    """The factor of Eq. 5, corrected, after this many inputs."""
    return LOG2_E / (mixture.variance_x + inputs * mixture.variance_mu)


@inlined
def log_weight(
    belief: Belief, mixture: AnchoredPrior, b: int, inputs: float, scale: float, overlap: Lanes
) -> Lanes:
    """Return component b's log weight minus the anchor's.

    `overlap` is the dot product of its mu offset and the input sum.
    """
    constant = mixture.log_weights[b] - scale * inputs * mixture.half_squared_mu_offsets[b]
    return belief.evidence[b] + constant + scale * overlap


@inlined
def weigh_label(belief: Belief, mixture: AnchoredPrior, residual: Lanes, precision: Lanes) -> None:
    """Re-weight the components by a label that exceeds the anchor's prediction by `residual`."""
    evidence = belief.evidence
    for pair in range(len(mixture.log_weights) // 2):
        b = 2 * pair
        first, second = project_pair(mixture.w_offsets, b, belief.gain)
        evidence[b] = with_label(evidence[b], first, residual, precision)
        evidence[b + 1] = with_label(evidence[b + 1], second, residual, precision)


@inlined
def predict_and_weigh(
    belief: Belief, mixture: AnchoredPrior, inputs: float, residual: Lanes, precision: Lanes
) -> Lanes:
    """Return Corollary 2's prediction minus the anchor's, and do `weigh_label` in the same pass.

    The gain and the input sum must already include the query, which is input number `inputs`.
    A precision of zero leaves the weights as they were.
    """
    evidence, logits, gaps = belief.evidence, belief.logits, belief.gaps
    others = len(mixture.log_weights) - 1
    scale = input_precision(mixture, inputs)
    # This is a running softmax. Its maximum `top` is rounded up to a whole number, so that the
    # anchor's weight and each rescaling are exact powers of two.
    top, total, weighted = splat(0.0), splat(1.0), splat(0.0)
    for start in range(0, others, _BLOCK):
        size = min(_BLOCK, others - start)
        for pair in range((size + 1) // 2):
            slot = 2 * pair
            logits[slot], logits[slot + 1] = overlaps(belief, mixture, start + slot)
            gaps[slot], gaps[slot + 1] = project_pair(mixture.w_offsets, start + slot, belief.gain)
        earlier_top = top
        for slot in range(size):
            b = start + slot
            logit = log_weight(belief, mixture, b, inputs, scale, logits[slot])
            evidence[b] = with_label(evidence[b], gaps[slot], residual, precision)
            logits[slot], top = logit, max(top, logit)
        top = ceil(top)
        rescale = exp2_of_integer(earlier_top - top)
        total, weighted = total * rescale, weighted * rescale
        for slot in range(size):
            weight = exp2(logits[slot] - top)
            total += weight
            weighted += weight * gaps[slot]
    return weighted / total


@subroutine
def mean_offset(belief: Belief, mixture: AnchoredPrior, inputs: float, out: LaneArray) -> None:
    """Write the posterior mean of w_b - w_anchor, before any shifting, to `out`."""
    others, dim, logits = len(mixture.log_weights) - 1, len(mixture.anchor_w), belief.logits
    scale, top, total = input_precision(mixture, inputs), splat(0.0), splat(1.0)
    for i in range(dim):
        out[i] = splat(0.0)
    for start in range(0, others, _BLOCK):
        size, earlier_top = min(_BLOCK, others - start), top
        for slot in range(0, size, 2):
            b = start + slot
            first, second = overlaps(belief, mixture, b)
            logits[slot] = log_weight(belief, mixture, b, inputs, scale, first)
            logits[slot + 1] = log_weight(belief, mixture, b + 1, inputs, scale, second)
            top = max(top, max(logits[slot], logits[slot + 1]))
        top = ceil(top)
        rescale = exp2_of_integer(earlier_top - top)
        total *= rescale
        for slot in range(size):
            logits[slot] = exp2(logits[slot] - top)
            total += logits[slot]
        for i in range(dim):
            weighted = out[i] * rescale
            for slot in range(size):
                weighted += mixture.w_offsets[start + slot, i] * logits[slot]
            out[i] = weighted
    share = 1.0 / total
    for i in range(dim):
        out[i] *= share
