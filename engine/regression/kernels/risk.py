"""The Monte Carlo kernel: both losses of Table 1 at every requested k, for one chunk of prompts."""

import numpy as np

from engine.regression.kernels.belief import (
    AnchoredPrior,
    Belief,
    count_input,
    forget,
    label_precision,
    open_belief,
    predict_and_weigh,
    shrink_covariance,
    weigh_label,
)
from engine.regression.kernels.control import control, find_errors
from engine.regression.kernels.diagnostics import record_diagnostics
from engine.regression.kernels.prompts import (
    Prompt,
    PromptSource,
    anchor_error,
    draw_mean,
    draw_scatter_column,
    draw_shifted_query,
    open_prompt,
    shift_anchor,
    start_prompt,
)
from engine.regression.kernels.tally import Tally, record_loss
from engine.simd.elementary import dot
from engine.simd.jit import kernel, subroutine
from engine.simd.lanes import LANES, align_stack, is_set, lane_array, lane_numbers, splat, where
from engine.simd.random import open_stream, seed_stream
from engine.simd.references import by_reference


@subroutine
def _learn_examples(
    prompt: Prompt,
    source: PromptSource,
    belief: Belief,
    mixture: AnchoredPrior,
    count: int,
    stop: np.ndarray,
) -> None:
    """Update on `count` examples, or on d + 1 equivalent pseudo-examples if those are fewer."""
    dim = len(mixture.anchor_w)
    jump = count > dim + 1
    for update in range(dim + 1 if jump else count):
        if is_set(stop):
            return
        if jump and update < dim:
            noise = draw_scatter_column(prompt, source, dim, count, update)
        else:
            noise = draw_mean(prompt, source, belief, mixture, np.sqrt(count) if jump else 1.0)
        q = shrink_covariance(belief, mixture, prompt.x)
        residual = noise - anchor_error(prompt, source, belief, dim)
        weigh_label(belief, mixture, residual, label_precision(mixture, q))
        shift_anchor(prompt, source, belief, dim, mixture.delta_w * q, noise, residual)


@kernel
def tally_chunk(
    mixture: AnchoredPrior,
    source: PromptSource,
    ks: np.ndarray,
    seed: int,
    chunk: int,
    prompts: int,
    stream_memory: tuple[np.ndarray, np.ndarray, np.ndarray],
    belief_memory: tuple[np.ndarray, ...],
    prompt_memory: tuple[np.ndarray, ...],
    diagnostic_memory: tuple[np.ndarray, ...] | None,
    control_memory: tuple[np.ndarray, ...] | None,
    coefficients: np.ndarray,
    sums: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Add the chunk's prompts to `sums`. Returns early, with `sums` useless, if `stop` is set.

    Each prompt is one path through the increasing `ks`: a query becomes the next example,
    unless queries have their own distribution. With `control_memory`, each loss is tallied minus
    its control variate times `coefficients` (k, risk).
    """
    align_stack()
    mixture, source = by_reference(mixture), by_reference(source)
    belief, prompt = (
        open_belief(belief_memory),
        open_prompt(open_stream(stream_memory), prompt_memory),
    )
    dim = len(mixture.anchor_w)
    seed_stream(prompt.stream, seed, chunk)
    for done in range(0, prompts, LANES):
        counted = where(lane_numbers() < float(prompts - done), 1.0, 0.0)
        forget(belief, mixture)
        start_prompt(prompt, prompt_memory, source, mixture)
        examples = 0
        for row in range(len(ks)):
            if ks[row] > examples:
                _learn_examples(prompt, source, belief, mixture, ks[row] - examples, stop)
            if is_set(stop):
                return
            tally, inputs = Tally(sums, row, done == 0, counted), ks[row] + 1.0
            if control_memory is not None and coefficients[row, 0] + coefficients[row, 1] > 0:
                find_errors(prompt, belief, mixture, inputs - 1, control_memory)
            if source.shifts_query:
                examples, noise = ks[row], splat(0.0)
                draw_shifted_query(prompt, source, belief, mixture)
            else:
                examples, noise = ks[row] + 1, draw_mean(prompt, source, belief, mixture, 1.0)
            if diagnostic_memory is not None:
                record_diagnostics(
                    tally, prompt, source, belief, mixture, inputs, diagnostic_memory
                )

            # With q = 0, the query's label leaves the posterior unchanged.
            q = splat(0.0) if source.shifts_query else shrink_covariance(belief, mixture, prompt.x)
            error = anchor_error(prompt, source, belief, dim)
            residual = noise - error
            gap = predict_and_weigh(belief, mixture, inputs, residual, label_precision(mixture, q))
            learning, retrieval = gap + error, gap + dot(prompt.retrieval_error, prompt.x, dim)
            learning, retrieval = learning * learning, retrieval * retrieval
            if control_memory is not None and coefficients[row, 0] + coefficients[row, 1] > 0:
                learning -= coefficients[row, 0] * control(
                    prompt, source, lane_array(control_memory[0])
                )
                retrieval -= coefficients[row, 1] * control(
                    prompt, source, lane_array(control_memory[1])
                )
            record_loss(tally, 0, learning)
            record_loss(tally, 1, retrieval)
            shift_anchor(prompt, source, belief, dim, mixture.delta_w * q, noise, residual)
            if source.shifts_query:
                count_input(belief, mixture, prompt.x, -1.0)
