"""A problem, a network and a predictor of one's own, which `own_code.yaml` names.

Usage: iclbayes sweep own_code.yaml --code own_code.py -o grid.nc --plot grid.png
"""

import numpy as np
from torch import nn
from torch.nn import functional

_BIASES = np.array([0.2, 0.8])


class DriftingCoin:
    """Flips of a coin whose bias is 0.2 or 0.8, and switches with probability `rate` at each."""

    def __init__(self, rate: float = 0.05):
        self.rate = rate
        self.inputs = {"vocabulary": 2}

    def settings(self):
        return {"rate": self.rate}

    def training_batch(self, *, seed, step, size, length, rows):
        return {"tokens": self.draw([seed, 1, step], size, length)["tokens"][rows]}

    def validation_set(self, *, seed, size, length, context):
        return self.draw([seed, 2], size, length)

    def draw(self, key, size, length):
        rng = np.random.default_rng(key)
        switches = rng.random((size, length)) < self.rate
        bias = _BIASES[(rng.integers(2, size=(size, 1)) + switches.cumsum(axis=1)) % 2]
        tokens = (rng.random((size, length)) < bias).astype(int)
        return {"tokens": tokens, "truth": as_probabilities(bias[:, 1:])}

    def predictors(self):
        return {"bayes": lambda tokens: as_probabilities(self.filtered(tokens) @ _BIASES)}

    def beliefs(self, batch):
        return {"bias": self.filtered(batch["tokens"])}

    def filtered(self, tokens):
        """The probabilities of the two biases for the next flip, after each token."""
        belief, beliefs = np.full((len(tokens), 2), 0.5), []
        for flips in tokens.T:
            belief = belief * np.where(flips[:, None] == 1, _BIASES, 1 - _BIASES)
            belief /= belief.sum(axis=1, keepdims=True)
            belief = (1 - self.rate) * belief + self.rate * belief[:, ::-1]
            beliefs.append(belief)
        return np.stack(beliefs, axis=1)


def as_probabilities(heads):
    return np.stack([1 - heads, heads], axis=-1)


def laplace(tokens):
    """A predictor that believes that the coin never changes."""
    return as_probabilities((tokens.cumsum(axis=1) + 1) / (np.arange(tokens.shape[1]) + 3))


class GatedConv(nn.Module):
    """One causal convolution with a gate. It sees the last `kernel` tokens."""

    def __init__(self, vocabulary, width, kernel=3):
        super().__init__()
        self.kernel = kernel
        self.embed = nn.Embedding(vocabulary, width)
        self.convolution = nn.Conv1d(width, 2 * width, kernel)
        self.read_out = nn.Linear(width, vocabulary)

    def forward(self, tokens):
        padded = functional.pad(self.embed(tokens).mT, (self.kernel - 1, 0))
        return self.read_out(functional.glu(self.convolution(padded), dim=1).mT)
