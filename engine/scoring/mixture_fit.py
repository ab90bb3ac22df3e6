"""Fitting a network's predictions as a mixture of references, to see which algorithm it runs."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import nnls

from engine.core.errors import InputError, quoted
from engine.core.io.arrays import as_floats
from engine.core.io.results import labelled
from engine.core.resources import check_memory

MIXTURE_NAMES = {
    "mixture_weight": "weight in the mixture of references that is nearest in squared error",
    "mixture_weight_low": "lower end of the weight's 95% bootstrap interval over prompts",
    "mixture_weight_high": "upper end of the weight's 95% bootstrap interval over prompts",
    "mixture_residual": "squared difference from the fitted mixture, on held-out prompts",
    "mixture_unexplained": "mixture_residual over the variance of the predictions, at most 1",
    "merged_into": "the reference that holds this one's weight, since the two coincide",
    "mixture_prompts": "prompts in the fit",
    "reference": "reference predictor",
    "step": "optimiser steps",
}

_MAX_PROMPTS = 2000
_MIN_PROMPTS = 16
_MAX_ENTRIES = 2**23  # Per predictor. All the predictions are held in memory at once.
_RESAMPLES = 400
# Two references coincide if their squared difference is below this share of their variance.
_COINCIDENT = 1e-4
_ROUNDING = 1e-18  # They also coincide if it is below this share of their mean square.
# A floor on the variance of probabilities, since Bayes is constant on a pool of one urn.
MIN_VARIANCE = 1e-4


def prompts_to_fit(prompts: int, entries_each: int) -> int:
    """Return how many of a comparison's prompts to use for the fit at each snapshot."""
    fewer = min(prompts, _MAX_PROMPTS, max(_MIN_PROMPTS, _MAX_ENTRIES // entries_each))
    check_memory(12 * 8 * fewer * entries_each, f"a mixture's fit to {fewer:,} prompts")
    return fewer


def fit_mixture(predictions: Any, references: Mapping[str, Any]) -> xr.Dataset:
    """Fit a predictor as a mixture of reference predictors, by least squares.

    The weights are not negative, and sum to 1. `compare` does this at each snapshot of a run.

    Parameters
    ----------
    predictions : array_like
        Labels (prompts, positions), or probabilities (prompts, positions, symbols).
    references : mapping of str to array_like
        The references' predictions on the same prompts, each of the same shape.

    Returns
    -------
    xarray.Dataset
        By reference: `mixture_weight`, its 95% interval `mixture_weight_low` to
        `mixture_weight_high`, and `merged_into`. A reference that coincides with an earlier one
        is merged into it, and its own weight is NaN. `mixture_unexplained` is the share of the
        predictions' variance that the fit misses on held-out prompts.

    Examples
    --------
    >>> a, b = np.random.default_rng(0).normal(size=(2, 100, 8))
    >>> fit_mixture(0.3 * a + 0.7 * b, {"a": a, "b": b}).mixture_weight.values.round(3)
    array([0.3, 0.7])
    """
    own = as_floats("predictions", predictions)
    if own.ndim not in (2, 3) or len(own) < 2 or not own.size:
        expected = "(prompts, positions) or (prompts, positions, symbols), with 2 prompts or more"
        raise InputError(f"predictions: has shape {own.shape}; expected {expected}")
    if not isinstance(references, Mapping) or not references:
        raise InputError(f"references: expected names and arrays, got {quoted(references)}")
    arrays = {}
    for name, given in references.items():
        if hasattr(given, "dims") and set(given.dims) == set(getattr(predictions, "dims", ())):
            given = given.transpose(*predictions.dims)
        arrays[str(name)] = as_floats(f"reference {name!r}", given)
    for place, array in [
        ("predictions", own),
        *((f"reference {n!r}", a) for n, a in arrays.items()),
    ]:
        if array.shape != own.shape:
            raise InputError(f"{place}: has shape {array.shape}; expected {own.shape}")
        if not (np.abs(array) < 1e100).all():
            raise InputError(f"{place}: holds NaN, infinity or a number beyond 1e100")
    mixture = MixtureFit(arrays)
    return labelled(mixture.described(mixture.fit(own)), "mixture-fit", {}, MIXTURE_NAMES)


class MixtureFit:
    """The references' predictions on some prompts, ready for any number of fits.

    Positions at which a reference gives all zeros, as after an impossible prefix, are left out.
    """

    def __init__(self, references: Mapping[str, np.ndarray]) -> None:
        first = next(iter(references.values()))
        self._is_used = np.ones((*first.shape[:2], 1), bool)
        for each in references.values() if first.ndim == 3 else ():
            self._is_used &= each.any(axis=2, keepdims=True)
        self._positions = self._is_used.sum(axis=(1, 2))
        self._distinct: dict[str, np.ndarray] = {}
        self._merged_into = {}
        for name, given in references.items():
            array = self._masked(given)
            twins = (n for n, other in self._distinct.items() if self._coincide(array, other))
            self._merged_into[name] = twin = next(twins, name)
            self._distinct.setdefault(twin, array)

    def fit(self, predictions: np.ndarray) -> xr.Dataset:
        own = self._masked(predictions)
        count, names = len(own), list(self._distinct)
        # The Gram matrix of the references' errors on each prompt.
        grams = np.empty((count, len(names), len(names)))
        for prompt in range(count):
            errors = np.stack([(a[prompt] - own[prompt]).ravel() for a in self._distinct.values()])
            grams[prompt] = errors @ errors.T

        resampled = _nearest_mixtures(np.tensordot(self._repeats, grams, 1))
        (weights,) = _nearest_mixtures(grams.sum(axis=0, keepdims=True))
        low, high = np.quantile(resampled, [0.025, 0.975], axis=0)
        low[self._is_dependent], high[self._is_dependent] = 0, 1

        residuals = np.empty(count)  # Each half is scored with the weights of the other half.
        for half in (0, 1):
            (fitted,) = _nearest_mixtures(grams[1 - half :: 2].sum(axis=0, keepdims=True))
            residuals[half::2] = np.maximum(grams[half::2] @ fitted @ fitted, 0)
        floor = 1e-12 * np.square(own).sum(axis=(1, 2))  # Constant predictions have no variance.
        floor += (predictions.ndim == 3) * MIN_VARIANCE * self._positions
        unexplained, error = ratio_of_means(residuals, self._variations(own) + floor)
        residual, residual_error = ratio_of_means(residuals, self._positions)
        result = xr.Dataset(
            {
                "mixture_weight": ("reference", weights),
                "mixture_weight_low": ("reference", np.minimum(low, weights)),
                "mixture_weight_high": ("reference", np.maximum(high, weights)),
                "mixture_unexplained": min(unexplained, 1.0),
                "mixture_unexplained_stderr": error if unexplained - 2 * error < 1 else 0.0,
                "mixture_residual": residual,
                "mixture_residual_stderr": residual_error,
            },
            {"reference": names},
        )
        result = result.reindex(reference=list(self._merged_into))
        return result.where(bool(self._positions.any()))

    def described(self, fit: xr.Dataset) -> xr.Dataset:
        return fit.assign(
            merged_into=("reference", list(self._merged_into.values())),
            mixture_prompts=np.count_nonzero(self._positions),
        )

    def by_step(self, fits: Mapping[int, xr.Dataset]) -> xr.Dataset:
        rows = [fit.expand_dims(step=[step]) for step, fit in fits.items()]
        return self.described(xr.concat(rows, "step"))

    @cached_property
    def _repeats(self) -> np.ndarray:
        """How often each bootstrap sample holds each prompt, by (sample, prompt)."""
        rng, count = np.random.default_rng(0), len(self._positions)
        draws = (rng.integers(count, size=count) for _ in range(_RESAMPLES))
        return np.array([np.bincount(each, None, count) for each in draws], float)

    @cached_property
    def _is_dependent(self) -> np.ndarray:
        """Mark the references whose weights are not identifiable, being affinely dependent."""
        first, *others = self._distinct.values()
        if len(others) < 2:
            return np.zeros(len(self._distinct), bool)
        differences = np.stack([(each - first).ravel() for each in others])
        sizes = np.linalg.norm(differences, axis=1)
        values, vectors = np.linalg.eigh(differences @ differences.T / np.outer(sizes, sizes))
        moves = vectors[:, values < 1e-10] / sizes[:, None]
        moves = np.abs(np.vstack([moves.sum(axis=0), moves]))
        return np.asarray((moves > 1e-4 * moves.max(axis=0)).any(axis=1))

    def _coincide(self, one: np.ndarray, other: np.ndarray) -> bool:
        tolerance = _COINCIDENT * self._variations(one).sum() + _ROUNDING * np.square(one).sum()
        return bool(np.square(one - other).sum() <= tolerance)

    def _masked(self, predictions: np.ndarray) -> np.ndarray:
        array = predictions.reshape(*predictions.shape[:2], -1)
        return array if self._is_used.all() else array * self._is_used

    def _variations(self, array: np.ndarray) -> np.ndarray:
        """Each prompt's squared distance from the mean prediction at each position."""
        mean = array.sum(axis=0) / np.maximum(self._is_used.sum(axis=0), 1)
        return np.asarray(np.square(self._masked(array - mean)).sum(axis=(1, 2)))


def _nearest_mixtures(grams: np.ndarray) -> np.ndarray:
    """For each Gram matrix G, find the weights w on the simplex that minimise w' G w.

    Non-negative least squares, with an extra row that asks for a sum of 1, gives a multiple of
    them. The columns are scaled first, since one reference's errors may dwarf another's.
    """
    sizes = np.sqrt(grams.diagonal(axis1=1, axis2=2))
    weights = np.eye(sizes.shape[1])[sizes.argmin(axis=1)]  # Right where one reference is exact.
    is_inexact = sizes.all(axis=1)
    sizes = sizes[is_inexact, None]
    values, vectors = np.linalg.eigh(grams[is_inexact] / (sizes.mT * sizes))
    roots = np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT
    systems = np.concatenate([roots, sizes.min(axis=2, keepdims=True) / sizes], axis=1)
    wanted = np.eye(systems.shape[1])[-1]
    for row, system, size in zip(np.flatnonzero(is_inexact), systems, sizes, strict=True):
        weights[row] = nnls(system, wanted, maxiter=1000)[0] / size[0]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def ratio_of_means(above: np.ndarray, below: np.ndarray) -> tuple[float, float]:
    """The ratio of two means over prompts, and its standard error by the delta method."""
    if not below.any():
        return (np.inf if above.any() else 0.0), 0.0
    ratio = above.sum() / below.sum()
    return ratio, (above - ratio * below).std(ddof=1) / len(above) ** 0.5 / below.mean()
