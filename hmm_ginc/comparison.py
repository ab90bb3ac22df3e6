"""A trained GINC network against the Bayesian predictors and a bigram model."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.schema import check_arguments
from engine.core.io.results import labelled, mean_by, renamed_mean
from engine.core.resources import thread_count
from engine.problems.predictors import with_others
from engine.problems.protocol import Trained
from engine.scoring.snapshots import score_snapshots, snapshot_prompts
from hmm_ginc.config import GincConfig, load_ginc
from hmm_ginc.evaluate import accuracies, with_grid
from hmm_ginc.inference import DEFAULT_EPS
from hmm_ginc.orderings import ORDERING_NAMES, ginc_orderings
from hmm_ginc.predictors import PredictorSet
from hmm_ginc.sampling import Kind
from hmm_ginc.settings import PromptCount, PromptSettings
from hmm_ginc.validation import as_prompt_set, score_documents, under_test, validation_documents

_DEFAULT_PROMPTS = 500
_MAX_PROMPTS_PER_CHECKPOINT = 200
_MAX_PROMPTS_PER_ORDERING = 100
_LONG_NAMES = {
    **ORDERING_NAMES,
    "step": "optimiser steps",
    "val_loss": "mean_loss on the documents of the dataset's own seed",
    "checkpoint_val_loss": "val_loss of the snapshot",
    "checkpoint_accuracy": "accuracy of the checkpoint on the longest prompts that fit",
    "ordering_accuracy": "accuracy with the same 4 examples in each order",
}


@check_arguments
def compare_ginc(
    dataset: Any,
    trained: Trained,
    *,
    test: Any = None,
    kind: Kind = "seen",
    prompts: PromptCount | None = None,
    seed: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    if prompts is None:  # A dataset's default count would take a network too long.
        is_default = dataset.prompts.count == PromptSettings().count
        prompts = _DEFAULT_PROMPTS if is_default else dataset.prompts.count
    config = with_grid(load_ginc(dataset, seed=seed), prompts, None, None)
    references = dataset.predictors()
    bigram = references["bigram"]
    own = {"model": trained.predictor.last, "bigram": lambda ids: bigram(ids[:, -1:])[:, 0]}
    tested, matched = under_test(config, test)
    own = with_others(own, trained.others) | matched
    predictor_set = _predictor_set(tested, config, own, kind)
    result = accuracies(predictor_set, progress)

    names = result["predictor"].values.tolist()
    others = {name: own[name] for name in trained.others if name in predictor_set.at_every_position}
    predictors = {"model": trained.predictor, **references, **others, **matched}

    def documents_of(seed: int) -> np.ndarray:
        source = replace(tested, seed=seed)
        return validation_documents(source, trained.validation_size, trained.context)

    # `val_loss` and the snapshots keep to the documents that a run validates on, whatever the seed.
    tokens = documents_of(dataset.seed)
    documents = as_prompt_set(dataset, tokens)
    scores = score_documents(documents, predictors, names, progress)
    result.update(renamed_mean(scores, "mean_loss", "val_loss"))
    if config.seed != dataset.seed:
        redrawn = as_prompt_set(dataset, documents_of(config.seed))
        scores = score_documents(redrawn, predictors, names, progress)
    snapshots = score_snapshots([documents], trained, references, snapshot_prompts(documents))
    result = result.assign(scores).assign(snapshots)
    last = result.isel(step=-1, drop=True)
    result.update(renamed_mean(last, "checkpoint_gap", "bayes_gap", "the last checkpoint_gap"))

    length, examples = _longest_prompts_that_fit(result)
    fewer = min(max(2, int(result.prompts.max())), _MAX_PROMPTS_PER_CHECKPOINT)
    longest = with_grid(tested, fewer, length, examples)
    losses, rows = {}, []
    for step, predictor in trained.checkpoints():
        losses[step] = predictor.losses(tokens)
        one = accuracies(_predictor_set(longest, config, predictor.last, kind), progress)
        one = one.sel(predictor="model")
        rows.append(one.squeeze().reset_coords(drop=True).expand_dims(step=[step]))
    result = result.assign(renamed_mean(xr.concat(rows, "step"), "accuracy", "checkpoint_accuracy"))
    result = result.assign(mean_by("step", "checkpoint_val_loss", losses))
    result.attrs.update(checkpoint_example_length=length, checkpoint_n_examples=examples)

    if kind != "ood" and test is None:
        sizes = {"prompts": min(fewer, _MAX_PROMPTS_PER_ORDERING), "example_length": length}
        orders = ginc_orderings(dataset, own, kind=kind, seed=seed, progress=progress, **sizes)
        result = result.assign(renamed_mean(orders, "accuracy", "ordering_accuracy"))
    settings = config.settings()
    settings["documents"]["val"] = trained.validation_size
    return labelled(result, "ginc-comparison", settings, _LONG_NAMES)


def _predictor_set(
    tested: GincConfig, trained_on: GincConfig, own: Any, kind: Kind
) -> PredictorSet:
    threads = thread_count(None)
    return PredictorSet(tested, own, kind, "likeliest", DEFAULT_EPS, threads, trained_on)


def _longest_prompts_that_fit(result: xr.Dataset) -> tuple[int, int]:
    """The largest (example length, number of examples) that fits, or else the grid's smallest."""
    fits = ~result.too_long.sel(predictor="model")
    lengths = result.example_length
    counts = result.n_examples
    length = int(lengths.where(fits.any("n_examples"), lengths.min()).max())
    return length, int(counts.where(fits.sel(example_length=length), counts.min()).max())
