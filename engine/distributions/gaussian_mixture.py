"""A mixture of Gaussians for each label."""

from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import erf, ndtr, ndtri

from engine.core.errors import InputError
from engine.core.io.arrays import as_floats
from engine.distributions.base import Distribution, LabelScores, at, checked_shares, choose

LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2
_MAX_FOR_EXACT_CRPS = 8  # Components. The closed form visits every pair of them.
_BISECTIONS = 64


class GaussianMixture(Distribution):
    """A mixture of Gaussians for each label, which a predictor may return.

    It has `mean`, `variance`, `log_prob`, `cdf`, `quantile` and `sample`.

    Parameters
    ----------
    weights : array_like, shape (..., components)
        Probabilities that sum to 1 over the last axis.
    means, sigmas : array_like, shape (..., components)
        The components' means and standard deviations. All three arguments broadcast together.

    Examples
    --------
    >>> GaussianMixture([0.5, 0.5], [-1, 1], 1).variance.item()
    2.0
    """

    def __init__(self, weights: Any, means: Any, sigmas: Any) -> None:
        means, sigmas = as_floats("means", means), as_floats("sigmas", sigmas)
        if not np.isfinite(means).all():
            raise InputError("means: holds NaN or infinity")
        if not ((sigmas > 0) & (sigmas < np.inf)).all():
            raise InputError("sigmas: expected standard deviations that are positive and finite")
        arrays = as_floats("weights", weights), means.copy(), sigmas.copy()
        try:
            weights, means, sigmas = np.broadcast_arrays(*arrays)
        except ValueError:
            shapes = ", ".join(str(each.shape) for each in arrays)
            raise InputError(
                f"weights, means and sigmas: have the shapes {shapes}, which do not broadcast"
            ) from None
        with np.errstate(divide="ignore"):
            self._set(np.log(checked_shares("weights", weights)), means, sigmas)

    @classmethod
    def _from_logits(
        cls, logits: np.ndarray, means: np.ndarray, sigmas: np.ndarray
    ) -> "GaussianMixture":
        """From our own arrays. Weights that would underflow still count in the far tails."""
        mixture = object.__new__(cls)
        mixture._set(logits - _log_sum_exp(logits)[..., None], means, sigmas)
        return mixture

    def _set(self, log_weights: np.ndarray, means: np.ndarray, sigmas: np.ndarray) -> None:
        self.log_weights, self.means, self.sigmas = log_weights, means, sigmas
        self.shape = means.shape[:-1]

    @cached_property
    def weights(self) -> np.ndarray:
        """The components' probabilities."""
        return np.asarray(np.exp(self.log_weights))

    @property
    def mean(self) -> np.ndarray:
        """The mean of each label."""
        return self._average(self.means)

    @property
    def variance(self) -> np.ndarray:
        """The variance of each label."""
        return self._average(self.sigmas**2 + (self.means - self.mean[..., None]) ** 2)

    def _average(self, by_component: np.ndarray) -> np.ndarray:
        return np.asarray(np.einsum("...m,...m->...", self.weights, by_component))

    def _standardised(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((values[..., None] - self.means) / self.sigmas)

    def _log_prob(self, values: np.ndarray) -> np.ndarray:
        logs = self.log_weights - np.log(self.sigmas) - self._standardised(values) ** 2 / 2
        return np.asarray(_log_sum_exp(logs) - LOG_ROOT_TWO_PI)

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(np.minimum(self._average(ndtr(self._standardised(values))), 1))

    def _quantile(self, levels: np.ndarray) -> np.ndarray:
        """By bisection, between the least and the greatest of the components' own quantiles."""
        own = self.means + self.sigmas * ndtri(levels)[..., None]
        low, high = own.min(axis=-1), own.max(axis=-1)
        # An upper tail is compared as a tail, which keeps its digits.
        side, tail = np.where(levels > 0.5, -1, 1), np.minimum(levels, 1 - levels)
        for _ in range(_BISECTIONS if (low < high).any() else 0):
            middle = (low + high) / 2
            found = self._average(ndtr(side[..., None] * self._standardised(middle)))
            is_below = side * (found - tail) < 0
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return np.asarray(high)

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        shape = count, *self.shape
        chosen = choose(self.weights, rng.random(shape))
        return at(self.means, chosen) + at(self.sigmas, chosen) * rng.standard_normal(shape)

    def _crps(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        components, weights = self.means.shape[-1], self.weights
        if components > _MAX_FOR_EXACT_CRPS:
            return super()._crps(values, rng)
        half_spread = self._average(weights * self.sigmas) / np.sqrt(np.pi)
        for a, b in combinations(range(components), 2):
            apart = self.means[..., a] - self.means[..., b]
            distance = _mean_size(apart, np.hypot(self.sigmas[..., a], self.sigmas[..., b]))
            half_spread = half_spread + weights[..., a] * weights[..., b] * distance
        return self._average(_mean_size(values[..., None] - self.means, self.sigmas)) - half_spread

    def _scores(self, labels: np.ndarray, columns: Any, rng: np.random.Generator) -> LabelScores:
        wanted = self
        if not np.array_equal(columns, np.arange(self.shape[-1])):
            parts = (each[..., columns, :] for each in (self.log_weights, self.means, self.sigmas))
            wanted = self._from_logits(*parts)
        return Distribution._scores(wanted, labels[..., columns], slice(None), rng)


def _mean_size(mean: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    """E|X| for a Gaussian X."""
    z = mean / (sigma * np.sqrt(2))
    return np.asarray(mean * erf(z) + sigma * np.sqrt(2 / np.pi) * np.exp(-z * z))


@np.errstate(divide="ignore")
def _log_sum_exp(logs: np.ndarray) -> np.ndarray:
    """Over the last axis. SciPy's takes several times as long."""
    top = np.maximum(logs.max(axis=-1), np.finfo(float).min)
    return np.asarray(top + np.log(np.exp(logs - top[..., None]).sum(axis=-1)))
