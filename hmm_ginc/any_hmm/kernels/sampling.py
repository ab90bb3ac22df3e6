"""Drawing hidden states and tokens from given uniform numbers."""

import numpy as np

from engine.simd.jit import inlined, kernel


@inlined
def _first_above(sums: np.ndarray, uniform: float) -> int:
    low, high = 0, len(sums) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if sums[middle] > uniform else (middle + 1, high)
    return low


@kernel
def draw_paths(
    start: np.ndarray,
    transitions: np.ndarray,
    emissions: np.ndarray,
    members: np.ndarray,
    uniforms: np.ndarray,
    states: np.ndarray,
    tokens: np.ndarray,
) -> None:
    """The tables hold running sums. `uniforms` has two for each token."""
    for row in range(len(tokens)):
        member = members[row]
        sums = start[member]
        for t in range(tokens.shape[1]):
            state = _first_above(sums, uniforms[row, 2 * t])
            states[row, t] = state
            tokens[row, t] = _first_above(emissions[member, state], uniforms[row, 2 * t + 1])
            sums = transitions[member, state]
