"""Drawing test prompts under any covariances, example by example or as sufficient statistics."""

from typing import NamedTuple

import numpy as np

from engine.regression.kernels.prompts import choose
from engine.regression.kernels.sparse_rows import SparseRows, add_row
from engine.simd.elementary import dot
from engine.simd.jit import inlined, subroutine
from engine.simd.lanes import LANES, LaneArray, Lanes, lane_array, lane_rows, splat, sqrt
from engine.simd.random import Stream, chi_square, normal, uniform


class AnisotropicPromptSource(NamedTuple):
    """The distribution of test prompts, as tables.

    Every w is an offset from the prior's first centre. Square roots are stored transposed.
    """

    mu: np.ndarray
    w: np.ndarray
    target_w: np.ndarray
    zero_w: np.ndarray
    cumulative_weights: np.ndarray
    sigma_mu: float
    w_roots: SparseRows
    w_rank: int
    x_root: SparseRows
    label_noise: float
    label_bias: float
    labels_are_random: bool
    labels_ignore_x: bool
    shifts_query: bool
    query_shift: np.ndarray
    query_root: SparseRows


class Prompt(NamedTuple):
    stream: Stream
    x: LaneArray
    mu: LaneArray
    w: LaneArray
    target_w: LaneArray
    label_w: LaneArray  # A label is label_w'x, plus Gaussian noise.
    # The mean and the standard deviation of that noise.
    label_offset: LaneArray


_X, _MU, _W, _TARGET_W, _LABEL_W = range(5)


def prompt_rows(dim: int) -> tuple[np.ndarray, ...]:
    """Memory for a `Prompt`."""
    return lane_rows(dim, dim, dim, dim, dim, 2)


@inlined
def open_prompt(stream: Stream, rows: tuple[np.ndarray, ...]) -> Prompt:
    return Prompt(
        stream,
        lane_array(rows[_X]),
        lane_array(rows[_MU]),
        lane_array(rows[_W]),
        lane_array(rows[_TARGET_W]),
        lane_array(rows[_LABEL_W]),
        lane_array(rows[5]),
    )


@inlined
def rank_of(root: SparseRows) -> int:
    return len(root.starts) - 1


@subroutine
def start_prompt(
    prompt: Prompt, rows: tuple[np.ndarray, ...], source: AnisotropicPromptSource
) -> None:
    """Draw each lane's task, one lane at a time because components may differ in covariance."""
    dim, rank, roots = len(source.zero_w), source.w_rank, source.w_roots
    prompt.x[0] = uniform(prompt.stream, prompt.x)
    for j in range(rank):
        prompt.label_w[j] = normal(prompt.stream)
    for lane in range(LANES):
        b = choose(source.cumulative_weights, rows[_X][0, lane])
        for i in range(dim):
            rows[_MU][i, lane], rows[_W][i, lane] = source.mu[b, i], source.w[b, i]
            rows[_TARGET_W][i, lane] = source.target_w[b, i]
        first = b * rank if rank_of(roots) > rank else 0
        for j in range(rank):
            z = rows[_LABEL_W][j, lane]
            for entry in range(roots.starts[first + j], roots.starts[first + j + 1]):
                rows[_W][roots.columns[entry], lane] += roots.values[entry] * z
    for i in range(dim):
        prompt.mu[i] += source.sigma_mu * normal(prompt.stream)
        prompt.label_w[i] = splat(source.zero_w[i]) if source.labels_ignore_x else prompt.w[i]
    _set_label_offset(prompt, source)


@inlined
def _set_label_offset(prompt: Prompt, source: AnisotropicPromptSource) -> None:
    mean, variance = splat(source.label_bias), splat(source.label_noise**2)
    if source.labels_are_random:
        root = source.x_root
        for i in range(len(source.zero_w)):
            mean += (prompt.w[i] - source.zero_w[i]) * prompt.mu[i]
        for j in range(rank_of(root)):
            along = splat(0.0)
            for entry in range(root.starts[j], root.starts[j + 1]):
                i = root.columns[entry]
                along += root.values[entry] * (prompt.w[i] - source.zero_w[i])
            variance += along * along
    prompt.label_offset[0], prompt.label_offset[1] = mean, sqrt(variance)


@inlined
def _label(prompt: Prompt, source: AnisotropicPromptSource, weight: float) -> Lanes:
    """Draw the latest input's label. `weight` multiplies the mean of the label's noise."""
    label = dot(prompt.label_w, prompt.x, len(source.zero_w)) + weight * prompt.label_offset[0]
    if source.labels_are_random or source.label_noise > 0:
        label += prompt.label_offset[1] * normal(prompt.stream)
    return label


@inlined
def _add_input_noise(prompt: Prompt, root: SparseRows, first: int) -> None:
    """Add Gaussian noise to the input, along the root's rows from `first` on."""
    for j in range(first, rank_of(root)):
        add_row(root, j, normal(prompt.stream), prompt.x)


@inlined
def draw_mean(prompt: Prompt, source: AnisotropicPromptSource, root_count: float) -> Lanes:
    """Draw the mean of root_count^2 inputs, times root_count, and return its label."""
    for i in range(len(source.zero_w)):
        prompt.x[i] = root_count * prompt.mu[i]
    _add_input_noise(prompt, source.x_root, 0)
    return _label(prompt, source, root_count)


@subroutine
def draw_shifted_query(prompt: Prompt, source: AnisotropicPromptSource) -> None:
    for i in range(len(source.zero_w)):
        prompt.x[i] = prompt.mu[i] + source.query_shift[i]
    _add_input_noise(prompt, source.query_root, 0)


@subroutine
def draw_scatter_column(
    prompt: Prompt, source: AnisotropicPromptSource, count: int, column: int
) -> Lanes:
    """Draw a column of the Bartlett factor of `count` inputs' scatter, and return its label."""
    length = sqrt(chi_square(prompt.stream, prompt.x, float(count - 1 - column)))
    for i in range(len(source.zero_w)):
        prompt.x[i] = splat(0.0)
    add_row(source.x_root, column, length, prompt.x)
    _add_input_noise(prompt, source.x_root, column + 1)
    return _label(prompt, source, 0.0)
