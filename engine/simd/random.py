"""Random numbers, from one xoshiro256+ generator (Blackman and Vigna, 2021) in each lane.

Only the top 53 bits of a word are used, since this generator's lowest bits are weak.
"""

from typing import NamedTuple

import numpy as np

from engine.simd.elementary import ONE_BITS, cos_sin_pi, log
from engine.simd.jit import inlined, subroutine
from engine.simd.lanes import (
    LaneArray,
    Lanes,
    Words,
    bits_to_floats,
    float_bits,
    lane_array,
    lane_max,
    lane_numbers,
    lane_rows,
    splat,
    sqrt,
    where,
)

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIX_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_MIX_SECOND = np.uint64(0x94D049BB133111EB)

# Normals are made in batches, in three short loops that each fit the registers.
_BATCH = 16


class Stream(NamedTuple):
    state: LaneArray  # Four words.
    normals: LaneArray
    batch: np.uint64  # A run-time value, because LLVM would unroll the loops over a constant.
    used: np.ndarray  # One integer: how many of the normals have been used.


def stream_memory() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    state, normals = lane_rows(4, _BATCH)
    return state, normals, np.zeros(1, np.uint64)


@inlined
def open_stream(memory: tuple[np.ndarray, np.ndarray, np.ndarray]) -> Stream:
    return Stream(
        lane_array(memory[0]), lane_array(memory[1]), np.uint64(len(memory[1])), memory[2]
    )


@inlined
def mix(z: Words) -> Words:
    """SplitMix64's bijection, on lanes or on one uint64."""
    z = z + GOLDEN
    z = (z ^ (z >> np.uint64(30))) * _MIX_FIRST
    z = (z ^ (z >> np.uint64(27))) * _MIX_SECOND
    return z ^ (z >> np.uint64(31))


@subroutine
def seed_stream(stream: Stream, seed: int, chunk: int) -> None:
    """Give every lane a state that depends on (seed, chunk, lane) alone."""
    for word in range(4):
        key = mix(mix(mix(np.uint64(word)) ^ np.uint64(seed)) ^ np.uint64(chunk))
        stream.state[word] = bits_to_floats(mix(float_bits(lane_numbers()) ^ key))
    stream.used[0] = stream.batch


@inlined
def fill_words(state: LaneArray, out: LaneArray, count: int) -> None:
    a, b, c, d = (
        float_bits(state[0]),
        float_bits(state[1]),
        float_bits(state[2]),
        float_bits(state[3]),
    )
    for i in range(count):
        out[i] = bits_to_floats(a + d)
        c ^= a
        d ^= b
        a, b, c, d = a ^ d, b ^ c, c ^ (b << 17), (d << 45) | (d >> 19)
    state[0], state[1], state[2], state[3] = (
        bits_to_floats(a),
        bits_to_floats(b),
        bits_to_floats(c),
        bits_to_floats(d),
    )


@inlined
def _one_to_two(words: Lanes) -> Lanes:
    """Turn random words into floats that are uniform on [1, 2)."""
    return bits_to_floats((float_bits(words) >> 12) | ONE_BITS)


@inlined
def uniform(stream: Stream, scratch: LaneArray) -> Lanes:
    """Uniform on (0, 1]."""
    fill_words(stream.state, scratch, 1)
    return 2.0 - _one_to_two(scratch[0])


@subroutine
def _make_normals(state: LaneArray, out: LaneArray, count: int) -> None:
    """Fill `out` with standard normals, by the Box-Muller transform."""
    half = count // 2
    fill_words(state, out, count)
    for i in range(half):
        out[i] = sqrt(-2.0 * log(2.0 - _one_to_two(out[i])))
    for i in range(half):
        words = out[half + i]
        cosine, sine = cos_sin_pi(_one_to_two(words) - 1.5)
        # The angle covers only half the circle, so an unused bit sets the radius's sign.
        radius = bits_to_floats(float_bits(out[i]) ^ ((float_bits(words) >> 11) << 63))
        out[i], out[half + i] = radius * cosine, radius * sine


@inlined
def normal(stream: Stream) -> Lanes:
    used = stream.used[0]
    if used == stream.batch:
        _make_normals(stream.state, stream.normals, np.int64(stream.batch))
        used = np.uint64(0)
    stream.used[0] = used + np.uint64(1)
    return stream.normals[used]


@subroutine
def chi_square(stream: Stream, scratch: LaneArray, degrees: float) -> Lanes:
    """A chi-square with at least 2 degrees of freedom (Marsaglia and Tsang, 2000)."""
    shape = degrees / 2 - 1 / 3
    spread = 1 / (9 * shape) ** 0.5
    result, waiting = splat(0.0), splat(1.0)
    while lane_max(waiting):
        z = normal(stream)
        root = max(1.0 + spread * z, 1e-90)  # The test below always rejects this floor.
        cube = root * root * root
        limit = 0.5 * z * z + shape * (1.0 - cube + log(cube))
        accepted = (log(uniform(stream, scratch)) < limit) & (waiting > 0.0)
        result = where(accepted, 2.0 * shape * cube, result)
        waiting = where(accepted, 0.0, waiting)
    return result
