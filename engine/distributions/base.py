"""What every distribution of labels can do, and how one is scored."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from engine.core.config.schema import checked
from engine.core.config.value_types import Count
from engine.core.errors import InputError
from engine.core.io.arrays import as_floats
from engine.core.resources import check_memory
from engine.core.seeds import SeedLike, generator

_CRPS_DRAWS = 16  # Their noise adds about a tenth to the variance of a calibrated CRPS.


class LabelScores(NamedTuple):
    """A distribution's mean, and its scores against the observed labels."""

    mean: np.ndarray
    log_loss: np.ndarray
    pit: np.ndarray  # The probability integral transform: the CDF at the label.
    crps: np.ndarray


class Scorable(ABC):
    """The part of a distribution that scoring needs. Values here have been checked."""

    shape: tuple[int, ...]

    @property
    @abstractmethod
    def mean(self) -> np.ndarray:
        """The mean of each label."""

    @abstractmethod
    def _log_prob(self, values: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _cdf(self, values: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    def _crps(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An unbiased estimate of E|X - y| - E|X - X'| / 2."""
        errors = np.sort(self._draw(_CRPS_DRAWS, rng) - values, axis=0)
        # In a sorted sample, the distances between all pairs add up to this weighted sum.
        weights = 2 * np.arange(_CRPS_DRAWS) + 1 - _CRPS_DRAWS
        spread = np.einsum("n,n...->...", weights, errors) / (_CRPS_DRAWS * (_CRPS_DRAWS - 1))
        return np.asarray(np.abs(errors).mean(axis=0) - spread)

    def _scores(self, labels: np.ndarray, columns: Any, rng: np.random.Generator) -> LabelScores:
        """The scores at some places along the last axis. `labels` has this distribution's shape."""
        mean, losses = self.mean, -self._log_prob(labels)
        is_valid = not np.isnan(losses).any()  # The caller refuses one that is not.
        found = mean, losses, self._cdf(labels), self._crps(labels, rng) if is_valid else 0 * mean
        return LabelScores(*(each[..., columns] for each in found))


class Distribution(Scorable):
    """A distribution for each of an array of labels, usually by (prompt, k).

    As an array, it is its `mean`. Arguments broadcast against its `shape`, by NumPy's rules.
    """

    @property
    @abstractmethod
    def variance(self) -> np.ndarray:
        """The variance of each label."""

    @abstractmethod
    def _quantile(self, levels: np.ndarray) -> np.ndarray: ...

    def log_prob(self, values: Any) -> np.ndarray:
        """Return the log density at these values, in nats."""
        return self._log_prob(self._broadcast("values", values))

    def cdf(self, values: Any) -> np.ndarray:
        """Return the probability of a label at or below these values."""
        return self._cdf(self._broadcast("values", values))

    def quantile(self, levels: Any) -> np.ndarray:
        """Return the values at which `cdf` reaches these levels, which are from 0 to 1."""
        levels = self._broadcast("levels", levels)
        if ((levels < 0) | (levels > 1)).any():
            raise InputError("levels: expected probabilities from 0 to 1")
        is_inside = (levels > 0) & (levels < 1)
        inside = self._quantile(np.where(is_inside, levels, 0.5))
        return np.where(is_inside, inside, np.copysign(np.inf, levels - 0.5))

    def sample(self, count: int | None = None, *, seed: SeedLike = 0) -> np.ndarray:
        """Draw each label independently: once, or `count` times along a new first axis."""
        draws = 1 if count is None else checked("count", Count, count)
        check_memory(48.0 * draws * np.prod(self.shape), f"{draws:,} samples")
        found = self._draw(draws, generator(seed))
        return np.asarray(found[0] if count is None else found)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.mean, dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {self.shape}>"

    def _broadcast(self, name: str, given: Any) -> np.ndarray:
        values = as_floats(name, given)
        if np.isnan(values).any():
            raise InputError(f"{name}: holds NaN")
        try:
            shape = np.broadcast_shapes(values.shape, self.shape)
        except ValueError:
            shape = None
        if shape is None or shape[len(shape) - len(self.shape) :] != self.shape:
            raise InputError(
                f"{name}: has shape {values.shape}; expected one that broadcasts to {self.shape}, "
                "with any further axes in front"
            )
        return np.broadcast_to(values, shape)


def checked_shares(name: str, given: Any) -> np.ndarray:
    """Rows of probabilities, with any rounding removed."""
    shares = as_floats(name, given)
    sums = shares.sum(axis=-1, keepdims=True) if shares.ndim else np.zeros(1)
    if not ((shares >= 0).all() and (np.abs(sums - 1) <= 0.02).all()):
        raise InputError(
            f"{name}: expected probabilities that sum to 1 over the last axis; softmax any logits"
        )
    return np.asarray(shares / sums)


def choose(shares: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """For levels (..., *rows), the first entry of each row of shares whose running sum is above."""
    *rows, size = shares.shape
    # One search serves all rows, since row i's sums are moved into [2i, 2i + 1].
    starts = np.arange(np.prod(rows, dtype=int)).reshape(rows)
    sums = shares.cumsum(axis=-1) + 2 * starts[..., None]
    places = sums.ravel().searchsorted(levels + 2 * starts, side="right") - size * starts
    return np.asarray(np.minimum(places, size - 1))


def at(table: np.ndarray, places: np.ndarray) -> np.ndarray:
    """One entry from each row of a table, for places (..., *rows)."""
    rows = np.broadcast_to(table, (*places.shape, table.shape[-1]))
    return np.take_along_axis(rows, places[..., None], axis=-1)[..., 0]
