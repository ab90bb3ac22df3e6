"""Small kernels that expose the lanes' building blocks to the tests."""

import numpy as np

from engine.kernels import elementary, random
from engine.kernels.jit import kernel
from engine.kernels.lanes import LANES, as_floats, lane_array, lane_rows


@kernel
def _apply(name, rows):
    values = lane_array(rows)
    for i in range(len(rows)):
        if name == 0:
            values[i] = elementary.exp2(values[i])
        elif name == 1:
            values[i] = elementary.log(values[i])
        else:
            cosine, sine = elementary.cos_sin_pi(values[i])
            values[i] = cosine if name == 2 else sine


def apply(name, values):
    (rows,) = lane_rows(len(values) // LANES)
    rows.flat = values
    _apply(["exp2", "log", "cos", "sin"].index(name), rows)
    return rows.ravel()


@kernel
def _seed(state, seed, chunk):
    random.seed_stream(lane_array(state), seed, chunk)


@kernel
def _draw(state, rows, degrees):
    stream, out = lane_array(state), lane_array(rows)
    if degrees == 0:
        random.fill_normals(stream, out, len(rows) - 1)
        return
    for i in range(len(rows) - 1, 0, -1):
        word = degrees < 0
        value = (
            as_floats(random.random_words(stream))
            if word
            else random.chi_square(stream, out, degrees)
        )
        out[i] = value


class Stream:
    """The draws that the risk kernel sees for a seed and a chunk, as (count, LANES) arrays."""

    def __init__(self, seed=0, chunk=0):
        (self.state,) = lane_rows(random.STREAM_ROWS)
        _seed(self.state, np.uint64(seed), chunk)

    def _draw(self, count, degrees):
        (rows,) = lane_rows(count + 1)
        _draw(self.state, rows, float(degrees))
        return rows[:-1] if degrees == 0 else rows[:0:-1]

    def normals(self, count):
        return self._draw(count, 0)

    def chi_squares(self, count, degrees):
        return self._draw(count, degrees)

    def words(self, count):
        return self._draw(count, -1).copy().view(np.uint64)
