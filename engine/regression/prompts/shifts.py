"""Garg et al.'s shifts of the test prompts away from pretraining."""

import numpy as np

from engine.core.errors import MismatchError
from engine.core.seeds import SHIFT_BASIS, generator

ROTATED = ("skewed", "half-subspace")
SCALED = ("scaled-x", "scaled-w")
NOT_GAUSSIAN = ("random-quadrants", "opposite-quadrants", "orthogonal", "overlapping")
SHIFTS = (*ROTATED, *SCALED, "noisy", *NOT_GAUSSIAN)
# Under these shifts, a query has no component along a direction that the examples barely cover.
SAFE_FOR_LEAST_SQUARES = ("orthogonal", "overlapping")
DEFAULT_SCALE = 2.0
# The keys of a task that a shift sets, and that therefore cannot be given with it.
KEYS_SET_BY = {
    **dict.fromkeys((*ROTATED, "scaled-x"), ("tau_x", "x_covariance")),
    "noisy": ("label_noise",),
    **dict.fromkeys(NOT_GAUSSIAN, ("query_tau_x",)),
}


def rotated_covariance(shift: str, dim: int, seed: int) -> np.ndarray:
    """The inputs' covariance, with trace d, in a uniformly random basis."""
    if shift == "skewed":
        variances = np.arange(1.0, dim + 1) ** -2
    elif dim < 2:
        raise MismatchError("shift", "half-subspace needs at least 2 dimensions")
    else:
        variances = 1.0 * (np.arange(dim) < dim // 2)
    basis = np.linalg.qr(generator((seed, SHIFT_BASIS)).standard_normal((dim, dim)))[0]
    return np.einsum("ik,jk,k->ij", basis, basis, variances * dim / variances.sum())


def examples_and_queries(
    shift: str, x: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Apply a non-Gaussian shift to Gaussian inputs (prompts, length, d)."""
    count, length, dim = x.shape
    if shift == "orthogonal":
        return x, _orthogonal_queries(x)
    if shift == "overlapping":
        chosen = rng.integers(np.maximum(np.arange(length), 1), size=(count, length))
        return x, np.take_along_axis(x, chosen[..., None], axis=1)
    examples = np.abs(x) * rng.choice([-1.0, 1.0], (count, 1, dim))
    return examples, x if shift == "random-quadrants" else -examples


def _orthogonal_queries(x: np.ndarray) -> np.ndarray:
    """Make each input orthogonal to the earlier ones, keeping its length, or 0 if they span it."""
    queries, first = np.zeros_like(x), x[:, : x.shape[2]]
    directions, triangle = np.linalg.qr(first.mT)
    lengths, left = np.linalg.norm(first, axis=2), triangle.diagonal(axis1=1, axis2=2)
    lengths = np.where(np.abs(left) > 1e-10 * lengths, np.copysign(lengths, left), 0)
    queries[:, : x.shape[2]] = directions.mT * lengths[..., None]
    return queries
