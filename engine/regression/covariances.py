"""Covariance matrices: reading them, checking them, and taking their square roots."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from engine.core.config.value_types import Array
from engine.core.errors import InputError, MismatchError, quoted
from engine.core.io.arrays import by_coordinate_name, to_numpy
from engine.core.io.frames import with_names_as_index

# Both are relative to the variances, so that coordinates may have very different scales.
_ROUNDING = 1e-9  # More asymmetry, or a lower eigenvalue, is not float64's rounding.
_ZERO = 1e-14
_SCALE_FLOOR = _ZERO / _ROUNDING  # Rounding in the largest entries reaches the smallest.
_FLOAT32 = 2 * float(np.finfo(np.float32).eps)  # The error of an entry that float32 computed.
_COARSEST = 1e-3  # No entry counts as rounded by more than this.
_CANCELLATION = 16
_MARGIN = 8  # A matrix is refused once its flaws exceed its rounding by this factor.


@dataclass(frozen=True)
class Covariance(Array):
    """Marks variances, a matrix, or with 3 `axes` also a matrix for each component."""

    def read(self, value: Any) -> Any:
        value = to_numpy(_in_coordinate_order(value, self.columns or "x"))
        axes, first = 0, value
        while (isinstance(first, list) or np.ndim(first)) and len(first):
            axes, first = axes + 1, first[0]
        if not 1 <= axes <= self.axes:
            stack = ", or a matrix for each component" if self.axes == 3 else ""
            raise InputError(f"expected d variances or a d x d matrix{stack}, got {quoted(value)}")
        return Array.read(replace(self, axes=axes, columns=None), value)


def _in_coordinate_order(value: Any, prefix: str) -> Any:
    """A frame's columns are read by name, as the centres' are, so its rows must move with them."""
    if isinstance(value, list | tuple) and value and isinstance(value[0], pd.DataFrame):
        return [_in_coordinate_order(item, prefix) for item in value]
    if isinstance(value, pd.DataFrame):
        value = with_names_as_index(value)
    if not isinstance(value, pd.DataFrame) or value.shape[0] != value.shape[1]:
        return by_coordinate_name(value, prefix) if isinstance(value, pd.Series) else value
    if value.index.is_unique and set(value.index) == set(value.columns):
        value = value.loc[value.columns]
    order = np.asarray(by_coordinate_name(pd.Series(range(len(value)), value.columns), prefix))
    return value.to_numpy()[np.ix_(order, order)]


def check_shape(name: str, covariance: np.ndarray, dim: int, components: int = 0) -> None:
    shapes = [(dim,), (dim, dim), (components, dim, dim)][: 3 if components else 2]
    if covariance.shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise MismatchError(name, f"has shape {covariance.shape}; expected {expected}")


def mean_variance(covariance: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Over the coordinates, and over the components if each has a matrix."""
    variances = covariance if covariance.ndim == 1 else covariance.diagonal(axis1=-2, axis2=-1)
    means = variances.mean(axis=-1)
    return float(np.average(means, weights=weights) if means.ndim else means)


def isotropic_root(spread: float, dim: int) -> np.ndarray:
    return spread * np.eye(dim, dim if spread else 1)


def ranks(roots: np.ndarray) -> np.ndarray:
    return np.asarray(roots.any(axis=-2).sum(axis=-1))


def square_roots(name: str, covariance: np.ndarray) -> np.ndarray:
    """Roots R with R R' = covariance, as (matrices, d, the largest rank).

    Matrices that are all equal count as one. A root of lower rank ends in columns of zeros.
    """
    matrices = np.diag(covariance) if covariance.ndim == 1 else covariance
    matrices = matrices.reshape(-1, *matrices.shape[-2:])
    if (matrices == matrices[0]).all():
        matrices = matrices[:1]
    variances = matrices.diagonal(axis1=1, axis2=2)
    if (variances >= 0).all() and np.count_nonzero(matrices) == np.count_nonzero(variances):
        return _diagonal_roots(variances)

    scales, values, vectors, _ = _spectrum(name, matrices)
    roots = (scales[:, :, None] * vectors * np.sqrt(values)[:, None, :])[:, :, ::-1]
    roots = roots[:, :, : max(1, ranks(roots).max())]
    # A triangular root halves the kernels' work, and has no signs left to LAPACK's choice.
    roots = np.asarray(np.linalg.qr(roots.mT, mode="r")).mT
    return np.asarray(roots * np.copysign(1, roots.diagonal(axis1=1, axis2=2))[:, None, :])


def times(factor: float, covariance: np.ndarray) -> np.ndarray:
    """A multiple of a checked covariance. Its rounding goes first, as the product would hide it."""
    if covariance.ndim > 1:
        scales, values, vectors, is_rounded = _spectrum(
            "", covariance.reshape(-1, *covariance.shape[-2:])
        )
        if is_rounded.any():
            roots = scales[:, :, None] * vectors * np.sqrt(values)[:, None, :]
            covariance = (roots @ roots.mT).reshape(covariance.shape)
    return factor * covariance


def _spectrum(name: str, matrices: np.ndarray) -> tuple[np.ndarray, ...]:
    """The coordinates' scales, the scaled matrices' eigenpairs, and which matrices were rounded.

    An eigenvalue that rounding could have made is 0. Otherwise enough examples would teach w along
    a direction that the inputs do not have.
    """
    largest = np.abs(matrices).max(axis=(1, 2))[:, None]
    variances = np.abs(matrices.diagonal(axis1=1, axis2=2))
    scales = np.sqrt(variances + _SCALE_FLOOR * np.where(largest > 0, largest, 1))
    scaled = matrices / scales[:, :, None] / scales[:, None, :]
    asymmetry = np.abs(scaled - scaled.mT)
    values, vectors = np.linalg.eigh((scaled + scaled.mT) / 2)

    is_rounded, errors = _rounding_of_digits(matrices)
    is_rounded |= (asymmetry.max(axis=(1, 2)) > _ROUNDING) | (values[:, 0] < -_ROUNDING)
    # A small entry may be a difference of large ones, as in the projection I - u u'.
    sizes = np.sqrt(variances[:, :, None] * variances[:, None, :])
    errors += _FLOAT32 * np.clip(largest[:, :, None] / 4, sizes, _CANCELLATION * sizes)
    errors = np.minimum(errors / scales[:, :, None] / scales[:, None, :], _COARSEST)
    errors *= is_rounded[:, None, None]
    if (excess := asymmetry - _MARGIN * errors).max() > _ROUNDING:
        b, i, j = np.unravel_index(excess.argmax(), excess.shape)
        entries = f"entry [{i}][{j}] is {matrices[b, i, j]}, and [{j}][{i}] is {matrices[b, j, i]}"
        raise MismatchError(name, f"{_which(matrices, b)}is not symmetric: {entries}")
    # Independent errors E move the eigenvalue of a unit vector v by less than about 2 |E v|.
    noise = 2 * np.sqrt(np.einsum("bij,bik->bk", errors**2, vectors**2))
    if (excess := -values - _MARGIN * noise).max() > _ROUNDING:
        b = excess.max(axis=1).argmax()
        least = np.linalg.eigvalsh(matrices[b])[0]
        problem = f"{_which(matrices, b)}is indefinite: it has an eigenvalue of {least:.3g}"
        if -least < 1e-3 * largest[b, 0]:
            problem += ". If it is a singular one that was rounded, give it with more digits"
        raise MismatchError(name, problem)
    values = np.where(values > np.maximum(noise, _ZERO * values.shape[1]), values, 0)
    return scales, values, vectors, is_rounded


def _rounding_of_digits(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which matrices went through float32 or text of 5 to 9 digits, and the text's errors.

    Only the values can tell, since a stored config keeps no dtype and must give the same numbers.
    A matrix of mostly short numbers was typed, and is exact.
    """
    sizes = np.maximum(np.abs(matrices), 1e-100)
    exponents = np.floor(np.log10(sizes))
    digits = np.full(matrices.shape, 17)
    for count in range(9, 0, -1):
        units = sizes / 10 ** (exponents + 1 - count)
        digits[np.abs(units - units.round()) < 1e-14 * units] = count
    is_float32 = (matrices.astype(np.float32) == matrices).all(axis=(1, 2))
    most = digits.max(axis=(1, 2), keepdims=True)
    is_long = 2 * np.triu(digits > 4).sum(axis=(1, 2)) >= np.triu(matrices != 0).sum(axis=(1, 2))
    is_rounded = is_long & (is_float32 | (most.ravel() <= 9))
    # The text had a fixed number of digits, as with %g, or of decimals, as with %f.
    finest = np.where(matrices != 0, exponents + 1 - digits, np.inf).min(axis=(1, 2), keepdims=True)
    errors = 10.0 ** np.maximum(exponents + 1 - most, np.minimum(finest, 100)) / 2
    return is_rounded, np.where(is_rounded[:, None, None], errors, 0)


def _diagonal_roots(variances: np.ndarray) -> np.ndarray:
    count, dim = variances.shape
    rank = max(1, np.count_nonzero(variances, axis=1).max())
    rows = np.argsort(variances == 0, axis=1, kind="stable")[:, :rank]
    roots = np.zeros((count, dim, rank))
    spreads = np.sqrt(np.take_along_axis(variances, rows, 1))
    roots[np.arange(count)[:, None], rows, np.arange(rank)] = spreads
    return roots


def _which(matrices: np.ndarray, index: int | np.integer) -> str:
    return f"the matrix of component {index} " if len(matrices) > 1 else ""
