"""What the metrics of a distribution of labels have in common."""

import numpy as np

from engine.core.moments import Moments

LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])
BINS = (2 * np.arange(10) + 1) / 20  # Their centres.
OWN_PRIOR = "on_own_prior"
OWN_PRIOR_LONG_NAME = (
    "whether the prompts come from the prior that Bayes assumes; if not, Bayes is no floor and "
    "need not be calibrated"
)
_LEAST_EVENTS = 5


def is_covered(pit: np.ndarray) -> np.ndarray:
    """By (row, level, position), whether the label is inside the central interval."""
    return (np.abs(pit - 0.5)[:, None] <= LEVELS[:, None] / 2).astype(float)


def is_in_bin(pit: np.ndarray) -> np.ndarray:
    bins = np.minimum((len(BINS) * pit).astype(np.int64), len(BINS) - 1)
    return (bins[:, None] == np.arange(len(BINS))[:, None]).astype(float)


def one_dominates(values: Moments) -> np.ndarray:
    """Flag a mean that may be near 0 or below, so that its relative error says nothing."""
    return np.asarray((values.largest - values.mean) ** 2 > values.scatter / 2)


def too_few_events(shares: Moments) -> np.ndarray:
    """Flag a share that a few events decide, or whose complement they do."""
    rarer = np.minimum(shares.mean, 1 - shares.mean)
    return np.asarray(rarer**2 <= _LEAST_EVENTS * shares.stderr**2)
