"""Scrambled Sobol points as normals, with an independent scramble in each lane.

The direction numbers are Joe and Kuo's (2008), in `sobol_numbers.txt`. The scramble is
Matousek's (1998): a random triangular matrix on the binary digits, and then a random digital shift.
"""

import importlib.resources
import math
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from engine.simd.elementary import ONE_BITS, log
from engine.simd.jit import inlined, subroutine
from engine.simd.lanes import (
    LaneArray,
    Lanes,
    Words,
    bits_to_floats,
    float_bits,
    lane_max,
    lane_rows,
    polynomial,
    sqrt,
    where,
)
from engine.simd.random import mix

MAX_DIMENSIONS = 128
DIGITS = 40  # A sequence has up to 2^40 points.
_TOP_BIT = np.uint64(2**63)


@cache
def direction_numbers() -> np.ndarray:
    """Return the direction numbers by (dimension, digit), as binary fractions of 64 bits."""
    table = importlib.resources.files("engine.simd").joinpath("sobol_numbers.txt").read_text()
    rows = [[1] * DIGITS]
    for line in (each for each in table.splitlines() if not each.startswith("#")):
        _, degree, inner_coefficients, *row = map(int, line.split())
        primitive = 1 << degree | inner_coefficients << 1 | 1
        while len(row) < DIGITS:
            following = row[-degree]
            for back in range(1, degree + 1):
                if primitive >> (degree - back) & 1:
                    following ^= row[-back] << back
            row.append(following)
        rows.append(row)
    return np.array(rows, np.uint64) << (63 - np.arange(DIGITS, dtype=np.uint64))


def sobol_memory(dimensions: int, points: int) -> tuple[np.ndarray, ...]:
    """Allocate the current point, the scrambled direction numbers and the scramble's matrix."""
    digits = max(1, points.bit_length())
    return lane_rows(dimensions, dimensions * digits, digits)


@subroutine
def start_sobol(
    directions: np.ndarray,
    key: Words,
    index: int,
    dimensions: int,
    digits: int,
    point: LaneArray,
    steps: LaneArray,
    matrix: LaneArray,
) -> None:
    """Scramble the sequence with each lane's `key`, and move to point `index`.

    A key gives the same scramble for any number of `digits`, so a sample can be extended later.
    """
    gray = index ^ (index >> 1)
    for dimension in range(dimensions):
        own_key = mix(key ^ np.uint64(dimension))
        for digit in range(digits):
            random = mix(own_key + np.uint64(digit + 1)) | _TOP_BIT
            matrix[digit] = bits_to_floats(random >> np.uint64(digit))
        position = mix(own_key)
        for digit in range(digits):
            step = float_bits(matrix[digit])
            for higher in range(digit):
                if directions[dimension, digit] & (_TOP_BIT >> np.uint64(higher)):
                    step ^= float_bits(matrix[higher])
            steps[digit * dimensions + dimension] = bits_to_floats(step)
            if gray >> digit & 1:
                position ^= step
        point[dimension] = bits_to_floats(position)


def _quantile_polynomial(low: float, high: float, power: int, degree: int) -> tuple[float, ...]:
    """Fit z / (2u - 1), where z is the normal quantile of u.

    With w = -log(4u(1 - u)), the fit covers w^(1/power) from `low` to `high`. The polynomial's
    variable is w^(1/power) minus the midpoint of that range.
    """

    def ratio(roots: np.ndarray) -> Any:
        centred = np.sqrt(-np.expm1(-(roots**power)))
        tails = np.exp(-(roots**power)) / (2 * (1 + centred))
        return np.array([-NormalDist().inv_cdf(tail) for tail in tails]) / centred

    half = (high - low) / 2
    series = Chebyshev.interpolate(lambda t: ratio(low + half * (1 + t)), degree)
    powers = half ** np.arange(degree + 1)
    return tuple(np.divide(series.convert(kind=Polynomial).coef, powers).tolist())


_TAIL_START, _TAIL_END = 2.5, 6.0  # Values of sqrt(w). About 1 point in 1,000 lies in the tail.
_CENTRE = _quantile_polynomial(0, _TAIL_START**2, 1, 17)
_TAIL = _quantile_polynomial(_TAIL_START, _TAIL_END, 2, 21)


@inlined
def normal_quantile(words: Lanes) -> Lanes:
    """The standard normal at the quantile that a word's top 52 bits give (after Giles, 2011)."""
    u = bits_to_floats((float_bits(words) >> 12) | ONE_BITS) - (1 - 2.0**-53)
    w = -1.0 * log(4.0 * u * (1.0 - u))
    ratio = polynomial(w - _TAIL_START**2 / 2, _CENTRE)
    if lane_max(w) > _TAIL_START**2:
        in_tail = polynomial(sqrt(max(w, 0.0)) - (_TAIL_START + _TAIL_END) / 2, _TAIL)
        ratio = where(w > _TAIL_START**2, in_tail, ratio)
    return ratio * (2.0 * u - 1.0)


@subroutine
def next_normals(
    index: int, dimensions: int, point: LaneArray, steps: LaneArray, out: LaneArray
) -> None:
    """Write point `index` as normals, and move to the next point in Gray code's order."""
    digit = 0
    while index >> digit & 1:
        digit += 1
    for dimension in range(dimensions):
        words = point[dimension]
        step = float_bits(steps[digit * dimensions + dimension])
        point[dimension] = bits_to_floats(float_bits(words) ^ step)
        out[dimension] = normal_quantile(words)


def chi_log_constant(degrees: float) -> float:
    """The constant term of `smooth_chi`'s log weight."""
    if degrees < 2:
        return 0.0
    a = degrees / 2
    if a > 1e3:  # Use Stirling's series, since the terms below would cancel.
        return (a - 0.5) * math.log1p(-1 / (3 * a)) + 1 / 3 - 1 / (12 * a) + 1 / (360 * a**3)
    shape = a - 1 / 3
    return math.log(2 * math.pi) / 2 + (a - 0.5) * math.log(shape) - shape - math.lgamma(a)


@inlined
def smooth_chi(z: Lanes, degrees: float) -> tuple[Lanes, Lanes]:
    """The root of a chi-square as a smooth function of one normal, and a log importance weight.

    This is the Wilson-Hilferty approximation, and the weight corrects its error. Rejection sampling
    would break the smoothness that quasi-random points need. With one degree of freedom the root
    keeps its sign.
    """
    if degrees < 2:
        return z, 0.0 * z
    shape = degrees / 2 - 1 / 3
    t = z * (1 / (9 * shape) ** 0.5)
    base = max(1.0 + t, 1e-90)  # Where the cube would be negative, the weight is 0.
    if shape > 1e6:
        remainder = t * t * t * t * polynomial(t, (-1 / 4, 1 / 5, -1 / 6, 1 / 7))
    else:
        remainder = log(base) - t * polynomial(t, (1.0, -1 / 2, 1 / 3))
    return (2 * shape) ** 0.5 * base * sqrt(base), 3 * shape * remainder
