"""Covariances, exact sparse Bayes and large pools of tasks, on one thread, beside batched NumPy."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import iclbayes
from benchmarks import numpy_batched
from benchmarks.harness import best_seconds, describe_machine, measure_process, row, table
from engine.regression.predictors.bayes import BayesPredictor

risk = partial(iclbayes.risk, threads=1, progress=False)


def covariances(*count: int) -> np.ndarray:
    roots = np.random.default_rng(0).standard_normal((*count, 8, 16)) / 16
    return roots @ roots.mT


def in_batches(function: Callable[..., Any], size: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.vstack([function(x[i : i + size], y[i : i + size]) for i in range(0, len(x), size)])


def risks() -> None:
    base = iclbayes.load_config({"prior": {"preset": "basis", "dim": 8}})
    inputs = 16 * covariances()
    task = replace(base.task, tau_x=None, x_covariance=inputs)
    shared, each = (
        replace(base.prior, sigma_w=None, sigma_x=None, w_covariance=own, x_covariance=inputs)
        for own in (covariances(), covariances(8))
    )
    configs = base, {"prior": shared, "task": task}, {"prior": each, "task": task}
    prompts, fewer = 50_000, 2000
    ours = [partial(risk, config, prompts=prompts) for config in configs]
    peers = [partial(numpy_batched.general_risks, each, task, n, 128) for n in (fewer // 4, fewer)]
    isotropic, one, eight, small, large = best_seconds(*ours, *peers, rounds=3)
    rate, peer = prompts * 128e-6, min(4 * small, large) * prompts / fewer
    row("Isotropic", f"{rate / isotropic:.1f} M/s", "")
    row("Shared covariances", f"{rate / one:.1f} M/s", f"{isotropic / one:.2f}x the isotropic rate")
    row("A covariance for each of 8", f"{rate / eight:.1f} M/s", f"{peer / eight:.1f}x NumPy")
    near, far = best_seconds(*(partial(risk, configs[1], k=k, prompts=4e5) for k in (1e3, 1e9)))
    row("Shared: k = 1e9 against k = 1e3", "", f"{far / near:.2f}x the time")


def sparse() -> None:
    prior = iclbayes.load_prior("sparse")
    x, y, *_ = iclbayes.sample_pretraining(prior, 256, 41)
    ours = partial(iclbayes.bayes_predictor(prior, threads=1), x, y)
    peer = partial(numpy_batched.sparse_predictions, prior)
    peers = [partial(in_batches, peer, size, x, y) for size in (4, 16, 64)]
    np.testing.assert_allclose(ours(), peers[1](), atol=1e-2)  # NumPy's update loses digits.
    seconds, *others = best_seconds(ours, *peers, rounds=3)
    row("Sparse Bayes", f"{len(x) / seconds:,.0f} prompts/s", f"{min(others) / seconds:.1f}x NumPy")


def pool(power: int, prompts: int) -> None:
    config = {"prior": {"preset": "gaussian-tasks", "components": 2**power}}
    prior = iclbayes.load_prior(config)
    x, y, *_ = iclbayes.sample_pretraining(prior, prompts, 16)
    ours, general = BayesPredictor(prior, 1), BayesPredictor(prior, 1)
    general.is_a_pool = False
    peers = [
        partial(numpy_batched.predictions, prior),
        partial(numpy_batched.pool_predictions, prior),
    ]
    jobs = [partial(in_batches, peer, size, x, y) for peer in peers for size in (2, 32)]
    np.testing.assert_allclose(ours(x, y), jobs[-1](), atol=1e-9)
    seconds, slower, *others = best_seconds(
        partial(ours, x, y), partial(general, x, y), *jobs, rounds=2
    )
    code = f"import iclbayes as i; i.evaluate({{}}, {config}, prompts=128, threads=1)"
    row(
        f"dMMSE, 2^{power} tasks",
        f"{x[..., 0].size * 2**power / seconds / 1e6:.0f} M tasks/s",
        f"{slower / seconds:.1f}x the general kernel, "
        f"{min(others[:2]) / seconds:.0f}x general NumPy, "
        f"{min(others[2:]) / seconds:.1f}x NumPy for pools; "
        f"{measure_process(sys.executable, '-c', code)[1]:.0f} MB",
    )


if __name__ == "__main__":
    describe_machine()
    table("One thread", "Rate", "Ratio")
    with threadpool_limits(1):
        risks()
        sparse()
        pool(14, 512)
        pool(20, 32)
