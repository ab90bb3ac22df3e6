"""Named tests change the prompts, and leave the network and the references as they were."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import iclbayes
from iclbayes import InputError, InputWarning, compare, evaluate, evaluate_references
from tests.lightning_models.training import tiny
from tests.support import ROOT, saved
from tests.tiny_results import OWN_DATA_RUN, Lines

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")

POOL = {"prior": {"preset": "gaussian-tasks", "dim": 3, "components": 2}}
SMALL = {"k": "0..3", "prompts": 50}
NEW = {"task": {"prior": {"preset": "gaussian"}}}
TESTS = {"seen": {"task": {"prior": "own"}}, "new": NEW}
CODE = ROOT / "examples/own_code.py"


def assert_has_the_numbers_of(tested, name, alone):
    part = tested.sel(test=name).sel({dim: alone[dim] for dim in alone.dims})
    for variable in alone.data_vars:
        np.testing.assert_array_equal(part[variable], alone[variable], err_msg=variable)


def test_each_test_gives_the_numbers_of_its_own_evaluation():
    result = evaluate_references(POOL, tests=TESTS, **SMALL)
    assert result.mean_gap.dims == ("test", "predictor")
    for name, change in TESTS.items():
        assert_has_the_numbers_of(result, name, evaluate_references(POOL | change, **SMALL))
    matched = result.learning_risk.sel(predictor="matched")
    assert matched.sel(test="seen").isnull().all()
    ridge = result.learning_risk.sel(predictor="ridge", test="new")
    np.testing.assert_allclose(matched.sel(test="new"), ridge, rtol=1e-9)
    assert evaluate_references(json.loads(result.config)).equals(result)


def test_a_tests_prior_says_where_its_tasks_come_from():
    base = {"prior": {"delta": 1}}  # Its own task is a fixed one.
    tests = {"a": {"prior": {"delta": 4}}, "b": {"task.prior.delta": 4}, "as it is": None}
    result = evaluate_references(base, tests=tests, **SMALL)
    assert result.sel(test="a", drop=True).equals(result.sel(test="b", drop=True))
    assert_has_the_numbers_of(result, "a", evaluate_references(base | tests["b"], **SMALL))
    assert_has_the_numbers_of(result, "as it is", evaluate_references(base, **SMALL))
    assert evaluate_references(json.loads(result.config)).equals(result)


@pytest.mark.parametrize(
    ("task", "assumed"),
    [
        ({"label_noise": 3}, {"sigma_y": 3}),
        ({"shift": "scaled-x"}, {"sigma_x": 2}),
        ({"x_covariance": [1, 2, 3]}, {"x_covariance": [1, 2, 3]}),
        ({"labels": "random"}, None),
        ({"query_shift": 1}, None),
        ({"shift": "half-subspace"}, None),
        ({}, None),
    ],
)
def test_matched_is_bayes_for_the_tests_prompts_where_that_is_known_and_differs(task, assumed):
    prior = {"sigma_mu": 0.3, "sigma_w": 0.4}
    config, change = {"prior": prior, "task": {"prior": "own"}}, {"task": task}
    best = iclbayes.bayes_predictor({"prior": prior | (assumed or {})})
    result = evaluate({"best": best}, config, tests={"t": change}, **SMALL).squeeze("test")
    assert ("matched" in result.predictor) == (assumed is not None)
    if assumed:
        assert result.pairwise_gap.sel(predictor="best", other="matched").max() < 1e-20


def test_matched_is_left_out_where_it_predicts_as_bayes_does():
    tests = {shift: {"task.shift": shift} for shift in ("skewed", "scaled-w", "orthogonal")}
    assert "matched" not in evaluate_references("gaussian", tests=tests, **SMALL).predictor


def test_a_pools_test_has_seen_and_new_members_and_the_trained_references():
    trained, other = ({"urns": {"colours": 3, "urns": 2, "seed": seed}} for seed in (0, 1))
    sizes = {"length": 5, "prompts": 40}
    tests = {"own": {}, "other": {"urns.seed": 1}}
    result = evaluate_references(trained, tests=tests, **sizes)
    assert_has_the_numbers_of(result, "own", evaluate_references(trained, **sizes))
    theirs = evaluate(iclbayes.load_problem(trained).predictors()["bayes"], other, **sizes).kl
    ours = result.kl.sel(test="other")
    np.testing.assert_allclose(ours.sel(predictor="bayes"), theirs.sel(predictor="model"))
    matched = ours.sel(predictor="matched")
    np.testing.assert_allclose(matched.sel(pool="seen"), theirs.sel(predictor="bayes", pool="seen"))
    assert matched.sel(pool="new").isnull().all()
    assert evaluate_references(json.loads(result.config)).equals(result)


def test_gincs_tests_keep_the_trained_mixture():
    other = iclbayes.load_problem({**tiny.GINC, "model": {**tiny.GINC["model"], "seed": 7}})
    result = evaluate_references(
        tiny.GINC, tests={"own": {}, "other": {"model.seed": 7}}, prompts=9
    )
    assert_has_the_numbers_of(result, "own", evaluate_references(tiny.GINC, prompts=9))
    smoothed = iclbayes.load_problem(tiny.GINC).predictors()["smoothed"]
    theirs, ours = evaluate(smoothed, other, prompts=9), result.sel(test="other")
    iclbayes.table(result, "t.md", predictors="smoothed", variables="mean_excess_loss")
    both_infinite = ours.mean_loss.sel(predictor=["strict", "smoothed"]) == np.inf
    assert ("0 ± ∞†" in Path("t.md").read_text()) == both_infinite.all()
    for name in ("loss", "accuracy"):
        for one, same in (("smoothed", "model"), ("matched", "strict")):
            np.testing.assert_allclose(
                ours[name].sel(predictor=one), theirs[name].sel(predictor=same)
            )
    assert evaluate_references(json.loads(result.config)).equals(result)


def test_your_own_problems_options_can_change_and_it_can_test_ours():
    coin, drifting = ({"problem": {"name": "DriftingCoin", "options.rate": r}} for r in (0, 0.4))
    options = {"code": CODE, "length": 9, "prompts": 300}
    tests = {"same": {}, "fast": {"problem.options.rate": 0.4}, "urns": {"urns.colours": 2}}
    result = evaluate_references(coin, tests=tests, **options)
    alone = evaluate_references(drifting, **options).loss.sel(predictor="bayes", drop=True)
    np.testing.assert_array_equal(result.loss.sel(test="fast", predictor="matched"), alone)
    assert result.mean_excess_loss.sel(test="fast", predictor="matched") < 0
    with pytest.raises(InputError, match="with tests="):
        evaluate_references(json.loads(result.config), code=CODE)
    urns = evaluate_references({"urns.colours": 2}, tests={"coin": drifting, "own": {}}, **options)
    np.testing.assert_array_equal(urns.loss.sel(test="coin", predictor="matched"), alone)


def test_regression_and_a_problem_of_vectors_can_test_each_other():
    result = evaluate_references(POOL, tests={"lines": Lines(), "new": NEW}, **SMALL)
    lines = result.sel(test="lines", predictor="matched")
    assert (lines.loss == 0).all()
    np.testing.assert_allclose(lines.learning_risk, 1)
    back = evaluate_references(Lines(), tests={"new": POOL | NEW}, length=4, prompts=50)
    expected = result.loss.sel(test="new", predictor="matched")
    np.testing.assert_allclose(back.loss.sel(test="new", predictor="matched"), expected)


def test_a_sweep_trains_once_for_all_its_tests_and_for_any_that_are_added():
    grid = {"run": "train", **OWN_DATA_RUN, **POOL, "sweep": {"prior.components": [2, 4]}}
    first = iclbayes.sweep(grid | {"compare": {"prompts": 9, "tests": {"new": NEW}}}, "s.nc")
    stamps = {path: path.stat().st_mtime_ns for path in Path("s.nc.runs").glob("*/checkpoints/*")}
    result = iclbayes.sweep(grid | {"compare": {"prompts": 9, "tests": TESTS}}, "s.nc")
    assert stamps
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps}
    assert result.run_directory.equals(first.run_directory)
    assert result.mean_model_gap.dims == ("components", "test", "predictor")
    assert result.parameters.dims == ("components",)
    run = Path("s.nc.runs", result.run_directory.values[1])
    alone = compare(run, task=NEW["task"], prompts=9)
    assert_has_the_numbers_of(result.sel(components=4), "new", alone)
    pairs = alone.pairwise_gap.sel(other="model", drop=True)
    xr.testing.assert_allclose(alone.model_gap, pairs)
    assert iclbayes.plan_sweep(json.loads(result.config), "s.nc").saved_points == 2

    Path("t.yaml").write_text("tests:\n  noise 0.5: {task: {prior: {preset: gaussian}}}")
    from_file = saved("compare", run, "--tests", "t.yaml", "--prompts", 9)
    assert_has_the_numbers_of(from_file, "noise 0.5", alone)


@pytest.mark.parametrize("problem", [{"urns": {"colours": 3}}, {"ginc": tiny.GINC}])
def test_a_token_network_is_compared_on_each_test(problem):
    iclbayes.train({**OWN_DATA_RUN, **problem}, "run")
    change = {"urns.seed": 1} if "urns" in problem else {"ginc.model.seed": 7}
    result, alone = (
        compare("run", tests={"a": {}, "b": change}, prompts=4),
        compare("run", prompts=4),
    )
    alone = alone.drop_dims(["ordering", "example_set"], errors="ignore")
    assert_has_the_numbers_of(result, "a", alone)
    theirs = compare(
        iclbayes.load_run("run").network,
        problem=problem | change,
        offset=0,
        prompts=4,
        **({"length": 3} if "urns" in problem else {}),
    )
    name = "kl" if "urns" in problem else "accuracy"
    np.testing.assert_array_equal(
        result[name].sel(test="b", predictor="model"), theirs[name].sel(predictor="model")
    )
    np.testing.assert_array_equal(
        alone.model_gap.sel(predictor=alone.bayes), alone.gap.sel(predictor="model")
    )


def test_tests_come_from_a_file_from_set_and_from_a_sweep_of_evaluations():
    Path("new.yaml").write_text(json.dumps(NEW | {"prompts": 7}))
    Path("c.yaml").write_text(json.dumps(POOL | SMALL | {"tests": {"file": "new.yaml"}}))
    with pytest.warns(InputWarning, match="leaves out prompts"):
        result = saved("evaluate", "c.yaml", "--set", "tests.set.task.prior.preset=gaussian")
    alone = evaluate_references(POOL | NEW, **SMALL)
    grid = {"run": "evaluate", **POOL, **SMALL, "tests": TESTS, "sweep": {"seed": [0]}}
    swept = iclbayes.sweep(grid)
    for tested, name in ((result, "file"), (result, "set"), (swept.sel(seed=0), "new")):
        assert_has_the_numbers_of(tested, name, alone)
    assert iclbayes.sweep(json.loads(swept.config)).equals(swept)


def test_a_test_cannot_drop_a_seed_or_a_swept_key_in_silence():
    with pytest.raises(InputError, match=r"ginc\.seed: is the same for every test"):
        evaluate_references(tiny.GINC, tests={"a": {"ginc.seed": 4}})
    grid = {"run": "evaluate", **SMALL, "tests": {"clean": {"task.label_noise": 0}}}
    with pytest.warns(InputWarning, match="in place of its swept values"):
        iclbayes.sweep(grid | {"sweep": {"task.label_noise": [1, 2]}})
    with pytest.raises(InputError, match="cannot be swept"):
        iclbayes.sweep(grid | {"sweep": {"tests.clean.task.label_noise": [1, 2]}})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tests": {}}, "expected names and tests"),
        ({"tests": ["a"]}, "expected names and tests"),
        ({"tests": {1: {}}}, "expected text for a name"),
        ({"tests": {"a": {"k": 3}}}, "'a': k: is the same for every test"),
        ({"tests": {"a": {"tsak": {"labels": "zero"}}}}, "did you mean 'task'"),
        ({"tests": {"a": "gaussian"}}, "has the inputs {'dim': 20}"),
        ({"tests": {"a": "gausian"}}, "did you mean 'gaussian'"),
        ({"tests": TESTS, "data": (np.ones((2, 4, 3)), np.ones((2, 4)))}, "contradicts tests"),
    ],
)
def test_a_bad_test_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        evaluate(lambda x, y: 0 * y, POOL, **options)


def test_a_sweep_without_tests_may_still_call_its_own_keys_test():
    group = {"test": {"task.label_noise": [0, 1], "task.label_bias": [0, 1]}}
    result = iclbayes.sweep({"run": "evaluate", **SMALL, "sweep": group})
    assert result.label_noise.dims == ("test",)
    assert len(iclbayes.table(result)) == result.mean_gap.size
    assert iclbayes.plot(result).axes
