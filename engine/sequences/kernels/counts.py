"""Predictions from a prompt's own counts. Each fills out (prompts, length, symbols) from tokens.

A table starts as zeros. Only the counts that a prompt touches are cleared after it, so a large
table costs no time.
"""

import numpy as np

from engine.simd.jit import inlined, kernel

# A context's odds are a mantissa times a power of this, so that they never underflow.
_LIFT = 2.0**256
_ZERO, _ONE = np.uint64(0), np.uint64(1)  # Unsigned indices skip Numba's check for negative ones.
EXTRA_COLUMNS = 3  # After a node's counts: their total, its odds, and their power of `_LIFT`.


@kernel
def count_ngrams(
    tokens: np.ndarray, order: int, alpha: float, table: np.ndarray, out: np.ndarray
) -> None:
    """`table` has a row for each context, with its counts and then their total."""
    prompts, length, symbols = out.shape
    base, oldest = np.uint64(symbols), np.uint64(len(table) // symbols)  # Place values.
    for prompt in range(prompts):
        history, rows, context = tokens[prompt], out[prompt], _ZERO
        for t in range(length):
            if t >= order:
                table[context, history[t]] += 1
                table[context, base] += 1
                context -= oldest * history[np.uint64(t - order)]
            context = context * base + history[t] if order else _ZERO
            share = 1 / (table[context, base] + symbols * alpha)
            for symbol in range(symbols):
                rows[t, symbol] = (table[context, symbol] + alpha) * share
        if table.size <= length:
            table[:] = 0.0
            continue
        context = _ZERO
        for t in range(length):
            table[context, history[t]], table[context, base] = 0.0, 0.0
            context -= oldest * history[t - order] if t >= order else _ZERO
            context = context * base + history[t] if order else _ZERO


@kernel
def count_with_decay(
    tokens: np.ndarray, decay: float, alpha: float, counts: np.ndarray, out: np.ndarray
) -> None:
    """The latest token counts 1, the one before it `decay`, and so on."""
    prompts, length, symbols = out.shape
    for prompt in range(prompts):
        counts[:], total = 0.0, 0.0
        for t in range(length):
            total = decay * total + 1
            share = 1 / (total + symbols * alpha)
            for symbol in range(symbols):
                kept = decay * counts[symbol] if counts[symbol] > 1e-200 else 0.0
                counts[symbol] = kept + (symbol == tokens[prompt, t])
                out[prompt, t, symbol] = (counts[symbol] + alpha) * share


@inlined
def _child(node: np.uint64, symbols: int, tokens: np.ndarray, at: int) -> np.uint64:
    """The history is padded with zeros."""
    return node * np.uint64(symbols) + _ONE + (tokens[np.uint64(at)] if at >= 0 else _ZERO)


@kernel
def weigh_contexts(
    tokens: np.ndarray,
    alpha: float,
    table: np.ndarray,
    nodes: np.ndarray,
    path: np.ndarray,
    out: np.ndarray,
    depths: np.ndarray,
) -> None:
    """Context-tree weighting. A node's odds are those of its being a leaf, if it is in the tree.

    `nodes` (depth + 1,) and `path` (2, depth + 1) are work space for the current context. Any
    `depths` (prompts, length, depth + 1) gets the posterior of the depth of its leaf.
    """
    (prompts, length, symbols), deepest = out.shape, len(nodes) - 1
    total, odds, lifts = np.uint64(symbols), np.uint64(symbols + 1), np.uint64(symbols + 2)
    shares, leaves = path[0], path[1]
    for prompt in range(prompts if length else 0):
        history = tokens[prompt]
        for t in range(length + 1):
            node, reached, row = _ZERO, 1.0, out[prompt, max(t - 1, 0)]
            for symbol in range(symbols):
                row[symbol] = 0.0
            for depth in range(deepest + 1):
                nodes[depth], shares[depth] = node, 1 / (table[node, total] + symbols * alpha)
                ratio, power = table[node, odds] if table[node, total] else 1.0, table[node, lifts]
                leaf, split = (1.0, 0.0) if power > 0 or depth == deepest else (0.0, 1.0)
                if power == 0 and depth < deepest:
                    split = 1 / (1 + ratio)
                    leaf = ratio * split
                leaves[depth], weight = leaf, reached * leaf * shares[depth]
                for symbol in range(symbols):
                    row[symbol] += weight * (table[node, symbol] + alpha)
                if t and depths.size:
                    depths[prompt, t - 1, depth] = reached * leaf
                node, reached = _child(node, symbols, history, t - 1 - depth), reached * split
            if t == length:
                break
            token, below = history[t], 1.0
            for height in range(deepest + 1):
                level = np.uint64(deepest - height)
                node = nodes[level]
                own = (table[node, token] + alpha) * shares[level]
                ratio = (table[node, odds] if table[node, total] else 1.0) * (own / below)
                if height:
                    power = table[node, lifts]
                    # The power is 0 for all odds within a factor `_LIFT` of 1.
                    if ratio > (1.0 if power < 0 else _LIFT):
                        ratio, table[node, lifts] = ratio / _LIFT, power + 1
                    elif ratio < (1.0 if power > 0 else 1 / _LIFT):
                        ratio, table[node, lifts] = ratio * _LIFT, power - 1
                    table[node, odds] = ratio
                below = leaves[level] * own + (1 - leaves[level]) * below
                table[node, token] += 1
                table[node, total] += 1
        if table.size <= length * deepest:
            table[:] = 0.0
            continue
        for t in range(length):
            node = _ZERO
            for depth in range(deepest + 1):
                table[node, history[t]], table[node, total], table[node, lifts] = 0.0, 0.0, 0.0
                node = _child(node, symbols, history, t - 1 - depth)
