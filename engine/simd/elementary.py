"""Exponentials, logarithms and sines on lanes, as short polynomials good to a few ulps."""

import math

from numpy.polynomial import Chebyshev, Polynomial

from engine.simd.jit import inlined
from engine.simd.lanes import LaneArray, Lanes, bits_to_floats, float_bits, polynomial

LOG2_E = 1 / math.log(2)
LN_2 = math.log(2)
# Smaller weights are flushed to zero: their fourth powers would be slow subnormal numbers.
SMALLEST_EXPONENT = -240.0


def _economised(series: list[float], low: float, high: float, terms: int) -> tuple[float, ...]:
    """Shorten a power series to a near-minimax polynomial on [low, high]."""
    chebyshev = Polynomial(series).convert(kind=Chebyshev, domain=[low, high])
    return tuple(map(float, chebyshev.truncate(terms).convert(kind=Polynomial).coef))


def _quarter_turn_series(first_power: int) -> list[float]:
    """The series of sin or cos(pi t / 2), in powers of t^2."""
    powers = range(first_power, 22, 2)
    return [(-1) ** i * (math.pi / 2) ** n / math.factorial(n) for i, n in enumerate(powers)]


# The constant term stays exactly 1, so that whole powers of two are exact.
_EXP2 = (1.0, *_economised([LN_2**n / math.factorial(n) for n in range(1, 16)], -0.5, 0.5, 11))
_TWICE_ATANH = _economised([2 / (2 * n + 1) for n in range(13)], 0, (3 - 8**0.5) ** 2, 8)
_SINE = _economised(_quarter_turn_series(1), 0, 0.25, 7)
_COSINE = _economised(_quarter_turn_series(0), 0, 0.25, 7)

# Adding _ROUNDER to x rounds it, and leaves round(x) - SMALLEST_EXPONENT in the sum's low bits.
_ROUNDER = 1.5 * 2.0**52 - SMALLEST_EXPONENT
# Those bits, shifted into a float's exponent, give 2^round(x) / _LIFT. The coefficients undo that.
_LIFT = 2.0 ** (1023 + SMALLEST_EXPONENT)
_LIFTED_EXP2 = tuple(_LIFT * coefficient for coefficient in _EXP2)
_TWO_TO_52_BITS = 0x4330000000000000
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
ONE_BITS = 0x3FF0000000000000
_FRACTION_BITS = 2**52 - 1


@inlined
def _lowered_power(rounded: Lanes) -> Lanes:
    """Return 2^n / _LIFT, given n + _ROUNDER. It is exactly 0 when n is `SMALLEST_EXPONENT`."""
    return bits_to_floats(float_bits(rounded) << 52)


@inlined
def exp2(x: Lanes) -> Lanes:
    """2^x for x up to 200, and 0 from about `SMALLEST_EXPONENT` down."""
    x = max(x, SMALLEST_EXPONENT)
    rounded = x + _ROUNDER
    return polynomial(x - (rounded - _ROUNDER), _LIFTED_EXP2) * _lowered_power(rounded)


@inlined
def exp2_of_integer(n: Lanes) -> Lanes:
    """`exp2` for whole numbers, which needs no polynomial."""
    return _LIFT * _lowered_power(max(n, SMALLEST_EXPONENT) + _ROUNDER)


@inlined
def log(x: Lanes) -> Lanes:
    """The natural logarithm of positive, normal numbers."""
    bits = float_bits(x) + (ONE_BITS - _SQRT_HALF_BITS)
    exponent = bits_to_floats((bits >> 52) | _TWO_TO_52_BITS) - (2.0**52 + 1023)
    mantissa = bits_to_floats((bits & _FRACTION_BITS) + _SQRT_HALF_BITS)  # In [1/sqrt 2, sqrt 2).
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return ratio * polynomial(ratio * ratio, _TWICE_ATANH) + exponent * LN_2


@inlined
def cos_sin_pi(t: Lanes) -> tuple[Lanes, Lanes]:
    """cos(pi t) and sin(pi t) for |t| <= 1/2, by the double-angle formulas."""
    square = t * t
    sine = t * polynomial(square, _SINE)
    twice_sine = sine + sine
    return 1.0 - twice_sine * sine, twice_sine * polynomial(square, _COSINE)


@inlined
def dot(left: LaneArray, right: LaneArray, length: int) -> Lanes:
    total = left[0] * right[0]
    for i in range(1, length):
        total += left[i] * right[i]
    return total
