"""What the posterior and the risks tend to as k grows, exactly."""

import numpy as np

from engine.regression.config.resolve import RiskConfig
from engine.regression.model import Task
from engine.regression.theory.conditions import require, require_one_task, squared_norms


def _second_moment(mean: np.ndarray, spread: float, vectors: np.ndarray) -> np.ndarray:
    """Return E (v'x)^2 for each vector v, where x has this mean and standard deviation."""
    return np.asarray((vectors @ mean) ** 2 + spread**2 * squared_norms(vectors))


def _fitted_w(task: Task) -> np.ndarray:
    """Return the limit of the least-squares estimate of w on these labels."""
    require_one_task(task)
    constant = task.label_bias + (task.w @ task.mu if task.labels == "random" else 0)
    through_mean = constant * task.mu / (task.mu @ task.mu + task.tau_x**2)
    return np.asarray(through_mean + (task.w if task.labels == "clean" else 0))


def limit_weight(config: RiskConfig) -> np.ndarray:
    """Return the limit of the posterior weights as k grows.

    If sigma_mu or sigma_w is 0, that part of the log odds grows with k, and only the components
    that fit best keep any weight. With a positive sigma, it tends to a finite limit.
    """
    prior, task = config.prior, config.task
    errors = prior.w - _fitted_w(task)
    to_mu = squared_norms(prior.mu - task.mu)
    logits, growing, fixed = np.log(prior.weights), np.zeros(prior.components), []
    # Treat a tiny sigma as 0: it matters only far beyond the largest k, and would overflow here.
    if prior.sigma_mu > 1e-100:
        logits = logits - (to_mu - to_mu.min()) / (2 * prior.sigma_mu**2)
    else:
        growing, fixed = to_mu / prior.sigma_x**2, [prior.mu]
    if prior.sigma_w > 1e-100:
        logits = logits - squared_norms(errors) / (2 * prior.sigma_w**2)
    else:
        growing = growing + _second_moment(task.mu, task.tau_x, errors) / prior.sigma_y**2
        fixed.append(prior.w)
    survivors = growing <= growing.min() * (1 + 1e-12)
    settled = all((centres[survivors] == centres[survivors][0]).all() for centres in fixed)
    require(settled, "components tie, so the weights never settle")
    weights = np.exp(np.where(survivors, logits - logits[survivors].max(), -np.inf))
    return np.asarray(weights / weights.sum())


def risk_limits(config: RiskConfig) -> np.ndarray:
    """The limits of the learning and the retrieval risk."""
    prior, task, w = config.prior, config.task, _fitted_w(config.task)
    if prior.sigma_w == 0:
        w = limit_weight(config) @ prior.w
    errors = w - np.array([task.w, prior.w[config.target]])
    return _second_moment(task.mu + task.query_shift, task.query_spread, errors)


def learning_asymptote(config: RiskConfig) -> np.ndarray:
    """The leading term of the learning risk: 1/k with label noise, and 1/k^2 without."""
    prior, task, k = config.prior, config.task, np.where(config.k > 0, config.k, np.nan)
    require_one_task(task)
    require(task.labels == "clean" and task.label_bias == 0, "these labels never teach the task")
    require(not task.shifts_query, "it needs a query drawn like the examples")
    require(prior.delta_w > 1e-100, "it needs sigma_w > 0")
    if task.label_noise > 0:
        return prior.dim * task.label_noise**2 / k
    error, variance = limit_weight(config) @ prior.w - task.w, task.tau_x**2
    # Split the error along and orthogonal to mu, since the difference of squares cancels when tau_x
    # is small.
    size = task.mu @ task.mu
    along = task.mu * (error @ task.mu) / (size or 1)
    whitened = squared_norms(error - along) + along @ along * variance / (variance + size)
    return np.asarray(whitened / variance / (k * prior.delta_w) ** 2)
