"""Predictions from a prompt's own counts. Each fills out (prompts, length, symbols) from tokens.

A table starts as zeros. Only the counts that a prompt touches are cleared after it, so a large
table costs no time.
"""

import numpy as np

from engine.simd.jit import inlined, kernel

_ZERO = np.uint64(0)  # Unsigned indices skip Numba's check for negative ones.


@kernel
def count_ngrams(
    tokens: np.ndarray, order: int, alpha: float, table: np.ndarray, out: np.ndarray
) -> None:
    """`table` has a row of counts for each context."""
    if out.shape[2] == 2:  # As a constant, it unrolls the short loops over symbols.
        _count_ngrams(tokens, 2, order, alpha, table, out)
    else:
        _count_ngrams(tokens, out.shape[2], order, alpha, table, out)


@inlined
def _count_ngrams(
    tokens: np.ndarray, symbols: int, order: int, alpha: float, table: np.ndarray, out: np.ndarray
) -> None:
    prompts, length = tokens.shape
    base, oldest = np.uint64(symbols), np.uint64(len(table) // symbols)  # Place values.
    for prompt in range(prompts):
        history, rows, context = tokens[prompt], out[prompt], _ZERO
        for t in range(length):
            token = history[np.uint64(t)]
            if t >= order:
                # The whole row is written, since reading a row of which one entry has just
                # changed stalls the CPU.
                for symbol in range(symbols):
                    table[context, symbol] += np.uint64(symbol) == token
                context -= oldest * history[np.uint64(t - order)]
            context, total = context * base + token if order else _ZERO, 0
            for symbol in range(symbols):
                total += table[context, symbol]
            share = 1 / (total + symbols * alpha)
            for symbol in range(symbols):
                rows[t, symbol] = (table[context, symbol] + alpha) * share
        if table.size <= length:
            table[:] = 0
            continue
        context = _ZERO
        for t in range(length):
            table[context, history[t]] = 0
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
