"""The risk of a pool of exact tasks, from confusable pairs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from engine.core.resources import stop_flag
from engine.regression.risk import pairs
from iclbayes import load_config, risk, sweep
from tests.support import RISKS, assert_within_errors


def pool(tasks, **more):
    return {"prior": {"preset": "gaussian-tasks", "components": tasks}, **more}


def uneven_pool(seed, tasks, dim):
    rng = np.random.default_rng(seed)
    prior = {"mu": np.zeros((tasks, dim)), "w": rng.normal(1, 1, (tasks, dim)), "delta": 0}
    prior |= {"weights": rng.uniform(0.1, 1, tasks), "sigma_y": 0.7, "sigma_x": 1.3}
    return {"prior": prior, "task": {"prior": "own"}}


def sampler_at(config, k):
    def runner(work, operations):
        return [each.function(stop_flag()) for each in work]

    config = load_config(config, precision=0.01)
    table = pairs.overlap_table(config, np.unique([k // 3, k]), runner)
    return pairs.PairSampler(config, k, pairs._standard_pool(config), table[-1])


def distances(w):
    return np.tril(np.square(w[:, None] - w).sum(axis=2))


def overlaps(sampler):
    roots, squares = np.sqrt(sampler.config.prior.weights), distances(sampler.w)
    return np.outer(roots, roots) * squares * (1 + squares / 4) ** (-sampler.k / 2)


@given(
    seed=st.integers(0, 999),
    tasks=st.sampled_from([2, 5, 70]),
    dim=st.integers(1, 4),
    k=st.sampled_from([0, 1, 3, 12]),
)
def test_the_kernels_equal_their_twins(seed, tasks, dim, k):
    sampler, rng = sampler_at(uneven_pool(seed, tasks, dim), k), np.random.default_rng(seed)
    weights = sampler.config.prior.weights
    np.testing.assert_allclose(np.sqrt(weights) * sampler.row_sums, overlaps(sampler).sum(axis=1))

    drawn = sampler.draw_pairs(rng, 40, stop_flag())
    x, y = sampler.draw_examples(rng, drawn)
    posterior = softmax(np.log(weights) - np.square(x @ sampler.w.T - y[..., None]).sum(1) / 2, 1)
    twin = [
        np.einsum("na,ab,nb->n", u, distances(sampler.w), u) for u in (posterior, posterior**0.5)
    ]
    found = sampler.variances(drawn, x, y, stop_flag())
    np.testing.assert_allclose(found, twin, rtol=1e-7, atol=1e-12)


def test_pairs_are_drawn_in_proportion_to_their_overlaps():
    sampler = sampler_at(uneven_pool(0, 6, 2), 2)
    first, second = sampler.draw_pairs(np.random.default_rng(0), 100_000, stop_flag())
    counts = np.bincount(6 * first + second, minlength=36).reshape(6, 6)
    shares = overlaps(sampler) / overlaps(sampler).sum() + np.diag(sampler.config.prior.weights)
    assert not counts[shares == 0].any()
    assert stats.chisquare(counts[shares > 0], 50_000 * shares[shares > 0]).pvalue > 1e-4


@pytest.mark.parametrize("k", [0, 1, 2, 6])
def test_it_agrees_with_plain_sampling(k):
    config = uneven_pool(1, 9, 3)
    config["task"] |= {"tau_x": 0.8, "query_tau_x": 2}
    found, plain = (
        sampler_at(config, k).chunk(0, 20_000, stop_flag()),
        risk(config, k=k, prompts=1e6),
    )
    for name, mean, stderr in zip(RISKS, found.mean, found.stderr, strict=True):
        assert_within_errors(plain, name, mean, stderr)


@pytest.mark.parametrize(
    "change",
    [{"label_noise": 0.1}, {"tau_x": 2}, {"query_shift": 1}, {"prior": {"weights": [5, 1, 1, 1]}}],
)
def test_prompts_that_are_not_the_priors_own_keep_their_risk(change):
    config = pool(4, task={"prior": "own", **change}, k=2)
    found, plain = risk(config, precision=0.005), risk(config, prompts=3e6)
    for name in RISKS:
        assert_within_errors(found, name, plain[name].values, plain[f"{name}_stderr"].values)


def test_two_tasks_have_the_risk_that_quadrature_gives():
    """The log odds are N(2g, 4g), where g is a chi-square with k degrees of freedom."""
    prior = {"mu": [[0], [0]], "w": [[1], [-1]], "delta": 0}
    result = risk({"prior": prior, "task": {"prior": "own"}}, k=[8, 40, 200], precision=0.003)
    g, odds = np.linspace(1e-3, 250, 2500)[:, None], np.linspace(-70, 70, 701)
    given_g = np.trapezoid(stats.norm.pdf(odds, 2 * g, 2 * g**0.5) / np.cosh(odds / 2) ** 2, odds)
    exact = [np.trapezoid(stats.chi2.pdf(g[:, 0], k) * given_g, g[:, 0]) for k in result.k.values]
    assert result.precision_reached.all()
    assert_within_errors(result, "learning_risk", exact)


def test_a_large_pool_takes_few_prompts_on_any_threads_and_in_a_sweep():
    config = pool(1024, k=[0, 15], precision=0.02)
    result = risk(config, threads=1)
    assert result.precision_reached.all()
    assert not result.learning_risk_unreliable.any()
    assert result.prompts.sel(k=15) < 10_000  # Plain sampling needs over 9 million.
    assert result.equals(risk(config, threads=3))
    assert result.equals(sweep(config | {"sweep": {"seed": [0]}}).sel(seed=0, drop=True))


def test_its_intervals_cover_95_percent_of_the_time():
    truth = risk(pool(64), k=12, precision=0.002, seed=999)
    runs = sweep(pool(64, k=12, precision=0.03, sweep={"seed": "0..149"}))
    misses = abs(runs.learning_risk - truth.learning_risk) > 1.96 * runs.learning_risk_stderr
    assert (misses | runs.learning_risk_unreliable).mean() < 0.05 + 3.5 * (0.05 * 0.95 / 150) ** 0.5
