"""How much accuracy depends on the order of the same examples."""

import itertools
from typing import Annotated, Literal

import numpy as np
import xarray as xr
from pydantic import Field

from engine.core.config.reruns import records_arguments
from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Choice, Integer
from engine.core.io.results import labelled
from engine.core.moments import Moments
from engine.core.progress import progress_bar
from engine.core.resources import thread_count
from hmm_ginc import evaluate
from hmm_ginc.config import GincLike, load_ginc
from hmm_ginc.inference import DEFAULT_EPS, Eps
from hmm_ginc.predictors import NextTokens, PredictorSet
from hmm_ginc.sampling import KINDS, SPLITS, as_prompts, draw_states, stream_key
from hmm_ginc.settings import ExampleLength

_STREAM = len(SPLITS) + len(KINDS)
ORDERING_NAMES = {
    **evaluate.LONG_NAMES,
    "example_set": "set of examples",
    "ordering": "the examples' order",
    "concept": "concept of the set and its test inputs",
}


@check_arguments
@records_arguments("dataset", "n_examples", "example_length", "sets", "prompts", "kind", "eps")
def ginc_orderings(
    dataset: GincLike = None,
    predictors: NextTokens = None,
    *,
    n_examples: Annotated[Integer, Field(ge=1, le=7)] = 4,
    example_length: ExampleLength = 10,
    sets: Annotated[Integer, Field(ge=1, le=1000)] = 10,
    prompts: Annotated[Integer, Field(ge=2, le=10**5)] = 200,
    kind: Choice[Literal["seen", "unseen"]] = "seen",
    eps: Eps = DEFAULT_EPS,
    seed: int | str | None = None,
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Measure accuracy under every ordering of the same examples.

    All orderings of a set of examples are scored on the same test inputs. The three Bayesian
    predictors of `ginc_evaluate` are always included.

    Parameters
    ----------
    dataset : GincConfig, GincModel, str, path or mapping, optional
        Anything that `load_ginc` accepts. The default is the published dataset.
    predictors : callable or mapping of str to callable, optional
        Each maps token ids (prompts, length) to next-token probabilities (prompts, vocabulary). If
        it has a `context` attribute, longer prompts are marked `too_long` and skipped. A single
        callable is named "model".
    n_examples : int, default 4
        The number of examples per set, from 1 to 7. A set has `n_examples`! orderings.
    example_length : int, default 10
        The number of tokens per example, from 2 to 1,000.
    sets : int, default 10
        The number of example sets, from 1 to 1,000.
    prompts : int, default 200
        The number of test inputs per set, from 2 to 100,000.
    kind : {"seen", "unseen"}, default "seen"
        Whether the examples come from the pretraining concepts or the held-out ones.
    eps : float, default 0.01
        The weight, from 0 to 1, of the uniform distribution in the transitions of "smoothed".
    seed : int, optional
        Replaces the dataset's seed for documents and prompts. It does not change the model.
    threads : int, optional
        The number of CPU threads. The default is every available core.
    progress : bool, default True
        Whether to report progress: a bar on a terminal, or else a log line now and then.

    Returns
    -------
    xarray.Dataset
        `accuracy` and `accuracy_stderr` (predictor, example_set, ordering), `too_long` (predictor,)
        and `concept` (example_set,).
    """
    config = load_ginc(dataset, seed=seed)
    predictor_set = PredictorSet(config, predictors, kind, "likeliest", eps, thread_count(threads))
    # One long prompt gives a set its examples and its test inputs.
    key = stream_key(config.seed, _STREAM, example_length, n_examples)
    concepts, states = draw_states(
        config, kind, key, 0, (sets, n_examples + prompts, example_length), predictor_set.threads
    )
    orders = list(itertools.permutations(range(n_examples)))
    fits = np.array(
        [
            predictor_set.fits(name, (n_examples + 1) * (example_length + 1) - 2)
            for name in predictor_set.names
        ]
    )
    estimates = np.full((2, len(predictor_set.names), sets, len(orders)), np.nan)
    with progress_bar("orderings", sets * len(orders), progress) as advance:
        for i, j in np.ndindex(sets, len(orders)):
            picks = np.column_stack(
                [np.tile(orders[j], (prompts, 1)), n_examples + np.arange(prompts)]
            )
            batch = as_prompts(config.model, np.full(prompts, concepts[i]), states[i, picks])
            for row in np.flatnonzero(fits):
                name = predictor_set.names[row]
                if j and name == "prompt_aware":  # It treats the examples as independent.
                    estimates[:, row, i, j] = estimates[:, row, i, 0]
                    continue
                credit = Moments.of(predictor_set.predict(name, batch).credit(batch.label))
                estimates[:, row, i, j] = credit.mean, credit.stderr
            advance(1)
    dims = "predictor", "example_set", "ordering"
    result = xr.Dataset(
        {
            "accuracy": (dims, estimates[0]),
            "accuracy_stderr": (dims, estimates[1]),
            "too_long": ("predictor", ~fits),
            "concept": ("example_set", concepts),
        },
        {
            "predictor": predictor_set.names,
            "example_set": np.arange(sets),
            "ordering": ["".join(map(str, o)) for o in orders],
        },
        {
            "eps": predictor_set.eps,
            "prompt_kind": kind,
            "n_examples": n_examples,
            "example_length": example_length,
            "prompts": prompts,
        },
    )
    return labelled(result, "ginc-orderings", config.settings(), ORDERING_NAMES)
