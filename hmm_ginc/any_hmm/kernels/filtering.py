"""The forward algorithm for one HMM: quickly on lanes, and carefully in logarithms.

Both take `ahead` (prompts, states), the distribution of the state that emits the next token, and
leave it as it is after the last. They fill `following` (prompts, length, symbols) with the next
token's probabilities, any `logs` (prompts, length) with the log likelihood so far, and any `states`
(prompts, length, states) with the posterior of the state that emitted the latest token.
"""

from typing import NamedTuple

import numpy as np

from engine.simd.elementary import log
from engine.simd.jit import kernel, subroutine
from engine.simd.lanes import (
    LANES,
    LaneArray,
    align_stack,
    is_set,
    lane_array,
    lane_rows,
    splat,
    where,
)

# A product of three probabilities above this is a normal number, so nothing underflows.
LEAST_PROBABILITY = 1e-100
_MOST_STEPS_IN_A_TILE, _ROWS_IN_A_TILE = 16, 64


class Filtered(NamedTuple):
    logs: np.ndarray
    following: np.ndarray
    states: np.ndarray


@subroutine
def _multiply(vector: LaneArray, matrix: np.ndarray, out: LaneArray) -> None:
    """Four columns at a time, so that each load of the vector serves four products."""
    rows, columns = matrix.shape
    for j in range(0, columns - 3, 4):
        a, b, c, d = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
        for i in range(rows):
            entry, row = vector[i], matrix[i, j:]
            a, b, c, d = (
                a + entry * row[0],
                b + entry * row[1],
                c + entry * row[2],
                d + entry * row[3],
            )
        out[j], out[j + 1], out[j + 2], out[j + 3] = a, b, c, d
    for j in range(columns - columns % 4, columns):
        a = splat(0.0)
        for i in range(rows):
            a += vector[i] * matrix[i, j]
        out[j] = a


@subroutine
def _store(tile: np.ndarray, rows: int, out: np.ndarray, first: int, at: int) -> None:
    """Copy each lane's first rows to its prompt's row of `out`, from column `at`."""
    for lane in range(min(LANES, len(out) - first)):
        row = out[first + lane, at:]
        for i in range(rows):
            row[np.uint64(i)] = tile[np.uint64(i), np.uint64(lane)]


def work_space(states: int, symbols: int) -> tuple[np.ndarray, ...]:
    """Rows for the prior; and for a tile of steps' posteriors, predictions and logs.

    Prompts lie far apart in memory, and writing to each at every step would thrash the cache.
    """
    steps = int(np.clip(_ROWS_IN_A_TILE // max(states, symbols), 1, _MOST_STEPS_IN_A_TILE))
    return (
        *lane_rows(states, steps * states, steps * symbols, steps),
        np.zeros((steps, LANES), np.uint64),
    )


@kernel
def filter_on_lanes(
    transitions: np.ndarray,
    emissions: np.ndarray,
    tokens: np.ndarray,
    ahead: np.ndarray,
    out: Filtered,
    least: np.ndarray,
    work: tuple[np.ndarray, ...],
    stop: np.ndarray,
) -> None:
    """`least` (prompts,) gets the least positive posterior, which shows whether any underflowed."""
    align_stack()
    (prompts, length), (states, symbols) = tokens.shape, emissions.shape
    priors, posteriors, predictions, logs, ids = work
    prior, following = lane_array(priors), out.following.reshape(prompts, length * symbols)
    beliefs = out.states.reshape(prompts, length * out.states.shape[2])
    for first in range(0, prompts, LANES):
        lanes, evidence, smallest = min(LANES, prompts - first), splat(0.0), splat(1.0)
        for lane in range(LANES):
            for i in range(states):
                priors[i, lane] = ahead[first + lane, i] if lane < lanes else 0.0
        for start in range(0, length, len(logs)):
            if is_set(stop):
                return
            steps = min(len(logs), length - start)
            for lane in range(lanes):
                for step in range(steps):
                    ids[step, lane] = tokens[first + lane, np.uint64(start + step)]
            for step in range(steps):
                likelihoods = posteriors[step * states :]
                for i in range(states):
                    for lane in range(LANES):
                        likelihoods[i, lane] = emissions[i, ids[step, lane]]
                posterior, total = lane_array(likelihoods), splat(0.0)
                for i in range(states):
                    posterior[i] *= prior[i]
                    total += posterior[i]
                if out.logs.size:
                    evidence += where(total > 0.0, log(total), -np.inf)
                scale = where(total > 0.0, 1.0 / total, 0.0)
                for i in range(states):
                    share = posterior[i] * scale
                    posterior[i] = share
                    smallest = where((share > 0.0) & (share < smallest), share, smallest)
                _multiply(posterior, transitions, prior)
                _multiply(prior, emissions, lane_array(predictions[step * symbols :]))
                lane_array(logs)[step] = evidence
            if out.logs.size:
                _store(logs, steps, out.logs, first, start)
            _store(predictions, steps * symbols, following, first, start * symbols)
            if beliefs.size:
                _store(posteriors, steps * states, beliefs, first, start * states)
        lane_array(logs)[0] = smallest
        for lane in range(lanes):
            least[first + lane] = logs[0, lane]
            for i in range(states):
                ahead[first + lane, i] = priors[i, lane]


@subroutine
def _log_dot(logs: np.ndarray, others: np.ndarray) -> float:
    top, total = -np.inf, 0.0
    for i in range(len(logs)):
        top = max(top, logs[i] + others[i])
    for i in range(len(logs) if top > -np.inf else 0):
        if logs[i] + others[i] > top - 50:
            total += np.exp(logs[i] + others[i] - top)
    return top + np.log(total)


@kernel
def filter_in_logs(
    arrivals: np.ndarray,
    emitters: np.ndarray,
    tokens: np.ndarray,
    ahead: np.ndarray,
    out: Filtered,
    prompts: np.ndarray,
    posterior: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Filter the given prompts. `ahead`, `arrivals` (to, from) and `emitters` are logarithms."""
    for prompt in prompts:
        prior, evidence = ahead[prompt], 0.0
        for t in range(tokens.shape[1]):
            if is_set(stop):
                return
            likelihoods = emitters[tokens[prompt, t]]
            total = _log_dot(prior, likelihoods)
            evidence += total
            if out.logs.size:
                out.logs[prompt, t] = evidence
            for i in range(len(prior)):
                posterior[i] = prior[i] + likelihoods[i] - total if total > -np.inf else -np.inf
                if out.states.size:
                    out.states[prompt, t, i] = np.exp(posterior[i])
            for j in range(len(prior)):
                prior[j] = _log_dot(posterior, arrivals[j])
            for symbol in range(len(emitters)):
                out.following[prompt, t, symbol] = np.exp(_log_dot(prior, emitters[symbol]))
