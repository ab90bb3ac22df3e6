"""Linear read-outs by ridge regression, from running sums, and their R² on held-out sequences."""

from typing import NamedTuple

import numpy as np

from engine.problems.protocol import Arrays

_PENALTIES = np.logspace(-8, 3, 23)  # Ridge penalties, for standardised features.
_RESAMPLES = 1000
# A target whose variance per entry is below this counts as constant.
LEAST_VARIANCE = 1e-12


class Sums:
    """The sums of products that least squares needs. A constant is the last feature."""

    def __init__(self) -> None:
        self.features: np.ndarray = np.zeros(())
        self.targets: Arrays = {}

    def add(self, states: np.ndarray, targets: Arrays) -> None:
        flat = states.reshape(-1, states.shape[-1])
        flat = np.column_stack([flat, np.ones(len(flat))])
        self.features = self.features + flat.T @ flat
        for name, target in targets.items():
            self.targets[name] = self.targets.get(name, 0) + flat.T @ target.reshape(len(flat), -1)


class ReadOut(NamedTuple):
    weights: np.ndarray  # (width, values)
    intercept: np.ndarray
    # (values, width): the average change in the state per unit change in a read-out value.
    pattern: np.ndarray

    def __call__(self, states: np.ndarray) -> np.ndarray:
        return np.asarray(states @ self.weights + self.intercept)


def fit_read_outs(fitting: Sums, tuning: Sums) -> dict[str, ReadOut]:
    """Fit a ridge regression to each target on `fitting`, choosing its penalty on `tuning`."""
    count = fitting.features[-1, -1]
    mean = fitting.features[-1, :-1] / count
    covariance = fitting.features[:-1, :-1] / count - np.outer(mean, mean)
    varies = np.diag(covariance) > 1e-12 * mean**2
    scale = varies / np.sqrt(np.where(varies, np.diag(covariance), 1))
    spectrum, basis = np.linalg.eigh(covariance * np.outer(scale, scale))
    basis = scale[:, None] * basis

    def fit(name: str) -> ReadOut:
        products = fitting.targets[name] / count
        rotated = basis.T @ (products[:-1] - np.outer(mean, products[-1]))

        def solution(penalty: float) -> np.ndarray:
            weights = basis @ (rotated / (spectrum.clip(0) + penalty)[:, None])
            return np.vstack([weights, products[-1] - mean @ weights])

        def tuning_error(both: np.ndarray) -> float:
            """Return the squared error on `tuning`, up to an additive constant."""
            return float((both * (tuning.features @ both - 2 * tuning.targets[name])).sum())

        best = min(map(solution, _PENALTIES), key=tuning_error)
        spread = best[:-1].T @ covariance
        # Probabilities sum to 1, so one direction of their read-out is constant.
        pattern = np.linalg.pinv(spread @ best[:-1], rcond=1e-8, hermitian=True) @ spread
        return ReadOut(best[:-1], best[-1], pattern)

    return {name: fit(name) for name in fitting.targets}


def resampling_counts(sequences: int, rng: np.random.Generator) -> np.ndarray:
    """How often each sequence is in the sample itself (row 0), and in each bootstrap sample."""
    counts = rng.multinomial(sequences, np.full(sequences, 1 / sequences), _RESAMPLES)
    return np.vstack([np.ones(sequences), counts])


def ratio_with_interval(above: np.ndarray, below: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return a ratio of sums over the first axis, and the ends of its 95% bootstrap interval.

    It is NaN where the denominator is nearly 0.
    """
    totals = counts @ below
    ratios = counts @ above / np.maximum(totals, LEAST_VARIANCE)
    found = np.stack([ratios[0], *np.quantile(ratios[1:], [0.025, 0.975], axis=0)])
    return np.where(totals[0] > LEAST_VARIANCE * len(below), found, np.nan)


def r_squared(errors: np.ndarray, deviations: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Compute R² and its interval from each sequence's squared errors and squared deviations."""
    return ratio_with_interval(deviations - errors, deviations, counts)
