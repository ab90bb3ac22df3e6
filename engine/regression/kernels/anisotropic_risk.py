"""The Monte Carlo kernel for priors and tasks with covariances."""

import numpy as np

from engine.regression.kernels.anisotropic_belief import (
    Belief,
    Mixture,
    count_input,
    forget,
    mean_prediction,
    open_belief,
    predict_and_learn,
    weigh_inputs,
)
from engine.regression.kernels.anisotropic_diagnostics import record_diagnostics
from engine.regression.kernels.anisotropic_prompts import (
    AnisotropicPromptSource,
    Prompt,
    draw_mean,
    draw_scatter_column,
    draw_shifted_query,
    open_prompt,
    rank_of,
    start_prompt,
)
from engine.regression.kernels.tally import Tally, record_loss
from engine.simd.jit import inlined, kernel, subroutine
from engine.simd.lanes import (
    LANES,
    LaneArray,
    Lanes,
    align_stack,
    is_set,
    lane_numbers,
    splat,
    where,
)
from engine.simd.random import open_stream, seed_stream
from engine.simd.references import by_reference


@subroutine
def _learn_examples(
    prompt: Prompt,
    source: AnisotropicPromptSource,
    belief: Belief,
    mixture: Mixture,
    count: int,
    stop: np.ndarray,
) -> None:
    """Update on `count` examples, or on rank + 1 equivalent pseudo-examples if those are fewer."""
    rank = rank_of(source.x_root)
    jump = count > rank + 1
    for update in range(rank + 1 if jump else count):
        if is_set(stop):
            return
        if jump and update < rank:
            label = draw_scatter_column(prompt, source, count, update)
        else:
            root_count = np.sqrt(count) if jump else 1.0
            label = draw_mean(prompt, source, root_count)
            count_input(belief, mixture, prompt.x, root_count)
        predict_and_learn(belief, mixture, prompt.x, label, True)


@inlined
def _noiseless_label(w: LaneArray, x: LaneArray, dim: int) -> Lanes:
    """Return w'x, summed in `row_times`'s order so that a centre's own error is exactly 0."""
    total = splat(0.0)
    for i in range(dim):
        total += w[i] * x[i]
    return total


@kernel
def tally_chunk(
    mixture: Mixture,
    source: AnisotropicPromptSource,
    target: int,
    ks: np.ndarray,
    seed: int,
    chunk: int,
    prompts: int,
    stream_memory: tuple[np.ndarray, np.ndarray, np.ndarray],
    belief_memory: tuple[np.ndarray, ...],
    prompt_memory: tuple[np.ndarray, ...],
    diagnostic_memory: tuple[np.ndarray, ...] | None,
    sums: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Add a chunk's prompts to `sums` as `tally_chunk` in `risk.py` does, without controls."""
    align_stack()
    mixture, source = by_reference(mixture), by_reference(source)
    belief = open_belief(belief_memory)
    prompt = open_prompt(open_stream(stream_memory), prompt_memory)
    dim = len(mixture.first_w)
    seed_stream(prompt.stream, seed, chunk)
    for done in range(0, prompts, LANES):
        counted = where(lane_numbers() < float(prompts - done), 1.0, 0.0)
        forget(belief, mixture)
        start_prompt(prompt, prompt_memory, source)
        examples = 0
        for row in range(len(ks)):
            if ks[row] > examples:
                _learn_examples(prompt, source, belief, mixture, ks[row] - examples, stop)
            if is_set(stop):
                return
            if source.shifts_query:
                examples, label = ks[row], splat(0.0)
                draw_shifted_query(prompt, source)
            else:
                examples, label = ks[row] + 1, draw_mean(prompt, source, 1.0)
            tally, inputs = Tally(sums, row, done == 0, counted), ks[row] + 1.0
            count_input(belief, mixture, prompt.x, 1.0)
            weigh_inputs(belief, mixture, inputs)
            if diagnostic_memory is not None:
                record_diagnostics(
                    tally, prompt, belief, mixture, target, inputs, diagnostic_memory
                )
            predict_and_learn(belief, mixture, prompt.x, label, not source.shifts_query)
            to_retrieve = _noiseless_label(prompt.target_w, prompt.x, dim)
            retrieval = mean_prediction(belief, mixture, to_retrieve)
            learning = retrieval + (to_retrieve - _noiseless_label(prompt.w, prompt.x, dim))
            record_loss(tally, 0, learning * learning)
            record_loss(tally, 1, retrieval * retrieval)
            if source.shifts_query:
                count_input(belief, mixture, prompt.x, -1.0)
