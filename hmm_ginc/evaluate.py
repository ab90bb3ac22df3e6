"""In-context accuracy by example length and count, for any predictors beside the Bayesian ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import xarray as xr

from engine.core.config.layers import overridden
from engine.core.config.reruns import records_arguments
from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Choice
from engine.core.errors import InputError
from engine.core.io.results import labelled
from engine.core.moments import Moments, combine
from engine.core.progress import progress_bar
from engine.core.resources import thread_count, thread_limit
from engine.problems.chosen_predictors import unknown_predictor
from engine.problems.predictors import named_predictors
from engine.scoring.flags import never_seen, unreliable_probability
from hmm_ginc.baselines import Bigram
from hmm_ginc.config import GincConfig, GincLike, load_ginc
from hmm_ginc.inference import DEFAULT_EPS, PREDICTORS, Eps
from hmm_ginc.predictors import NextTokens, PredictorSet
from hmm_ginc.sampling import GincPrompts, Kind, cell_batches
from hmm_ginc.settings import PromptCount
from hmm_ginc.validation import score_documents_for, under_test

_MEANS = {
    "accuracy": "share of prompts answered correctly",
    "log_loss": "nats for the label; infinite if the predictor ever gives it probability 0",
    "true_concept_posterior": "posterior probability of the prompt's concept",
    "impossible": "share of prompts to which the predictor gives probability 0",
    "accuracy_with_unanswerable": "accuracy as published: unanswerable prompts count, labelled /",
}
_REFERENCES = *PREDICTORS, "bigram"
_POSTERIOR = list(_MEANS).index("true_concept_posterior")
_COMPLEMENT = len(_MEANS)  # 1 minus that posterior is tallied too, for its flag.
LONG_NAMES = {
    **_MEANS,
    "true_concept_posterior_unreliable": "a few rare prompts dominate the mean",
    "predictor": "predictor",
    "example_length": "tokens in an example",
    "n_examples": "examples before the test input",
    "too_long": "the prompts exceed the predictor's context, so it was not asked",
    "unanswerable": "share of prompts left out, as their own concept cannot produce them",
    "prompts": "prompts scored",
}

Counts = str | int | Sequence[int] | np.ndarray | None


def with_grid(
    config: GincConfig, prompts: int | None, example_length: Counts, n_examples: Counts
) -> GincConfig:
    """The dataset with parts of its grid of prompts replaced."""
    given = {"count": prompts, "example_length": example_length, "n_examples": n_examples}
    return replace(config, prompts=overridden(config.prompts, given))


@check_arguments
@records_arguments("dataset", "kind", "label", "eps")
def ginc_evaluate(
    dataset: GincLike = None,
    predictors: NextTokens = None,
    *,
    kind: Kind = "seen",
    label: Choice[Literal["likeliest", "sampled"]] = "likeliest",
    eps: Eps = DEFAULT_EPS,
    prompts: PromptCount | None = None,
    example_length: Counts = None,
    n_examples: Counts = None,
    seed: int | str | None = None,
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Measure in-context accuracy on GINC, by example length and number of examples.

    Your predictors are scored on the same prompts as the Bayesian ones: "strict", "smoothed" and
    "prompt_aware". By default those prompts are the ones in the dataset's files.

    Parameters
    ----------
    dataset : GincConfig, GincModel, str, path or mapping, optional
        Anything that `load_ginc` accepts. The default is the published dataset.
    predictors : callable or mapping of str to callable, optional
        Each maps token ids (prompts, length) to next-token probabilities (prompts, vocabulary). If
        it has a `context` attribute, longer prompts are marked `too_long` and skipped. A single
        callable is named "model".
    kind : {"seen", "unseen", "ood"}, default "seen"
        Prompts from the pretraining concepts, prompts from the held-out concepts, or the published
        out-of-distribution prompts.
    label : {"likeliest", "sampled"}, default "likeliest"
        The right answer: the likeliest next token given the true concept and start property, or the
        token that was drawn. "ood" prompts allow only "likeliest".
    eps : float, default 0.01
        The weight, from 0 to 1, of the uniform distribution in the transitions of "smoothed".
    prompts : int, optional
        The number of prompts per cell of the grid. The default is the dataset's.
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
        `accuracy`, `log_loss` (in nats), `true_concept_posterior` and `impossible`, each with a
        `_stderr`, and `true_concept_posterior_unreliable` and `too_long`, all by (predictor,
        example_length, n_examples). `prompts` and `unanswerable` are by the last two. `loss`,
        `excess_loss` and `gap` (predictor, position) are measured on the validation documents,
        and are NaN for predictors that give only the last position.

    Examples
    --------
    >>> result = ginc_evaluate(example_length=10, n_examples=64, prompts=100)
    >>> result.accuracy.values.ravel()
    array([0., 1., 1.])
    """
    config = with_grid(load_ginc(dataset, seed=seed), prompts, example_length, n_examples)
    if (kind, label) == ("ood", "sampled"):
        raise InputError(
            "label: an ood example ends in a random token, so only 'likeliest' applies"
        )
    predictor_set = PredictorSet(config, predictors, kind, label, eps, thread_count(threads))
    with thread_limit(threads):
        return _evaluation(predictor_set, progress)


@check_arguments
def evaluate_as_a_problem(
    problem: Any,
    own: Any = None,
    *,
    test: Any = None,
    predictors: Sequence[str] | None = None,
    prompts: PromptCount | None = None,
    seed: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """The Bayesian predictors always run, and the bigram model if `predictors` names it."""
    for name in (name for name in predictors or () if name not in _REFERENCES):
        raise InputError(f"predictors: {unknown_predictor(name, _REFERENCES)}")
    config = with_grid(load_ginc(problem, seed=seed), prompts, None, None)
    tested, matched = under_test(config, test)
    named = {"bigram": Bigram(config)} if "bigram" in (predictors or ()) else {}
    own = named_predictors({} if own is None else own, tuple(named), lambda *_: False)
    own |= named | matched
    threads = thread_count(None)
    predictor_set = PredictorSet(tested, own, "seen", "likeliest", DEFAULT_EPS, threads, config)
    return _evaluation(predictor_set, progress)


def _evaluation(predictor_set: PredictorSet, progress: bool) -> xr.Dataset:
    result = accuracies(predictor_set, progress)
    result = result.assign(score_documents_for(predictor_set, progress))
    return labelled(result, "ginc-evaluation", predictor_set.trained_on.settings(), LONG_NAMES)


def accuracies(predictor_set: PredictorSet, progress: bool) -> xr.Dataset:
    """The scores on the config's grid of prompts, which ask only for the last position."""
    config, kind, label = predictor_set.config, predictor_set.kind, predictor_set.label
    lengths = config.prompts.example_length
    counts = config.prompts.n_examples
    size = config.prompts.count
    tokens = np.outer(lengths + 1, counts + 1) - 2
    estimates = np.full((len(_MEANS), 2, len(predictor_set.names), *tokens.shape), np.nan)
    flags = np.zeros(estimates.shape[2:], bool)
    scored = np.zeros(tokens.shape, np.int64)
    fits = np.array(
        [[predictor_set.fits(name, n) for n in tokens.flat] for name in predictor_set.names]
    )
    with progress_bar("prompts", tokens.sum(), progress) as advance:
        for i, j in np.ndindex(tokens.shape):
            batches = cell_batches(config, kind, lengths[i], counts[j], size, predictor_set.threads)
            scored[i, j] = _score_cell(predictor_set, batches, estimates[..., i, j], flags[:, i, j])
            advance(tokens[i, j])
    cell = "example_length", "n_examples"
    result = xr.Dataset(
        {"prompts": (cell, scored), "unanswerable": (cell, 1 - scored / size)},
        {"predictor": predictor_set.names, "example_length": lengths, "n_examples": counts},
        {"eps": predictor_set.eps, "prompt_kind": kind, "label": label, "bayes": "strict"},
    )
    result["too_long"] = ("predictor", *cell), ~fits.reshape(-1, *tokens.shape)
    for name, (mean, stderr) in zip(_MEANS, estimates, strict=True):
        result[name] = ("predictor", *cell), mean
        result[f"{name}_stderr"] = ("predictor", *cell), stderr
    result["true_concept_posterior_unreliable"] = ("predictor", *cell), flags
    if kind != "ood":
        result = result.drop_vars([f"accuracy_with_unanswerable{end}" for end in ("", "_stderr")])
    return result


def _score_cell(
    predictor_set: PredictorSet, batches: Iterable[GincPrompts], out: np.ndarray, flags: np.ndarray
) -> int:
    """Fill `out` (quantity, mean or stderr, predictor) and the posterior's `flags` (predictor,).

    Return the number of prompts scored.
    """
    parts: dict[tuple[int, int], list[Moments]] = defaultdict(list)
    scored = 0
    for batch in batches:
        labels = batch.label if predictor_set.label == "likeliest" else batch.sampled_label
        counted = batch.answerable
        scored += int(counted.sum())
        for column, name in enumerate(predictor_set.names):
            if not predictor_set.fits(name, batch.tokens.shape[1]):
                continue
            prediction = predictor_set.predict(name, batch)
            credit = prediction.credit(labels)
            possible = prediction.probabilities.sum(axis=1) > 0
            with np.errstate(divide="ignore", invalid="ignore"):
                losses = -np.log(prediction.probabilities[np.arange(len(labels)), labels])
                samples = credit, losses, prediction.true_concept, 1.0 - possible
                as_published = prediction.credit(labels, with_unanswerable=True)
                complement = np.maximum(1 - prediction.true_concept[counted], 0)
                for row, sample in enumerate(
                    [*(s[counted] for s in samples), as_published, complement]
                ):
                    if len(sample):
                        parts[row, column].append(Moments.of(sample))
    for (row, column), moments in parts.items():
        if row == _COMPLEMENT:
            name, posterior = predictor_set.names[column], combine(parts[_POSTERIOR, column])
            flags[column] = _is_unreliable(predictor_set, name, posterior, combine(moments))
        elif any(np.isinf(part.mean) for part in moments):
            out[row, :, column] = np.inf
        else:
            whole = combine(moments)
            out[row, :, column] = whole.mean, whole.stderr if whole.size > 1 else np.inf
    return scored


def _is_unreliable(
    predictors: PredictorSet, name: str, posterior: Moments, complement: Moments
) -> bool:
    """Flag a mean posterior that rare prompts dominate, or that is exactly 0 or 1 by chance."""
    weighed = predictors.concepts_weighed_by(name)
    can_be_right = predictors.config.prompt_concepts(predictors.kind).start in weighed
    return bool(
        unreliable_probability(posterior, complement)
        or (never_seen(posterior.mean) and can_be_right)
        or (never_seen(complement.mean) and len(weighed) > 1)
    )
