"""A predictor that looks ahead stays marked, wherever its scores go."""

import numpy as np
import pytest

import iclbayes
from iclbayes import InputWarning
from iclbayes.reports.scores import print_scores
from tests.tiny_results import GINC, URNS, Coin

NOTE = "predictor 'peek' is not causal"


def predictors_for(problem):
    size = iclbayes.load_problem(problem).inputs.get("vocabulary")
    if size is None:
        return {"peek": lambda x, y: y, "fair": lambda x, y: 0 * y}
    return {
        "peek": lambda tokens: 0.5 * np.eye(size)[np.roll(tokens, -1, 1)] + 0.5 / size,
        "even": lambda tokens: np.full((*tokens.shape, size), 1 / size),
    }


@pytest.mark.parametrize("problem", [{"k": "0..3"}, URNS, GINC, Coin()])
def test_the_mark_reaches_the_file_the_report_the_table_and_the_plot(problem, tmp_path, capsys):
    with pytest.warns(InputWarning, match=NOTE):
        result = iclbayes.evaluate(predictors_for(problem), problem, prompts=20)
    iclbayes.save_result(result, tmp_path / "result.nc")
    result = iclbayes.load_result(tmp_path / "result.nc")
    assert result.predictor[result.not_causal].values.tolist() == ["peek"]
    print_scores(result)
    assert NOTE in "".join(capsys.readouterr())
    assert set(iclbayes.table(result).query("not_causal").predictor) == {"peek"}
    assert NOTE in " ".join(iclbayes.plot(result).get_suptitle().split())


def test_a_grid_keeps_the_mark_and_the_name_of_bayes(tmp_path):
    config = {"run": "evaluate", "preset": "coin", "predictors": ["peek"], "prompts": 20}
    config["sweep"] = {"ngram.alpha": [1, 2], "seed": "0..1"}
    with pytest.warns(InputWarning, match=NOTE):
        grid = iclbayes.sweep(config, code=predictors_for("coin"))
    assert grid.attrs["bayes"] == "bayes"
    assert set(iclbayes.table(grid).query("not_causal").predictor) == {"peek"}
    assert NOTE in " ".join(iclbayes.plot(grid).get_suptitle().split())


def test_causal_predictors_leave_no_mark():
    even = predictors_for(Coin())["even"]
    assert "not_causal" not in iclbayes.evaluate(even, Coin(), prompts=20)
