"""A config's test prompts, or the user's own, as the scoring loop takes them."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from engine.core.moments import Moments
from engine.problems.inputs import Vectors
from engine.problems.protocol import Arrays
from engine.regression.config.resolve import RiskConfig
from engine.regression.model import same_prior
from engine.regression.prompts import own_prompts
from engine.regression.prompts.samplers import Prompts, draw_prompts, noiseless_labels
from engine.regression.prompts.shifts import SAFE_FOR_LEAST_SQUARES
from engine.regression.risk.reliability import looks_unreliable, prompts_for_coincidences
from engine.regression.under_test import prior_of_prompts
from engine.scoring.design import NO_DESIGN, Design, design_of, sample_shape
from engine.scoring.prompt_sets import Batch, PromptSet

_ENTRIES_PER_BATCH = 2**19
_RISKS = ("learning_risk", "retrieval_risk")


def regression_prompts(config: RiskConfig, data: Any) -> PromptSet:
    """`data` is None, checked `Prompts`, or a callable that draws them."""

    def batches(count: int) -> Iterator[Batch]:
        drawn = _prompts(config, data, count)
        drawn = own_prompts.watched_for_repeats(drawn) if callable(data) else drawn
        return (_batch(each, config) for each in drawn)

    return PromptSet(
        Vectors(config.prior.dim),
        config.k,
        config.prompts,
        batches,
        dim="k",
        design=None if callable(data) else _design(config, data),
        foreseen_flags=partial(_foreseen_flags, config, data is None),
        on_own_prior=data is None and same_prior(prior_of_prompts(config.task), config.prior),
    )


def _prompts(config: RiskConfig, data: Any, total: int) -> Iterator[Prompts]:
    length, dim = int(config.k[-1]) + 1, config.prior.dim
    size = max(1, _ENTRIES_PER_BATCH // ((length + dim) * (dim + 1)))
    for index, start in enumerate(range(0, total, size)):
        count, seed = min(size, total - start), (config.seed, index)
        if data is None:
            yield draw_prompts(config.prior, config.task, count, length, seed)
        elif callable(data):
            yield own_prompts.draw(data, dim, seed, count, length)
        else:
            yield own_prompts.cut(data, slice(start, start + count), length)


def _batch(prompts: Prompts, config: RiskConfig) -> Batch:
    shown, observed = {"x": prompts.x, "y": prompts.y}, prompts.y
    if prompts.query is not prompts.x:  # Then y[:, k] is the label of another input.
        shown["query"] = prompts.query
        if prompts.w is None:
            observed = prompts.learning_target
        elif config.task.labels == "clean":  # The query takes that label's noise and bias.
            observed = prompts.learning_target + prompts.y - noiseless_labels(prompts.x, prompts.w)
    targets = {"truth": prompts.learning_target, "retrieval_target": prompts.retrieval_target}
    targets = {name: array.take(config.k, axis=1) for name, array in targets.items()}
    return Batch(shown, observed.take(config.k, axis=1), targets)


def _design(config: RiskConfig, data: Prompts | None) -> Design:
    """It is measured on a few prompts, which serves every covariance, shift and kind of label."""
    if data is None and config.task.shift in SAFE_FOR_LEAST_SQUARES:
        return NO_DESIGN
    sample = data or draw_prompts(config.prior, config.task, *sample_shape(config.prior.dim), 0)
    return design_of(sample.x, sample.y)


def _foreseen_flags(
    config: RiskConfig, is_drawn: bool, moments: Mapping[str, Moments], bayes: int
) -> Arrays:
    """Where a risk of 0 cannot be right, or Bayes errs on prompts too rare to have turned up."""
    risks = [moments.get(name, moments["learning_risk"]) for name in _RISKS]
    flags = np.stack([looks_unreliable(config, each) for each in risks])
    if is_drawn:
        stderr = np.stack([each.stderr[bayes] for each in risks], axis=1)
        needed = prompts_for_coincidences(config, config.k, int(risks[0].size), stderr)
        flags[:, bayes] |= needed.T > 0
    return dict(zip(_RISKS, flags, strict=True))
