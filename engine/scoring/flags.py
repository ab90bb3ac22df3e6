"""Rules that flag a Monte Carlo mean whose 95% interval cannot be trusted."""

from typing import Any

import numpy as np

from engine.core.config.schema import checked
from engine.core.config.value_types import Integer
from engine.core.moments import Moments, dominated_by_few

# `heavy_tailed` was calibrated by simulation; docs/results.md has the coverage that results.
_LIGHT_SPREAD = 2.0  # A squared Gaussian error has a standard deviation of 1.41 times its mean.
_MAX_SPREAD = 4.0  # A wider spread may only mean that most losses are 0, which is harmless.
_MAX_TAIL_SCORE = 0.2
_ROUNDING = 1e-12  # A probability this near to 0 or 1 is certainty, up to rounding.


@np.errstate(all="ignore")
def heavy_tailed(losses: Moments) -> np.ndarray:
    """Flag losses whose tail is so long that a sample of this size often misses the largest values.

    Such a sample has both too low a mean and too small an error, and no single loss stands out in
    it. So we combine three weaker signs: the coefficient of variation, the largest loss's share of
    the variance, and the relative standard error.
    """
    relative_error = losses.stderr / losses.mean
    spread = relative_error * np.sqrt(losses.size)
    share = (losses.largest - losses.mean) ** 2 / losses.scatter
    score = share * relative_error * np.minimum(spread, _MAX_SPREAD) ** 3
    return np.asarray((spread > _LIGHT_SPREAD) & (score > _MAX_TAIL_SCORE))


@np.errstate(invalid="ignore")  # An infinite loss leaves moments that are not numbers.
def unreliable_mean(losses: Moments) -> np.ndarray:
    """Flag a mean of non-negative values, by every rule that needs only the sample."""
    return np.asarray(dominated_by_few(losses) | heavy_tailed(losses))


def never_seen(probability: np.ndarray) -> np.ndarray:
    """Where a mean probability is 0 up to rounding, so that the sample holds no event at all."""
    return np.asarray(probability < _ROUNDING)


def unreliable_probability(probability: Moments, complement: Moments) -> np.ndarray:
    """Flag a mean probability if rare events dominate either it or its complement.

    A sample with no event at all is left to the caller, who knows whether any is possible.
    """
    first, second = (unreliable_mean(m) & ~never_seen(m.mean) for m in (probability, complement))
    return np.asarray(first | second)


def inherited(flags: np.ndarray, others: np.ndarray, is_same: Any) -> np.ndarray:
    """Flag a difference if either predictor is flagged, unless they are the same predictor."""
    return np.asarray((flags | others) & ~np.asarray(is_same))


def infinite_variance(name: str, predictor: Any, ks: np.ndarray, design: Any = None) -> np.ndarray:
    """For each k, whether the predictor declares that its loss has no finite variance there.

    No sample can show that reliably. The attribute `infinite_variance_at` lists those k, or is a
    function that finds them from `design`, the problem's description of its prompts.
    """
    declared = getattr(predictor, "infinite_variance_at", ())
    if callable(declared):
        declared = () if design is None else declared(design)
    place = f"predictor {name!r}: infinite_variance_at"
    return np.isin(ks, checked(place, list[Integer], declared))
