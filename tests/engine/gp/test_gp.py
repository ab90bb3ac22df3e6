"""Gaussian processes against scikit-learn and the textbook."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, Matern, WhiteKernel

import iclbayes
from iclbayes import InputError, evaluate_references, load_problem, predictive
from tests.support import assert_within_errors

SMOOTHNESS = {"rbf": np.inf, "matern12": 0.5, "matern32": 1.5, "matern52": 2.5}
ENTRIES = [{"kind": "rbf", "length": [0.2, 1], "scale": 2}, {"kind": "matern12", "weight": 3}]
MIXTURE = {"gp": {"dim": 4, "x_range": [0, 1], "noise": 0.1, "kernels": [*ENTRIES, DotProduct()]}}
KERNELS = [4 * RBF(0.2), 4 * RBF(1), Matern(0.5, nu=0.5), DotProduct()]
WEIGHTS = np.array([0.5, 0.5, 3, 1]) / 5


@settings(max_examples=16)
@given(
    kind=st.sampled_from(list(SMOOTHNESS)),
    dim=st.integers(1, 3),
    length=st.sampled_from([1, 2, 7, 12]),
    seed=st.integers(0, 99),
)
def test_one_kernel_matches_scikit_learn(kind, dim, length, seed):
    config = {
        "gp": {"dim": dim, "noise": 0.1, "kernels": {"kind": kind, "length": 0.7, "scale": 2}}
    }
    drawn = load_problem(config).sample(34, length, seed=seed)
    found = predictive(config, drawn["x"], drawn["y"])
    twin = GaussianProcessRegressor(
        4 * Matern(0.7, nu=SMOOTHNESS[kind]) + WhiteKernel(0.01), alpha=0, optimizer=None
    )
    x, y = drawn["x"][-1], drawn["y"][-1]
    expected = iclbayes.sklearn_predictor(twin)(x, y)
    np.testing.assert_allclose(found.mean[-1], expected.mean, atol=1e-10)
    np.testing.assert_allclose(found.variance[-1], expected.variance, rtol=1e-9)
    total = found.log_prob(drawn["y"])[-1].sum()
    assert total == pytest.approx(twin.fit(x, y).log_marginal_likelihood_value_, abs=1e-8)


def test_a_mixture_has_the_textbooks_likelihood_and_posterior():
    problem = load_problem(MIXTURE)
    drawn = problem.sample(1, 9)
    (x,), (y,) = drawn["x"], drawn["y"]

    def by_kernel(k):
        covariances = (each(x[:k]) + 0.01 * np.eye(k) for each in KERNELS)
        return np.array([stats.multivariate_normal.logpdf(y[:k], cov=c) for c in covariances])

    total = predictive(problem, x, y).log_prob(y).sum()
    assert total == pytest.approx(logsumexp(by_kernel(9), b=WEIGHTS), abs=1e-8)
    posterior = softmax(by_kernel(8) + np.log(WEIGHTS))
    np.testing.assert_allclose(problem.beliefs(drawn)["kernel"][0, -1], posterior)
    likeliest = problem.predictors()["likeliest_kernel"](x, y).log_prob(y)[-1]
    assert likeliest == pytest.approx((by_kernel(9) - by_kernel(8))[posterior.argmax()])


def test_bayes_is_calibrated_on_the_samplers_prompts():
    result = evaluate_references({"gp": MIXTURE["gp"] | {"kernels": ENTRIES}}, length=6)
    bayes = result.sel(predictor="bayes")
    assert_within_errors(bayes, "pit_histogram", 0.1)
    np.testing.assert_allclose((bayes.loss - bayes.learning_risk).mean(), 0.01, atol=0.007)
    rival = result.sel(predictor="likeliest_kernel")
    assert rival.mean_excess_log_loss > 4 * rival.mean_excess_log_loss_stderr


def test_a_stored_config_builds_scikit_learns_kernels_but_not_a_users():
    result = evaluate_references(MIXTURE, length=3, prompts=4)
    assert evaluate_references(json.loads(result.config)).identical(result)

    class Mine(RBF):
        pass

    own = evaluate_references({"gp.kernels": [2 * Mine(0.5)]}, length=3, prompts=4)
    with pytest.raises(InputError, match="Mine is a class of your own"):
        evaluate_references(json.loads(own.config))


def test_a_file_holds_scikit_learns_kernels_with_their_numbers(tmp_path):
    kernel = ConstantKernel(1) + ConstantKernel(2) * Matern([0.5], nu=np.inf)
    result = evaluate_references({"gp.kernels": [kernel]}, length=3, prompts=4)
    (tmp_path / "c.json").write_text(result.config)
    assert evaluate_references(tmp_path / "c.json").identical(result)
    assert predictive(tmp_path / "c.json", [[0]], []).variance.item() == pytest.approx(3.05)


def test_a_test_with_other_spreads_has_its_own_bayes():
    tests = {"same": {}, "doubled": {"gp": {"noise": 0.4, "kernels": {"kind": "rbf", "scale": 2}}}}
    result = evaluate_references({"gp.noise": 0.2}, tests=tests, length=4)
    assert result.on_own_prior.values.tolist() == [True, False]
    assert_within_errors(result.sel(test="doubled", predictor="matched"), "mean_pit_histogram", 0.1)


@pytest.mark.parametrize("name", ["gp", "gp-matern", "gp-tnp", "gp-pfn"])
def test_a_preset_prints_as_a_config_that_gives_it_again(name, tmp_path):
    (tmp_path / "c.yaml").write_text(iclbayes.preset_config(name))
    assert load_problem(tmp_path / "c.yaml").settings() == load_problem(name).settings()
    assert len(load_problem(name).prior.kernels) == (1024 if name == "gp-tnp" else 1)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"noise": 0}, "too near singular"),
        ({"noise": 1e-9, "kernels": [RBF(1)]}, "too near singular"),
        ({"x_range": [2, -2]}, "x_range: expected a lower end"),
        ({"kernels": [{"kind": "rbf", "lenght": 1}]}, r"entry \[0\].*did you mean 'length'"),
        ({"kernels": [{"kind": "rbf", "scale": -1}]}, "scale"),
        ({"kernels": [{"length": 1}]}, "kind"),
        ({"kernels": []}, "gives 0 kernels"),
        ({"kernels": [{"sklearn": {"class": "clone"}}]}, "unknown class"),
    ],
)
def test_bad_settings_are_refused(section, message):
    with pytest.raises(InputError, match=message):
        evaluate_references({"gp": section}, prompts=20)
