"""The risks that nearly singular inputs dominate."""

import numpy as np
import pytest

from engine.core.resources import stop_flag
from engine.regression.kernels.belief import belief_rows
from engine.regression.kernels.prompts import prompt_rows
from engine.regression.kernels.singular import squeeze_rows, tally_squeezed
from engine.regression.risk.monte_carlo import moments_of
from engine.regression.risk.singular import SqueezeSampler, choose_squeezes
from engine.simd.lanes import LANES
from engine.simd.random import stream_memory
from iclbayes import load_config, risk, sweep
from tests.engine.regression import naive
from tests.support import RISKS, assert_within_errors, random_model


def weight_of(rows, task, squeezes):
    """The true density over that of the mixture, from each coordinate's unexplained part."""
    ratios, factors = [], squeezes.factors[:, None]
    for i in range(rows.shape[1]):
        others = np.delete(rows, i, axis=1)
        unexplained = (np.eye(len(rows)) - others @ np.linalg.pinv(others)) / task.tau_x
        part, mean = unexplained @ rows[:, i], unexplained[:, 0] * squeezes.k**0.5 * task.mu[i]
        exponents = np.square(part - mean).sum() - np.square(part / factors - mean).sum(axis=1)
        ratios.append(np.exp(exponents / 2) / factors[:, 0] ** (squeezes.k - rows.shape[1] + 1))
    return 1 / (np.mean(ratios, axis=0) @ squeezes.shares)


@pytest.mark.parametrize(("dim", "k"), [(1, 1), (2, 2), (3, 4), (4, 7)])
def test_the_kernel_equals_its_twin_on_the_same_inputs(dim, k):
    prior, task = random_model(dim, dim, 3, sigma_w=30.0)
    config = load_config({"prior": prior, "task": task}, precision=0.1)
    squeezes, sums = choose_squeezes(config, k), np.zeros((1, 2, 4))
    mixture, source = SqueezeSampler(config, squeezes)._model
    prompt, work = prompt_rows(dim), squeeze_rows(dim, k)
    memory = stream_memory(), belief_rows(mixture), prompt, work
    tally_squeezed(mixture, source, squeezes, np.uint64(7), 0, LANES, *memory, sums, stop_flag())
    twin = []
    for rows, query in zip(np.moveaxis(work[0], 2, 0), prompt[0].T, strict=True):
        total, noises = k**0.5 * rows[0] + query, np.zeros(len(rows))
        losses = naive.exact_losses(prior, task, rows, noises, total, k + 1, query)
        twin.append(weight_of(rows, task, squeezes) * np.array(losses))
    found = moments_of(sums[0], LANES, stop_flag()).mean
    np.testing.assert_allclose(found, np.mean(twin, axis=0), rtol=1e-6)


@pytest.mark.parametrize("task", [{}, {"prior": "own"}, {"labels": "random", "query_shift": 1}])
@pytest.mark.parametrize("k", [3, 6])
def test_it_agrees_with_plain_sampling(task, k):
    config = load_config({"prior": {"delta": 4}, "task": task}, k=k, prompts=1e6)
    found = SqueezeSampler(config, choose_squeezes(config, k)).chunk(0, 200_000, stop_flag())
    for name, mean, stderr in zip(RISKS, found.mean, found.stderr, strict=True):
        assert_within_errors(risk(config), name, mean, stderr)


def test_gargs_risks_are_those_of_the_wishart_density():
    result = risk("gaussian", k=[20, 22], precision=0.03, threads=1)
    assert result.precision_reached.all()
    assert not result.learning_risk_unreliable.any()
    assert_within_errors(result, "learning_risk", [6.9e-6, 2.000e-11], [5e-8, 0])
    assert result.equals(risk("gaussian", k=[20, 22], precision=0.03, threads=3))


@pytest.mark.slow
def test_intervals_cover_under_a_wide_prior_with_shifted_inputs():
    runs = sweep({"prior": {"delta": 100}, "sweep": {"seed": "0..99"}}, k=7, precision=0.05)
    misses = abs(runs.learning_risk - 1.654e-5) > 1.96 * runs.learning_risk_stderr
    assert (misses | runs.learning_risk_unreliable).sum() <= 10
