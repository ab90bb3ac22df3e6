"""The likelihood ratio r_n(theta), and the KL from the prompt distribution to each concept."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import xarray as xr
from pydantic import Field

from engine.core.config.reruns import records_arguments
from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Number
from engine.core.io.results import labelled
from engine.core.moments import Moments, combine
from engine.core.progress import progress_bar
from engine.core.resources import thread_count
from hmm_ginc import evaluate
from hmm_ginc.config import GincConfig, GincLike, load_ginc
from hmm_ginc.inference import DEFAULT_EPS
from hmm_ginc.mixture import Mixture
from hmm_ginc.model import GincModel
from hmm_ginc.sampling import cell_batches
from hmm_ginc.settings import PromptCount

_LONG_NAMES = {
    **evaluate.LONG_NAMES,
    "true_concept": "concept of the prompts, theta*",
    "concept": "concept, theta",
    "r_n": "log(p(prompt | theta) / p(prompt | theta*)) / n, with smoothed transitions",
    "kl": "KL from the distribution of one example to the concept's",
    "smoothed_kl": "KL from the distribution of one example to the smoothed concept's",
}


@check_arguments
@records_arguments("dataset", "eps", "prompts")
def ginc_theory(
    dataset: GincLike = None,
    *,
    eps: Annotated[Number, Field(ge=1e-100, le=1)] = DEFAULT_EPS,
    prompts: PromptCount = 500,
    example_length: evaluate.Counts = None,
    n_examples: evaluate.Counts = None,
    seed: int | str | None = None,
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Estimate how well prompts identify their concept.

    r_n is log(p(prompt | concept) / p(prompt | true concept)) / n for prompts of n examples, under
    smoothed transitions. The KL divergence is from the distribution of one example to that of a
    concept. Whether it is infinite is decided exactly, not by sampling.

    Parameters
    ----------
    dataset : GincConfig, GincModel, str, path or mapping, optional
        Anything that `load_ginc` accepts. The default is the published dataset.
    eps : float, default 0.01
        The weight, from 1e-100 to 1, of the uniform distribution mixed into the transitions.
    prompts : int, default 500
        The number of prompts per true concept and cell of the grid.
    example_length, n_examples : int, str or sequence of int, optional
        The grid: the numbers of tokens per example and of examples per prompt, such as [3, 10] or
        "0..8". The defaults are the dataset's.
    seed : int, optional
        Replaces the dataset's seed for documents and prompts. It does not change the model.
    threads : int, optional
        The number of CPU threads. The default is every available core.
    progress : bool, default True
        Whether to report progress: a bar on a terminal, or else a log line now and then.

    Returns
    -------
    xarray.Dataset
        `kl` and `smoothed_kl` (true_concept, concept, example_length), and `r_n`, which adds
        (n_examples,) for n >= 1. All are in nats, and each has a `_stderr`.
    """
    config = evaluate.with_grid(load_ginc(dataset, seed=seed), prompts, example_length, n_examples)
    cores = thread_count(threads)
    model = config.model.subset(range(config.seen_concepts))
    grid = config.prompts
    truths = config.prompt_concepts("seen")
    counts = grid.n_examples[grid.n_examples > 0]
    shape = 2, len(truths), model.concepts, len(grid.example_length)
    r_n = np.empty((*shape, len(counts)))
    kl = np.empty(shape)
    smoothed_kl = np.empty(shape)
    # A user's start distribution may rule out a prompt's first state, so it is smoothed too.
    starts = model.start if model.start.all() else (1 - eps) * model.start + eps / model.states
    strict = Mixture(model)
    smoothed = Mixture(model, starts[:, None], eps)

    def logs(mixture: Mixture, tokens: np.ndarray) -> np.ndarray:
        return mixture.infer(tokens, next_token=False, threads=cores).concept_log_likelihood

    with progress_bar("concepts", len(truths), progress) as advance:
        for truth in truths:
            one_concept = _with_one_concept(config, truth)
            impossible_lengths = [
                _shortest_impossible(model, truth, c, grid.example_length[-1])
                for c in range(model.concepts)
            ]
            for i, length in enumerate(grid.example_length):
                for j, n in enumerate(counts):
                    batches = cell_batches(one_concept, "seen", length, n, grid.count, cores)
                    scores = (logs(smoothed, batch.tokens) for batch in batches)
                    whole = combine(Moments.of((s - s[:, [truth]]) / n) for s in scores)
                    r_n[:, truth, :, i, j] = whole.mean, whole.stderr
                batches = cell_batches(one_concept, "seen", length, 0, grid.count, cores)
                examples = model.memory.ravel()[np.concatenate([b.states[:, 0] for b in batches])]
                own = logs(Mixture.prompt_aware(one_concept.model, length), examples)
                for table, mixture in ((kl, strict), (smoothed_kl, smoothed)):
                    with np.errstate(invalid="ignore"):
                        whole = Moments.of(own - logs(mixture, examples))
                    table[:, truth, :, i] = whole.mean, whole.stderr
                kl[:, truth, np.array(impossible_lengths) <= length, i] = np.array([[np.inf], [0]])
            advance(1)
    dims = "true_concept", "concept", "example_length", "n_examples"
    coordinates = list(truths), np.arange(model.concepts), grid.example_length, counts
    result = xr.Dataset(coords=dict(zip(dims, coordinates, strict=True)), attrs={"eps": eps})
    for name, (mean, stderr) in {"r_n": r_n, "kl": kl, "smoothed_kl": smoothed_kl}.items():
        result[name] = (dims[: mean.ndim], mean)
        result[f"{name}_stderr"] = (dims[: mean.ndim], stderr)
    return labelled(result, "ginc-theory", config.settings(), _LONG_NAMES)


def _with_one_concept(config: GincConfig, concept: int) -> GincConfig:
    prompts = config.prompts.model_copy(update={"concepts": 1})
    return replace(
        config, model=config.model.subset(range(concept, concept + 1)), held_out=0, prompts=prompts
    )


def _shortest_impossible(model: GincModel, truth: int, concept: int, longest: int) -> float:
    """The length of the shortest example of `truth` that `concept` cannot emit, up to `longest`.

    We search breadth first over token sequences, tracking which states remain possible under each
    of the two concepts.
    """
    allowed = model.property_transition[[truth, concept]] > 0
    starts = np.stack(
        [
            np.indices(model.memory.shape)[1] > 0,
            model.start[concept].reshape(model.memory.shape) > 0,
        ]
    )
    if (allowed[0] <= allowed[1]).all() and (starts[0] <= starts[1]).all():
        return np.inf
    entity_moves = (model.entity_transition > 0).T
    frontier = [starts]
    seen = set()
    for length in range(1, longest + 1):
        following = []
        for reachable in frontier:
            for token in np.unique(model.memory[reachable[0]]):
                emitting = reachable & (model.memory == token)
                if not emitting[1].any():
                    return length
                if (key := emitting.tobytes()) not in seen:
                    seen.add(key)
                    following.append(entity_moves @ emitting @ allowed)
        frontier = following
    return np.inf
