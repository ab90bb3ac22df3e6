"""Every prompt distribution, in the kernel, the samplers and `evaluate`."""

import json
from dataclasses import replace

import numpy as np
import pytest

import iclbayes
from iclbayes import InputError, Task, evaluate, load_config, risk
from tests.engine.regression import naive
from tests.support import RISKS, assert_matches_sample, assert_within_errors, random_model

PRIOR, TASK = random_model(7, 2, 3)
OTHER = random_model(8, 2, 5)[0]
DISTRIBUTIONS = {
    "own prior": Task(prior=PRIOR),
    "another prior": Task(prior=OTHER, tau_x=0.8, label_noise=0),
    "zero": replace(TASK, labels="zero"),
    "random": replace(TASK, labels="random", label_noise=0.4),
    "biased": replace(TASK, label_bias=-0.8),
    "shifted": replace(TASK, query_shift=[1.5, -0.5], query_tau_x=0.5),
    "everything": Task(prior=OTHER, labels="random", label_bias=0.5, query_shift=0.7),
}


def twin_losses(task, k, count=30_000):
    rng, tasks = np.random.default_rng(k), task.prior
    if tasks:
        b = rng.choice(tasks.components, count, p=tasks.weights)
        mu, w = rng.normal(tasks.mu[b], tasks.sigma_mu), rng.normal(tasks.w[b], tasks.sigma_w)
        centre = tasks.w[b]
    else:
        mu, w, centre = (np.tile(v, (count, 1)) for v in (task.mu, task.w, PRIOR.w[task.target]))
    x, unrelated = rng.normal(mu, task.tau_x, (2, k, count, 2))
    labelled = {"clean": x, "zero": 0 * x, "random": unrelated}[task.labels]
    y = rng.normal((labelled * w).sum(axis=2) + task.label_bias, task.label_noise)
    query = rng.normal(mu + task.query_shift, task.query_tau_x or task.tau_x)
    guess = naive.posterior(PRIOR, np.vstack([x, query[None]]).swapaxes(0, 1), y.T)["prediction"]
    return [(guess - (query * wanted).sum(axis=1)) ** 2 for wanted in (w, centre)]


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_the_kernel_and_evaluate_agree_with_the_twin(distribution):
    config = {
        "prior": PRIOR,
        "task": DISTRIBUTIONS[distribution],
        "k": [0, 1, 2, 4, 14],
    }  # Steps, then a jump.
    results = risk(config, prompts=200_000), evaluate({}, config, prompts=40_000).isel(predictor=0)
    for k in config["k"]:
        for name, sample in zip(RISKS, twin_losses(DISTRIBUTIONS[distribution], k), strict=True):
            for result in results:
                assert_matches_sample(result.sel(k=k), name, sample)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_a_result_reruns_and_diagnostics_change_no_bits(distribution):
    result = risk(
        {"prior": PRIOR, "task": DISTRIBUTIONS[distribution]},
        k="0..3,50",
        prompts=99,
        diagnostics=True,
    )
    config = json.loads(result.attrs["config"])
    assert risk(config).identical(result)
    assert risk(config, diagnostics=False).learning_risk.equals(result.learning_risk)


@pytest.mark.parametrize("distribution", ["zero", "random", "biased", "shifted"])
@pytest.mark.parametrize("zeros", [[], ["sigma_w"], ["sigma_mu"], ["sigma_mu", "sigma_w"]])
def test_the_limits_hold_under_each_distribution(distribution, zeros):
    config = {
        "prior": replace(PRIOR, **dict.fromkeys(zeros, 0)),
        "task": DISTRIBUTIONS[distribution],
    }
    result = risk(config, k=10**12, prompts=50_000, bounds=True, diagnostics=True).isel(k=0)
    np.testing.assert_allclose(result.posterior_weight, result.limit_weight, atol=1e-5)
    for mode in ("learning", "retrieval"):
        error = 4.5 * result[f"{mode}_risk_stderr"] + 1e-9
        assert abs(result[f"{mode}_risk"] - result[f"{mode}_limit"]) < error


def test_the_tasks_prior_inherits_from_the_predictors():
    own = load_config({"prior": {"sigma_y": 2}, "task": {"prior": "own"}})
    assert own.task.prior is own.prior
    assert own.task.label_noise == 2
    wider = load_config({"prior": {"preset": "octahedron"}, "task": {"prior": {"delta": 1}}})
    assert (wider.task.prior.components, wider.task.prior.sigma_w, wider.prior.sigma_w) == (
        6,
        1,
        0.25,
    )
    gaussian = {"mu": [[0, 0, 0]], "w": [[0, 0, 0]]}
    other = load_config(
        {"prior": {"preset": "random", "components": 9}, "task": {"prior": gaussian}}
    )
    assert other.task.prior.components == 1


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"prior": "own", "w": [1, 0, 0]}, "task.w: contradicts task.prior"),
        ({"prior": "mine"}, "task.prior: expected 'own'"),
        ({"prior": {"preset": "basis", "dim": 4}}, "task.prior: has 4 dimensions"),
        ({"prior": {"weights": [1, 2]}}, "task.prior.weights: has 2 entries"),
        ({"labels": "zeros"}, "did you mean 'zero'"),
        ({"query_shift": [1, 2]}, "task.query_shift: has 2 entries"),
    ],
)
def test_bad_distributions_are_named(task, message):
    with pytest.raises(InputError, match=message):
        load_config({"task": task})


def test_samplers_are_seeded_and_follow_the_assumptions():
    drawn = iclbayes.sample_pretraining(PRIOR, 50_000, 2, seed=(1, 2))
    np.testing.assert_array_equal(
        drawn.y, iclbayes.sample_pretraining(PRIOR, 50_000, 2, seed=(1, 2)).y
    )
    assert (drawn.y != iclbayes.sample_pretraining(PRIOR, 50_000, 2, seed=(1, 2, 0)).y).all()
    for noise, sigma in (
        (drawn.mu - PRIOR.mu[drawn.component], PRIOR.sigma_mu),
        (drawn.w - PRIOR.w[drawn.component], PRIOR.sigma_w),
        (drawn.x - drawn.mu[:, None], PRIOR.sigma_x),
        (drawn.y - drawn.learning_target, PRIOR.sigma_y),
    ):
        assert abs(np.mean((noise / sigma) ** 2) - 1) < 4 * (2 / noise.size) ** 0.5
    test = iclbayes.sample_prompts({"prior": PRIOR, "task": TASK}, 3, 4)
    np.testing.assert_allclose(test.y, test.x @ TASK.w)
    np.testing.assert_allclose(test.retrieval_target, test.x @ PRIOR.w[TASK.target])


def test_on_its_own_prior_a_predictors_excess_risk_is_its_gap_to_bayes():
    config = {"prior": PRIOR, "task": {"prior": "own"}}
    result = evaluate(iclbayes.baselines(PRIOR), config, k="0,1,5,9", prompts=40_000)
    tame = result.drop_sel(predictor="least_squares")
    assert_within_errors(
        tame, "learning_excess", tame.bayes_gap.values, tame.bayes_gap_stderr.values
    )
    assert (result.bayes_gap.drop_sel(predictor="bayes").sel(k=5) > 0).all()
    assert not result.bayes_gap.sel(predictor="bayes").any()


def test_predictors_get_the_same_prompts_in_bounded_batches():
    sizes = []

    def vandal(x, y):
        sizes.append(x.size)
        x[:], y[:] = 0, 0
        return y

    result = evaluate({"vandal": vandal, "twin": iclbayes.bayes_predictor()}, prompts=5000)
    assert not result.bayes_gap.sel(predictor="twin").any()
    assert 5000 <= sum(sizes) / (128 * 3) < 6000  # The rest checks that it is causal.
    assert max(sizes) < 2**19


@pytest.mark.parametrize(
    ("predictors", "message"),
    [
        ({"a": lambda x, y: y[:, -1]}, "'a': returned shape"),
        ({"a": lambda x, y: y * np.nan}, "'a': returned NaN"),
        ({"bayes": lambda x, y: y}, "is taken"),
        ([len], "names and callables"),
    ],
)
def test_bad_predictors_are_named(predictors, message):
    with pytest.raises(InputError, match=message):
        evaluate(predictors, k="0..3", prompts=10)


def test_evaluate_flags_what_rare_prompts_carry():
    result = evaluate({}, delta=0, k=[0, 30, 127], prompts=8000)
    assert result.retrieval_risk_unreliable.values.tolist() == [[False, True, True]]
