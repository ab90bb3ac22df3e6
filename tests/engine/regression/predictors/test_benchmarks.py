"""The settings of Garg et al. and Raventos et al., and the values that their programs give."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from engine.regression.prompts.shifts import NOT_GAUSSIAN, SHIFTS, examples_and_queries
from iclbayes import InputError, Prior, evaluate, load_config, load_prior, risk, sample_prompts
from tests.engine.regression import naive
from tests.support import ROOT, assert_within_errors, run

GARG, RAVENTOS = (
    json.loads((ROOT / f"tests/data/{n}.json").read_text()) for n in ("garg", "raventos")
)
X, Y = np.array(GARG["x"]), np.array(GARG["y"])


def gaussian(dim=4, **task):
    return {"prior": {"preset": "gaussian", "dim": dim}, "task": task}


def test_the_baselines_match_gargs_program():
    for name in ("least_squares", "nearest_neighbours", "averaging"):
        found = getattr(iclbayes, name)()(X, Y)
        np.testing.assert_allclose(found, GARG["baselines"][name], atol=1e-6)
    for alpha, expected in GARG["baselines"]["lasso"].items():
        np.testing.assert_allclose(iclbayes.lasso(alpha)(X, Y), expected, atol=1e-4)


def test_ridge_and_dmmse_match_raventos_program():
    (case,) = RAVENTOS["cases"]
    centres = {"mu": np.zeros_like(case["pool"]), "w": case["pool"]}
    preset = load_config("gaussian-tasks").settings()["prior"]
    prior = load_prior({"prior": {**preset, **centres, "weights": None}})
    for predictor, name in ((iclbayes.ridge, "ridge"), (iclbayes.discrete_mmse, "dmmse")):
        np.testing.assert_allclose(predictor(prior)(case["x"], case["y"]), case[name], atol=1e-5)


@pytest.mark.parametrize(("rate", "steps"), [(0.01, 100), (0.3, 7), (1, 1), (2, 5)])
def test_gradient_descent_matches_its_loop(rate, steps):
    expected = naive.prefixes(naive.gradient_descent(rate, steps), X, Y)
    np.testing.assert_allclose(iclbayes.gradient_descent(rate, steps)(X, Y), expected, 1e-9, 1e-12)


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(10, 300), st.sampled_from([1e-3, 0.5]))
def test_the_pool_kernel_matches_the_twin(seed, dim, components, sigma_y):
    rng = np.random.default_rng(seed)
    w, weights = rng.normal(size=(components, dim)), rng.uniform(0.01, 1, components)
    prior = Prior(np.ones_like(w), w, weights, 0.3, 0, sigma_y=sigma_y)
    x, y = rng.normal(size=(35, 9, dim)), rng.normal(size=(35, 9))
    found = iclbayes.bayes_predictor(prior)(x, y)
    for k in range(9):
        expected = naive.posterior(prior, x[:, : k + 1], y[:, :k])["prediction"]
        np.testing.assert_allclose(found[:, k], expected, atol=1e-7)


def test_sparse_bayes_averages_over_the_supports():
    prior = load_prior({"prior": {"preset": "sparse", "dim": 5, "sparsity": 2, "sigma_y": 0.1}})
    masks = [np.isin(range(5), support) for support in itertools.combinations(range(5), 2)]
    np.testing.assert_array_equal(prior.w_covariance, [np.diag(mask) for mask in masks])
    x, y, *_ = iclbayes.sample_pretraining(prior, 40, 5)
    expected = naive.gaussian_process(prior, x, y[:, :-1])["prediction"]
    np.testing.assert_allclose(iclbayes.bayes_predictor(prior)(x, y)[:, -1], expected, atol=1e-9)


def test_sparse_bayes_needs_one_example_more_than_the_sparsity():
    result = risk("sparse", k="0..7", prompts=2000)
    assert_within_errors(result.sel(k=0), "learning_risk", 3)
    assert result.learning_risk.sel(k=3) > 1
    assert result.learning_risk.sel(k=7) < 1e-10
    # One prompt in a billion fits a wrong support at k = 5, and those make up the risk.
    assert result.learning_risk_unreliable.sel(k=[3, 5]).values.tolist() == [False, True]
    assert len(result.config) < 1000
    assert risk(json.loads(result.config)).identical(result)


@pytest.mark.parametrize("preset", ["gaussian", "sparse"])
@pytest.mark.parametrize("sigma_y", [None, 2])
def test_w_has_variance_1_whatever_the_noise(preset, sigma_y):
    prior = load_prior({"prior": {"preset": preset, "sigma_y": sigma_y}})
    assert (prior.dim, prior.sigma_mu, prior.sigma_y) == (20, 0, sigma_y or 1e-6)
    assert np.abs(prior.w_roots).max() == 1
    assert not prior.mu.any()


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ({}, [4, 3, 2]),
        ({"shift": "scaled-x", "scale": 3}, [36, 27, 18]),
        ({"shift": "Scaled w"}, [16, 12, 8]),
        ({"shift": "half_subspace"}, [4, 2, 0]),
        ({"shift": "orthogonal"}, [4, 4, 4]),
        ({"shift": "overlapping"}, [4, 0, 0]),
    ],
)
def test_gaussian_risks_have_their_closed_forms(task, expected):
    config = {**gaussian(**task), "k": [0, 1, 2], "prompts": 20_000}
    results = [evaluate({}, config).squeeze()]
    if task.get("shift") not in NOT_GAUSSIAN:
        results.append(risk(config))
    for result in results:
        assert (
            abs(result.learning_risk - expected) < 4.5 * result.learning_risk_stderr + 1e-6
        ).all()


def test_the_noisy_shift_gives_the_risk_of_least_squares():
    result = risk(gaussian(shift="noisy"), k=20, precision=0.002)
    assert_within_errors(result, "learning_risk", 4 / (20 - 4 - 1))


@pytest.mark.parametrize("shift", SHIFTS)
def test_every_shift_reruns_and_risk_takes_the_gaussian_ones(shift):
    result = evaluate({}, gaussian(shift=shift), k="0..5", prompts=50)
    assert evaluate({}, json.loads(result.config)).identical(result)
    if shift in NOT_GAUSSIAN:
        with pytest.raises(InputError, match="not Gaussian"):
            risk(json.loads(result.config))
    else:
        assert shift in risk(json.loads(result.config)).config


def test_the_shifts_match_gargs_program():
    for name, expected in GARG["covariance_eigenvalues_d20"].items():
        first, second = (load_config(gaussian(20, shift=name, shift_seed=s)).task for s in (0, 1))
        values = np.linalg.eigvalsh(first.x_covariance)
        np.testing.assert_allclose(values, np.sort(expected), atol=1e-5)
        assert np.abs(first.x_covariance - second.x_covariance).max() > 0.1
    queries = examples_and_queries("orthogonal", X, None)[1]
    np.testing.assert_allclose(
        queries, GARG["shifts"]["orthogonal_train_test"]["queries"], atol=1e-5
    )


@pytest.mark.parametrize("shift", ["random-quadrants", "opposite-quadrants"])
def test_examples_share_a_quadrant(shift):
    drawn = sample_prompts(gaussian(shift=shift), 4000, 5)
    signs = np.sign(drawn.x)
    assert (signs == signs[:, :1]).all()
    assert abs(signs[:, 0].mean()) < 4.5 / signs[:, 0].size ** 0.5
    agreement = (np.sign(drawn.query) * signs).mean()
    assert agreement == -1 if "opposite" in shift else abs(agreement) < 4.5 / signs.size**0.5
    np.testing.assert_allclose(drawn.y, np.einsum("nkd,nd->nk", drawn.x, drawn.w), atol=1e-5)


def test_an_overlapping_query_is_a_uniform_choice_of_the_examples():
    drawn = sample_prompts(gaussian(shift="overlapping"), 3000, 4)
    shares = (drawn.query[:, 3, None, 0] == drawn.x[:, :, 0]).mean(axis=0)
    np.testing.assert_allclose(shares, [1 / 3] * 3 + [0], atol=4.5 * (2 / 9 / 3000) ** 0.5)


def test_new_tasks_keep_the_pools_dimension_and_noise():
    pool = {"preset": "gaussian-tasks", "dim": 5, "components": 4}
    config = load_config({"prior": pool, "task.prior": {"preset": "gaussian"}})
    tasks = config.task.prior
    assert (tasks.dim, tasks.sigma_w, config.task.label_noise, tasks.components) == (5, 1, 0.5, 1)
    ridge = iclbayes.ridge(penalty=0.25)
    result = evaluate({"default": iclbayes.ridge(), "theirs": ridge}, config, prompts=500)
    assert result.pairwise_gap.sel(predictor="default", other="theirs").max() == 0
    assert evaluate({}, json.loads(result.config)).config == result.config
    larger = load_prior({"prior": {**pool, "components": 9}})
    np.testing.assert_array_equal(larger.w[:4], config.prior.w)


@pytest.mark.parametrize("preset", ["gaussian", "sparse", "gaussian-tasks"])
def test_training_keeps_the_presets_spreads(preset):
    trained_on = iclbayes.load_problem({"prior.preset": preset, "network.layers": 1})
    assert trained_on.settings()["prior"].keys() == load_config(preset).settings()["prior"].keys()
    assert (trained_on.prior.sigma_mu, trained_on.prior.w_variance) == (
        0,
        load_prior(preset).w_variance,
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (gaussian(shift="noisy", label_noise=2), "label_noise: contradicts the shift noisy"),
        (gaussian(shift="skewed", tau_x=2), "tau_x: contradicts"),
        (gaussian(shift="orthogonal", query_shift=1), "query_shift: contradicts"),
        (gaussian(scale=2), "scale: applies only"),
        (gaussian(shift="skewd"), "did you mean 'skewed'"),
        ({"task.shift": "scaled-w"}, "needs task.prior"),
        ({"prior": {"preset": "sparse", "delta": 1}}, "would replace the covariances"),
        ({"prior": {"preset": "sparse", "sparsity": 21}}, "at most dim"),
        ({"prior": {"preset": "sparse", "dim": 100, "sparsity": 9}}, "the limit is"),
        ({"prior": {"preset": "gaussian", "sparsity": 2}}, "it is for: sparse"),
    ],
)
def test_settings_that_would_be_lost_are_refused(config, message):
    with pytest.raises(InputError, match=message):
        load_config(config)


def test_the_command_scores_the_references(tmp_path):
    flags = (
        "--predictors",
        "ridge,gradient-descent",
        "--shift",
        "skewed",
        "--prompts",
        40,
        "--k",
        "0..3",
    )
    process = run("evaluate", "--preset", "gaussian", *flags, "-o", tmp_path / "out.nc")
    assert process.returncode == 0, process.stderr
    predictors = {"ridge": iclbayes.ridge(), "gradient_descent": iclbayes.gradient_descent()}
    expected = evaluate(predictors, gaussian(20, shift="skewed"), k="0..3", prompts=40)
    assert iclbayes.load_result(tmp_path / "out.nc").equals(expected)
    assert iclbayes.evaluate_references("gaussian-tasks", k=0).prompts.item() == 10_000
    with pytest.raises(InputError, match="shift: does not apply"):
        iclbayes.evaluate_references("published", shift="skewed")


def test_a_small_alpha_reaches_the_lassos_minimum():
    x, y, *_ = iclbayes.sample_prompts("sparse", 20, 2)
    best = np.abs(x[:, 0]).argmax(axis=1)[:, None]  # One example is fitted by one coordinate.
    seen, asked = (np.take_along_axis(x[:, k], best, 1)[:, 0] for k in (0, 1))
    expected = np.sign(seen * y[:, 0]) * (np.abs(seen * y[:, 0]) - 1e-3) / seen**2 * asked
    assert np.isclose(iclbayes.lasso(1e-3)(x, y)[:, 1], expected).sum() >= 19  # One nearly ties.


def test_delta_reaches_the_references_and_is_refused_without_noise():
    sizes = {"delta": "1/4", "k": "0..3", "prompts": 50}
    expected = iclbayes.evaluate(iclbayes.baselines(), **sizes)
    assert iclbayes.evaluate_references(**sizes).equals(expected)
    with pytest.raises(InputError, match="this preset has none"):
        iclbayes.risk("gaussian", **sizes)
