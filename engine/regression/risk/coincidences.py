"""Rough probabilities and losses of rare prompts whose inputs mislead Bayes by coincidence."""

from collections.abc import Iterator
from math import lgamma, log
from typing import NamedTuple

import numpy as np

from engine.regression.config.resolve import RiskConfig
from engine.regression.covariances import mean_variance
from engine.regression.model import Task

MAX_SPARE_EXAMPLES = 10  # From d + 8 examples on, the loss has a finite variance at any delta.
_MAX_TASKS = 32


class RareEvents(NamedTuple):
    rows: np.ndarray  # The indices of the k at which these events can happen.
    chance: np.ndarray  # (rows, event)
    loss: np.ndarray | float


def input_variance(task: Task) -> float:
    return task.tau_x**2 if task.x_covariance is None else mean_variance(task.x_covariance)


def lucky_fits(config: RiskConfig, ks: np.ndarray) -> Iterator[RareEvents]:
    """Yield the events in which a wrong component of rank r < d fits all k labels.

    It can always fit r of them, and it fits the other k - r only by chance.
    """
    prior, task = config.prior, config.task
    if prior.w_covariance is None:
        return
    covariances, dim, rank = prior.w_roots.shape
    loss = dim * prior.w_variance * input_variance(task)
    if covariances > 1 and rank < dim and loss:
        fits_one = min(max(prior.sigma_y, task.label_noise) / loss**0.5, 1)
        chance = np.minimum(prior.components * fits_one ** np.maximum(ks - rank, 0.0), 1)
        yield RareEvents(np.arange(len(ks)), chance[:, None], loss)


def nearly_singular_inputs(config: RiskConfig, ks: np.ndarray) -> Iterator[RareEvents]:
    """Yield the events in which about d inputs barely cover a direction, so w is not learned there.

    The events are ranges of the least eigenvalue of the standardised inputs' Gram matrix.
    """
    prior, task, tasks = config.prior, config.task, config.task.distribution
    variances = np.linalg.svd(task.x_root, compute_uv=False) ** 2
    if not len(variances := variances[prior.delta_w * variances > 1]):
        return  # The prior bounds every loss.
    variance = 1 / np.mean(1 / variances)  # The thinnest directions are the ones that are missed.
    strength, dim = prior.delta_w * variance, min(prior.w_roots.shape[2], len(variances))
    rows = np.flatnonzero((ks > 0) & (np.abs(ks - dim) <= MAX_SPARE_EXAMPLES))
    if not len(rows):
        return
    ends = 4.0 ** np.arange(-np.ceil(log(strength, 4)) - 2, 1)
    below = np.array([_least_eigenvalue_below(ends, dim, int(k)) for k in ks[rows]])
    if prior.dim == 1:  # Only for d = 1 does a nonzero mean make this rarer.
        spreads = variance + (ks[rows, None] * tasks.sigma_mu**2)
        below *= np.exp(-ks[rows, None] * np.square(tasks.mu).min() / (2 * spreads))
    heavy = np.argsort(-tasks.weights, kind="stable")[:_MAX_TASKS]
    nearest = [np.square(prior.w - w).mean(axis=1).min() for w in tasks.w[heavy]]
    prior_error = np.average(nearest, weights=tasks.weights[heavy]) + tasks.w_variance
    # Centres closer than sigma_w are hard to tell apart, so the nearest may not get the weight.
    prior_error += min(4 * prior.w.var(axis=0).mean(), prior.w_variance)
    seen = strength * ends / 2
    noise = (task.label_noise**2 + task.label_bias**2) * strength * seen
    query = variance if task.query_tau_x is None else task.query_tau_x**2
    query += np.square(task.query_shift).mean()
    loss = query * (prior_error + noise / variance) / (1 + seen) ** 2
    yield RareEvents(rows, np.diff(below, prepend=0), loss)


def _least_eigenvalue_below(ends: np.ndarray, dim: int, k: int) -> np.ndarray:
    """Bound the probability that a Wishart matrix's smallest eigenvalue is below each of `ends`.

    This is Lemma 4.1 of Edelman (1988), which is tight near 0.
    """
    spare, power = abs(k - dim), (abs(k - dim) + 1) / 2
    log_factor = lgamma((max(k, dim) + 1) / 2) - lgamma(min(k, dim) / 2) - lgamma(spare + 1)
    return np.minimum(np.exp(log_factor) * (2 * ends) ** power / (2 * power), 1)
