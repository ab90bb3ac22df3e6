"""The one loop that scores predictors: for `evaluate`, for `compare`, and for a run's snapshots."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.documents import to_json
from engine.core.errors import InputError
from engine.core.io.results import renamed_mean
from engine.core.leaks import with_leaks_marked
from engine.core.moments import combine
from engine.core.progress import progress_bar
from engine.problems.inputs import Vectors, warn_of_a_leak
from engine.problems.protocol import Arrays
from engine.scoring.metrics import METRICS, Metric
from engine.scoring.prompt_sets import MATCHED, Batch, PromptSet
from engine.scoring.scorer import Scorer, Tally


def score(
    prompt_sets: Sequence[PromptSet], predictors: Mapping[str, Any], bayes: str, progress: bool
) -> xr.Dataset:
    """Every metric that suits the prompts, and a mark on any predictor that is not causal.

    `bayes` names the predictor from which excesses and gaps are measured.
    """
    parts, firsts = [], []
    with progress_bar("prompts", sum(each.count for each in prompt_sets), progress) as advance:
        for prompt_set in prompt_sets:
            batches = prompt_set.batches(prompt_set.count)
            firsts.append(next(batches))
            batches = itertools.chain(firsts[-1:], batches)
            parts.append(score_batches(prompt_set, batches, predictors, bayes, advance=advance))
    # This comes last, so that the extra calls do not change a random predictor's draws.
    inputs, positions = prompt_sets[0].inputs, prompt_sets[0].positions
    leaking = [
        name
        for name, predictor in predictors.items()
        if warn_of_a_leak(inputs, name, predictor, firsts[0].prompts, positions)
    ]
    result = joined(prompt_sets, parts)
    if worded := _worded(predictors):
        result.attrs["wording"] = to_json({name: each.wording for name, each in worded.items()})
    return with_leaks_marked(result, leaking)


def _worded(predictors: Mapping[str, Any]) -> dict[str, Any]:
    """The language models that read tokens as words."""
    return {name: each for name, each in predictors.items() if hasattr(each, "wording")}


def score_batches(
    prompt_set: PromptSet,
    batches: Iterable[Batch],
    predictors: Mapping[str, Any],
    bayes: str,
    metrics: Sequence[Metric] = METRICS,
    advance: Callable[[float], None] = lambda amount: None,
) -> xr.Dataset:
    wants_details = any(each.needs_details for each in metrics)
    answered = (
        (batch, *_answers(prompt_set, batch, predictors, bayes, wants_details)) for batch in batches
    )
    first = next(answered)
    metrics = [each for each in metrics if first[2] or not each.needs_details]
    scorer = Scorer(prompt_set, first[0], predictors, bayes, metrics)

    def tallies() -> Iterator[Tally]:
        for batch, predictions, details in itertools.chain([first], answered):
            for name in details.keys() ^ first[2].keys():
                raise InputError(f"predictor {name!r}: has distributions for only some batches")
            yield scorer.tally(batch, predictions, details)
            advance(len(batch.observed))

    # A predictor that rules out a token has an infinite loss, whose moments are not numbers.
    with np.errstate(invalid="ignore"):
        return scorer.dataset(combine(tallies()))


def _answers(
    prompt_set: PromptSet,
    batch: Batch,
    predictors: Mapping[str, Any],
    bayes: str,
    wants_details: bool,
) -> tuple[Arrays, dict[str, Any]]:
    """Every predictor's predictions, and the details of those that give any."""
    inputs = prompt_set.inputs
    if not (wants_details and isinstance(inputs, Vectors)):
        predictions = {n: predict(prompt_set, batch, n, p) for n, p in predictors.items()}
        worded = _worded(predictors) if wants_details else {}
        return predictions, {n: p.elsewhere(batch.prompts["tokens"]) for n, p in worded.items()}
    asked = batch.prompts, prompt_set.positions, batch.observed
    answers = {name: inputs.answer(name, each, *asked) for name, each in predictors.items()}
    scores = {name: own for name, (_, own) in answers.items() if own}
    # Bayes's distribution costs more than its mean, so we ask for it only beside another.
    for name in (bayes, MATCHED) if scores else ():
        if name not in scores and hasattr(predictors.get(name), "distribution"):
            own = inputs.answer(name, predictors[name].distribution, *asked)[1]
            scores |= {name: own} if own else {}
    return {name: means for name, (means, _) in answers.items()}, scores


def predict(prompt_set: PromptSet, batch: Batch, name: str, predictor: Any) -> np.ndarray:
    """A predictor's checked answers to a batch, at the positions that are scored."""
    if id(predictor) in batch.predictions:
        return batch.predictions[id(predictor)]
    return prompt_set.inputs.predict(name, predictor, batch.prompts, prompt_set.positions)


def released_gap(result: xr.Dataset) -> xr.Dataset:
    """`gap` under the name that it was released with."""
    return renamed_mean(result, "gap", "bayes_gap", "an earlier name for gap")


def joined(prompt_sets: Sequence[PromptSet], parts: Sequence[xr.Dataset]) -> xr.Dataset:
    """One result for each set of prompts, joined along the dimension that labels the sets."""
    if not prompt_sets[0].labels:
        return parts[0]
    (dim,) = prompt_sets[0].labels
    labelled = [
        part.expand_dims({dim: [each.labels[dim]]})
        for each, part in zip(prompt_sets, parts, strict=True)
    ]
    return xr.concat(labelled, dim).transpose("step", "predictor", ..., missing_dims="ignore")
