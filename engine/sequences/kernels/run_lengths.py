"""The filter over where the current segment began, with one such start in each lane."""

import numpy as np

from engine.simd.jit import kernel
from engine.simd.lanes import (
    LANES,
    align_stack,
    is_set,
    lane_array,
    lane_numbers,
    lane_sum,
    splat,
    where,
)

_NEGLIGIBLE = 1e-250  # Smaller weights count as 0, before they become slow subnormal numbers.


@kernel
def filter_segments(
    tokens: np.ndarray,
    hazard: float,
    alpha: float,
    shares: np.ndarray,
    before: np.ndarray,
    counts: np.ndarray,
    out: np.ndarray,
    octaves: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Fill out (prompts, length, symbols), and any `octaves` with the posterior of the run length.

    `shares` (start,) holds each start's weight over its urn's total, `before` (symbols, start) the
    counts before it, and `counts` (symbols,) those so far. Octave i is lengths 2^i to 2^(i+1) - 1.
    """
    align_stack()
    prompts, length, symbols = out.shape
    lanes, fresh = lane_array(shares), hazard / symbols
    for prompt in range(prompts):
        shares[:], counts[:] = 0.0, 0.0
        # We scale the weights by `kept` at their next update, and not in a pass of their own.
        kept, opening = 1.0, 1.0
        for t in range(length):
            if is_set(stop):
                return
            for symbol in range(symbols):
                before[symbol, t] = counts[symbol]
            shares[t] = opening / (symbols * alpha)
            token, blocks = tokens[prompt, t], t // LANES + 1
            earlier, total = lane_array(before[token]), splat(0.0)
            for block in range(blocks):
                starts = lane_numbers() + float(block * LANES)
                weight = lanes[block] * ((counts[token] - earlier[block]) + alpha)
                weight = where(starts < float(t), kept * weight, weight)
                weight = where(weight > _NEGLIGIBLE, weight, 0.0)
                total += weight
                lanes[block] = weight / (max((t + 1.0) - starts, 0.0) + symbols * alpha)
            counts[token] += 1
            scale = 1 / lane_sum(total)
            kept, opening = (1 - hazard) * scale, hazard
            for symbol in range(symbols):
                earlier, total = lane_array(before[symbol]), splat(0.0)
                for block in range(blocks):
                    total += lanes[block] * ((counts[symbol] - earlier[block]) + alpha)
                out[prompt, t, symbol] = kept * lane_sum(total) + fresh
            octave = 0
            for run in range(1, t + 2 if octaves.size else 0):
                octave += run >> (octave + 1)
                octaves[prompt, t, octave] += scale * shares[t + 1 - run] * (run + symbols * alpha)
