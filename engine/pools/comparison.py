"""A network trained on a pool, against the references and as a mixture of them."""

import json
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Seed
from engine.core.io.results import labelled, mean_by
from engine.pools.evaluate import LONG_NAMES, POOLS, evaluate_pool, next_tokens
from engine.pools.settings import Length, Prompts
from engine.problems import batches
from engine.problems.protocol import Trained
from engine.scoring.mixture_fit import MIXTURE_NAMES, MixtureFit, prompts_to_fit

_MAX_PROMPTS_PER_CHECKPOINT = 500
_LONG_NAMES = {
    **LONG_NAMES,
    **MIXTURE_NAMES,
    "checkpoint_kl": "kl of the checkpoint, mean over positions",
    "checkpoint_gap": "bayes_gap of the checkpoint, mean over positions",
}


@check_arguments
def compare_pool(
    problem: Any,
    trained: Trained,
    *,
    length: Length | None = None,
    prompts: Prompts | None = None,
    seed: Seed | None = None,
    progress: bool = True,
) -> xr.Dataset:
    if problem.config.has_own_length and trained.length:
        length = length or problem.config.length
    if trained.length:
        length = length or trained.length - 1  # A training sequence's last token is only a target.
    length = length or min(problem.config.length, trained.context or problem.config.length)
    prompts = prompts or problem.config.prompts
    result = evaluate_pool(
        problem, trained.predictor, length=length, prompts=prompts, seed=seed, progress=progress
    )
    fewer = prompts_to_fit(
        min(prompts, _MAX_PROMPTS_PER_CHECKPOINT), length * problem.inputs["vocabulary"]
    )
    parts = [
        _snapshots(problem, trained, problem.sample(fewer, length, pool=pool, seed=seed))
        for pool in POOLS
    ]
    result = result.assign(xr.concat(parts, "pool").transpose("step", ...))
    if trained.length:
        result.attrs["trained_length"] = trained.length
    return labelled(result, "pool-comparison", json.loads(result.attrs["config"]), _LONG_NAMES)


def _snapshots(problem: Any, trained: Trained, sequences: Any) -> xr.Dataset:
    references = {name: each(sequences.tokens) for name, each in problem.predictors().items()}
    mixture = MixtureFit(references)
    fits, kls, gaps = {}, {}, {}
    for step, predictor in trained.checkpoints():
        own = next_tokens("model", predictor, sequences)
        fits[step] = mixture.fit(own)
        kls[step] = batches.kl_divergence(sequences.truth, own).mean(axis=1)
        gaps[step] = batches.kl_divergence(references["bayes"], own).mean(axis=1)
    with np.errstate(invalid="ignore"):
        means = mean_by("step", "checkpoint_kl", kls).assign(
            mean_by("step", "checkpoint_gap", gaps)
        )
    return mixture.by_step(fits).assign(means.fillna(np.inf))
