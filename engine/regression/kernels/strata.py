"""The kernel behind `precision`: both losses at one k, from quasi-random, tilted prompts.

A prompt is a function of standard normals: those of its task, of its query, and of each example's
input and label noise. A *stratum* draws them from another Gaussian, which favours the rare prompts
with large losses. A prompt's importance weight is its true density divided by the mixture density
of its *group* of strata (Owen and Zhou, 2000). The examples enter as their mean and a Bartlett
factor, as in `prompts.py`.

Each lane is one of `SCRAMBLES` independent replicates, and their spread gives the standard error.
"""

from typing import NamedTuple

import numpy as np

from engine.regression.kernels.belief import (
    AnchoredPrior,
    Belief,
    apply_covariance,
    count_input,
    forget,
    label_precision,
    open_belief,
    predict_and_weigh,
    shrink_covariance,
    weigh_label,
)
from engine.regression.kernels.control import control, find_errors
from engine.regression.kernels.prompts import (
    Prompt,
    PromptSource,
    anchor_error,
    draw_centres,
    open_prompt,
    set_initial_errors,
    shift_anchor,
)
from engine.simd.elementary import LOG2_E, dot, exp2
from engine.simd.jit import inlined, kernel, subroutine
from engine.simd.lanes import (
    LANES,
    LaneArray,
    Lanes,
    align_stack,
    float_bits,
    is_set,
    lane_array,
    lane_numbers,
    splat,
)
from engine.simd.random import mix, normal, open_stream, seed_stream
from engine.simd.references import by_reference
from engine.simd.sobol import next_normals, smooth_chi, start_sobol

SCRAMBLES = 32
# The rows of a recorded prompt. The log density ratios of its group's strata follow them.
LOSSES, CONTROLS, CHI_WEIGHT, LOG_RATIOS = 0, 2, 4, 5


class Strata(NamedTuple):
    """Tables with a row for each stratum. A `_root` is a square root of a covariance matrix."""

    source_row: np.ndarray  # The task's row in the source, or negative to draw a row at random.
    group: np.ndarray  # (strata, 2): the first stratum of its group, and one past the last.
    # The means of mu's normals and then of w's. It has no columns if the task is fixed.
    task_mean: np.ndarray
    example_mean: np.ndarray
    example_root: np.ndarray
    query_mean: np.ndarray
    query_root: np.ndarray
    # log2(a stratum's share x its density ratio) is linear in a prompt's sufficient statistics.
    log_ratio_slopes: np.ndarray
    log_ratio_constant: np.ndarray
    baselines: np.ndarray  # (strata, risk): subtracted from each loss before it is weighted.
    coefficients: np.ndarray  # (risk,): the multipliers of the control variates.
    k: int
    chi_log_constant: float


class Workspace(NamedTuple):
    normals: LaneArray  # All of a prompt's standard normals, before the tilt.
    standard: LaneArray  # The normals of one example or query, before the tilt.
    tilted: LaneArray  # The same normals after the tilt.
    # The task's normals, then the sum and Gram matrix of the examples' normals, then those of the
    # query's.
    statistics: LaneArray
    record: LaneArray


@inlined
def _tilt(work: Workspace, root: np.ndarray, mean: np.ndarray, times: float, first: int) -> None:
    """tilted = times x mean + root x standard, where `standard` is 0 before its entry `first`."""
    for i in range(len(mean)):
        total = splat(times * mean[i])
        for j in range(first, len(mean)):
            total += root[i, j] * work.standard[j]
        work.tilted[i] = total


@inlined
def _add_statistics(work: Workspace, place: int, size: int, times: float) -> None:
    for i in range(size):
        work.statistics[place + i] += times * work.tilted[i]
    place += size
    for i in range(size):
        for j in range(i + 1):
            work.statistics[place + j] += work.tilted[i] * work.tilted[j]
        place += i + 1


@subroutine
def _learn_examples(
    prompt: Prompt,
    source: PromptSource,
    belief: Belief,
    mixture: AnchoredPrior,
    strata: Strata,
    stratum: int,
    work: Workspace,
    stop: np.ndarray,
) -> Lanes:
    """Update on the scaled mean and the Bartlett columns. Return the chi-squares' log weight."""
    dim, size, task_size = (
        len(mixture.anchor_w),
        strata.example_mean.shape[1],
        strata.task_mean.shape[1],
    )
    used, log_weight = dim + task_size, splat(strata.chi_log_constant)
    for column in range(-1, min(size, strata.k - 1)):  # The mean comes first.
        if is_set(stop):
            break
        first, root_count = max(column, 0), np.sqrt(strata.k) if column < 0 else 0.0
        for i in range(first, size):
            work.standard[i] = work.normals[used + i - first]
        used += size - first
        if column >= 0:
            work.standard[first], column_log_weight = smooth_chi(
                work.standard[first], strata.k - 1.0 - column
            )
            log_weight += column_log_weight
        _tilt(work, strata.example_root[stratum], strata.example_mean[stratum], root_count, first)
        _add_statistics(work, task_size, size, root_count)

        x = prompt.x
        for i in range(dim):
            x[i] = source.tau_x * work.tilted[i] + root_count * prompt.mu[i]
            belief.input_sum[i] += root_count * (x[i] - root_count * mixture.anchor_mu[i])
        noise = root_count * prompt.label_offset[0]
        if source.labels_are_noisy:
            noise += prompt.label_offset[1] * work.tilted[dim]
        if source.labels_ignore_x:
            noise -= dot(prompt.w, x, dim)
        q = shrink_covariance(belief, mixture, x)
        residual = noise - anchor_error(prompt, source, belief, dim)
        weigh_label(belief, mixture, residual, label_precision(mixture, q))
        shift_anchor(prompt, source, belief, dim, mixture.delta_w * q, noise, residual)
    return log_weight


@subroutine
def _importance_weight(strata: Strata, stratum: int, work: Workspace) -> Lanes:
    """Return the prompt's true density divided by its group's mixture density."""
    first, end = strata.group[stratum, 0], strata.group[stratum, 1]
    top = splat(-np.inf)
    for peer in range(first, end):
        ratio = splat(strata.log_ratio_constant[peer])
        for i in range(strata.log_ratio_slopes.shape[1]):
            ratio += strata.log_ratio_slopes[peer, i] * work.statistics[i]
        work.record[LOG_RATIOS + peer - first] = ratio
        top = max(top, ratio)
    total = splat(0.0)
    for peer in range(end - first):
        total += exp2(work.record[LOG_RATIOS + peer] - top)
    root = exp2(-0.25 * top)  # Take a fourth root, because exp2 flushes values below 1e-72 to 0.
    return (root * root) * (root * root) / total


@kernel
def tally_strata(
    mixture: AnchoredPrior,
    source: PromptSource,
    strata: Strata,
    directions: np.ndarray,
    seed: int,
    pieces: np.ndarray,
    stream_memory: tuple[np.ndarray, np.ndarray, np.ndarray],
    belief_memory: tuple[np.ndarray, ...],
    prompt_memory: tuple[np.ndarray, ...],
    control_memory: tuple[np.ndarray, ...],
    sobol_memory: tuple[np.ndarray, ...],
    work_memory: tuple[np.ndarray, ...],
    sums: np.ndarray,
    records: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Sum each piece's weighted losses into (piece, risk, scramble).

    A piece is (stratum, first point, one past the last point). If `records` is not empty, each
    prompt's losses and weights are also written there, for a pilot run to use.
    """
    align_stack()
    mixture, source, strata = by_reference(mixture), by_reference(source), by_reference(strata)
    belief = open_belief(belief_memory)
    prompt = open_prompt(open_stream(stream_memory), prompt_memory)
    point, steps, matrix = (
        lane_array(sobol_memory[0]),
        lane_array(sobol_memory[1]),
        lane_array(sobol_memory[2]),
    )
    work = Workspace(
        lane_array(work_memory[0]),
        lane_array(work_memory[1]),
        lane_array(work_memory[2]),
        lane_array(work_memory[3]),
        lane_array(work_memory[4]),
    )
    dim, quasi, digits = len(mixture.anchor_w), len(sobol_memory[0]), len(sobol_memory[2])
    task_size, statistics = strata.task_mean.shape[1], len(work_memory[3])
    has_controls = len(records) > 0 or strata.coefficients[0] + strata.coefficients[1] > 0
    blocks, recorded = SCRAMBLES // LANES, 0
    for job in range(len(pieces) * blocks):
        piece, block = job // blocks, job % blocks
        stratum, start, end = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        key = mix(mix(np.uint64(seed)) ^ np.uint64(stratum))
        lane_keys = mix(float_bits(lane_numbers() + float(block * LANES)) ^ key)
        start_sobol(directions, lane_keys, start, quasi, digits, point, steps, matrix)
        seed_stream(prompt.stream, key, start * blocks + block)
        learning_sum, retrieval_sum = splat(0.0), splat(0.0)
        for index in range(start, end):
            if is_set(stop):
                return
            next_normals(index, quasi, point, steps, work.normals)
            for i in range(quasi, len(work_memory[0])):
                work.normals[i] = normal(prompt.stream)
            for i in range(statistics):
                work.statistics[i] = splat(0.0)

            forget(belief, mixture)
            draw_centres(prompt, prompt_memory, source, strata.source_row[stratum])
            for i in range(task_size):
                work.statistics[i] = work.normals[dim + i] + strata.task_mean[stratum, i]
            for i in range(task_size // 2):
                prompt.mu[i] += source.sigma_mu * work.statistics[i]
                prompt.w[i] += source.sigma_w * work.statistics[dim + i]
            set_initial_errors(prompt, source, mixture)
            chi = _learn_examples(prompt, source, belief, mixture, strata, stratum, work, stop)
            if has_controls:
                find_errors(prompt, belief, mixture, float(strata.k), control_memory)

            for i in range(dim):
                work.standard[i] = work.normals[i]
            _tilt(work, strata.query_root[stratum], strata.query_mean[stratum], 1.0, 0)
            _add_statistics(work, statistics - dim * (dim + 3) // 2, dim, 1.0)
            for i in range(dim):
                centre = prompt.mu[i] + source.query_shift[i]
                prompt.x[i] = source.query_tau_x * work.tilted[i] + centre
            count_input(belief, mixture, prompt.x, 1.0)
            apply_covariance(belief, prompt.x, belief.gain, dim)
            gap = predict_and_weigh(belief, mixture, strata.k + 1.0, splat(0.0), splat(0.0))

            learning = gap + anchor_error(prompt, source, belief, dim)
            retrieval = gap + dot(prompt.retrieval_error, prompt.x, dim)
            record = work.record
            record[LOSSES], record[LOSSES + 1] = learning * learning, retrieval * retrieval
            record[CHI_WEIGHT] = exp2(LOG2_E * chi)
            if has_controls:
                record[CONTROLS] = control(prompt, source, lane_array(control_memory[0]))
                record[CONTROLS + 1] = control(prompt, source, lane_array(control_memory[1]))
            weight = record[CHI_WEIGHT] * _importance_weight(strata, stratum, work)
            learning = record[LOSSES] - strata.coefficients[0] * record[CONTROLS]
            retrieval = record[LOSSES + 1] - strata.coefficients[1] * record[CONTROLS + 1]
            learning_sum += weight * (learning - strata.baselines[stratum, 0])
            retrieval_sum += weight * (retrieval - strata.baselines[stratum, 1])
            if len(records):
                for i in range(len(work_memory[4])):
                    lane_array(records)[recorded + i] = record[i]
                recorded += len(work_memory[4])
        lane_array(sums)[2 * piece * blocks + block] = learning_sum
        lane_array(sums)[(2 * piece + 1) * blocks + block] = retrieval_sum
