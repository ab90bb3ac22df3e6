"""Drawing sequences whose urns are Dirichlet draws, without storing any table.

Random numbers are a hash of the sequence's seed and of a key, such as a context. So an urn is drawn
when it is needed, and is the same each time.
"""

import numpy as np

from engine.simd.jit import inlined, kernel, subroutine

NGRAM, CONTEXT_TREE, SWITCHING = range(3)
_URNS, _TOKENS, _SPLITS = range(3)
_UNIFORM = -1  # The key of no urn.
_SMALLEST_DRAW = 1e-300  # A Dirichlet draw is never 0, but at a small alpha it may underflow.


@inlined
def _hashed(seed: np.uint64, key: int) -> np.uint64:
    """Output number `key` of the SplitMix64 generator."""
    z = seed + np.uint64(key + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def _uniform(seed: np.uint64, key: int) -> float:
    return (float(_hashed(seed, key) >> np.uint64(12)) + 0.5) * 2.0**-52


@subroutine
def _gamma(seed: np.uint64, alpha: float) -> float:
    """Marsaglia and Tsang's method, at alpha + 1, and then scaled down to alpha."""
    d, key = alpha + 2 / 3, 1
    while True:
        radius = np.sqrt(-2 * np.log(_uniform(seed, key)))
        z = radius * np.cos(2 * np.pi * _uniform(seed, key + 1))
        root = 1 + z / np.sqrt(9 * d)
        cube = root * root * root
        if root > 0 and np.log(_uniform(seed, key + 2)) < z * z / 2 + d * (1 - cube + np.log(cube)):
            return max(d * cube * np.exp(np.log(_uniform(seed, 0)) / alpha), _SMALLEST_DRAW)
        key += 3


@subroutine
def _fill_urn(seed: np.uint64, key: int, alpha: float, urn: np.ndarray) -> None:
    own, total = _hashed(_hashed(seed, _URNS), key), 0.0
    for symbol in range(len(urn)):
        urn[symbol] = 1.0 if key == _UNIFORM else _gamma(_hashed(own, symbol), alpha)
        total += urn[symbol]
    for symbol in range(len(urn)):
        urn[symbol] /= total


@kernel
def draw_sequences(
    source: int,
    depth: int,
    hazard: float,
    alpha: float,
    seeds: np.ndarray,
    tokens: np.ndarray,
    urns: np.ndarray,
) -> None:
    """Fill tokens (rows, length), and urns (rows, length, symbols) with each one's probabilities.

    `depth` is an n-gram's order, or a context tree's greatest depth.
    """
    rows, length, symbols = urns.shape
    for row in range(rows):
        seed, previous = seeds[row], 0
        for_tokens, for_splits = _hashed(seed, _TOKENS), _hashed(seed, _SPLITS)
        for t in range(length):
            key = 0
            if source == SWITCHING:
                key = previous + int(_uniform(for_splits, t) < hazard)
            elif source == NGRAM and t < depth:
                key = _UNIFORM
            else:
                for back in range(1, depth + 1):
                    if source == CONTEXT_TREE and _uniform(for_splits, key) < 0.5:
                        break
                    key = key * symbols + 1 + (tokens[row, t - back] if back <= t else 0)
            if t and key == previous:
                for symbol in range(symbols):
                    urns[row, t, symbol] = urns[row, t - 1, symbol]
            else:
                _fill_urn(seed, key, alpha, urns[row, t])
            left, token, previous = _uniform(for_tokens, t) - urns[row, t, 0], 0, key
            while left > 0 and token < symbols - 1:
                token += 1
                left -= urns[row, t, token]
            tokens[row, t] = token
