"""Train on a problem of your own, and compare the network with your reference predictors.

Each sequence is flips of a coin whose bias is uniform on (0, 1). Laplace's rule is the exact
Bayesian predictor. Usage: python own_problem.py [STEPS]
"""

import sys

import numpy as np

import iclbayes


class CoinFlips:
    def __init__(self):
        self.inputs = {"vocabulary": 2}

    def settings(self):
        return {"bias": "uniform"}

    def training_batch(self, *, seed, step, size, length, rows):
        return {"tokens": self.draw([seed, 1, step], size, length)[rows]}

    def validation_set(self, *, seed, size, length, context):
        return {"tokens": self.draw([seed, 2], size, length)}

    def predictors(self):
        return {"laplace": laplace, "fair": lambda tokens: np.full((*tokens.shape, 2), 0.5)}

    def draw(self, key, size, length):
        rng = np.random.default_rng(key)
        return (rng.random((size, length)) < rng.random((size, 1))).astype(int)


def laplace(tokens):
    heads = (tokens.cumsum(axis=1) + 1) / (np.arange(1, tokens.shape[1] + 1) + 2)
    return np.stack([1 - heads, heads], axis=-1)


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
config = {
    "network": {"architecture": "lstm", "width": 32, "embedding": 8, "feed_forward": 32},
    "data": {"length": 32, "batch_size": 64, "validation_size": 1000},
    "training": {"steps": steps, "validate_every": max(1, steps // 5)},
}
folder = f"coin-flips-{steps}"
iclbayes.train(config, folder, problem=CoinFlips())
result = iclbayes.compare(folder, problem=CoinFlips())
print(result.mean_gap.to_series())
iclbayes.plot(result, "own_problem.png")
