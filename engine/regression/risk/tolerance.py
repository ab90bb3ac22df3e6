"""When a plain mean is within an absolute error, even allowing for prompts that it lacks."""

import numpy as np

from engine.core.moments import Moments
from engine.regression.config.resolve import RiskConfig
from engine.regression.model import Prior
from engine.regression.risk.coincidences import input_variance

_UNSEEN = 3  # With 95% confidence, what n prompts have not shown has a chance below this over n.
# The rest is left for the rare prompts that theory foresees, which may add half the tolerance.
_SHARE_OF_THE_SAMPLE = 0.75**0.5


def loss_of_a_miss(config: RiskConfig) -> float:
    """About the mean loss of predicting with a w that is drawn from the prior, blindly."""
    task, tasks = config.task, config.task.distribution

    def mean_and_variance(prior: Prior) -> tuple[np.ndarray, float]:
        mean = np.average(prior.w, axis=0, weights=prior.weights)
        between = np.average(np.square(prior.w - mean).sum(axis=1), weights=prior.weights)
        return mean, between + prior.dim * prior.w_variance

    (assumed, spread), (true, own_spread) = map(mean_and_variance, (config.prior, tasks))
    centres = np.square(tasks.mu + task.query_shift).sum(axis=1)
    query = max(input_variance(task), (task.query_tau_x or 0) ** 2) + tasks.sigma_mu**2
    query += np.average(centres, weights=tasks.weights)
    return float((np.square(assumed - true).sum() + spread + own_spread) * query)


def prompts_for_tolerance(config: RiskConfig, losses: Moments) -> np.ndarray:
    """By (k, risk), the n at which the standard error and an unseen miss fit the tolerance.

    That is the root of variance / n + (3 miss / n)^2 = error^2.
    """
    if config.tolerance is None:
        return np.full(losses.mean.shape, np.inf)
    error = _SHARE_OF_THE_SAMPLE * config.tolerance
    half = losses.size * (losses.stderr / error) ** 2 / 2
    return np.asarray(half + np.hypot(half, _UNSEEN * loss_of_a_miss(config) / error))
