"""A histogram for each label, as prior-fitted networks predict."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from engine.core.errors import InputError
from engine.core.io.arrays import as_floats
from engine.distributions.base import Distribution, at, checked_shares, choose
from engine.distributions.gaussian_mixture import LOG_ROOT_TWO_PI

HALF_NORMAL_MEDIAN = float(ndtri(0.75))
_HALF_NORMAL_MEAN = np.sqrt(2 / np.pi)


class Histogram(Distribution):
    """A histogram for each label, which a predictor may return.

    The density is constant within a bin. Each end bin is a half-normal from its inner border, whose
    median is the bin's width, so every label has a positive density. It has `mean`, `variance`,
    `log_prob`, `cdf`, `quantile` and `sample`.

    Parameters
    ----------
    borders : array_like, shape (bins + 1,)
        Increasing borders of at least two bins, which all labels share.
    probabilities : array_like, shape (..., bins)
        Probabilities that sum to 1 over the last axis.

    Examples
    --------
    >>> Histogram([0, 1, 2, 3], [0.25, 0.5, 0.25]).cdf(1.5).item()
    0.5
    """

    def __init__(self, borders: Any, probabilities: Any) -> None:
        self.borders = edges = as_floats("borders", borders).copy()
        is_a_list = edges.ndim == 1 and len(edges) > 2 and np.isfinite(edges).all()
        if not is_a_list or (np.diff(edges) <= 0).any():
            raise InputError("borders: expected a list of three or more increasing, finite numbers")
        self.probabilities = checked_shares("probabilities", probabilities)
        *shape, bins = self.probabilities.shape
        if bins != len(edges) - 1:
            raise InputError(f"probabilities: has {bins} bins, so expected {bins + 1} borders")
        self.shape = tuple(shape)
        self._widths = np.diff(edges)
        self._left, self._right = self._widths[[0, -1]] / HALF_NORMAL_MEDIAN  # The ends' sigmas.

    @property
    def _centres(self) -> np.ndarray:
        """The mean within each bin."""
        centres = self.borders[:-1] + self._widths / 2
        centres[0] = self.borders[1] - _HALF_NORMAL_MEAN * self._left
        centres[-1] = self.borders[-2] + _HALF_NORMAL_MEAN * self._right
        return np.asarray(centres)

    @property
    def mean(self) -> np.ndarray:
        """The mean of each label."""
        return np.asarray(np.einsum("...b,b->...", self.probabilities, self._centres))

    @property
    def variance(self) -> np.ndarray:
        """The variance of each label."""
        within = self._widths**2 / 12
        within[[0, -1]] = (1 - _HALF_NORMAL_MEAN**2) * np.square([self._left, self._right])
        squares = within + (self._centres - self.mean[..., None]) ** 2
        return np.asarray(np.einsum("...b,...b->...", self.probabilities, squares))

    def _by_bin(self, bins: np.ndarray, first: Any, inner: Any, last: Any) -> np.ndarray:
        return np.select([bins == 0, bins == len(self._widths) - 1], [first, last], inner)

    def _located(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each value's bin, and its standard scores under the two ends."""
        bins = np.asarray(self.borders[1:-1].searchsorted(values, side="right"))
        left, right = values - self.borders[1], values - self.borders[-2]
        return bins, left / self._left, right / self._right

    def _before(self, bins: np.ndarray) -> np.ndarray:
        return at(self.probabilities.cumsum(axis=-1) - self.probabilities, bins)

    @np.errstate(divide="ignore")
    def _log_prob(self, values: np.ndarray) -> np.ndarray:
        bins, left, right = self._located(values)
        first = np.log(2 / self._left) - LOG_ROOT_TWO_PI - left**2 / 2
        last = np.log(2 / self._right) - LOG_ROOT_TWO_PI - right**2 / 2
        within = self._by_bin(bins, first, -np.log(self._widths)[bins], last)
        return np.asarray(np.log(at(self.probabilities, bins)) + within)

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        bins, left, right = self._located(values)
        inner = (values - self.borders[bins]) / self._widths[bins]
        within = self._by_bin(bins, 2 * ndtr(left), inner, 2 * ndtr(right) - 1)
        return np.asarray(np.clip(self._before(bins) + at(self.probabilities, bins) * within, 0, 1))

    def _quantile(self, levels: np.ndarray) -> np.ndarray:
        bins = choose(self.probabilities, levels)
        within = (levels - self._before(bins)) / np.maximum(at(self.probabilities, bins), 1e-300)
        within = np.clip(within, 1e-300, 1 - 2**-53)
        first = self.borders[1] + self._left * ndtri(within / 2)
        last = self.borders[-2] - self._right * ndtri((1 - within) / 2)
        return self._by_bin(bins, first, self.borders[bins] + within * self._widths[bins], last)

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._quantile(rng.random((count, *self.shape)))
