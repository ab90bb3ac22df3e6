"""Small kernels that expose the lanes' building blocks to the tests."""

import numpy as np

from engine.simd import elementary, random, sobol
from engine.simd.jit import kernel
from engine.simd.lanes import LANES, aligned_zeros, float_bits, lane_array, lane_numbers, lane_rows


@kernel
def _apply(name, rows):
    values = lane_array(rows)
    for i in range(len(rows)):
        if name == 0:
            values[i] = elementary.exp2(values[i])
        elif name == 1:
            values[i] = elementary.log(values[i])
        elif name == 4:
            values[i] = sobol.normal_quantile(values[i])
        else:
            cosine, sine = elementary.cos_sin_pi(values[i])
            values[i] = cosine if name == 2 else sine


def apply(name, values):
    (rows,) = lane_rows(len(values) // LANES)
    rows.flat = values
    _apply(["exp2", "log", "cos", "sin", "quantile"].index(name), rows)
    return rows.ravel()


@kernel
def _seed(memory, seed, chunk):
    random.seed_stream(random.open_stream(memory), seed, chunk)


@kernel
def _draw(memory, rows, scratch, degrees):
    stream, out = random.open_stream(memory), lane_array(rows)
    if degrees < 0:
        random.fill_words(stream.state, out, len(rows))
        return
    for i in range(len(rows)):
        out[i] = (
            random.chi_square(stream, lane_array(scratch), degrees)
            if degrees
            else random.normal(stream)
        )


class Stream:
    """The draws that the risk kernel sees for a seed and a chunk, as (count, LANES) arrays."""

    def __init__(self, seed=0, chunk=0):
        self.memory = random.stream_memory()
        _seed(self.memory, np.uint64(seed), chunk)

    def _draw(self, count, degrees):
        rows, scratch = lane_rows(count, 1)
        _draw(self.memory, rows, scratch, float(degrees))
        return rows

    def normals(self, count):
        return self._draw(count, 0)

    def chi_squares(self, count, degrees):
        return self._draw(count, degrees)

    def words(self, count):
        return self._draw(count, -1).view(np.uint64)


@kernel
def _sobol(directions, key, start, memory, rows):
    point, steps, matrix = lane_array(memory[0]), lane_array(memory[1]), lane_array(memory[2])
    count, dimensions = rows.shape[:2]
    keys = random.mix(float_bits(lane_numbers()) ^ key)
    sobol.start_sobol(directions, keys, start, dimensions, len(memory[2]), point, steps, matrix)
    for index in range(count):
        sobol.next_normals(start + index, dimensions, point, steps, lane_array(rows[index]))


def sobol_normals(count, dimensions, seed=0, stratum=0, start=0):
    """What a stratum's first lanes are given, as (point, dimension, lane)."""
    with np.errstate(over="ignore"):
        key = random.mix.py_func(random.mix.py_func(np.uint64(seed)) ^ np.uint64(stratum))
    rows, memory = (
        aligned_zeros(count, dimensions, LANES),
        sobol.sobol_memory(dimensions, start + count),
    )
    _sobol(sobol.direction_numbers(), key, start, memory, rows)
    return rows
