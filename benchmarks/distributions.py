"""Log densities against means, and Gaussian processes against batched LAPACK, on one thread."""

import sys
from functools import partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import iclbayes
from benchmarks.harness import best_seconds, describe_machine, measure_process, row, table

PRIORS = {
    "`tetrahedron`": ({}, 30_000, 32),
    "`gaussian`": ({"preset": "gaussian"}, 10_000, 41),
    "`gaussian-tasks`, 1,024 tasks": ({"preset": "gaussian-tasks", "components": 1024}, 4000, 16),
    "`random`, 1,024 components, d = 8": (
        {"preset": "random", "components": 1024, "dim": 8},
        2000,
        16,
    ),
    "`sparse`": ({"preset": "sparse"}, 256, 41),
}
GP_PROMPTS = 32


def log_densities(config: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return iclbayes.predictive(config, x, y, threads=1).log_prob(y)


def with_lapack(prior: Any, x: np.ndarray, y: np.ndarray, library: Any, size: int) -> np.ndarray:
    """The same log densities, from batches of `size` kernels.

    NumPy has no batched triangular solve, so y is a further row of each factor, which then holds z.
    """
    lengths, scales = (
        library.asarray([[[k[i]]] for k in prior.kernels], dtype=library.float64) for i in (1, 2)
    )
    count, found = y.shape[1], []
    for inputs, labels in zip(library.asarray(x[..., 0]), library.asarray(y), strict=True):
        squares, logs = -((inputs[:, None] - inputs) ** 2) / 2, []
        noise = prior.noise**2 * library.eye(count, dtype=library.float64)
        matrix = library.full((size, count + 1, count + 1), 1e30, dtype=library.float64)
        matrix[:, -1, :-1] = matrix[:, :-1, -1] = labels
        for part in (slice(start, start + size) for start in range(0, len(scales), size)):
            matrix[:, :-1, :-1] = (
                scales[part] ** 2 * library.exp(squares / lengths[part] ** 2) + noise
            )
            factor = np.asarray(library.linalg.cholesky(matrix))
            logs.append(-(factor[:, -1, :-1] ** 2) / 2 - np.log(factor.diagonal(0, 1, 2)[:, :-1]))
        evidence = np.concatenate(logs).cumsum(axis=1)
        totals = evidence.max(axis=0) + np.log(prior.weights @ np.exp(evidence - evidence.max(0)))
        found.append(np.diff(totals, prepend=0) - np.log(2 * np.pi) / 2)
    return np.array(found)


def regression() -> None:
    table("Prior", "Mean, s", "Log density, s", "Ratio")
    for name, (settings, prompts, length) in PRIORS.items():
        prior = iclbayes.load_prior({"prior": settings})
        x, y, *_ = iclbayes.sample_pretraining(prior, prompts, length)
        mean = partial(iclbayes.bayes_predictor(prior, threads=1), x, y)
        means, densities = best_seconds(mean, partial(log_densities, prior, x, y), rounds=7)
        row(name, f"{means:.3g}", f"{densities:.3g}", f"{densities / means:.2f}")


def gaussian_processes() -> None:
    problem: Any = iclbayes.load_problem("gp-tnp")
    drawn = problem.sample(GP_PROMPTS, 49)
    ours = partial(log_densities, problem, drawn["x"], drawn["y"])
    peer = partial(with_lapack, problem.prior, drawn["x"], drawn["y"])
    np.testing.assert_allclose(ours(), peer(np, 32), atol=1e-6)
    peers = [partial(peer, library, size) for library in (np, torch) for size in (16, 64)]
    seconds, *others = best_seconds(ours, *peers, rounds=3)
    table("`gp-tnp`, ms a prompt", "iclbayes", "NumPy", "torch", "Speed-up")
    times = (f"{1e3 * s / GP_PROMPTS:.3g}" for s in (seconds, min(others[:2]), min(others[2:])))
    row("1,024 kernels, 49 points", *times, f"{min(others) / seconds:.1f}x")

    table("Prompts", "Memory, MB")
    code = "import iclbayes as i, sys; d = i.load_problem('gp-tnp').sample(int(sys.argv[1]), 49);"
    code += "i.predictive('gp-tnp', d['x'], d['y'], threads=1).log_prob(d['y'])"
    for prompts in (128, 1024):
        row(f"{prompts:,}", f"{measure_process(sys.executable, '-c', code, prompts)[1]:.0f}")


if __name__ == "__main__":
    describe_machine()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        regression()
        gaussian_processes()
