"""The best single gradient step."""

import numpy as np
import pytest

import iclbayes
from iclbayes import InputError
from tests.support import assert_within_errors


@pytest.mark.parametrize(("sigma_w", "sigma_x", "sigma_y"), [(1, 1, 0.5), (2, 0.5, 3)])
def test_its_risk_is_the_formulas_and_no_other_step_size_does_better(sigma_w, sigma_x, sigma_y):
    scales = {"sigma_w": sigma_w, "sigma_x": sigma_x, "sigma_y": sigma_y}
    config = {"prior": {"preset": "gaussian", "dim": 5, **scales}, "k": "0..10", "prompts": 20_000}
    result = iclbayes.evaluate_references(config, predictors="one_step").sel(predictor="one_step")
    power, k = (sigma_w * sigma_x) ** 2, result.k.values
    noise = sigma_y**2 / power
    assert_within_errors(result, "learning_risk", power * 5 * (6 + noise) / (k + 6 + noise))

    best = iclbayes.one_step(config)
    others = {str(factor): lambda x, y, f=factor: f * best(x, y) for factor in (0.8, 1, 1.2)}
    risks = iclbayes.evaluate(others, config).mean_learning_risk[:3]
    assert risks.argmin("predictor") == 1


def test_it_runs_only_when_named_and_takes_covariances_that_are_isotropic():
    assert "one_step" not in iclbayes.evaluate_references("gaussian", k=1, prompts=2).predictor
    x, y = iclbayes.sample_pretraining({"prior": {"preset": "gaussian", "dim": 2}}, 3, 4)[:2]
    one, other = (
        iclbayes.one_step({"prior": {"preset": "gaussian", "dim": 2, **spread}})
        for spread in ({"sigma_w": 2}, {"w_covariance": [4, 4]})
    )
    np.testing.assert_allclose(one(x, y), other(x, y))
    np.testing.assert_allclose(one(x[0], y[0, :-1]), one(x, y)[0])


@pytest.mark.parametrize(
    "prior",
    [
        {"preset": "tetrahedron"},
        {"preset": "gaussian-tasks"},
        {"preset": "sparse", "dim": 4},
        {"preset": "gaussian", "sigma_mu": 1},
        {"preset": "gaussian", "dim": 2, "x_covariance": [1, 2]},
    ],
)
def test_other_priors_are_refused(prior):
    with pytest.raises(InputError, match="one_step: needs a prior"):
        iclbayes.evaluate_references({"prior": prior}, predictors="one_step", prompts=2)
