"""Stationary distributions of Markov chains. Every function takes a stack of chains."""

import numpy as np

_MAX_SQUARINGS = 1100  # 2^1100 steps are enough even for the smallest transition probability.


def has_one_stationary(transitions: np.ndarray) -> np.ndarray:
    """True for a chain with a state that every state can reach."""
    states = transitions.shape[-1]
    reaches = (transitions > 0) | np.eye(states, dtype=bool)
    for _ in range(0 if reaches.all() else states.bit_length()):
        reaches = reaches.astype(np.float32) @ reaches.astype(np.float32) > 0
    return np.asarray(np.any(reaches.all(axis=1), axis=1))


def stationary_distribution(transitions: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    """The stationary distribution that each chain reaches from its start.

    We square the matrix until it converges. That never subtracts, so tiny probabilities stay
    accurate and a transient state gets exactly 0. We use the lazy chain (P + I) / 2, which has the
    same stationary distributions and is aperiodic.
    """
    power = (transitions + np.eye(transitions.shape[-1])) / 2
    moving = np.arange(len(power))
    for _ in range(_MAX_SQUARINGS):
        before = power[moving]
        after = before @ before
        power[moving] = after = after / after.sum(axis=2, keepdims=True)
        moving = moving[(np.abs(after - before) > 1e-12 * before).any(axis=(1, 2))]
        if not len(moving):
            break
    return power[:, 0].copy() if start is None else np.einsum("mi,mij->mj", start, power)
