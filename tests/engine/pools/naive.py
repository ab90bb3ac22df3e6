"""The reference predictors for one sequence, as their definitions read."""

import numpy as np
from scipy.special import logsumexp


def stationary(matrix):
    values, vectors = np.linalg.eig(matrix.T)
    vector = vectors[:, np.abs(values - 1).argmin()].real
    return vector / vector.sum()


@np.errstate(divide="ignore", invalid="ignore")
def retrieval(transitions, weights, start, tokens, unigrams=None):
    """With `unigrams`, those stand for the likelihood of every token."""
    logits, rows = np.log(weights), []
    for t, token in enumerate(tokens):
        usual = transitions[:, tokens[t - 1]] if t else start
        logits = logits + np.log((usual if unigrams is None else unigrams)[:, token])
        joint = logsumexp(logits[:, None] + np.log(transitions[:, token]), axis=0)
        rows.append(np.nan_to_num(np.exp(joint - logsumexp(logits))))
    return np.array(rows)


def estimated_matrices(states, alpha, tokens):
    counts = np.full((states, states), float(alpha))
    for t, token in enumerate(tokens):
        if t:
            counts[tokens[t - 1], token] += 1
        yield counts / counts.sum(axis=1, keepdims=True)


def inference(states, alpha, tokens):
    matrices = estimated_matrices(states, alpha, tokens)
    return np.array([matrix[token] for matrix, token in zip(matrices, tokens, strict=True)])


def unigram_inference(states, alpha, tokens):
    return np.array([stationary(matrix) for matrix in estimated_matrices(states, alpha, tokens)])
