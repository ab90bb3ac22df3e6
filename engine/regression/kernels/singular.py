"""The kernel behind `risk/singular.py`: both losses at one k >= d, with nearly singular inputs.

A prompt is drawn as usual. Then one coordinate of its inputs is chosen uniformly, and the part of
it that the other coordinates do not explain is multiplied by a *factor*. That part is Gaussian in
k - d + 1 dimensions, so the density of the result is known, and the loss is weighted by it.
"""

from typing import NamedTuple

import numpy as np

from engine.regression.kernels.belief import (
    AnchoredPrior,
    Belief,
    apply_covariance,
    bierman_update,
    forget,
    label_precision,
    open_belief,
    predict_and_weigh,
    shrink_covariance,
    weigh_label,
)
from engine.regression.kernels.prompts import (
    Prompt,
    PromptSource,
    anchor_error,
    draw_shifted_query,
    label_noise,
    open_prompt,
    shift_anchor,
    start_prompt,
)
from engine.regression.kernels.tally import Tally, record_loss
from engine.simd.elementary import LOG2_E, dot, exp2
from engine.simd.jit import kernel, subroutine
from engine.simd.lanes import (
    LANES,
    LaneArray,
    Lanes,
    align_stack,
    ceil,
    is_set,
    lane_array,
    lane_numbers,
    lane_rows,
    splat,
    sqrt,
    where,
)
from engine.simd.random import chi_square, normal, open_stream, seed_stream, uniform
from engine.simd.references import by_reference

_FLAT = 1e26  # Under a prior this wide, the posterior's covariance is the inverse Gram matrix.
_MAX_BITS = 200.0  # Within the range of `exp2`. A prompt this much likelier has no weight.


class Squeezes(NamedTuple):
    factors: np.ndarray  # The first is 1, which leaves a prompt as it is.
    shares: np.ndarray
    k: int


class Workspace(NamedTuple):
    inputs: np.ndarray  # (row, d, lane): the scaled mean, and then the Bartlett columns.
    chosen: LaneArray  # 1 at the chosen coordinate, and otherwise 0.
    normal: LaneArray  # An input's product with this is the unexplained part of that coordinate.
    variances: LaneArray  # The diagonal of the inverse Gram matrix.
    slopes: LaneArray  # The inverse Gram matrix times the inputs' sum.


def squeeze_rows(dim: int, k: int) -> tuple[np.ndarray, ...]:
    inputs, *others = lane_rows(min(k, dim + 1) * dim, dim, dim, dim, dim)
    return inputs.reshape(-1, dim, LANES), *others


@subroutine
def _draw_inputs(prompt: Prompt, source: PromptSource, k: int, inputs: np.ndarray) -> None:
    dim, mean = inputs.shape[1], lane_array(inputs[0])
    for i in range(dim):
        mean[i] = source.tau_x * normal(prompt.stream) + np.sqrt(k) * prompt.mu[i]
    for column in range(len(inputs) - 1):
        x, degrees = lane_array(inputs[column + 1]), k - 1.0 - column
        for i in range(dim):
            x[i] = source.tau_x * normal(prompt.stream) if i >= column else splat(0.0)
        if degrees > 1:
            x[column] = source.tau_x * sqrt(chi_square(prompt.stream, prompt.x, degrees))


@subroutine
def _invert_gram(belief: Belief, source: PromptSource, work: Workspace, stop: np.ndarray) -> None:
    """Leave the inverse of the standardised Gram matrix in the belief's factors."""
    dim, delta = work.inputs.shape[1], _FLAT / source.tau_x**2
    for row in range(len(work.inputs)):
        if is_set(stop):
            return
        x = lane_array(work.inputs[row])
        bierman_update(belief.upper, belief.diagonal, belief.gain, x, dim, delta, 0)
    column = 0
    for j in range(dim):
        belief.diagonal[j] *= _FLAT
        work.variances[j] = belief.diagonal[j]
        for i in range(j):
            entry = belief.upper[column + i]
            work.variances[i] += entry * entry * belief.diagonal[j]
        column += j


@subroutine
def _squeeze(
    prompt: Prompt, source: PromptSource, belief: Belief, squeezes: Squeezes, work: Workspace
) -> None:
    """Squeeze one coordinate of the inputs, and update the variances and the slopes to match."""
    dim, mean = work.inputs.shape[1], lane_array(work.inputs[0])
    coordinate = ceil(dim * uniform(prompt.stream, prompt.x)) - 1.0
    left, factor = uniform(prompt.stream, prompt.x), splat(1.0)
    for level in range(len(squeezes.factors)):
        factor = where(left > 0.0, squeezes.factors[level], factor)
        left -= squeezes.shares[level]
    for i in range(dim):
        work.chosen[i] = where((coordinate > i - 0.5) & (coordinate < i + 0.5), 1.0, 0.0)
        prompt.x[i] = (np.sqrt(squeezes.k) / source.tau_x) * mean[i]
    apply_covariance(belief, prompt.x, work.slopes, dim)
    apply_covariance(belief, work.chosen, work.normal, dim)
    variance, slope = dot(work.chosen, work.normal, dim), dot(work.chosen, work.slopes, dim)
    growth, residual_size = 1.0 / factor, 1.0 / variance
    for i in range(dim):
        work.normal[i] *= residual_size
        work.variances[i] += (growth * growth - 1.0) * variance * work.normal[i] * work.normal[i]
        work.slopes[i] += (growth - 1.0) * slope * work.normal[i]
    for row in range(len(work.inputs)):
        x = lane_array(work.inputs[row])
        change = (factor - 1.0) * dot(work.normal, x, dim)
        for i in range(dim):
            x[i] += change * work.chosen[i]


@subroutine
def _weight(prompt: Prompt, source: PromptSource, squeezes: Squeezes, work: Workspace) -> Lanes:
    """The inputs' true density over their density under all coordinates and factors together."""
    dim = work.inputs.shape[1]
    ratio = splat(squeezes.shares[0])
    for i in range(dim):  # The unexplained part's squared length, and its product with its mean.
        work.variances[i] = 1.0 / work.variances[i]
        work.slopes[i] *= work.variances[i] * prompt.mu[i] * (1 / source.tau_x)
    for level in range(1, len(squeezes.factors)):
        growth = 1 / squeezes.factors[level]
        constant = np.log2(squeezes.shares[level] / dim) + (squeezes.k - dim + 1) * np.log2(growth)
        for i in range(dim):
            bits = constant + (LOG2_E * (growth - 1)) * work.slopes[i]
            bits -= (LOG2_E * (growth * growth - 1) / 2) * work.variances[i]
            ratio += exp2(where(bits < _MAX_BITS, bits, _MAX_BITS))
    return 1.0 / ratio


@kernel
def tally_squeezed(
    mixture: AnchoredPrior,
    source: PromptSource,
    squeezes: Squeezes,
    seed: int,
    chunk: int,
    prompts: int,
    stream_memory: tuple[np.ndarray, np.ndarray, np.ndarray],
    belief_memory: tuple[np.ndarray, ...],
    prompt_memory: tuple[np.ndarray, ...],
    work_memory: tuple[np.ndarray, ...],
    sums: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Add a chunk's weighted losses to `sums`, as `tally_chunk` does for one k."""
    align_stack()
    mixture, source = by_reference(mixture), by_reference(source)
    belief = open_belief(belief_memory)
    prompt = open_prompt(open_stream(stream_memory), prompt_memory)
    work = Workspace(
        work_memory[0],
        lane_array(work_memory[1]),
        lane_array(work_memory[2]),
        lane_array(work_memory[3]),
        lane_array(work_memory[4]),
    )
    dim = len(mixture.anchor_w)
    seed_stream(prompt.stream, seed, chunk)
    for done in range(0, prompts, LANES):
        start_prompt(prompt, prompt_memory, source, mixture)
        _draw_inputs(prompt, source, squeezes.k, work.inputs)
        forget(belief, mixture)
        _invert_gram(belief, source, work, stop)
        _squeeze(prompt, source, belief, squeezes, work)
        weight = _weight(prompt, source, squeezes, work)

        forget(belief, mixture)
        for row in range(len(work.inputs)):
            if is_set(stop):
                return
            x, root_count = lane_array(work.inputs[row]), np.sqrt(squeezes.k) if row == 0 else 0.0
            for i in range(dim):
                prompt.x[i] = x[i]
                belief.input_sum[i] += root_count * (x[i] - root_count * mixture.anchor_mu[i])
            noise = label_noise(prompt, source, dim, root_count)
            q = shrink_covariance(belief, mixture, prompt.x)
            residual = noise - anchor_error(prompt, source, belief, dim)
            weigh_label(belief, mixture, residual, label_precision(mixture, q))
            shift_anchor(prompt, source, belief, dim, mixture.delta_w * q, noise, residual)

        draw_shifted_query(prompt, source, belief, mixture)
        gap = predict_and_weigh(belief, mixture, squeezes.k + 1.0, splat(0.0), splat(0.0))
        learning = gap + anchor_error(prompt, source, belief, dim)
        retrieval = gap + dot(prompt.retrieval_error, prompt.x, dim)
        tally = Tally(sums, 0, done == 0, where(lane_numbers() < float(prompts - done), 1.0, 0.0))
        record_loss(tally, 0, weight * learning * learning)
        record_loss(tally, 1, weight * retrieval * retrieval)
