"""Exact Bayes under a mixture of Gaussian processes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from engine.core.errors import InputError
from engine.core.resources import check_memory
from engine.distributions.gaussian_mixture import GaussianMixture
from engine.distributions.large_mixture import LargeMixture
from engine.gp.covariances import Foreign, Stationary
from engine.gp.kernels.cholesky import filter_labels, work_rows
from engine.regression.prompts.prompt_arrays import GivenPrompts, check_prompt_arrays
from engine.simd.lanes import LANES, aligned_zeros

# Of a label's variance given the earlier ones, over its prior variance. Rounding blurs less.
_LEAST_VARIANCE = 1e-11


@dataclass(frozen=True, eq=False)
class GpPrior:
    dim: int
    kernels: list[Stationary | Foreign]
    weights: np.ndarray
    noise: float

    @cached_property
    def _ours(self) -> tuple[np.ndarray, ...]:
        """Where our own kernels are among all; and their kinds, lengths and variances."""
        rows = [(i, *k) for i, k in enumerate(self.kernels) if isinstance(k, Stationary)]
        places, kinds, lengths, scales = np.reshape(rows, (-1, 4)).T
        return places.astype(np.int64), kinds.astype(np.int64), lengths.copy(), scales**2

    def components(self, x: np.ndarray, y: np.ndarray, stop: np.ndarray) -> GaussianMixture:
        """For x (prompts, K, d) and y (prompts, K - 1), the labels' distributions by kernel."""
        y = np.pad(y, ((0, 0), (0, 1)))
        found = self._filter_ours(x, y, stop)
        if len(places := self._ours[0]) < len(self.kernels):
            ours, found = found, np.empty((3, *y.shape, len(self.kernels)))
            found[..., places] = ours
            for place in np.setdiff1d(np.arange(len(self.kernels)), places):
                found[..., place] = self._filter_foreign(place, x, y)
        evidence, means, sigmas = found
        return GaussianMixture._from_logits(evidence + np.log(self.weights), means, sigmas)

    def _filter_ours(self, x: np.ndarray, y: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """As `filter_labels` gives them, in the shape (3, prompts, K, kernels)."""
        (count, length, dim), (places, *kernels) = x.shape, self._ours
        check_memory(8 * LANES * length**2, f"a Gaussian process on {length:,} points")
        inputs, labels = aligned_zeros(length, dim, LANES), aligned_zeros(length, LANES)
        work, blocks = work_rows(length), []
        for first in range(0, count, LANES):
            rows = np.minimum(np.arange(first, first + LANES), count - 1)
            inputs[...], labels[...] = x[rows].transpose(1, 2, 0), y[rows].T
            out = aligned_zeros(len(places), length, 3, LANES)
            filter_labels(*kernels, self.noise**2, inputs, labels, out, work, stop)
            blocks.append(out[..., : count - first])
        joined = blocks[0] if len(blocks) == 1 else np.concatenate(blocks, axis=-1)
        least = joined[:, :, 2].min(axis=(1, 2)) ** 2
        for place in places[~(least > _LEAST_VARIANCE * (kernels[2] + self.noise**2))]:
            raise self._too_singular(place)
        return joined.transpose(2, 3, 1, 0)

    def _filter_foreign(self, place: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        found = np.zeros((3, *y.shape))
        for row, labels in enumerate(y):
            covariance = self.kernels[place](x[[row]])[0] + self.noise**2 * np.eye(len(labels))
            try:
                factor = np.linalg.cholesky(covariance)
            except np.linalg.LinAlgError:
                if np.linalg.eigvalsh(covariance)[0] < -1e-8 * np.abs(covariance).max():
                    problem = "is no covariance on these inputs, since it has a negative eigenvalue"
                    raise InputError(f"gp.kernels: kernel {place} {problem}") from None
                raise self._too_singular(place) from None
            sigmas = factor.diagonal()
            if not (sigmas**2 > _LEAST_VARIANCE * covariance.diagonal()).all():
                raise self._too_singular(place)
            z = solve_triangular(factor, labels, lower=True, check_finite=False)
            found[0, row, 1:] = -np.cumsum(z**2 / 2 + np.log(sigmas))[:-1]
            found[1:, row] = np.tril(factor, -1) @ z, sigmas
        return found

    def _too_singular(self, place: int) -> InputError:
        return InputError(
            f"gp.noise: is {self.noise:g}, which leaves the covariance of kernel {place} too near "
            "singular to factor on these inputs. No jitter is added; give a larger noise"
        )


class GpPredictive(LargeMixture):
    def __init__(self, prior: GpPrior, given: GivenPrompts, only_likeliest: bool) -> None:
        super().__init__(given.x, given.is_single, len(prior.kernels))
        self._prior, self._x, self._y = prior, given.x.copy(), given.y.copy()
        self._only_likeliest = only_likeliest

    def _part(self, rows: slice, stop: np.ndarray) -> GaussianMixture:
        mixture = self._prior.components(self._x[rows], self._y[rows], stop)
        if not self._only_likeliest:
            return mixture
        best = mixture.log_weights.argmax(axis=-1)[..., None]
        parts = mixture.log_weights, mixture.means, mixture.sigmas
        return GaussianMixture._from_logits(*(np.take_along_axis(a, best, -1) for a in parts))


@dataclass(frozen=True)
class GpPredictor:
    """It returns distributions: the whole posterior's, or those of its likeliest kernel alone."""

    prior: GpPrior
    only_likeliest: bool = False

    def __call__(self, x: Any, y: Any) -> GpPredictive:
        given = check_prompt_arrays(x, y, self.prior.dim)
        return GpPredictive(self.prior, given, self.only_likeliest)
