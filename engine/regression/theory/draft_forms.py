"""The draft's bounds, with misprints corrected. Their proofs have gaps, so they may not hold."""

from typing import NamedTuple

import numpy as np

from engine.regression.config.resolve import RiskConfig
from engine.regression.theory.conditions import (
    label_weights,
    require,
    require_one_task,
    squared_norms,
    true_label_weights,
)


class Margins(NamedTuple):
    """Assumption 5's d_mu^2, d_w^2 and u_w^2. Any of them can be negative."""

    mu: float
    w: float
    u: float


def margins(config: RiskConfig) -> Margins:
    prior, task, a = config.prior, config.task, config.target
    require_one_task(task)
    require(prior.components > 1, "it needs a second component")
    to_mu, to_w = squared_norms(prior.mu - task.mu), squared_norms(prior.w - task.w)
    rival_mu, rival_w = np.delete(to_mu, a).min(), np.delete(to_w, a).min()
    return Margins(rival_mu - to_mu[a], rival_w - to_w[a], rival_w - to_w[a] * (1 + task.tau_x**-2))


def theorem3_form(config: RiskConfig) -> np.ndarray:
    """The leading term of the learning bound."""
    prior, task, k = config.prior, config.task, _positive_k(config)
    _require_unit_norms(config, true_label_weights(task))
    require(prior.delta_w > 0, "it needs sigma_w > 0")
    with np.errstate(divide="ignore", over="ignore"):
        return 4 * (1 + prior.dim * task.tau_x**2) / (task.tau_x**2 * prior.delta_w * k) ** 2


def theorem4_form(config: RiskConfig) -> np.ndarray:
    """The U-shaped retrieval bound, inside G.3's region of k."""
    prior, task, k = config.prior, config.task, _positive_k(config)
    _require_unit_norms(config, true_label_weights(task))
    margin, variance = margins(config), task.tau_x**2
    require(min(margin) > 0, "it needs Assumption 5's margins to be positive")
    low, high = _eigenvalue_range(config)
    own = squared_norms(prior.w[config.target] - task.w)
    separated = low * (own + margin.w) - high * own > variance * margin.u / 2
    rate = margin.mu / (8 * prior.sigma_x**2) + margin.u * variance / (8 * prior.sigma_y**2)
    return _u_shape(config, prior.components * np.exp(-k * rate), separated)


def lemma5_form(config: RiskConfig) -> np.ndarray:
    """The U-shaped zero-shot bound, inside its region of k."""
    prior = config.prior
    require(not label_weights(config.task).any(), "it needs labels of 0")
    opposite = prior.components == 2 and np.allclose([prior.mu.sum(0), prior.w.sum(0)], 0)
    require(opposite, "it needs two opposite centres")
    _require_unit_norms(config)
    margin = margins(config).mu
    require(margin > 0, "it needs the inputs to be nearer to the target")
    return _u_shape(config, np.exp(-_positive_k(config) * margin / (8 * prior.sigma_x**2)), True)


def _positive_k(config: RiskConfig) -> np.ndarray:
    return np.where(config.k > 0, config.k, np.nan)


def _require_unit_norms(config: RiskConfig, *others: np.ndarray) -> None:
    vectors = np.vstack([config.prior.mu, config.prior.w, config.task.mu, *others])
    unit = np.allclose(squared_norms(vectors), 1, rtol=0, atol=1e-6)
    require(unit, "it needs centres and a task of unit norm")


def _deviations(config: RiskConfig) -> tuple[np.ndarray, np.ndarray]:
    """Lemma 6's t/2 + gamma, and its 2 tau gamma sqrt(1 + t), at t = k^(-1/4)."""
    k = _positive_k(config)
    t, gamma = k**-0.25, np.sqrt(config.prior.dim / k)
    return t / 2 + gamma, 2 * config.task.tau_x * gamma * np.sqrt(1 + t)


def _eigenvalue_range(config: RiskConfig) -> tuple[np.ndarray, np.ndarray]:
    """Lemma 6's L and U."""
    (relative, cross), variance = _deviations(config), config.task.tau_x**2
    return variance * (1 - relative) ** 2 - cross, 1 + variance * (1 + relative) ** 2 + cross


def _u_shape(config: RiskConfig, decay: np.ndarray, separated: np.ndarray | bool) -> np.ndarray:
    prior, k, variance = config.prior, _positive_k(config), config.task.tau_x**2
    relative, cross = _deviations(config)
    inside = ((k + 1) * prior.delta_mu <= 1 + 1e-12) & (k * prior.delta_w * variance <= 1 + 1e-12)
    inside &= (relative < 1) & (2 * cross < margins(config).mu / 2) & separated
    inside &= _eigenvalue_range(config)[1] < 2 * (1 + variance)
    require(inside.any(), "no k asked for lies in the region where it is claimed")
    odds = prior.weights.max() / prior.weights.min()
    shift = np.minimum(1, (2 * k * prior.delta_w * (1 + variance)) ** 2)
    rest = 4 * (1 + prior.dim * variance) * (shift + 12 * np.exp(-np.sqrt(k) / 8))
    return np.where(inside, 16 * odds * _query_constant(config) * decay + rest, np.nan)


def _query_constant(config: RiskConfig) -> np.ndarray:
    """Eq. 17, maximised over the other components at each k."""
    prior, task, a = config.prior, config.task, config.target
    spread = 2 * (prior.sigma_x**2 + (config.k + 1) * prior.sigma_mu**2)
    largest, to_task = np.zeros(len(spread)), squared_norms(prior.mu - task.mu)
    for b in np.delete(np.arange(prior.components), a):
        pull = 4 * task.tau_x**2 * squared_norms(prior.mu[b] - prior.mu[a]) / spread**2
        growth = np.exp(np.minimum(pull / 2 - (to_task[b] - to_task[a]) / spread, 600))
        largest = np.maximum(largest, 2 * (1 + task.tau_x**2 * (prior.dim + pull)) * growth)
    return largest
