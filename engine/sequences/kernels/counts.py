"""Predictions from a prompt's own counts. Each fills out (prompts, length, symbols) from tokens.

A table starts as zeros. Only the counts that a prompt touches are cleared after it, so a large
table costs no time.
"""

import numpy as np

from engine.simd.jit import inlined, kernel

# A context's odds are a mantissa times a power of this, so that they never underflow.
_LIFT = 2.0**256
EXTRA_COLUMNS = 3  # After a node's counts: their total, its odds, and their power of `_LIFT`.


@kernel
def count_ngrams(
    tokens: np.ndarray, order: int, alpha: float, table: np.ndarray, out: np.ndarray
) -> None:
    """`table` has a row for each context, with its counts and then their total."""
    prompts, length, symbols = out.shape
    oldest = len(table) // symbols  # The place value of a context's first token.
    for prompt in range(prompts):
        for is_clearing in (False, True):
            context = 0
            for t in range(length):
                token = tokens[prompt, t]
                if t >= order:
                    table[context, token] = 0.0 if is_clearing else table[context, token] + 1
                    table[context, symbols] = 0.0 if is_clearing else table[context, symbols] + 1
                    context -= oldest * tokens[prompt, t - order]
                context = context * symbols + token if order else 0
                if not is_clearing:
                    share = 1 / (table[context, symbols] + symbols * alpha)
                    for symbol in range(symbols):
                        out[prompt, t, symbol] = (table[context, symbol] + alpha) * share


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
def _child(node: int, symbols: int, tokens: np.ndarray, at: int) -> int:
    """The history is padded with zeros."""
    return node * symbols + 1 + (tokens[at] if at >= 0 else 0)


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
    total, odds, lifts = symbols, symbols + 1, symbols + 2
    shares, leaves = path[0], path[1]
    for prompt in range(prompts):
        history = tokens[prompt]
        for t in range(length + 1):
            node, reached = 0, 1.0
            for symbol in range(symbols if t else 0):
                out[prompt, t - 1, symbol] = 0.0
            for depth in range(deepest + 1):
                nodes[depth], shares[depth] = node, 1 / (table[node, total] + symbols * alpha)
                ratio, power = table[node, odds] if table[node, total] else 1.0, table[node, lifts]
                leaf, split = (1.0, 0.0) if power > 0 or depth == deepest else (0.0, 1.0)
                if power == 0 and depth < deepest:
                    split = 1 / (1 + ratio)
                    leaf = ratio * split
                leaves[depth], weight = leaf, reached * leaf * shares[depth]
                for symbol in range(symbols if t else 0):
                    out[prompt, t - 1, symbol] += weight * (table[node, symbol] + alpha)
                if t and depths.size:
                    depths[prompt, t - 1, depth] = reached * leaf
                node, reached = _child(node, symbols, history, t - 1 - depth), reached * split
            if t == length:
                break
            token, below = history[t], 1.0
            for depth in range(deepest, -1, -1):
                node = nodes[depth]
                own = (table[node, token] + alpha) * shares[depth]
                ratio = (table[node, odds] if table[node, total] else 1.0) * (own / below)
                if depth < deepest:
                    power = table[node, lifts]
                    # The power is 0 for all odds within a factor `_LIFT` of 1.
                    if ratio > (1.0 if power < 0 else _LIFT):
                        ratio, table[node, lifts] = ratio / _LIFT, power + 1
                    elif ratio < (1.0 if power > 0 else 1 / _LIFT):
                        ratio, table[node, lifts] = ratio * _LIFT, power - 1
                    table[node, odds] = ratio
                below = leaves[depth] * own + (1 - leaves[depth]) * below
                table[node, token] += 1
                table[node, total] += 1
        for t in range(length):
            node = 0
            for depth in range(deepest + 1):
                table[node, history[t]], table[node, total], table[node, lifts] = 0.0, 0.0, 0.0
                node = _child(node, symbols, history, t - 1 - depth)
