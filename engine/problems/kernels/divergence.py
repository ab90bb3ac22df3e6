"""The Kullback-Leibler divergence between rows of probabilities, with a row in each lane."""

import numpy as np

from engine.simd.elementary import log
from engine.simd.jit import kernel, subroutine
from engine.simd.lanes import LANES, align_stack, lane_array, lane_rows, splat, where

_SYMBOLS_AT_ONCE = 32  # So that the work space stays in the L1 cache.
_LEAST_RATIO = 1e-300  # The lanes' logarithm needs normal numbers.


def kl_divergences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """KL(first, second) and KL(second, first) over the last axis, which share their logarithms.

    They are in nats, and infinite where either row is all zeros.
    """
    out = np.empty((2, *first.shape[:-1]))
    rows = (
        np.require(each, float, ["C", "W"]).reshape(-1, each.shape[-1]) for each in (first, second)
    )
    _fill_divergences(*rows, out.reshape(2, -1), *lane_rows(_SYMBOLS_AT_ONCE, _SYMBOLS_AT_ONCE, 2))
    return out


@kernel
def _fill_divergences(
    first: np.ndarray,
    second: np.ndarray,
    out: np.ndarray,
    first_rows: np.ndarray,
    second_rows: np.ndarray,
    total_rows: np.ndarray,
) -> None:
    align_stack()
    count, symbols = first.shape
    p, q, totals = lane_array(first_rows), lane_array(second_rows), lane_array(total_rows)
    for start in range(0, count, LANES):
        lanes = min(LANES, count - start)
        forward, backward, mass = splat(0.0), splat(0.0), splat(0.0)
        for offset in range(0, symbols, _SYMBOLS_AT_ONCE):
            size = min(_SYMBOLS_AT_ONCE, symbols - offset)
            for i in range(size):
                for lane in range(lanes):
                    entry = np.uint64(start + lane), np.uint64(offset + i)  # No wrapping around.
                    first_rows[i, lane], second_rows[i, lane] = first[entry], second[entry]
            for i in range(size):
                ratio = where(p[i] + q[i] > 0.0, p[i] / q[i], 1.0)
                is_in_range = (ratio > _LEAST_RATIO) & (ratio < 1 / _LEAST_RATIO)
                log_ratio = where(is_in_range, log(ratio), np.nan)
                forward += p[i] * log_ratio
                backward -= q[i] * log_ratio
                mass += p[i]
        # Between rows that are alike, rounding can give a sum below 0.
        totals[0] = where(mass > 0.0, where(forward < 0.0, 0.0, forward), np.nan)
        totals[1] = where(backward < 0.0, 0.0, backward)
        for lane in range(lanes):
            row = start + lane
            out[0, row], out[1, row] = total_rows[0, lane], total_rows[1, lane]
            if np.isnan(out[0, row]):  # The rows hold zeros, or an extreme ratio.
                out[0, row] = _divergence(first[row], second[row])
                out[1, row] = _divergence(second[row], first[row])


@subroutine
def _divergence(p: np.ndarray, q: np.ndarray) -> float:
    total, mass = 0.0, 0.0
    for i in range(len(p)):
        mass += p[i]
        if p[i] > 0 and p[i] != q[i]:
            total += p[i] * (np.log(p[i]) - np.log(q[i]))
    return max(total, 0.0) if mass > 0 else np.inf
