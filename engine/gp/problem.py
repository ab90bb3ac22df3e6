"""A mixture of Gaussian processes, as a problem to evaluate and to train on."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.special import ndtri

from engine.core.errors import MismatchError
from engine.core.resources import check_memory, stop_flag
from engine.core.seeds import SeedLike, uniform_rows
from engine.gp.covariances import Stationary, expand
from engine.gp.posterior import GpPredictor, GpPrior
from engine.gp.settings import PRESETS, TRAINING_PRESETS, GpConfig
from engine.problems.protocol import Arrays
from engine.regression.predictors.references import nearest_neighbours, ridge
from engine.scoring.sampled_problem import SampledProblem, built_in

_ENTRIES_AT_ONCE = 2**18


class GpProblem(SampledProblem):
    """Each sequence has its own kernel, chosen by the weights, and its own function."""

    name, schema = "gp", GpConfig
    is_exchangeable = True

    def __init__(self, dim: int, x_range: Any, noise: float, kernels: list[Any]) -> None:
        if len(x_range) != 2 or x_range[0] >= x_range[1]:
            raise MismatchError("x_range", "expected a lower end and a higher one, such as [-2, 2]")
        self.x_range = [float(end) for end in x_range]
        self.section = {"dim": dim, "x_range": self.x_range, "noise": noise, "kernels": kernels}
        self.inputs = {"dim": dim}
        self.prior = GpPrior(dim, *expand(kernels, dim), noise)

    def draw_rows(self, seed: SeedLike, rows: range, length: int) -> Arrays:
        prior, (low, high) = self.prior, self.x_range
        check_memory(8 * (prior.dim + 6) * length**2, f"a Gaussian process on {length:,} points")
        uniforms = uniform_rows(seed, rows, 1 + length * (prior.dim + 2))
        for_kernel, for_normals, for_x = np.split(uniforms, [1, 1 + 2 * length], axis=1)
        x = low + (high - low) * for_x.reshape(len(rows), length, prior.dim)
        normals, noise = np.split(ndtri(np.maximum(for_normals, 2.0**-54)), 2, axis=1)
        ends = prior.weights.cumsum()
        chosen = ends.searchsorted(for_kernel[:, 0] * ends[-1])
        truth, size = np.empty_like(noise), max(1, _ENTRIES_AT_ONCE // (length**2 * prior.dim))
        for kernel in np.unique(chosen):
            own = np.flatnonzero(chosen == kernel)
            for part in np.split(own, range(size, len(own), size)):
                for row, covariance in zip(part, prior.kernels[kernel](x[part]), strict=True):
                    truth[row] = _correlated(covariance, normals[row])
        return {"x": x, "y": truth + prior.noise * noise, "truth": truth}

    def predictors(self) -> dict[str, Any]:
        return dict(self._references)

    @cached_property
    def _references(self) -> dict[str, Any]:
        prior = self.prior
        scales = [each.scale if isinstance(each, Stationary) else 1 for each in prior.kernels]
        low, high = self.x_range
        # A line with the function's variance, to which the function itself is mostly noise.
        power = prior.dim * (low * low + low * high + high * high) / 3
        penalty = power * (1 + prior.noise**2 / (prior.weights @ np.square(scales)))
        return {
            "bayes": GpPredictor(prior),
            "likeliest_kernel": GpPredictor(prior, only_likeliest=True),
            "ridge": ridge(penalty=np.clip(penalty, 1e-12, 1e12)),
            "nearest_neighbours": nearest_neighbours(),
        }

    def beliefs(self, batch: Arrays) -> Arrays:
        x = np.asarray(batch["x"], float)
        y = np.asarray(batch["y"], float)[:, : x.shape[1] - 1]
        return {"kernel": self.prior.components(x, y, stop_flag()).weights}


def _correlated(covariance: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """A draw with this covariance. Pivoting factors a singular one too, so it needs no jitter."""
    factor, order, rank, _ = dpstrf(covariance, lower=1)
    drawn = np.empty_like(normals)
    drawn[order - 1] = np.tril(factor)[:, :rank] @ normals[:rank]
    return drawn


GP = built_in(GpProblem, "dim", PRESETS, TRAINING_PRESETS)
