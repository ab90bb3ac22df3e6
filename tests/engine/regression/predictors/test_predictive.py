"""Bayes's distribution under regression priors, and scikit-learn's regressors."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp
from sklearn.linear_model import BayesianRidge, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import iclbayes
from iclbayes import InputError, InputWarning, Prior, predictive, sklearn_predictor
from tests.engine.regression import naive
from tests.support import random_model


def prior_of(kind, seed, dim, components):
    prior, _ = random_model(seed, dim, components)
    roots = np.random.default_rng(seed).normal(0, 0.4, (components, dim, dim))
    covariances = {"shared": roots[0] @ roots[0].T, "separate": roots @ roots.mT}
    if kind in covariances:
        return replace(prior, sigma_w=None, w_covariance=covariances[kind])
    return replace(prior, sigma_w=0.0, mu=0 * prior.mu) if kind == "pool" else prior


def components_at(prior, x, y, k):
    found = naive.gaussian_process(prior, x[:, : k + 1], y[:, :k])
    means = np.einsum("nbi,ni->nb", found["shifted_w"], x[:, k])
    variances = np.einsum("ni,nbij,nj->nb", x[:, k], found["w_covariance"], x[:, k])
    return found["posterior_weight"], stats.norm(means, (variances + prior.sigma_y**2) ** 0.5)


KINDS = st.sampled_from(["isotropic", "pool", "shared", "separate"])
SIZES = {"seed": st.integers(0, 99), "dim": st.integers(1, 3)}


@settings(max_examples=24)
@given(kind=KINDS, components=st.sampled_from([1, 2, 17, 32]), **SIZES)
def test_the_kernels_equal_their_twin(kind, components, seed, dim):
    prior = prior_of(kind, seed, dim, components)
    x, y, *_ = iclbayes.sample_pretraining(prior, 35, 4, seed=seed)
    found, values = predictive(prior, x, y[:, :-1]), 2 * y[::-1]
    logs, cdf = found.log_prob(values), found.cdf(values)
    for k in range(4):
        weights, normals = components_at(prior, x, y, k)
        at = values[:, [k]]
        np.testing.assert_allclose(logs[:, k], logsumexp(normals.logpdf(at), 1, weights), 1e-9)
        np.testing.assert_allclose(cdf[:, k], (weights * normals.cdf(at)).sum(axis=1), 1e-8)
    posterior = iclbayes.posterior(prior, x, y)
    np.testing.assert_allclose(found.mean, posterior.prediction, atol=1e-10)
    np.testing.assert_allclose(found.variance, posterior.predictive_variance)
    np.testing.assert_allclose(found.cdf(found.quantile(0.3)), 0.3)
    np.testing.assert_allclose(predictive(prior, x[0], y[0]).cdf(values[0]), cdf[0])


@pytest.mark.parametrize(("kind", "components"), [("isotropic", 3), ("separate", 3), ("pool", 300)])
def test_log_densities_sum_to_the_marginal_likelihood(kind, components):
    prior = prior_of(kind, 0, 3, components)
    prior = replace(prior, mu=0 * prior.mu)
    x, y, *_ = iclbayes.sample_pretraining(prior, 2, 12)
    found = predictive(prior, x, y).log_prob(y).sum(axis=1)
    for xs, ys, total in zip(x, y, found, strict=True):
        logs = [
            stats.multivariate_normal.logpdf(
                ys, xs @ w, xs @ c @ xs.T + prior.sigma_y**2 * np.eye(12)
            )
            for w, c in zip(prior.w, naive.covariances(prior)[0], strict=True)
        ]
        assert total == pytest.approx(logsumexp(logs, b=prior.weights), abs=1e-8)


def test_a_component_of_tiny_weight_still_decides_the_far_tail():
    prior = Prior([[0], [0]], [[1], [-1]], sigma_w=0, sigma_mu=0, sigma_y=0.01)
    found = predictive(prior, [[1], [2]], [1]).log_prob([1, -2])[1]
    assert found == pytest.approx(-0.5 * 200**2 + stats.norm.logpdf(0, 0, 0.01))


def test_samples_do_not_depend_on_threads():
    x, y, *_ = iclbayes.sample_pretraining(None, 3000, 32)
    one, other = (predictive(None, x, y, threads=each).sample(seed=3) for each in (1, 3))
    np.testing.assert_array_equal(one, other)
    assert stats.kstest(predictive(None, x, y).cdf(one).ravel(), "uniform").pvalue > 1e-4


def test_a_scikit_learn_regressor_is_refitted_at_each_k():
    x, y, *_ = iclbayes.sample_pretraining(None, 2, 6)
    found = sklearn_predictor(Ridge(2, fit_intercept=False))(x, y)
    np.testing.assert_allclose(found, iclbayes.ridge(penalty=2)(x, y), atol=1e-12)
    spread = sklearn_predictor(make_pipeline(BayesianRidge()))(x, y)
    mean, sigma = BayesianRidge().fit(x[1, :5], y[1, :5]).predict(x[1, 5:], return_std=True)
    assert (spread.mean[1, 5], spread.variance[1, 5]) == pytest.approx((mean[0], sigma[0] ** 2))
    result = iclbayes.evaluate(
        sklearn_predictor(BayesianRidge()), data=(x, y), preset="tetrahedron"
    )
    np.testing.assert_allclose(result.log_loss[0], -spread.log_prob(y).mean(axis=0))


def test_too_few_examples_give_the_mean_and_other_failures_an_error():
    x, y, *_ = iclbayes.sample_pretraining(None, 2, 6)
    with pytest.warns(InputWarning, match="cannot be fitted at k = [12]"):
        found = sklearn_predictor(KNeighborsRegressor(3))(x, y)
    np.testing.assert_allclose(found, iclbayes.nearest_neighbours(3)(x, y))
    with pytest.raises(InputError, match=r"cannot be fitted at k = 1.*alpha"):
        sklearn_predictor(Ridge(-1))(x, y)
