"""Predictions at every prefix of given prompts, beside batched NumPy."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import iclbayes
from benchmarks import numpy_batched
from benchmarks.harness import best_seconds, describe_machine, row, table


def in_batches(prior: iclbayes.Prior, x: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
    parts = (slice(start, start + size) for start in range(0, len(x), size))
    return np.vstack([numpy_batched.predictions(prior, x[part], y[part]) for part in parts])


if __name__ == "__main__":
    describe_machine()
    prior = iclbayes.load_prior()
    x, y, *_ = iclbayes.sample_pretraining(prior, 100_000, 33)
    ours = partial(iclbayes.bayes_predictor(prior, threads=1), x, y)
    peers = [partial(in_batches, prior, x, y, size) for size in (2000, 10_000, len(x))]
    np.testing.assert_allclose(ours(), peers[0](), atol=1e-10)
    with threadpool_limits(1):
        seconds, *others = best_seconds(ours, *peers)
    table("100,000 prompts of 32 examples, one thread", "iclbayes", "NumPy, best batch", "ratio")
    row("tetrahedron", f"{seconds:.3f} s", f"{min(others):.3f} s", f"{min(others) / seconds:.1f}x")
