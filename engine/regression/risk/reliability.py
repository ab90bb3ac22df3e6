"""Flags for means that a few rare prompts dominate, so that their errors cannot be trusted."""

from dataclasses import replace
from typing import Any

import numpy as np

from engine.core.moments import Moments, dominated_by_few
from engine.regression.config.resolve import RiskConfig
from engine.regression.config.settings import MAX_SCALE
from engine.regression.kernels.quantities import RISKS
from engine.regression.model import Prior, Task
from engine.regression.risk.coincidences import input_variance, lucky_fits, nearly_singular_inputs
from engine.regression.risk.examined import examined_tasks, others_examined
from engine.regression.risk.log_odds import TaskCentre
from engine.regression.risk.misleading import misleading

_MIN_RARE_PROMPTS = 20  # With fewer, 95% intervals stop covering.
_HARMLESS_ERROR = 0.5  # What rare prompts may add to the error, in standard errors.
_ENTRIES_AT_ONCE = 2**18
_ROUNDING = 1e-28  # About a thousand times the square of a float's precision.


def centres_differ(config: RiskConfig) -> bool:
    """Whether the centres' w differ. If they do, an estimated risk of 0 has missed rare prompts."""
    return bool((config.prior.w != config.prior.w[0]).any())


def looks_unreliable(config: RiskConfig, losses: Moments) -> np.ndarray:
    """Flag the means that the sample itself shows to be unreliable."""
    return np.asarray(dominated_by_few(losses) | ((losses.mean == 0) & centres_differ(config)))


def lost_in_rounding(config: RiskConfig, ks: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """By (k, risk), whether an estimate is so small that it may be the kernels' rounding error.

    They measure from the target component, so at any other centre two large terms must cancel.
    """
    prior, task, tasks = config.prior, config.task, config.task.distribution
    offsets = (each - prior.w[config.target] for each in (tasks.w, task.retrieval_targets(prior)))
    learning, retrieval = (np.square(each).sum(axis=1) @ tasks.weights for each in offsets)
    variance = input_variance(task)
    shrinkage = 1 + prior.delta_w * (variance + np.square(tasks.mu).sum(axis=1).max()) * ks
    terms = np.column_stack([learning / shrinkage**2, np.full(len(ks), retrieval)])
    return np.asarray(np.abs(risks) < _ROUNDING * variance * terms)


def unreliable(config: RiskConfig, moments: Moments) -> np.ndarray:
    """Flag Bayes's risks by (k, risk), from the sample and from the theory of rare prompts."""
    stderr = moments.stderr[:, : len(RISKS)]
    foreseen = prompts_for_rare_events(config, config.k, int(moments.size), stderr) > 0
    foreseen |= lost_in_rounding(config, config.k, moments.mean[:, : len(RISKS)])
    return np.asarray(looks_unreliable(config, moments)[:, : len(RISKS)] | foreseen)


def prompts_for_rare_events(
    config: RiskConfig, ks: np.ndarray, prompts: int, stderr: np.ndarray
) -> np.ndarray:
    """By (k, risk), the sample size that would hold enough rare prompts, or 0 if `prompts` does."""
    alike = config if config.is_isotropic else _with_mean_variances(config)
    return np.maximum(
        prompts_for_misleading(alike, ks, prompts, stderr),
        prompts_for_coincidences(config, ks, prompts, stderr),
    )


def prompts_for_misleading(
    config: RiskConfig,
    ks: np.ndarray,
    prompts: int,
    stderr: np.ndarray,
    only_unexamined: bool = False,
) -> np.ndarray:
    """Do as `prompts_for_rare_events` does, for prompts that favour a wrong component.

    With `only_unexamined`, the prompts all come from tasks that `examined_tasks` leaves out.
    """
    rows, counts = examined_tasks(config)
    weights = config.task.distribution.weights[rows] * (counts - only_unexamined)
    size = max(config.prior.components, (others_examined(config) + 1) * (config.prior.dim + 16))
    step, parts = max(1, _ENTRIES_AT_ONCE // size), []
    for start in range(0, len(ks), step):
        part = slice(start, start + step)
        events = [
            _events(config, row, ks[part]) * w for row, w in zip(rows, weights, strict=True) if w
        ]
        chance, *risks = np.concatenate(events, axis=2)
        chance = chance / (weights.sum() if only_unexamined else 1)
        needed = (
            _prompts_needed(chance, risk, prompts, stderr[part, i]) for i, risk in enumerate(risks)
        )
        parts.append(np.column_stack(list(needed)))
    return np.concatenate(parts)


def _with_mean_variances(config: RiskConfig) -> RiskConfig:
    """An isotropic config on which misleading prompts are about as rare."""

    def isotropic(prior: Prior) -> Prior:
        spreads = prior.sigma_mu, prior.w_variance**0.5, prior.x_variance**0.5, prior.sigma_y
        return Prior(prior.mu, prior.w, prior.weights, *spreads)

    task = config.task
    tasks = {"prior": isotropic(task.distribution)} if task.prior else {"target": config.target}
    tau_x = max(input_variance(task) ** 0.5, 1 / MAX_SCALE)
    same = ("mu", "w", "label_noise", "labels", "label_bias", "query_shift", "query_tau_x")
    keys: dict[str, Any] = {key: getattr(task, key) for key in same}
    return replace(config, prior=isotropic(config.prior), task=Task(tau_x=tau_x, **keys | tasks))


def prompts_for_coincidences(
    config: RiskConfig, ks: np.ndarray, prompts: int, stderr: np.ndarray
) -> np.ndarray:
    """Do as `prompts_for_rare_events` does, for the events of `coincidences.py`.

    No tilt targets these events, so only a larger sample can find them.
    """
    needed = np.zeros(stderr.shape)
    for rows, chance, loss in (*lucky_fits(config, ks), *nearly_singular_inputs(config, ks)):
        own = [_prompts_needed(chance, chance * loss, prompts, each) for each in stderr[rows].T]
        needed[rows] = np.maximum(needed[rows], np.column_stack(own))
    return needed


def _events(config: RiskConfig, row: int, ks: np.ndarray) -> np.ndarray:
    """Return the probability and both risks, by (k, event), for one task.

    The first event is a typical prompt. Each other one misleads toward one wrong component.
    """
    centre = TaskCentre(config, row, ks)
    likeliest = centre.likeliest(1 + others_examined(config))
    favoured, others = likeliest.at(slice(1)), likeliest.at(slice(1, None))
    rare = misleading(centre, centre.log_odds(favoured, others))
    typical = centre.mean_squares(centre.target_errors(favoured))
    chance = np.column_stack([np.full(len(ks), 1 / 3), rare.chance])
    return np.stack([chance, *(np.column_stack([own, rare.risk]) for own in typical.T)])


@np.errstate(all="ignore")
def _prompts_needed(
    chance: np.ndarray, risk: np.ndarray, prompts: int, stderr: np.ndarray
) -> np.ndarray:
    """By k, the sample size that would hold enough of the rare events that matter, or else 0.

    Events are pooled from the largest loss down. A pool matters if the sample should hold only a
    few such prompts, and yet they would add much to the standard error.
    """
    chance = np.maximum(chance, 1e-300)
    largest_first = np.argsort(-risk / chance, axis=1, kind="stable")
    chance, risk = (
        np.take_along_axis(each, largest_first, 1).cumsum(axis=1) for each in (chance, risk)
    )
    expected = prompts * chance
    error = risk / np.sqrt(np.maximum(expected, 1))
    matters = (expected < _MIN_RARE_PROMPTS) & (error > _HARMLESS_ERROR * stderr[:, None])
    return np.asarray(np.where(matters, _MIN_RARE_PROMPTS / chance, 0).max(axis=1))
