"""A trained GINC network against the Bayesian predictors and a bigram model."""

import json
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.schema import check_arguments
from engine.core.io.results import labelled, mean_by, renamed_mean
from engine.problems.protocol import Trained
from engine.scoring.any_problem import snapshot_fits, warn_of_a_leak
from engine.scoring.mixture_fit import MIXTURE_NAMES
from hmm_ginc.baselines import Bigram, bayes_losses
from hmm_ginc.config import GincConfig
from hmm_ginc.evaluate import ginc_evaluate
from hmm_ginc.inference import DEFAULT_EPS
from hmm_ginc.mixture import Mixture
from hmm_ginc.orderings import ORDERING_NAMES, ginc_orderings
from hmm_ginc.sampling import Kind, ginc_documents
from hmm_ginc.settings import MAX_LENGTH, PromptCount, PromptSettings

_DEFAULT_PROMPTS = 500
_MAX_PROMPTS_PER_CHECKPOINT = 200
_MAX_PROMPTS_PER_ORDERING = 100
_LONG_NAMES = {
    **ORDERING_NAMES,
    **MIXTURE_NAMES,
    "bayes_gap": "KL(strict Bayes, the model) in nats per token, on the validation documents",
    "checkpoint_gap": "bayes_gap of the checkpoint",
    "val_loss": "nats per token on the validation documents, after each one's first",
    "checkpoint_val_loss": "val_loss of the checkpoint",
    "checkpoint_accuracy": "accuracy of the checkpoint on the longest prompts that fit",
    "ordering_accuracy": "accuracy with the same 4 examples in each order",
}


def validation_documents(dataset: GincConfig, count: int, context: int | None) -> np.ndarray:
    """The dataset's validation documents, cut to fit a network with this context."""
    length = max(2, min(dataset.documents.val_length, (context or MAX_LENGTH) + 1))
    return ginc_documents(dataset, count, length, split="val").tokens


@check_arguments
def compare_ginc(
    dataset: Any,
    trained: Trained,
    *,
    kind: Kind = "seen",
    prompts: PromptCount | None = None,
    seed: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    options: dict[str, Any] = {"kind": kind, "seed": seed, "progress": progress}
    if prompts is None:  # A dataset's default count would take a network too long.
        is_default = dataset.prompts.count == PromptSettings().count
        prompts = _DEFAULT_PROMPTS if is_default else dataset.prompts.count
    bigram = Bigram(dataset)
    predictors = {"model": trained.predictor.last, "bigram": lambda ids: bigram(ids[:, -1:])[:, 0]}
    result = ginc_evaluate(dataset, predictors, prompts=prompts, **options)
    config = json.loads(result.attrs["config"])

    tokens = validation_documents(dataset, trained.validation_size, trained.context)
    if trained.length is None:  # Our own networks are tested for causality.
        warn_of_a_leak(dataset, "model", trained.predictor, {"tokens": tokens[:16, :-1][:, :64]})
    losses = {
        "model": trained.predictor.losses(tokens),
        "bigram": bigram.losses(tokens),
        "strict": bayes_losses(Mixture(dataset.pretraining), tokens),
        "smoothed": bayes_losses(Mixture(dataset.pretraining, eps=DEFAULT_EPS), tokens),
    }
    val_loss = mean_by("predictor", "val_loss", losses).reindex(predictor=result.predictor)
    result = result.assign(val_loss)

    length, examples = _longest_prompts_that_fit(result)
    fewer = min(max(2, int(result.prompts.max())), _MAX_PROMPTS_PER_CHECKPOINT)
    options["example_length"] = length
    losses_by_step = {}
    rows = []
    for step, predictor in trained.checkpoints():
        losses_by_step[step] = predictor.losses(tokens)
        one = ginc_evaluate(dataset, predictor.last, prompts=fewer, n_examples=examples, **options)
        one = one.sel(predictor="model").squeeze().reset_coords(drop=True)
        rows.append(one.expand_dims(step=[step]))
    result = result.assign(renamed_mean(xr.concat(rows, "step"), "accuracy", "checkpoint_accuracy"))
    result = result.assign(mean_by("step", "checkpoint_val_loss", losses_by_step))
    result = result.assign(snapshot_fits(dataset, trained, {"tokens": tokens}))
    result = result.assign(
        renamed_mean(result.isel(step=-1, drop=True), "checkpoint_gap", "bayes_gap")
    )
    result.attrs.update(checkpoint_example_length=length, checkpoint_n_examples=examples)

    if kind != "ood":
        fewer = min(fewer, _MAX_PROMPTS_PER_ORDERING)
        orders = ginc_orderings(dataset, predictors, prompts=fewer, **options)
        result = result.assign(renamed_mean(orders, "accuracy", "ordering_accuracy"))
    return labelled(result, "ginc-comparison", config, _LONG_NAMES)


def _longest_prompts_that_fit(result: xr.Dataset) -> tuple[int, int]:
    """The largest (example length, number of examples) that fits, or else the grid's smallest."""
    fits = ~result.too_long.sel(predictor="model")
    lengths = result.example_length
    counts = result.n_examples
    length = int(lengths.where(fits.any("n_examples"), lengths.min()).max())
    return length, int(counts.where(fits.sel(example_length=length), counts.min()).max())
