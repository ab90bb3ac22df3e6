"""Drawing test prompts on lanes, example by example or as sufficient statistics."""

from typing import NamedTuple

import numpy as np

from engine.kernels.belief import Belief, Mixture
from engine.kernels.elementary import dot
from engine.kernels.jit import inlined, subroutine
from engine.kernels.lanes import LaneArray, Lanes, lane_array, lane_rows, splat, sqrt
from engine.kernels.random import STREAM_ROWS, chi_square, fill_normals


class Source(NamedTuple):
    """The law of the prompts."""

    mu: np.ndarray
    w: np.ndarray
    target_w: np.ndarray
    tau_x: float
    label_noise: float


class Prompt(NamedTuple):
    """Each lane's task, its latest input, and how far the anchor's shifted centre is from it.

    The learning error of the anchor is P start_error + noise_shift. Kept in these two parts, it
    stays accurate however small it gets, and `retrieval_error` does the same for retrieval.
    """

    stream: LaneArray
    x: LaneArray  # One row longer than an input, for the normal behind its label's noise.
    mu: LaneArray
    start_error: LaneArray
    noise_shift: LaneArray
    retrieval_error: LaneArray


def prompt_rows(dim: int) -> tuple[np.ndarray, ...]:
    """Memory for a `Prompt`."""
    return lane_rows(STREAM_ROWS, dim + 1, dim, dim, dim, dim)


@inlined
def open_prompt(rows: tuple[np.ndarray, ...]) -> Prompt:
    return Prompt(
        lane_array(rows[0]),
        lane_array(rows[1]),
        lane_array(rows[2]),
        lane_array(rows[3]),
        lane_array(rows[4]),
        lane_array(rows[5]),
    )


@subroutine
def start_prompt(prompt: Prompt, source: Source, mixture: Mixture) -> None:
    for i in range(len(mixture.anchor_w)):
        prompt.mu[i] = splat(source.mu[i])
        prompt.start_error[i] = splat(mixture.anchor_w[i] - source.w[i])
        prompt.noise_shift[i] = splat(0.0)
        prompt.retrieval_error[i] = splat(mixture.anchor_w[i] - source.target_w[i])


@inlined
def draw_mean(
    prompt: Prompt, source: Source, belief: Belief, mixture: Mixture, root_count: float
) -> Lanes:
    """Draw root_count^2 examples' mean input, times root_count, and return its label's noise.

    With a count of 1 this is an ordinary example. The inputs join the belief's input sum.
    """
    x, dim = prompt.x, len(mixture.anchor_w)
    noisy = source.label_noise > 0
    fill_normals(prompt.stream, x, dim + noisy)
    for i in range(dim):
        x[i] = root_count * prompt.mu[i] + source.tau_x * x[i]
        belief.input_sum[i] += root_count * (x[i] - root_count * mixture.anchor_mu[i])
    return source.label_noise * x[dim] if noisy else splat(0.0)


@subroutine
def draw_scatter_column(prompt: Prompt, source: Source, dim: int, count: int, column: int) -> Lanes:
    """Draw a column of the Bartlett factor of `count` inputs' scatter, and its label's noise.

    These d columns and the scaled mean have the same Gram matrix in law as the inputs do, so
    d + 1 stand-in examples teach exactly what the `count` real ones would.
    """
    x = prompt.x
    pivot = sqrt(chi_square(prompt.stream, x, float(count - 1 - column)))
    fill_normals(prompt.stream, x, dim + 1 - column)
    noise = source.label_noise * x[0]
    for i in range(dim - 1, column, -1):
        x[i] = source.tau_x * x[i - column]
    x[column] = source.tau_x * pivot
    for i in range(column):
        x[i] = splat(0.0)
    return noise


@inlined
def anchor_error(prompt: Prompt, source: Source, belief: Belief, dim: int) -> Lanes:
    """The anchor's prediction for the latest input, less that input's noiseless label."""
    error = dot(belief.gain, prompt.start_error, dim)
    if source.label_noise > 0:
        error += dot(prompt.noise_shift, prompt.x, dim)
    return error


@inlined
def shift_anchor(
    prompt: Prompt, source: Source, belief: Belief, dim: int, step: Lanes, noise: Lanes, miss: Lanes
) -> None:
    """Move the anchor's centre by step x gain x miss, where miss is label less prediction."""
    move = step * miss
    for i in range(dim):
        prompt.retrieval_error[i] += move * belief.gain[i]
    if source.label_noise > 0:
        move = step * (noise - dot(prompt.noise_shift, prompt.x, dim))
        for i in range(dim):
            prompt.noise_shift[i] += move * belief.gain[i]
