"""The Monte Carlo engine against its twins, the reference values and the exact limits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.core.moments import Moments, combine
from engine.simd.lanes import LANES
from iclbayes import load_config, risk, sweep
from tests.engine.regression import naive
from tests.engine.regression.risk.reference_risks import CASES
from tests.engine.simd.probes import Stream
from tests.support import RISKS, assert_matches_sample, assert_within_errors, random_model


@pytest.mark.parametrize("case", CASES)
def test_reference_risks(case):
    config, rows = CASES[case]
    table = np.array(rows)
    result = risk(config, k=table[:, 0], prompts=300_000)
    assert_within_errors(result, "learning_risk", table[:, 1], table[:, 2])
    trusted = table[:, 0] < (31 if case.endswith("delta 0") else np.inf)
    assert_within_errors(result.isel(k=trusted), "retrieval_risk", *table[trusted, 3:].T)


@given(
    seed=st.integers(0, 2**64 - 1),
    dim=st.integers(1, 9),
    components=st.sampled_from([1, 2, 3, 4, 7, 16, 17, 50]),
    label_noise=st.sampled_from([0, 0.7]),
    zeros=st.sets(st.sampled_from(["sigma_mu", "sigma_w"])),
    prompts=st.integers(2, 3 * LANES),
)
def test_stepping_equals_the_twin_on_the_same_draws(
    seed, dim, components, label_noise, zeros, prompts
):
    prior, task = random_model(seed, dim, components, label_noise, **dict.fromkeys(zeros, 0))
    ks, width = [0, 1, 2, 5, 6, 9], dim + (label_noise > 0)
    result = risk(
        {"prior": prior, "task": task}, k=ks, prompts=prompts, seed=seed, diagnostics=True
    )
    normals = Stream(seed).normals(3 * 10 * width).reshape(3, 10, width, LANES)
    normals = normals.transpose(0, 3, 1, 2).reshape(-1, 10, width)[:prompts]
    for k in ks:
        twin = naive.quantities(prior, task, *naive.prompts_from(task, normals[:, : k + 1]))
        for name, sample in twin.items():
            stderr = sample.std(axis=0, ddof=1) / prompts**0.5
            for variable, expected in ((name, sample.mean(axis=0)), (f"{name}_stderr", stderr)):
                np.testing.assert_allclose(result[variable].sel(k=k), expected, 1e-8, 1e-11)


@pytest.mark.parametrize(("dim", "components", "noise"), [(1, 2, 0.5), (2, 5, 0), (4, 3, 0.8)])
@pytest.mark.slow
def test_jumping_agrees_with_the_twin(dim, components, noise):
    prior, task = random_model(dim, dim, components, noise)
    ks = [dim + 2, 2 * dim + 6, 24]
    result = risk({"prior": prior, "task": task}, k=ks, prompts=200_000, diagnostics=True)
    normals = np.random.default_rng(0).standard_normal((20_000, 25, dim + 1))
    for k in ks:
        twin = naive.quantities(prior, task, *naive.prompts_from(task, normals[:, : k + 1]))
        for name, sample in twin.items():
            assert_matches_sample(result.sel(k=k), name, sample)


@pytest.mark.parametrize("label_noise", [0, 0.5])
def test_stepping_and_jumping_agree(label_noise):
    config = {"task": {"label_noise": label_noise}, "prompts": 200_000, "diagnostics": True}
    jumped = risk(config, k=[5, 11, 12, 40], seed=1)
    stepped = risk(config, k="0..40").sel(k=jumped.k)
    for name in (name for name in jumped if f"{name}_stderr" in jumped):
        assert_within_errors(jumped, name, stepped[name].values, stepped[f"{name}_stderr"].values)


def replay(task, ks):
    """The kernel's first block of prompts: at each k, its rows, noises, input sum and query."""
    stream, dim, noisy = Stream(), len(task.mu), task.label_noise > 0
    rows, noises, total, seen = [], [], 0, 0

    def mean(count):
        normals = stream.normals(dim + noisy)
        rows.append(count**0.5 * task.mu + task.tau_x * normals[:dim].T)
        noises.append(task.label_noise * normals[-1])
        return count**0.5 * rows[-1]

    for k in ks:
        if k - seen > dim + 1:
            for column in range(dim):
                pivot = stream.chi_squares(1, k - seen - 1 - column) ** 0.5
                below = stream.normals(dim - 1 - column)
                rows.append(task.tau_x * np.vstack([np.zeros((column, LANES)), pivot, below]).T)
                noises.append(task.label_noise * stream.normals(1)[0] if noisy else 0 * pivot[0])
            total = total + mean(k - seen)
        else:
            total = total + sum(mean(1) for _ in range(k - seen))
        total, seen = total + mean(1), k + 1
        yield np.stack(rows, 1)[:, :-1], np.stack(noises, 1)[:, :-1], total, rows[-1]


@pytest.mark.parametrize("ks", [[1, 2, 3, 4, 10**12 - 1, 10**12], [10**12], [50, 10**6]])
@pytest.mark.parametrize("label_noise", [0, 0.5])
@pytest.mark.parametrize("sigma", [0, 1e-8, 1e-3, 1, 1e3, 1e6])
@pytest.mark.parametrize("components", [1, 3])
def test_rounding_error_against_120_digits(components, sigma, label_noise, ks):
    prior, task = random_model(5, 3, components, label_noise, sigma_mu=sigma, sigma_w=sigma)
    result = risk({"prior": prior, "task": task}, k=ks, prompts=2)
    for k, (rows, noises, total, query) in zip(ks, replay(task, ks), strict=True):
        exact = [
            naive.exact_losses(prior, task, rows[i], noises[i], total[i], k + 1, query[i])
            for i in range(2)
        ]
        found = [result[name].sel(k=k) for name in RISKS]
        np.testing.assert_allclose(found, np.mean(exact, axis=0), rtol=1e-8, atol=1e-100)


def test_a_long_stepped_path_keeps_its_digits():
    prior, task = random_model(2, 2, 2, sigma_w=1e3)
    result = risk({"prior": prior, "task": task}, k="0..20000", prompts=2)
    x = task.mu + task.tau_x * Stream().normals(2 * 20_001).reshape(-1, 2, LANES).transpose(2, 0, 1)
    exact = [
        naive.exact_losses(prior, task, p[:-1], np.zeros(20_000), p.sum(0), 20_001, p[-1])
        for p in x[:2]
    ]
    np.testing.assert_allclose([result[name][-1] for name in RISKS], np.mean(exact, 0), rtol=1e-10)


@given(
    spreads=st.tuples(*[st.sampled_from([0, 1e-300, 1e-9, 1, 1e6])] * 3),
    scales=st.tuples(*[st.sampled_from([1e-6, 1, 1e6])] * 3),
)
def test_nothing_is_nan_at_the_limits(spreads, scales):
    sigmas = dict(
        zip(["sigma_mu", "sigma_w", "sigma_x", "sigma_y"], spreads[:2] + scales[:2], strict=True)
    )
    prior, task = random_model(0, 3, 5, spreads[2], **sigmas)
    config = {"prior": prior, "task": replace(task, tau_x=scales[2])}
    result = risk(config, k="0..5,1e6,1e12", prompts=64, diagnostics=True)
    assert all(np.isfinite(variable).all() for variable in result.values())


@pytest.mark.parametrize(
    ("delta", "weights", "scaled_learning_risk"),
    [
        (1 / 16, [1, 0, 0, 0], 0.233021),
        (1 / 4, [0.997140, 0.002826, 2.590e-5, 8.011e-6], 0.229395),
        (1, [0.737809, 0.170241, 0.052669, 0.039281], 0.111791),
    ],
)
def test_exact_limits(delta, weights, scaled_learning_risk):
    result = risk(delta=delta, k=10**12, prompts=400_000, diagnostics=True).isel(k=0)
    np.testing.assert_allclose(result.posterior_weight, weights, rtol=2e-4, atol=1e-9)
    assert_within_errors(result, "retrieval_risk", 0.254663)
    assert_within_errors(result, "learning_risk", scaled_learning_risk / (1e12 * delta) ** 2)


def test_limits_with_label_noise_and_with_fixed_centres():
    noisy = risk({"task": {"label_noise": 0.5}}, k=10**9, prompts=400_000)
    assert_within_errors(noisy, "learning_risk", 3 * 0.25 / 1e9)
    assert_within_errors(noisy, "retrieval_risk", 0.254663)
    fixed = risk(delta=0, k=10**9, prompts=400_000)
    assert_within_errors(fixed, "learning_risk", 0.254663)
    assert fixed.retrieval_risk == 0


def test_early_ascent_starts_at_its_quadrature_value():
    result = risk({"prior": {"preset": "early-ascent", "dim": 1}}, k=0)
    assert_within_errors(result, "learning_risk", 7.198852)


@pytest.mark.slow
def test_intervals_cover_95_percent_of_the_time():
    ks, seeds = [0, 3, 10, 31, 127, 10**6], 400
    truth = risk(k=ks, prompts=5_000_000, seed=seeds)
    runs = [risk(k=ks, prompts=30_000, seed=seed, threads=1) for seed in range(seeds)]
    for name in RISKS:
        errors = [
            abs(run[name].values - truth[name].values) / run[f"{name}_stderr"].values
            for run in runs
        ]
        coverage = (np.array(errors) < 1.96).mean(axis=0)
        assert (abs(coverage - 0.95) < 3.5 * (0.95 * 0.05 / seeds) ** 0.5).all()


def test_risks_that_rare_prompts_carry_are_flagged():
    for seed in range(20):
        result = risk(delta=0, k=[0, 3, 31, 127, 10**6], prompts=10_000, seed=seed)
        assert result.retrieval_risk_unreliable.values.tolist() == [False] * 2 + [True] * 3
        assert not result.learning_risk_unreliable.any()
    assert not risk(prompts=200_000).retrieval_risk_unreliable.any()


def test_bits_do_not_depend_on_threads_or_diagnostics():
    config = {"k": "0..40,1e9", "prompts": 70_001}
    one = risk(config, threads=1)
    assert one.identical(risk(config, threads=2))
    assert one.identical(risk(config, threads=7))
    assert one.retrieval_risk.equals(risk(config, diagnostics=True).retrieval_risk)
    assert not one.retrieval_risk.equals(risk(config, seed=1).retrieval_risk)


@pytest.mark.parametrize("sizes", [{"dim": 256}, {"components": 65_536}])
def test_the_stated_sizes_run(sizes):
    config = load_config({"prior": {"preset": "random", **sizes}}, k=[0, 10**12], prompts=64)
    result = risk(config)
    assert result.learning_risk[0] > 1e-3 > 1e-15 > result.learning_risk[1] > 0


@given(parts=st.integers(1, 40), level=st.integers(0, 4))
def test_moments_merge_exactly_and_in_aligned_runs(parts, level):
    sample = 1e9 + np.random.default_rng(parts).standard_normal((parts, 5, 2))
    leaves, run = [Moments.of(part) for part in sample], 2**level
    whole = combine(leaves)
    np.testing.assert_allclose(whole.scatter, Moments.of(sample.reshape(-1, 2)).scatter, rtol=1e-6)
    split = combine(combine(leaves[start : start + run]) for start in range(0, parts, run))
    np.testing.assert_equal(tuple(split), tuple(whole))


def test_rare_prompts_that_have_not_turned_up_are_flagged_too():
    results = sweep(
        {"k": [40, 400], "prompts": 10_000, "prior": {"delta": 1e-4}, "sweep": {"seed": "0..19"}}
    )
    assert (results.retrieval_risk_unreliable == [True, False]).all()
    assert not results.learning_risk_unreliable.any()
