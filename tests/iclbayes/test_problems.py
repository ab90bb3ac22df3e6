"""`load_problem`, and our own problems behind the public protocol."""

import numpy as np
import pytest

import iclbayes
from iclbayes import InputError, load_problem
from tests.lightning_models.training import tiny


@pytest.mark.parametrize(
    ("config", "preset", "inputs"),
    [
        (None, None, {"dim": 3}),
        ({"prior": {"dim": 5}, "k": 2}, "basis", {"dim": 5}),
        ({"prior": {"mu": [[1]], "w": [[2]]}}, None, {"dim": 1}),
        (iclbayes.Prior([[1, 2]], [[3, 4]]), None, {"dim": 2}),
        (None, "paper-dim-8", {"dim": 8}),
        ("vocabulary-100", None, {"vocabulary": 100}),
        ({"seed": 1}, "vocabulary-150", {"vocabulary": 150}),
        (tiny.GINC, None, {"vocabulary": 12}),
        ({"prompts": {"count": 5}}, None, {"vocabulary": 50}),
        ({"ginc": tiny.GINC}, None, {"vocabulary": 12}),
        ({"preset": "paper-ginc-lstm-100"}, None, {"vocabulary": 100}),
    ],
)
def test_every_kind_of_config_gives_its_problem(config, preset, inputs):
    problem = load_problem(config, preset=preset)
    assert isinstance(problem, iclbayes.Problem)
    assert problem.inputs == inputs


def test_a_config_and_a_preset_of_two_problems_are_refused():
    with pytest.raises(InputError, match="prior"):
        load_problem({"prior": {"delta": 1}}, preset="published")


def test_regressions_predictors_are_those_of_its_prior():
    problem, sizes = load_problem(preset="octahedron"), {"k": "0..3", "prompts": 20}
    expected = iclbayes.evaluate(iclbayes.baselines("octahedron"), "octahedron", **sizes)
    assert iclbayes.evaluate(problem.predictors(), problem, **sizes).identical(expected)
    with pytest.raises(InputError, match="'bayes' is taken"):
        iclbayes.evaluate(problem.predictors(), **sizes)


def test_gincs_predictors_give_every_position():
    problem = load_problem(tiny.GINC)
    tokens, predictors = iclbayes.ginc_documents(problem, 3, 9).tokens, problem.predictors()
    for name in ("strict", "smoothed"):
        exact = iclbayes.ginc_infer(problem, tokens, predictor=name).next_token[:, 1:]
        np.testing.assert_allclose(predictors[name](tokens), exact)
    names = iclbayes.ginc_evaluate(problem, predictors, prompts=2).predictor.values
    assert names.tolist() == ["bigram", "strict", "smoothed", "prompt_aware"]


def test_a_loaded_problem_trains_as_its_config_does(tmp_path):
    config = tiny.config("ginc", training={"steps": 3})
    expected = iclbayes.train(config, tmp_path / "a")
    found = iclbayes.train({**config, "ginc": None}, tmp_path / "b", problem=load_problem(config))
    assert found.identical(expected)
    assert iclbayes.compare(tmp_path / "b", prompts=2).kind == "ginc-comparison"
