"""Means and variances that merge without cancellation, in a fixed order so that results repeat."""

from collections.abc import Iterable
from statistics import NormalDist
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

# Past these limits, 95% intervals contain the true mean too rarely.
_MAX_SHARE_OF_VARIANCE = 0.5
MAX_RELATIVE_ERROR = 0.15
Z_95 = 1.96


class Moments(NamedTuple):
    """A sample of arrays, summarised entry by entry."""

    size: int | np.ndarray  # An array where entries have had different samples.
    mean: np.ndarray
    scatter: np.ndarray  # The sum of squared deviations from the mean.
    largest: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray) -> "Moments":
        """The moments over an array's first axis."""
        mean = sample.mean(axis=0)
        deviations = sample - mean
        scatter = np.square(deviations, out=deviations).sum(axis=0)
        return cls(len(sample), mean, scatter, sample.max(axis=0))

    @property
    def stderr(self) -> np.ndarray:
        return np.asarray(np.sqrt(self.scatter / (self.size * np.maximum(self.size - 1.0, 1))))

    def joined(self, other: "Moments") -> "Moments":
        """The moments of both samples together (Chan, Golub and LeVeque's update)."""
        size = self.size + other.size
        difference, share = other.mean - self.mean, other.size / size
        between = difference * difference * (self.size * share)
        return Moments(
            size,
            self.mean + difference * share,
            self.scatter + other.scatter + between,
            np.maximum(self.largest, other.largest),
        )


def dominated_by_few(losses: Moments) -> np.ndarray:
    """Flag the means that depend on too few losses for their standard errors to be trusted."""
    excess = (losses.largest - losses.mean) ** 2
    one_dominates = excess > _MAX_SHARE_OF_VARIANCE * losses.scatter
    return np.asarray(one_dominates | (losses.stderr > MAX_RELATIVE_ERROR * losses.mean))


def simultaneous_z(comparisons: int) -> float:
    """Return the z that bounds this many differences at once, with 95% confidence or more.

    This is Bonferroni's bound, which holds however the differences are correlated.
    """
    return NormalDist().inv_cdf(1 - 0.025 / max(comparisons, 1))


class _Joinable(Protocol):
    def joined(self, other: Self) -> Self: ...


Part = TypeVar("Part", bound=_Joinable)


def combine(parts: Iterable[Part]) -> Part:
    """Join parts pairwise, in a binary tree whose shape depends only on their number.

    Combining each aligned run of 2^j parts first, and then those, gives identical results. That is
    what lets a run be split over machines.
    """
    stack: list[Part] = []
    for count, part in enumerate(parts, 1):
        stack.append(part)
        for _ in range((count & -count).bit_length() - 1):
            stack[-2:] = [stack[-2].joined(stack[-1])]
    while len(stack) > 1:
        stack[-2:] = [stack[-2].joined(stack[-1])]
    return stack[0]
