"""Our distributions against quadrature, and every kind of distribution in `evaluate`."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import distributions

from iclbayes import GaussianMixture, Histogram, InputError, InputWarning, evaluate, predictive
from tests.support import assert_matches_sample, assert_within_errors

OWN = {"task": {"prior": "own"}}
SIZES = {"k": [0, 3], "prompts": 2000}


def random_distribution(kind, size, seed):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.ones(size), (2, 3))
    if kind is Histogram:
        return Histogram(np.cumsum(rng.uniform(0.3, 1, size + 1)) - 3, shares)
    return GaussianMixture(
        shares, rng.normal(0, 2, shares.shape), rng.uniform(0.3, 2, shares.shape)
    )


@settings(max_examples=12)
@given(
    st.sampled_from([GaussianMixture, Histogram]), st.sampled_from([2, 3, 11]), st.integers(0, 99)
)
def test_every_method_agrees_with_the_density(kind, size, seed):
    found = random_distribution(kind, size, seed)
    grid, step = np.linspace(-20, 20, 40_000, retstep=True)
    grid = grid[:, None, None]
    mass = np.exp(found.log_prob(grid)) * step
    np.testing.assert_allclose(found.cdf(grid), mass.cumsum(axis=0), atol=3e-3)
    np.testing.assert_allclose(found.mean, (mass * grid).sum(axis=0), atol=1e-2)
    np.testing.assert_allclose(found.variance, (mass * (grid - found.mean) ** 2).sum(0), rtol=1e-2)
    levels = np.array([0, 1e-9, 0.3, 0.999, 1])[:, None, None] * np.ones(found.shape)
    np.testing.assert_allclose(found.cdf(found.quantile(levels)), levels, rtol=1e-6)
    assert stats.kstest(found.cdf(found.sample(500, seed=seed)).ravel(), "uniform").pvalue > 1e-5

    exact = np.square(found.cdf(grid) - (grid > 0.4)).sum(axis=0) * step
    rng = np.random.default_rng(seed)
    scores = np.array([found._crps(np.full(found.shape, 0.4), rng) for _ in range(200)])
    assert (abs(scores.mean(axis=0) - exact) < 5 * stats.sem(scores) + 1e-3).all()


def test_an_end_bins_median_is_its_width():
    found = Histogram([0, 2, 3, 3.5], [0.2, 0.5, 0.3])
    np.testing.assert_allclose(found.cdf([0, 3.5]), [0.1, 0.85])
    assert found.log_prob(2.5) == pytest.approx(np.log(0.5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GaussianMixture([2, 1], 0, 1), "sum to 1"),
        (lambda: GaussianMixture([1], [0, 1], 1), "sum to 1"),
        (lambda: GaussianMixture([1], 0, 0), "positive"),
        (lambda: GaussianMixture([0.5, 0.5], [1, 2, 3], 1), "do not broadcast"),
        (lambda: Histogram([0, 2, 1], [0.5, 0.5]), "increasing"),
        (lambda: Histogram([0, 1, 2, 3], [0.5, 0.5]), "expected 3 borders"),
        (lambda: Histogram([0, 1, 2], [[0.5, 0.5]] * 3).quantile([0.1, 0.9]), "broadcasts"),
        (lambda: Histogram([0, 1, 2], [0.5, 0.5]).quantile(95), "from 0 to 1"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_every_library_gives_the_same_scores():
    seen = {}

    def with_scipy(x, y):
        seen.setdefault("errors", (y - x[..., 0])[:, SIZES["k"]])
        return stats.norm(x[..., 0], 1.5)

    predictors = {
        "scipy": with_scipy,
        "torch": lambda x, y: distributions.Normal(torch.tensor(x[..., 0]), 1.5),
        "student": lambda x, y: distributions.StudentT(1e7, torch.tensor(x[..., 0]), 1.5),
        "ours": lambda x, y: GaussianMixture([1], x[..., :1], 1.5),
        "point": lambda x, y: x[..., 0],
    }
    state = torch.get_rng_state()
    result = evaluate(predictors, OWN, **SIZES)
    assert torch.get_rng_state().equal(state)
    z = seen["errors"] / 1.5
    crps = 1.5 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    counts = [np.histogram(stats.norm.cdf(each), 10, (0, 1))[0] for each in z.T]
    for name in ("scipy", "torch", "student", "ours"):
        own = result.sel(predictor=name)
        np.testing.assert_allclose(own.log_loss, np.log(1.5) - stats.norm.logpdf(z).mean(0), 1e-5)
        np.testing.assert_allclose(own.coverage.sel(level=0.9), (abs(z) < 1.644854).mean(axis=0))
        np.testing.assert_allclose(own.pit_histogram.T, np.divide(counts, len(z)))
        np.testing.assert_allclose(own.loss, result.loss.sel(predictor="point"))
        assert_matches_sample(own, "crps", crps)
        if name != "student":
            np.testing.assert_allclose(own.crps, crps.mean(axis=0))
    point = result.sel(predictor="point")
    assert all(point[name].isnull().all() for name in ("log_loss", "excess_log_loss", "coverage"))
    assert "log_loss" not in evaluate(predictors["point"], OWN, k=1, prompts=9)


@pytest.mark.parametrize("task", [{}, {"query_tau_x": 2}])
def test_on_its_own_prior_bayes_is_calibrated_and_a_floor(task):
    prior = {"preset": "gaussian-tasks", "dim": 2, "components": 12, "sigma_w": 0.1}
    config = {"prior": prior, "task": {"prior": "own", **task}}

    def one_gaussian(x, y):
        exact = predictive(config, x, y)
        return stats.norm(exact.mean, exact.variance**0.5)

    result = evaluate(one_gaussian, config, k=[0, 1, 4], prompts=6000)
    bayes = result.sel(predictor="bayes")
    assert_within_errors(bayes, "pit_histogram", 0.1)
    assert_within_errors(bayes, "mean_coverage", bayes.level.values)
    model = result.sel(predictor="model")
    assert model.mean_excess_log_loss > 5 * model.mean_excess_log_loss_stderr
    assert result.on_own_prior


def test_each_test_says_whether_bayes_is_a_floor():
    tests = {"fixed": {}, "own": OWN, "noisier": {"task": {"prior": "own", "label_noise": 3}}}
    result = evaluate(lambda x, y: stats.norm(), tests=tests, **SIZES)
    assert result.on_own_prior.values.tolist() == [False, True, False]
    assert_within_errors(result.sel(test="noisier", predictor="matched"), "mean_pit_histogram", 0.1)


def test_a_label_outside_the_support_has_an_infinite_loss():
    narrow = {"scipy": stats.uniform(-1, 2), "torch": distributions.Uniform(-1.0, 1.0)}
    result = evaluate({n: lambda x, y, d=d: d for n, d in narrow.items()}, OWN, **SIZES)
    assert (result.excess_log_loss.sel(predictor=list(narrow)) == np.inf).all()
    np.testing.assert_allclose(*result.pit_histogram.sel(predictor=list(narrow)))


@pytest.mark.filterwarnings("ignore:.*torch gives no CDF")
def test_torchs_mixtures_and_transforms_are_scored():
    def mixture(kind):
        weights = distributions.Categorical(torch.tensor([0.2, 0.8]))
        return lambda x, y: distributions.MixtureSameFamily(
            weights, kind(torch.zeros(*y.shape, 2), 1)
        )

    predictors = {
        "normals": (mixture(distributions.Normal), stats.norm()),
        "laplaces": (mixture(distributions.Laplace), stats.laplace()),
        "gumbel": (lambda x, y: distributions.Gumbel(0.0, 0.5), stats.gumbel_r(0, 0.5)),
    }
    for own, twin in predictors.values():
        result = evaluate({"own": own, "twin": lambda x, y, d=twin: d}, OWN, k=1, prompts=300)
        np.testing.assert_allclose(*result.log_loss[:2], rtol=1e-5)
        np.testing.assert_allclose(*result.coverage[:2], atol=0.03)


def test_a_spread_that_reads_the_label_is_a_leak():
    with pytest.warns(InputWarning, match="not causal"):
        evaluate(lambda x, y: stats.norm(0 * y, abs(y) + 0.1), OWN, k=2, prompts=20)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda y: stats.cauchy(0 * y), "not finite"),
        (lambda y: stats.norm(0 * y, 0), "not finite"),
        (lambda y: stats.t(3, 0 * y, -1), "not finite"),
        (lambda y: stats.norm(0 * y[0]), r"returned shape \(3,\)"),
        (lambda y: stats.poisson(1), "no density"),
        (lambda y: stats.norm, "give its parameters"),
        (
            lambda y: distributions.Independent(distributions.Normal(torch.zeros(3, 3), 1), 1),
            "joint",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_unusable_distribution_is_refused(answer, message):
    with pytest.raises(InputError, match=message):
        evaluate(lambda x, y: answer(y), k=2, prompts=3)
