"""The posterior that a predictor implies, when it continues a prompt by itself."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist

from engine.coherence.subjects import Subject
from engine.core.seeds import generator
from engine.problems.protocol import Arrays

# Takes what identifies some numbers, and a function that computes them if they were not saved.
Memory = Callable[[Any, Callable[[], np.ndarray]], np.ndarray]


def implied_tasks(
    subject: Subject,
    sequence: Arrays,
    length: int,
    rollouts: int,
    seed: Sequence[int],
    kept: Memory,
) -> np.ndarray:
    """The task, as estimated from each rollout with its prompt: (rollouts, parameters).

    The prompt is the sequence's first `length` examples. Any later inputs are its own too.
    """
    rng = generator(seed)
    if "tokens" in sequence:
        prompt, total = sequence["tokens"][:length], len(sequence["tokens"])
        uniforms = rng.random((rollouts, total - length))

        def frequencies() -> np.ndarray:
            symbols = np.arange(subject.inputs.size)
            later = subject.roll_out_tokens(prompt, uniforms)
            counts = [np.bincount(np.r_[prompt, each], minlength=len(symbols)) for each in later]
            return np.array(counts) / total

        return kept([prompt.tolist(), total, rollouts, seed], frequencies).reshape(rollouts, -1)
    x, y = sequence["x"], sequence["y"][:length]

    def fits() -> np.ndarray:
        return np.asarray(subject.roll_out_labels(x, y, rollouts, rng) @ np.linalg.pinv(x).T)

    return kept([x.tolist(), y.tolist(), rollouts, seed], fits).reshape(rollouts, -1)


def energy_distance(one: np.ndarray, other: np.ndarray) -> tuple[float, float]:
    """2 E|X - Y| - E|X - X'| - E|Y - Y'| from two samples of one size, and its variance.

    The estimate is unbiased, so it may be negative.
    """
    across, count = cdist(one, other), len(one)
    terms = across + across.T - cdist(one, one) - cdist(other, other)
    pairs = terms[~np.eye(count, dtype=bool)].reshape(count, count - 1)
    # Hoeffding's formula. Its second term is all that is left where the distributions agree.
    shared = max(pairs.mean(axis=1).var(ddof=1) - pairs.var() / (count - 1), 0)
    return pairs.mean(), (4 * (count - 2) * shared + 2 * pairs.var()) / (count * (count - 1))


def distances(implied: np.ndarray, targets: dict[str, np.ndarray]) -> xr.Dataset:
    """From `implied` (predictor, prompt, rollout, parameter) to each target, on average."""
    found = np.array(
        [
            [
                [energy_distance(*pair) for pair in zip(own, each, strict=True)]
                for each in targets.values()
            ]
            for own in implied
        ]
    )
    means, variances = np.moveaxis(found.mean(axis=2), -1, 0)
    dims = "predictor", "against"
    return xr.Dataset(
        {
            "energy_distance": (dims, means),
            "energy_distance_stderr": (dims, np.sqrt(variances / implied.shape[1])),
        },
        {"against": list(targets)},
    )
