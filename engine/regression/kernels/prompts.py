"""Drawing test prompts on lanes, example by example or as sufficient statistics."""

from typing import NamedTuple

import numpy as np

from engine.regression.kernels.belief import AnchoredPrior, Belief, apply_covariance, count_input
from engine.simd.elementary import dot
from engine.simd.jit import inlined, subroutine
from engine.simd.lanes import LANES, LaneArray, Lanes, lane_array, lane_rows, splat, sqrt
from engine.simd.random import Stream, chi_square, normal, uniform


class PromptSource(NamedTuple):
    """The distribution of test prompts. Each picks a row of the tables and adds task noise."""

    mu: np.ndarray
    w: np.ndarray
    target_w: np.ndarray
    cumulative_weights: np.ndarray
    sigma_mu: float
    sigma_w: float
    tau_x: float
    label_noise: float
    label_bias: float
    labels_are_random: bool
    labels_ignore_x: bool
    labels_are_noisy: bool
    labels_are_wrong: bool  # In any way: noisy, biased, zero or random.
    shifts_query: bool
    query_shift: np.ndarray
    query_tau_x: float


class Prompt(NamedTuple):
    """Each lane's task, its latest input, and how far the anchor's shifted centre is from it.

    The anchor's learning error is P start_error + noise_shift. Storing the two parts separately
    keeps it accurate however small it gets. For the same reason, `retrieval_error` holds the error
    and not the centre. A label's *noise* means the label minus w'x, whatever the cause.
    """

    stream: Stream
    x: LaneArray
    mu: LaneArray
    w: LaneArray
    label_offset: LaneArray  # The mean and the spread of what is added to a label.
    start_error: LaneArray
    noise_shift: LaneArray
    retrieval_error: LaneArray


_X, _MU, _W, _RETRIEVAL_ERROR = 0, 1, 2, 6


def prompt_rows(dim: int) -> tuple[np.ndarray, ...]:
    """Memory for a `Prompt`."""
    return lane_rows(dim, dim, dim, 2, dim, dim, dim)


@inlined
def open_prompt(stream: Stream, rows: tuple[np.ndarray, ...]) -> Prompt:
    return Prompt(
        stream,
        lane_array(rows[_X]),
        lane_array(rows[_MU]),
        lane_array(rows[_W]),
        lane_array(rows[3]),
        lane_array(rows[4]),
        lane_array(rows[5]),
        lane_array(rows[_RETRIEVAL_ERROR]),
    )


@subroutine
def draw_centres(
    prompt: Prompt, rows: tuple[np.ndarray, ...], source: PromptSource, row: int
) -> None:
    """Copy row `row` of the source's tables to every lane, or random rows if it is negative.

    The target w is left in `retrieval_error`, and `set_initial_errors` then turns it into an error.
    """
    dim = source.w.shape[1]
    if row >= 0:
        for i in range(dim):
            prompt.mu[i], prompt.w[i] = splat(source.mu[row, i]), splat(source.w[row, i])
            prompt.retrieval_error[i] = splat(source.target_w[row, i])
        return
    prompt.x[0] = uniform(prompt.stream, prompt.x)
    for lane in range(LANES):
        b = choose(source.cumulative_weights, rows[_X][0, lane])
        for i in range(dim):
            rows[_MU][i, lane], rows[_W][i, lane] = source.mu[b, i], source.w[b, i]
            rows[_RETRIEVAL_ERROR][i, lane] = source.target_w[b, i]


@inlined
def choose(cumulative_weights: np.ndarray, uniform_draw: float) -> int:
    """Return the first index whose cumulative weight reaches the draw, by binary search."""
    low, high = 0, len(cumulative_weights) - 1
    while low < high:
        middle = (low + high) // 2
        if cumulative_weights[middle] < uniform_draw:
            low = middle + 1
        else:
            high = middle
    return low


@subroutine
def _add_task_noise(prompt: Prompt, centre: LaneArray, spread: float, dim: int) -> None:
    if spread > 0:
        for i in range(dim):
            centre[i] += spread * normal(prompt.stream)


@subroutine
def start_prompt(
    prompt: Prompt, rows: tuple[np.ndarray, ...], source: PromptSource, mixture: AnchoredPrior
) -> None:
    dim = len(mixture.anchor_w)
    draw_centres(prompt, rows, source, 0 if len(source.w) == 1 else -1)
    _add_task_noise(prompt, prompt.mu, source.sigma_mu, dim)
    _add_task_noise(prompt, prompt.w, source.sigma_w, dim)
    set_initial_errors(prompt, source, mixture)


@subroutine
def set_initial_errors(prompt: Prompt, source: PromptSource, mixture: AnchoredPrior) -> None:
    """Set the anchor's initial errors and the label noise, from each lane's mu, w and target."""
    dim = len(mixture.anchor_w)
    for i in range(dim):
        prompt.start_error[i] = mixture.anchor_w[i] - prompt.w[i]
        prompt.noise_shift[i] = splat(0.0)
        prompt.retrieval_error[i] = mixture.anchor_w[i] - prompt.retrieval_error[i]
    mean, spread = splat(source.label_bias), splat(source.label_noise)
    if source.labels_are_random:
        mean += dot(prompt.w, prompt.mu, dim)
        spread = sqrt(spread * spread + source.tau_x**2 * dot(prompt.w, prompt.w, dim))
    prompt.label_offset[0], prompt.label_offset[1] = mean, spread


@inlined
def label_noise(prompt: Prompt, source: PromptSource, dim: int, weight: float) -> Lanes:
    """Draw the noise of the latest input's label. `weight` multiplies the noise's mean."""
    if not source.labels_are_wrong:
        return splat(0.0)
    noise = weight * prompt.label_offset[0]
    if source.labels_are_noisy:
        noise += prompt.label_offset[1] * normal(prompt.stream)
    return noise - dot(prompt.w, prompt.x, dim) if source.labels_ignore_x else noise


@inlined
def draw_mean(
    prompt: Prompt, source: PromptSource, belief: Belief, mixture: AnchoredPrior, root_count: float
) -> Lanes:
    """Draw the mean of root_count^2 inputs, times root_count, and return its label's noise.

    With a count of 1 this is an ordinary example. The inputs are added to the belief's input sum.
    """
    x, dim = prompt.x, len(mixture.anchor_w)
    for i in range(dim):
        x[i] = source.tau_x * normal(prompt.stream) + root_count * prompt.mu[i]
        belief.input_sum[i] += root_count * (x[i] - root_count * mixture.anchor_mu[i])
    return label_noise(prompt, source, dim, root_count)


@subroutine
def draw_shifted_query(
    prompt: Prompt, source: PromptSource, belief: Belief, mixture: AnchoredPrior
) -> None:
    """Draw a query from its own distribution, and add it to the input sum.

    It does not become an example, so the caller removes it afterwards with `count_input`.
    """
    x, dim = prompt.x, len(mixture.anchor_w)
    for i in range(dim):
        x[i] = source.query_tau_x * normal(prompt.stream) + prompt.mu[i] + source.query_shift[i]
    count_input(belief, mixture, x, 1.0)
    apply_covariance(belief, x, belief.gain, dim)


@subroutine
def draw_scatter_column(
    prompt: Prompt, source: PromptSource, dim: int, count: int, column: int
) -> Lanes:
    """Draw a column of the Bartlett factor of `count` inputs' scatter, and its label's noise.

    These d columns and the scaled mean give a Gram matrix with the same distribution as the inputs'
    own, so these d + 1 pseudo-examples give the same distribution of posteriors as the `count` real
    ones.
    """
    x = prompt.x
    x[column] = source.tau_x * sqrt(chi_square(prompt.stream, x, float(count - 1 - column)))
    for i in range(column + 1, dim):
        x[i] = source.tau_x * normal(prompt.stream)
    for i in range(column):
        x[i] = splat(0.0)
    return label_noise(prompt, source, dim, 0.0)


@inlined
def anchor_error(prompt: Prompt, source: PromptSource, belief: Belief, dim: int) -> Lanes:
    """The anchor's prediction for the latest input, minus that input's noiseless label."""
    error = dot(belief.gain, prompt.start_error, dim)
    if source.labels_are_wrong:
        error += dot(prompt.noise_shift, prompt.x, dim)
    return error


@inlined
def shift_anchor(
    prompt: Prompt,
    source: PromptSource,
    belief: Belief,
    dim: int,
    step: Lanes,
    noise: Lanes,
    residual: Lanes,
) -> None:
    """Move the anchor's centre by step x gain x residual, where residual = label - prediction."""
    move = step * residual
    for i in range(dim):
        prompt.retrieval_error[i] += move * belief.gain[i]
    if source.labels_are_wrong:
        move = step * (noise - dot(prompt.noise_shift, prompt.x, dim))
        for i in range(dim):
            prompt.noise_shift[i] += move * belief.gain[i]
