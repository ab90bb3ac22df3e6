"""Random numbers on lanes: one xoshiro256++ generator (Blackman and Vigna, 2021) for each."""

import numpy as np

from engine.kernels.elementary import ONE_BITS, cos_sin_pi, log
from engine.kernels.jit import inlined, subroutine
from engine.kernels.lanes import (
    LaneArray,
    Lanes,
    Words,
    as_floats,
    as_words,
    first_lane,
    lane_max,
    lane_numbers,
    splat,
    sqrt,
    where,
)

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIX_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_MIX_SECOND = np.uint64(0x94D049BB133111EB)

STREAM_ROWS = 6  # Four words of state, a spare normal, and a flag that says it is unused.
_SPARE, _HAS_SPARE = 4, 5


@inlined
def mix(z: Words) -> Words:
    """SplitMix64's bijection, on lanes or on one uint64."""
    z = z + GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _MIX_FIRST
    z = (z ^ (z >> np.uint64(27))) * _MIX_SECOND
    return z ^ (z >> np.uint64(31))


@subroutine
def seed_stream(stream: LaneArray, seed: int, chunk: int) -> None:
    """Give every lane a state that depends on (seed, chunk, lane) alone."""
    for word in range(4):
        key = mix(mix(mix(np.uint64(word)) ^ np.uint64(seed)) ^ np.uint64(chunk))
        stream[word] = as_floats(mix(as_words(lane_numbers()) ^ key))
    stream[_HAS_SPARE] = splat(0.0)


@inlined
def random_words(stream: LaneArray) -> Words:
    a, b, c, d = as_words(stream[0]), as_words(stream[1]), as_words(stream[2]), as_words(stream[3])
    total = a + d
    result = ((total << 23) | (total >> 41)) + a
    c ^= a
    d ^= b
    stream[0] = as_floats(a ^ d)
    stream[1] = as_floats(b ^ c)
    stream[2] = as_floats(c ^ (b << 17))
    stream[3] = as_floats((d << 45) | (d >> 19))
    return result


@inlined
def _one_to_two(words: Words) -> Lanes:
    return as_floats((words >> 12) | ONE_BITS)


@inlined
def uniform(stream: LaneArray) -> Lanes:
    """Uniform on (0, 1]."""
    return 2.0 - _one_to_two(random_words(stream))


@subroutine
def fill_normals(stream: LaneArray, out: LaneArray, count: int) -> None:
    """Write `count` >= 1 standard normals, by Box and Muller's transform."""
    filled = 0
    if first_lane(stream[_HAS_SPARE]):
        out[0], stream[_HAS_SPARE], filled = stream[_SPARE], splat(0.0), 1
    while filled < count:
        radius = sqrt(-2.0 * log(uniform(stream)))
        words = random_words(stream)
        cosine, sine = cos_sin_pi(_one_to_two(words) - 1.5)
        # The angle covers half the circle. A bit that it did not use picks the half.
        radius = as_floats(as_words(radius) ^ (words << 63))
        out[filled] = radius * cosine
        if filled + 1 < count:
            out[filled + 1] = radius * sine
        else:
            stream[_SPARE], stream[_HAS_SPARE] = radius * sine, splat(1.0)
        filled += 2


@subroutine
def chi_square(stream: LaneArray, scratch: LaneArray, degrees: float) -> Lanes:
    """A chi-square with at least 2 degrees of freedom (Marsaglia and Tsang, 2000)."""
    shape = degrees / 2 - 1 / 3
    spread = 1 / (9 * shape) ** 0.5
    result, waiting = splat(0.0), splat(1.0)
    while lane_max(waiting):
        fill_normals(stream, scratch, 1)
        normal = scratch[0]
        root = max(1.0 + spread * normal, 1e-90)  # The test below always rejects this floor.
        cube = root * root * root
        limit = 0.5 * normal * normal + shape * (1.0 - cube + log(cube))
        accepted = (log(uniform(stream)) < limit) & (waiting > 0.0)
        result = where(accepted, 2.0 * shape * cube, result)
        waiting = where(accepted, 0.0, waiting)
    return result
