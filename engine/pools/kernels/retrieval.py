"""The posterior mean of a pool's next-token distributions, with the members side by side in lanes.

Weights are kept as logarithms, so a member whose weight becomes tiny can still recover. A
prediction sums only over the blocks of members whose weights are near the largest.
"""

from typing import NamedTuple

import numpy as np

from engine.simd.elementary import exp2
from engine.simd.jit import inlined, kernel, subroutine
from engine.simd.lanes import (
    LANES,
    LaneArray,
    align_stack,
    is_set,
    lane_array,
    lane_max,
    lane_sum,
    splat,
)

_NEGLIGIBLE_BITS = 72.0
_SMALL_PROBABILITY = 1e-6  # Smaller predictions are summed again over all the members.


class Tables(NamedTuple):
    """A pool's probabilities, with the members on the last two axes as (blocks, LANES).

    Logarithms are to base 2. A table has a context for each previous token, or a single context if
    that token does not matter.
    """

    log_weights: np.ndarray
    first_evidence: np.ndarray  # (symbols, ...): the log likelihood of the first token.
    evidence: np.ndarray  # (contexts, symbols, ...): the log likelihood of each later token.
    rows: np.ndarray  # (contexts, symbols, ...): what each member predicts.
    log_rows: np.ndarray


@inlined
def _context(table: np.ndarray, token: int) -> int:
    return token if len(table) > 1 else 0


@inlined
def _add(out: LaneArray, logits: LaneArray, terms: LaneArray, offset: float, blocks: int) -> float:
    """Set out to logits + terms - offset, and return its largest entry."""
    largest = splat(-np.inf)
    for block in range(blocks):
        out[block] = (logits[block] - offset) + terms[block]
        largest = max(largest, out[block])
    return float(lane_max(largest))


@subroutine
def _sum_over_all(logits: LaneArray, top: float, log_row: np.ndarray, scratch: LaneArray) -> float:
    """The sum of weight times probability, to full relative precision however small it is."""
    largest = _add(scratch, logits, lane_array(log_row), top, len(log_row))
    if largest == -np.inf:
        return 0.0
    total = splat(0.0)
    for block in range(len(log_row)):
        total += exp2(scratch[block] - largest)
    return float(lane_sum(total) * 2.0**largest)


@kernel
def retrieve(
    tables: Tables,
    tokens: np.ndarray,
    members: np.ndarray,
    out: np.ndarray,
    member_weight: np.ndarray,
    memory: tuple[np.ndarray, ...],
    leading: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Fill `out` (prompts, length, symbols) with the posterior mean predictions.

    Once every member has ruled out a prompt, its remaining rows keep their zeros. If `members`
    names a member for each prompt, `member_weight` (prompts, length) gets that member's posterior
    weight.
    """
    align_stack()
    prompts, length, symbols = out.shape
    blocks = len(tables.log_weights)
    logits, weights, scratch = lane_array(memory[0]), lane_array(memory[1]), lane_array(memory[2])
    for prompt in range(prompts):
        top, previous = 0.0, 0
        for t in range(length):
            if is_set(stop):
                return
            token = tokens[prompt, t]
            if t == 0:
                first = lane_array(tables.first_evidence[token])
                top = _add(logits, lane_array(tables.log_weights), first, 0.0, blocks)
            else:
                evidence = lane_array(tables.evidence[_context(tables.evidence, previous), token])
                top = _add(logits, logits, evidence, top, blocks)
            if top == -np.inf:
                break
            previous, context = token, _context(tables.rows, token)

            count = 0
            for block in range(blocks):
                leading[count] = block
                count += int(lane_max(logits[block]) > top - _NEGLIGIBLE_BITS)
            for slot in range(count):
                weights[slot] = exp2(logits[leading[slot]] - top)

            total = 0.0
            for symbol in range(symbols):
                row, weighted = lane_array(tables.rows[context, symbol]), splat(0.0)
                for slot in range(count):
                    weighted += weights[slot] * row[leading[slot]]
                out[prompt, t, symbol] = lane_sum(weighted)
                total += out[prompt, t, symbol]
            for symbol in range(symbols):
                if out[prompt, t, symbol] < _SMALL_PROBABILITY:
                    log_row = tables.log_rows[context, symbol]
                    out[prompt, t, symbol] = _sum_over_all(logits, top, log_row, scratch)
                out[prompt, t, symbol] /= total
            if len(members):
                logit = memory[0][members[prompt] // LANES, members[prompt] % LANES]
                member_weight[prompt, t] = 2.0 ** (logit - top) / total
