"""Running sums over prompts, centred on the first prompt's value to avoid cancellation."""

from typing import NamedTuple

import numpy as np

from engine.simd.jit import inlined
from engine.simd.lanes import Lanes, first_lane, lane_max, lane_sum

# The last axis of `Tally.sums`. The others are k and the quantity.
ORIGIN, SUM, SUM_OF_SQUARES, LARGEST = range(4)


class Tally(NamedTuple):
    sums: np.ndarray
    row: int
    is_first: bool
    counted: Lanes  # 1 in the lanes that hold a prompt, and 0 past the last one.


@inlined
def record(tally: Tally, quantity: int, value: Lanes) -> None:
    sums, row = tally.sums, tally.row
    if tally.is_first:
        sums[row, quantity, ORIGIN] = first_lane(value)
    offset = (value - sums[row, quantity, ORIGIN]) * tally.counted
    sums[row, quantity, SUM] += lane_sum(offset)
    sums[row, quantity, SUM_OF_SQUARES] += lane_sum(offset * offset)


@inlined
def record_loss(tally: Tally, quantity: int, loss: Lanes) -> None:
    """Also keep the largest value, which shows when a few prompts dominate the mean."""
    record(tally, quantity, loss)
    largest = lane_max(loss * tally.counted)
    if largest > tally.sums[tally.row, quantity, LARGEST]:
        tally.sums[tally.row, quantity, LARGEST] = largest
