"""Covariance matrices: reading them, checking them, and taking their square roots."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from engine.core.config.value_types import Array
from engine.core.errors import InputError, MismatchError, quoted
from engine.core.io.arrays import by_coordinate_name, to_numpy
from engine.core.io.frames import with_names_as_index

# _ROUNDING and _ZERO are relative to the variances, so that coordinates may have very different
# scales.
_ROUNDING = 1e-9  # The most asymmetry or negative eigenvalue that float64 rounding explains.
_ZERO = 1e-14
_SCALE_FLOOR = _ZERO / _ROUNDING  # Small entries inherit the rounding error of the largest.
_FLOAT32 = 2 * float(np.finfo(np.float32).eps)  # The error of an entry that float32 computed.
_COARSEST = 1e-3  # The largest rounding error that we assume for any entry.
_CANCELLATION = 16
_MARGIN = 8  # We refuse asymmetry or negative eigenvalues this many times the rounding error.


@dataclass(frozen=True)
class Covariance(Array):
    """Marks a key that takes variances or a matrix, or one matrix per component if `axes` is 3."""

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
    """Sort a frame's columns by coordinate name, as for the centres, and its rows to match."""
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
    """Average the variances over the coordinates, and over the components if each has a matrix."""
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
    # A triangular root halves the kernels' work, and we fix its signs so that they do not depend on
    # LAPACK.
    roots = np.asarray(np.linalg.qr(roots.mT, mode="r")).mT
    return np.asarray(roots * np.copysign(1, roots.diagonal(axis1=1, axis2=2))[:, None, :])


def times(factor: float, covariance: np.ndarray) -> np.ndarray:
    """Multiply a checked covariance by a factor.

    Rounding noise is removed first, because the product's digits would no longer reveal it.
    """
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

    We set to 0 any eigenvalue that rounding could explain. Otherwise, with enough examples, the
    predictor would learn w along a direction in which the inputs should not vary.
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
    """Detect matrices rounded to float32 or to 5 to 9 digits, and bound the digits' errors.

    We judge by the values alone, because a stored config keeps no dtype and must give the same
    numbers. A matrix of mostly short numbers is taken to be typed by hand, and so exact.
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
