"""Predictions from a prompt's own counts, under a symmetric Dirichlet prior."""

import numpy as np

from engine.simd.jit import inlined, kernel
from engine.simd.lanes import LANES, LaneArray, align_stack, is_set, lane_array, splat


@kernel
def posterior_means(tokens: np.ndarray, alpha: float, out: np.ndarray, counts: np.ndarray) -> None:
    """Fill `out` (prompts, length, symbols). `counts` has a row for each context."""
    prompts, length, symbols = out.shape
    is_chain = len(counts) > 1
    for prompt in range(prompts):
        counts[:] = 0.0
        context = 0
        for t in range(length):
            if t or not is_chain:  # A chain's first token is not a transition.
                counts[context, tokens[prompt, t]] += 1
            context = tokens[prompt, t] if is_chain else 0
            total = symbols * alpha
            for symbol in range(symbols):
                total += counts[context, symbol]
            for symbol in range(symbols):
                out[prompt, t, symbol] = (counts[context, symbol] + alpha) / total


@inlined
def _stationary_weights(rates: LaneArray, out: LaneArray, states: int) -> None:
    """Find the unnormalised stationary distribution of a chain with these positive rates.

    The elimination of Grassmann, Taksar and Heyman (1985) never subtracts, so it stays accurate for
    chains that mix slowly.
    """
    for last in range(states - 1, 0, -1):
        leaving = splat(0.0)
        for j in range(last):
            leaving += rates[last * states + j]
        reciprocal = 1.0 / leaving
        for i in range(last):
            share = rates[i * states + last] * reciprocal
            rates[i * states + last] = share
            for j in range(last):
                rates[i * states + j] += share * rates[last * states + j]
    out[0] = splat(1.0)
    for j in range(1, states):
        arriving = splat(0.0)
        for i in range(j):
            arriving += out[i] * rates[i * states + j]
        out[j] = arriving


@kernel
def stationary_estimates(
    tokens: np.ndarray,
    alpha: float,
    out: np.ndarray,
    memory: tuple[np.ndarray, ...],
    stop: np.ndarray,
) -> None:
    """Fill `out` with the stationary distribution of the matrix that `posterior_means` estimates.

    We treat the smoothed counts as transition rates, find their stationary distribution, and
    multiply it by the row totals. Each lane holds a prompt.
    """
    align_stack()
    prompts, length, states = out.shape
    counts, rates = lane_array(memory[0]), lane_array(memory[1])
    totals, shares = lane_array(memory[2]), lane_array(memory[3])
    for first in range(0, prompts, LANES):
        lanes = min(LANES, prompts - first)
        memory[0][:] = 0.0
        memory[2][:] = 0.0
        for t in range(length):
            if is_set(stop):
                return
            for lane in range(lanes if t else 0):
                previous = tokens[first + lane, t - 1]
                memory[0][previous * states + tokens[first + lane, t], lane] += 1
                memory[2][previous, lane] += 1
            for entry in range(states * states):
                rates[entry] = counts[entry] + alpha
            _stationary_weights(rates, shares, states)
            total = splat(0.0)
            for state in range(states):
                shares[state] *= totals[state] + states * alpha
                total += shares[state]
            reciprocal = 1.0 / total
            for state in range(states):
                shares[state] *= reciprocal
            for lane in range(lanes):
                for state in range(states):
                    out[first + lane, t, state] = memory[3][state, lane]
