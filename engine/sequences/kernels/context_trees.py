"""Context-tree weighting, one depth at a time, with a prompt's positions in the lanes.

Only the counting and the sums of log odds must go token by token. The rest is done on lanes.
"""

from typing import NamedTuple

import numpy as np

from engine.simd.elementary import LOG2_E, exp2, log
from engine.simd.jit import inlined, kernel
from engine.simd.lanes import LANES, align_stack, aligned_zeros, lane_array, splat, where

_ZERO = np.uint64(0)  # Unsigned indices skip Numba's check for negative ones.
_LEAST_PROBABILITY = 1e-300


class Work(NamedTuple):
    """By position t, which has seen tokens 0 to t, and at the current depth."""

    contexts: np.ndarray
    following: np.ndarray  # The next token, or 0 after the last.
    counts: np.ndarray  # (symbol, t): in this position's context.
    hits: np.ndarray  # The count of the next token there.
    shares: np.ndarray  # One over the urn's total.
    log_odds: np.ndarray  # That the context is a leaf.
    leaves: np.ndarray  # The probability of that.
    mixed: np.ndarray  # (symbol, t): the prediction of this depth and the deeper ones.
    likelihoods: np.ndarray  # That prediction's probability of the next token.

    @classmethod
    def of(cls, length: int, symbols: int) -> "Work":
        padded = -(-length // LANES) * LANES
        counts, mixed = aligned_zeros(2, symbols, padded)
        hits, shares, log_odds, leaves, likelihoods = aligned_zeros(5, padded)
        contexts, following = np.zeros((2, length), np.uint64)
        return cls(contexts, following, counts, hits, shares, log_odds, leaves, mixed, likelihoods)


@inlined
def _count(history: np.ndarray, depth: int, symbols: int, table: np.ndarray, work: Work) -> None:
    base, oldest = np.uint64(symbols), np.uint64(symbols**depth // symbols)  # Place values.
    context = _ZERO  # The history is padded with zeros.
    table[context, history[0]] = 1
    counts, hits, contexts = work.counts, work.hits, work.contexts
    for t, token in enumerate(work.following):
        context -= oldest * history[np.uint64(t - depth)] if t >= depth else _ZERO
        context = context * base + history[np.uint64(t)] if depth else _ZERO
        for symbol in range(symbols):
            counts[symbol, np.uint64(t)] = table[context, symbol]
        seen = table[context, token]
        contexts[np.uint64(t)], hits[np.uint64(t)], table[context, token] = context, seen, seen + 1


@inlined
def _find_log_odds(alpha: float, odds: np.ndarray, work: Work) -> None:
    """Each token moves its context's log odds by how much better that urn predicted it."""
    hits, shares = lane_array(work.hits), lane_array(work.shares)
    log_odds, likelihoods = lane_array(work.log_odds), lane_array(work.likelihoods)
    for block in range(len(work.hits) // LANES):
        deeper = max(likelihoods[block], _LEAST_PROBABILITY)
        log_odds[block] = log((hits[block] + alpha) * shares[block] / deeper)
    for t in range(np.uint64(len(work.contexts))):
        context = work.contexts[t]
        work.log_odds[t], odds[context] = odds[context], odds[context] + work.log_odds[t]


@inlined
def _mix(alpha: float, is_deepest: bool, work: Work) -> None:
    hits, shares, leaves = lane_array(work.hits), lane_array(work.shares), lane_array(work.leaves)
    log_odds, likelihoods = lane_array(work.log_odds), lane_array(work.likelihoods)
    for block in range(len(work.hits) // LANES):
        odds = splat(np.inf) if is_deepest else log_odds[block]
        smaller = exp2(-LOG2_E * max(odds, 0.0 - odds))
        scale = 1.0 / (1.0 + smaller)
        leaves[block] = where(odds > 0.0, scale, smaller * scale)
        own, split = leaves[block] * shares[block], where(odds > 0.0, smaller * scale, scale)
        likelihoods[block] = own * (hits[block] + alpha) + split * likelihoods[block]
        for symbol in range(len(work.counts)):
            counts, mixed = lane_array(work.counts[symbol]), lane_array(work.mixed[symbol])
            mixed[block] = own * (counts[block] + alpha) + split * mixed[block]


@kernel
def weigh_contexts(
    tokens: np.ndarray,
    deepest: int,
    alpha: float,
    table: np.ndarray,
    odds: np.ndarray,
    work: Work,
    out: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Fill out (prompts, length, symbols). `table` (context, symbol) and `odds` are left as zeros.

    Any `leaves` (prompts, length, depth) gets the chance that each context, if reached, is a leaf.
    """
    align_stack()
    prompts, length, symbols = out.shape
    shares = lane_array(work.shares)
    for prompt in range(prompts if length else 0):
        history = tokens[prompt]
        for t in range(length - 1):
            work.following[t] = history[t + 1]
        for depth in range(deepest, -1, -1):
            if symbols == 2:  # As a constant, it unrolls the short loop over symbols.
                _count(history, depth, 2, table, work)
            else:
                _count(history, depth, symbols, table, work)
            for block in range(len(work.hits) // LANES):
                total = lane_array(work.counts[0])[block] + symbols * alpha
                for symbol in range(1, symbols):
                    total += lane_array(work.counts[symbol])[block]
                shares[block] = 1.0 / total
            if depth < deepest:
                _find_log_odds(alpha, odds, work)
            _mix(alpha, depth == deepest, work)
            _clear(history, symbols**depth, table, odds, work)
            for t in range(length if leaves.size else 0):
                leaves[prompt, t, depth] = work.leaves[t]
        for symbol in range(symbols):
            for t in range(length):
                out[prompt, t, symbol] = work.mixed[symbol, t]


@inlined
def _clear(
    history: np.ndarray, contexts: int, table: np.ndarray, odds: np.ndarray, work: Work
) -> None:
    """Only the entries that were touched are cleared, unless they are most of the table."""
    if contexts * table.shape[1] <= len(history):
        for entry in range(contexts * table.shape[1]):
            table.flat[entry] = 0
        odds[:contexts] = 0.0
        return
    table[_ZERO, history[0]] = 0
    for t, context in enumerate(work.contexts):
        table[context, work.following[t]], odds[context] = 0, 0.0
