"""A run's snapshots, each scored by the loop and fitted as a mixture of the references."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from engine.core.io.results import renamed_mean
from engine.problems.inputs import Tokens
from engine.problems.protocol import Trained
from engine.scoring.loop import joined, predict, score_batches
from engine.scoring.metrics import METRICS
from engine.scoring.mixture_fit import MIXTURE_NAMES, MixtureFit, prompts_to_fit
from engine.scoring.prompt_sets import Batch, PromptSet

# The gap needs the others for its flags.
_METRICS = [each for each in METRICS if each.name in ("loss", "gap", "learning_risk", "kl")]


def snapshot_prompts(prompt_set: PromptSet) -> int:
    """How many of the prompts fit in memory with every reference's predictions."""
    inputs, length = prompt_set.inputs, len(prompt_set.positions) + prompt_set.inputs.first_position
    return prompts_to_fit(
        prompt_set.count, length * inputs.size if isinstance(inputs, Tokens) else length
    )


def score_snapshots(
    prompt_sets: Sequence[PromptSet],
    trained: Trained,
    references: Mapping[str, Any],
    prompts: int,
) -> xr.Dataset:
    """The `checkpoint_` variables and the mixture's fit, by step. The first reference is Bayes.

    All the predictions are held at once, so `prompts` should come from `snapshot_prompts`.
    """
    parts = [_by_step(each, trained, references, prompts) for each in prompt_sets]
    result = joined(prompt_sets, parts)
    for name in MIXTURE_NAMES.keys() & result.variables.keys():
        result[name].attrs["long_name"] = MIXTURE_NAMES[name]
    return result


def _by_step(
    prompt_set: PromptSet, trained: Trained, references: Mapping[str, Any], prompts: int
) -> xr.Dataset:
    bayes = next(iter(references))
    batches = [_answered(prompt_set, each, references) for each in prompt_set.batches(prompts)]

    mixture, fits, rows = None, {}, []
    for step, network in trained.checkpoints():
        predictors = {"model": network, bayes: references[bayes]}
        answered = [_answered(prompt_set, each, predictors) for each in batches]
        scores = score_batches(prompt_set, answered, predictors, bayes, _METRICS)
        in_means = scores["in_means"].values if "in_means" in scores else slice(None)
        mixture = mixture or MixtureFit(
            {name: _all_rows(batches, each)[:, in_means] for name, each in references.items()}
        )
        fits[step] = mixture.fit(_all_rows(answered, network)[:, in_means])
        rows.append(_renamed(scores.sel(predictor="model", drop=True)).expand_dims(step=[step]))
    assert mixture is not None
    return mixture.by_step(fits).assign(xr.concat(rows, "step"))


def _answered(prompt_set: PromptSet, batch: Batch, predictors: Mapping[str, Any]) -> Batch:
    """The batch with these predictors' answers, so that the loop and the fit share them."""
    answers = {id(p): predict(prompt_set, batch, name, p) for name, p in predictors.items()}
    return replace(batch, predictions={**batch.predictions, **answers})


def _all_rows(batches: Sequence[Batch], predictor: Any) -> np.ndarray:
    return np.concatenate([batch.predictions[id(predictor)] for batch in batches])


def _renamed(scores: xr.Dataset) -> xr.Dataset:
    names = {
        "checkpoint_mean_gap": "mean_gap",
        "checkpoint_gap": "gap" if "k" in scores.dims else "mean_gap",  # As it was released.
        "checkpoint_kl": "mean_kl",
    }
    return xr.merge(
        renamed_mean(scores, old, new, f"{old} of the snapshot")
        for new, old in names.items()
        if old in scores
    )
