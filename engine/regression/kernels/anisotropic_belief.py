"""The posterior under any covariances, one example at a time, for one prompt in each lane.

Component b has w = w_b + R z, with R a root of its covariance and z standard normal. So an example
is a regression on the features R'x, whose number is the covariance's rank. Components that share
their covariance share those features, and the U D U' factors of z's posterior covariance.

The first centre's prediction is subtracted from every label and prediction. Log weights are in
bits.
"""

from typing import NamedTuple

import numpy as np

from engine.regression.kernels.belief import bierman_update
from engine.regression.kernels.sparse_rows import SparseRows, row_times
from engine.simd.elementary import LOG2_E, exp2, log
from engine.simd.jit import inlined, subroutine
from engine.simd.lanes import LaneArray, Lanes, lane_array, lane_rows, splat


class Mixture(NamedTuple):
    log_weights: np.ndarray
    first_mu: np.ndarray
    first_w: np.ndarray
    w_offsets: SparseRows
    roots: SparseRows  # R', for each covariance in turn.
    covariances: int  # 1, or one for each component.
    rank: int
    precision_y: float
    eigenvectors: SparseRows  # Of the inputs' covariance.
    eigenvalues: np.ndarray
    mu_offsets: SparseRows  # In that basis.
    variance_mu: float


class Belief(NamedTuple):
    upper: LaneArray
    diagonal: LaneArray
    shifts: LaneArray  # The posterior mean of each component's z.
    evidence: LaneArray  # By component: the labels' log likelihood.
    input_sum: LaneArray  # The sum of x - first_mu.
    predictions: LaneArray  # By component, for the latest query.
    logits: LaneArray
    features: LaneArray
    gain: LaneArray
    pulls: LaneArray  # The input sum in the eigenbasis, times each coordinate's precision.
    precisions: np.ndarray
    label_precisions: LaneArray  # By covariance: the inverse variance of the latest label.


def belief_rows(mixture: Mixture) -> tuple[np.ndarray, ...]:
    """Memory for a `Belief`."""
    size, dim, rank = len(mixture.log_weights), len(mixture.first_w), mixture.rank
    factors = mixture.covariances * rank * (rank - 1) // 2, mixture.covariances * rank
    others = size * rank, size, dim, size, size, rank, rank, dim, dim, mixture.covariances
    return lane_rows(*factors, *others)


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
        lane_array(rows[7]),
        lane_array(rows[8]),
        lane_array(rows[9]),
        rows[10][:, 0],
        lane_array(rows[11]),
    )


@subroutine
def forget(belief: Belief, mixture: Mixture) -> None:
    """Reset the belief to the prior."""
    components, rank = len(mixture.log_weights), mixture.rank
    for i in range(mixture.covariances * rank * (rank - 1) // 2):
        belief.upper[i] = splat(0.0)
    for i in range(mixture.covariances * rank):
        belief.diagonal[i] = splat(1.0)
    for i in range(components * rank):
        belief.shifts[i] = splat(0.0)
    for b in range(components):
        belief.evidence[b] = splat(0.0)
    for i in range(len(mixture.first_mu)):
        belief.input_sum[i] = splat(0.0)


@inlined
def count_input(belief: Belief, mixture: Mixture, x: LaneArray, root_count: float) -> None:
    """Add root_count^2 inputs, whose mean is x / root_count, to the input sum.

    A root_count of -1 removes one input.
    """
    for i in range(len(mixture.first_mu)):
        belief.input_sum[i] += root_count * (x[i] - abs(root_count) * mixture.first_mu[i])


@inlined
def weigh_inputs(belief: Belief, mixture: Mixture, inputs: float) -> None:
    """Set the posterior's logits, given this many inputs and the labels so far."""
    offsets = mixture.mu_offsets
    if len(offsets.values):
        for j in range(len(mixture.eigenvalues)):
            precision = LOG2_E / (mixture.eigenvalues[j] + inputs * mixture.variance_mu)
            belief.pulls[j] = precision * row_times(mixture.eigenvectors, j, belief.input_sum)
            belief.precisions[j] = precision
    for b in range(len(mixture.log_weights)):
        distance = 0.0
        for entry in range(offsets.starts[b], offsets.starts[b + 1]):
            distance += offsets.values[entry] ** 2 * belief.precisions[offsets.columns[entry]]
        constant = mixture.log_weights[b] - 0.5 * inputs * distance
        belief.logits[b] = belief.evidence[b] + constant + row_times(offsets, b, belief.pulls)


@inlined
def predict_and_learn(
    belief: Belief, mixture: Mixture, x: LaneArray, label: Lanes, learns: bool
) -> None:
    """Set each component's prediction for x. If `learns` is true, then update on the label."""
    rank, features, shifts = mixture.rank, belief.features, belief.shifts
    step, log_spread = splat(0.0), splat(0.0)
    for b in range(len(mixture.log_weights)):
        if b < mixture.covariances:
            for j in range(rank):
                features[j] = row_times(mixture.roots, b * rank + j, x)
            if learns:
                q = bierman_update(
                    belief.upper,
                    belief.diagonal,
                    belief.gain,
                    features,
                    rank,
                    mixture.precision_y,
                    b,
                )
                step = mixture.precision_y * q
                belief.label_precisions[b] = step
                if mixture.covariances > 1:
                    log_spread = (-0.5 * LOG2_E) * log(q)
        prediction = row_times(mixture.w_offsets, b, x)
        for j in range(rank):
            prediction += features[j] * shifts[b * rank + j]
        belief.predictions[b] = prediction
        if learns:
            residual = label - prediction
            move = step * residual
            belief.evidence[b] -= (0.5 * LOG2_E) * move * residual + log_spread
            for j in range(rank):
                shifts[b * rank + j] += move * belief.gain[j]


@inlined
def largest_logit(belief: Belief, mixture: Mixture) -> Lanes:
    top = belief.logits[0]
    for b in range(1, len(mixture.log_weights)):
        top = max(top, belief.logits[b])
    return top


@inlined
def mean_prediction(belief: Belief, mixture: Mixture, reference: Lanes) -> Lanes:
    """Return the Bayes prediction minus `reference`.

    Subtracting before averaging keeps a tiny retrieval error accurate.
    """
    top, total, weighted = largest_logit(belief, mixture), splat(0.0), splat(0.0)
    for b in range(len(mixture.log_weights)):
        weight = exp2(belief.logits[b] - top)
        total += weight
        weighted += weight * (belief.predictions[b] - reference)
    return weighted / total
