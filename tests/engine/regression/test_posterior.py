"""Posteriors and predictors for given prompts."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from iclbayes import InputError, Prior, posterior
from tests.engine.regression import naive
from tests.support import DATA, random_model

REFERENCE = json.loads((DATA / "posteriors.json").read_text())["cases"]


def prompts(seed, count, length, dim):
    values = np.random.default_rng(seed).normal(0.3, 1.2, (count, length, dim + 1))
    return values[..., :-1], values[..., -1]


@pytest.mark.parametrize("case", REFERENCE)
def test_the_authors_posteriors(case):
    prior = Prior(**case["prior"])
    found = posterior(prior, case["x"], case["y"]).isel(k=-1)
    for name in ("prediction", "posterior_weight", "shifted_mu", "shifted_w"):
        np.testing.assert_allclose(found[name], case[name], rtol=0, atol=1e-10)
    fast = iclbayes.bayes_predictor(prior)(case["x"], case["y"])
    assert fast[-1] == pytest.approx(case["prediction"], abs=1e-10)


@given(
    seed=st.integers(0, 999),
    dim=st.integers(1, 6),
    components=st.sampled_from([1, 2, 5, 19]),
    count=st.sampled_from([1, 3, 37]),
    zeros=st.sets(st.sampled_from(["sigma_mu", "sigma_w"])),
)
def test_every_prefix_equals_the_twin(seed, dim, components, count, zeros):
    prior, task = random_model(seed, dim, components, **dict.fromkeys(zeros, 0))
    x, y = prompts(seed, count, 8, dim)
    found, fast = posterior(prior, x, y, target=task.target), iclbayes.bayes_predictor(prior)(x, y)
    np.testing.assert_allclose(fast, found.prediction, atol=1e-10)
    for k in range(8):
        twin, now = naive.posterior(prior, x[:, : k + 1], y[:, :k]), found.isel(k=k)
        for part in ("mu", "w"):
            twin[f"psi_{part}"] = twin[f"log_c_{part}"][:, [task.target]] - twin[f"log_c_{part}"]
        for name in twin.keys() & now.keys():
            np.testing.assert_allclose(now[name], twin[name], atol=1e-10)


def test_covariances_and_predictive_variance_are_calibrated():
    prior, _ = random_model(3, 2, 3)
    drawn = iclbayes.sample_pretraining(prior, 40_000, 4)
    found = posterior(prior, drawn.x, drawn.y)
    excess = ((drawn.y - found.prediction) ** 2 - found.predictive_variance).values
    assert (abs(excess.mean(axis=0)) < 4 * excess.std(axis=0) / 200).all()
    x = drawn.x[0, :3]
    precision = np.eye(2) / prior.sigma_w**2 + x.T @ x / prior.sigma_y**2
    np.testing.assert_allclose(found.w_covariance[0, 3], np.linalg.inv(precision))
    variance = 1 / (prior.sigma_mu**-2 + 4 / prior.sigma_x**2)
    np.testing.assert_allclose(found.mu_covariance[0, 3], variance * np.eye(2))


@pytest.mark.parametrize("sigma", [1e-8, 1e3])
def test_extreme_spreads_against_120_digits(sigma):
    prior, task = random_model(1, 3, 4, sigma_mu=sigma, sigma_w=sigma)
    x = prompts(0, 1, 7, 3)[0][0]
    for found in (
        posterior(prior, x, x @ task.w).prediction,
        iclbayes.bayes_predictor(prior)(x, x @ task.w),
    ):
        for k in (1, 2, 6):
            exact = naive.exact_losses(
                prior, task, x[:k], np.zeros(k), x[: k + 1].sum(0), k + 1, x[k]
            )
            assert (found[k] - x[k] @ prior.w[task.target]) ** 2 == pytest.approx(exact[1], 1e-8)


def test_baselines_equal_their_twins():
    prior, _ = random_model(0, 3, 4)
    x, y = prompts(1, 5, 12, 3)
    x[0, 1], x[1, 0], x[2, :, 2] = 2 * x[0, 0], 0, 0  # Rank-deficient examples.
    power = prior.weights @ (prior.w**2).sum(axis=1) + 3 * prior.sigma_w**2
    twins = {
        "ridge": naive.ridge(3 * prior.sigma_y**2 / power),
        "least_squares": naive.least_squares,
        "discrete_mmse": naive.bayes(replace(prior, sigma_mu=0, sigma_w=0)),
        "nearest_neighbours": naive.nearest_neighbours,
        "averaging": naive.averaging,
    }
    for name, predictor in iclbayes.baselines(prior).items():
        np.testing.assert_allclose(predictor(x, y), naive.prefixes(twins[name], x, y), atol=1e-9)
    chosen = iclbayes.ridge(penalty=2.5)(x, y)
    np.testing.assert_allclose(chosen, naive.prefixes(naive.ridge(2.5), x, y), atol=1e-9)


@given(seed=st.integers(0, 999), k=st.integers(0, 8))
def test_no_prediction_depends_on_its_own_label_or_anything_later(seed, k):
    prior, _ = random_model(seed, 3, 4)
    (x, y), (other_x, other_y) = prompts(seed, 4, 9, 3), prompts(seed + 1, 4, 9, 3)
    other_x[:, : k + 1], other_y[:, :k] = x[:, : k + 1], y[:, :k]
    for predictor in (iclbayes.bayes_predictor(prior), *iclbayes.baselines(prior).values()):
        before, after = predictor(x, y), predictor(other_x, other_y)
        np.testing.assert_array_equal(before[:, : k + 1], after[:, : k + 1])


def test_arrays_may_be_lists_float32_strided_or_read_only():
    x, y = (array.astype(np.float32) for array in prompts(0, 70, 5, 3))
    plain_x, plain_y = x.astype(float), y.astype(float)
    frozen = plain_x.copy()
    frozen.flags.writeable = False
    for predictor in (iclbayes.bayes_predictor(), lambda *a: posterior(None, *a).prediction):
        expected = predictor(plain_x, plain_y)
        for same in (x, x.tolist(), np.asfortranarray(plain_x), frozen):
            np.testing.assert_array_equal(predictor(same, y[:, :-1]), expected)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[1, 2]], [], r"x: has shape \(1, 2\)"),
        ([[1, 2, 3]], [1, 2], r"y: has shape \(2,\)"),
        ([[1, 2, 3], [1, np.nan, 3]], [1], r"x: entry \[1, 1\] is nan"),
        ([[1, 2, 3], [1, 2, 3]], [np.inf], r"y: entry \[0\] is inf"),
        ([[1, 2, 3], [1]], [1], "rectangular"),
        ([[1j, 2, 3]], [], "real numbers"),
    ],
)
def test_bad_arrays_are_named(x, y, message):
    with pytest.raises(InputError, match=message):
        posterior(None, x, y)


def test_the_scalar_demo_equals_bayes_rule_on_a_grid():
    tokens, centres, weights = (
        np.array([0.3, 1.9, 1.2]),
        np.array([-1.0, 2.0]),
        np.array([0.7, 0.3]),
    )
    demo = iclbayes.scalar_demo(tokens, centres, weights, sigma=0.5, tau=1.5)
    mu = demo.mu.values
    for k in range(4):
        density = np.exp(-((mu[:, None] - centres) ** 2) / (2 * 0.5**2)) @ weights
        density *= np.exp(-((mu[:, None] - tokens[:k]) ** 2).sum(axis=1) / (2 * 1.5**2))
        np.testing.assert_allclose(demo.density[k], density / np.trapezoid(density, mu), rtol=2e-4)


def test_columns_of_very_different_scales(tmp_path):
    prior = Prior([[0, 0, 0]], [[0, 0, 0]], sigma_w=1)
    x, y = [[1e8, 1, 2], [2e8, -1, 1], [-1e8, 2, 0], [3e8, 0, 1], [1e8, 1, 1]], [9, 3, 3, 6]
    np.savetxt(tmp_path / "p.csv", np.c_[x, [*y, np.nan]], header="x1 x2 x3 y")
    found = (
        posterior(prior, x, y).prediction[-1],
        iclbayes.predict(prior, tmp_path / "p.csv").prediction,
    )
    np.testing.assert_allclose(found, 189 / 34, rtol=1e-12)


def test_the_scalar_demo_resolves_narrow_components():
    np.testing.assert_allclose(iclbayes.scalar_demo(sigma=1e-3).density.integrate("mu"), 1, 1e-3)
