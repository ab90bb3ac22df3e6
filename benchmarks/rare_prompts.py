"""The gain of `precision` on Garg's and Raventos's presets, on one thread, and a pool's growth.

Rare prompts dominate a plain mean there, so its own variance is far too low. We take that from a
tilted sample, and its time for a prompt from a plain run.
Usage: python -m benchmarks.rare_prompts [gains] [curves] [pools]
"""

import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax
from threadpoolctl import threadpool_limits

import iclbayes
from benchmarks.harness import COMMAND, describe_machine, measure_process, row, table
from benchmarks.precision import SEEDS, timed
from engine.core.resources import stop_flag
from engine.regression.config.resolve import RiskConfig
from engine.regression.kernels.belief import belief_rows
from engine.regression.kernels.prompts import prompt_rows
from engine.regression.kernels.singular import squeeze_rows, tally_squeezed
from engine.regression.risk import pairs, singular
from engine.simd.random import stream_memory

PRECISION = 0.01
TILTED_PROMPTS = 40_000


def pool(tasks: int) -> dict[str, Any]:
    return {"prior": {"preset": "gaussian-tasks", "components": tasks}}


def variance_from_pairs(config: RiskConfig) -> float:
    """Given the examples, the task follows the posterior, and a loss is |error|^2 chi-square."""
    stop = stop_flag()
    (sums,) = pairs.overlap_table(
        config, config.k, lambda work, _: (w.function(stop) for w in work)
    )
    sampler = pairs.PairSampler(config, int(config.k[0]), pairs._standard_pool(config), sums)
    rng, w, moments = np.random.default_rng(0), sampler.w, []
    for _ in range(TILTED_PROMPTS // 500):
        drawn = sampler.draw_pairs(rng, 500, stop)
        x, y = sampler.draw_examples(rng, drawn)
        weights = sampler.weights(sampler.variances(drawn, x, y, stop)[1] / sampler._total_overlap)
        posterior = softmax(-np.square(x @ w.T - y[..., None]).sum(axis=1) / 2, axis=1)
        errors = cdist(posterior @ w, w, "sqeuclidean")
        moments.append(
            [weights @ (posterior * each).sum(axis=1) for each in (errors, 3 * errors**2)]
        )
    mean, square = np.sum(moments, axis=0) / TILTED_PROMPTS
    return float(square / mean**2 - 1)


def variance_from_squeezes(config: RiskConfig) -> float:
    """The kernel tallies weight times loss, so we take one prompt at a time, and its weight."""
    k, dim = int(config.k[0]), config.prior.dim
    squeezes = singular.choose_squeezes(config, k)
    mixture, source = singular.SqueezeSampler(config, squeezes)._model
    work, growths = squeeze_rows(dim, k), 1 / squeezes.factors[:, None]
    memory = stream_memory(), belief_rows(mixture), prompt_rows(dim), work
    weighted, weights = np.empty((2, TILTED_PROMPTS))
    for index in range(TILTED_PROMPTS):
        sums = np.zeros((1, 2, 4))
        tally_squeezed(
            mixture, source, squeezes, np.uint64(0), index, 1, *memory, sums, stop_flag()
        )
        unexplained = work[3][:, 0]
        ratios = growths ** (k - dim + 1) * np.exp(-(growths**2 - 1) * unexplained / 2)
        weighted[index] = singular.moments_of(sums[0], 1, stop_flag()).mean[0]
        weights[index] = 1 / (squeezes.shares @ ratios.mean(axis=1))
    return float(np.mean(weighted**2 / weights) / weighted.mean() ** 2 - 1)


def gain(name: str, config: dict[str, Any], variance_of: Callable[[RiskConfig], float]) -> None:
    variance = variance_of(iclbayes.load_config(config, precision=PRECISION))
    each = min(timed(config, prompts=200_000)[1] for _ in range(2)) / 200_000
    runs = [timed(config, precision=PRECISION, seed=seed) for seed in range(SEEDS + 1)][1:]
    assert all(result.precision_reached.all() for result, _ in runs), name
    plain, ours = each * variance / PRECISION**2, np.mean([seconds for _, seconds in runs])
    row(name, f"{variance:,.0f}", f"{plain:,.0f}", f"{ours:.3g}", f"{plain / ours:,.0f}x")


def curve(name: str, config: Any, **options: Any) -> None:
    result, seconds = timed(config, precision=PRECISION, **options)
    row(name, f"{seconds:.3g}", f"{int(result.precision_reached.sum())} of {len(result.k)}")


def growth(tasks: int) -> None:
    flags = "--preset=gaussian-tasks", f"--set=prior.components={tasks}", "--threads=1"
    with tempfile.TemporaryDirectory() as folder:
        output = f"{folder}/risk.nc"
        seconds, memory = measure_process(
            *COMMAND, "risk", *flags, "--precision=0.01", "-o", output
        )
        reached = iclbayes.load_result(output).precision_reached
    row(f"{tasks:,}", f"{seconds:.3g}", f"{memory:.0f}", f"{int(reached.sum())} of {reached.size}")


if __name__ == "__main__":
    describe_machine()
    parts = sys.argv[1:] or ["gains", "curves", "pools"]
    with threadpool_limits(1):
        if "gains" in parts:
            table("Setting", "Plain relative variance", "Plain, s", "`precision`, s", "Gain")
            gain(
                "`gaussian-tasks`, 1,024 tasks, k = 15", pool(1024) | {"k": 15}, variance_from_pairs
            )
            gain(
                "`gaussian`, k = 20",
                {"prior": {"preset": "gaussian"}, "k": 20},
                variance_from_squeezes,
            )
        if "curves" in parts:
            table("Curve", "Seconds", "Reached, and unflagged")
            curve("`gaussian`, k = 0..40", "gaussian")
            curve("`sparse`, k = 0..40, with a tolerance of 0.001", "sparse", tolerance=0.001)
    if "pools" in parts:
        table("Tasks, at k = 0..15", "Seconds", "Memory, MB", "Reached, and unflagged")
        for power in (10, 13, 16):
            growth(2**power)
