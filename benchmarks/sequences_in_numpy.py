"""Exact Bayes for each source in NumPy, batched over the prompts. The tests also use these."""

import numpy as np


def ngram(tokens: np.ndarray, symbols: int, order: int, alpha: float) -> np.ndarray:
    prompts, length = tokens.shape
    urns, out = (
        np.full((prompts * symbols**order, symbols), alpha),
        np.empty((length, prompts, symbols)),
    )
    first, context = np.arange(prompts) * symbols**order, np.zeros(prompts, np.int64)
    for t, column in enumerate(tokens.T.copy()):
        if t >= order:
            urns.reshape(-1)[(first + context) * symbols + column] += 1
        context = (context * symbols + column) % symbols**order
        urns.take(first + context, axis=0, out=out[t])
    return np.asarray(out / np.einsum("tps->tp", out)[..., None]).transpose(1, 0, 2)


def context_tree(tokens: np.ndarray, symbols: int, depth: int, alpha: float) -> np.ndarray:
    (prompts, length), size = tokens.shape, (symbols ** (depth + 1) - 1) // (symbols - 1)
    urns, log_odds = np.full((prompts * size, symbols), alpha), np.zeros(prompts * size)
    padded, rows = np.pad(tokens.T, ((depth, 0), (0, 0))), np.arange(prompts)
    out, nodes = np.empty((length + 1, prompts, symbols)), np.zeros((depth + 1, prompts), np.int64)
    for t in range(length + 1):
        for level in range(depth):
            nodes[level + 1] = nodes[level] * symbols + 1 + padded[t + depth - 1 - level]
        places = rows * size + nodes
        own = urns.take(places, axis=0)
        own /= np.einsum("lps->lp", own)[..., None]
        leaf, mixed = 1 / (1 + np.exp(-log_odds[places[:-1], None])), own.copy()
        for level in reversed(range(depth)):
            mixed[level] = mixed[level + 1] + leaf[level] * (own[level] - mixed[level + 1])
        out[t] = mixed[0]
        if t < length:
            column = padded[t + depth]
            log_odds[places[:-1]] += np.log(own[:-1, rows, column] / mixed[1:, rows, column])
            urns.reshape(-1)[places * symbols + column] += 1
    return out[1:].transpose(1, 0, 2)


def switching(tokens: np.ndarray, symbols: int, hazard: float, alpha: float) -> np.ndarray:
    prompts, length = tokens.shape
    rows, out = np.arange(prompts), np.empty((prompts, length, symbols))
    counts = np.pad(np.eye(symbols)[tokens].cumsum(axis=1), ((0, 0), (1, 0), (0, 0))).mT.copy()
    shares = np.zeros((prompts, length))  # Each start's weight, over its urn's total.
    for t, column in enumerate(tokens.T):
        shares[:, t] = (hazard if t else 1) / (symbols * alpha)
        own, before = shares[:, : t + 1], counts[rows, column, : t + 1]
        own *= before[:, -1:] + alpha - before
        own *= (1 - hazard) / own.sum(axis=1, keepdims=True)
        own /= np.arange(t + 1, 0, -1) + symbols * alpha
        out[:, t] = (counts[..., t + 1] + alpha) * own.sum(axis=1, keepdims=True)
        out[:, t] += hazard / symbols - (counts[..., : t + 1] @ own[..., None])[..., 0]
    return out
