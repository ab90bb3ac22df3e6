import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from iclbayes import InputError, InputWarning, average, table
from iclbayes.averages.typeset import rounded
from iclbayes.reports import print_report
from tests import tiny_results
from tests.iclbayes.averages import grids
from tests.iclbayes.averages.grids import comparison, grid, with_tests
from tests.support import DATA, assert_refused, command, run

pytestmark = pytest.mark.usefixtures("in_a_folder_of_its_own")
SINGLE = [
    *("evaluation", "regression-comparison", "pool-evaluation", "pool-comparison"),
    *("ginc-evaluation", "ginc-comparison", "comparison"),
]


def written(result, name, **options):
    table(result, name, **options)
    return Path(name).read_text(encoding="utf-8")


def test_the_table_of_raventos_has_twelve_rows():
    points = [comparison([0, size + seed, 9]) for size in (2, 8, 32) for seed in range(3)]
    result = with_tests(grid(points, {"prior.components": [2, 8, 32], "seed": range(3)}))
    frame = table(result, predictors="p2,p1", variables="mean_gap")
    assert list(frame)[:3] == ["components", "test", "predictor"]
    assert frame.mean_gap.tolist() == [9, 3, 18, 6, 9, 9, 18, 18, 9, 33, 18, 66]
    assert frame.mean_gap_stderr[1] == pytest.approx((1 / 3 + 0.09) ** 0.5)
    assert (set(frame.runs), set(frame.parameters)) == ({3}, {100})
    assert set(table(result).query("predictor == 'matched'").test) == {"new"}
    each = table(result, average=False, predictors="p1")
    assert each.query("components == 8 and test == 'seen'").mean_gap.tolist() == [8, 9, 10]
    assert table(result, over="seed,components", predictors="p1").mean_gap.tolist() == [15, 30]


def test_every_cell_is_that_of_the_average():
    frame, mean = table(grids.evaluations(), "t.tsv"), average(grids.evaluations())
    assert len(frame) == 8
    assert "mean_bayes_gap" not in frame
    for row in pd.read_csv("t.tsv", sep="\t").to_dict("records"):
        cell = mean.sel({dim: row[dim] for dim in ("alpha", "pool", "predictor")})
        for name in frame.filter(like="mean_"):
            assert row[name] == pytest.approx(cell[name].item())


@pytest.mark.parametrize("name", SINGLE)
def test_a_single_result_has_a_table_and_a_report_for_each_test(name, capsys):
    result = tiny_results.result(name)
    frame = table(result)
    expected = result.mean_gap.transpose(..., "predictor").values.ravel()
    np.testing.assert_array_equal(frame.mean_gap, expected)
    np.testing.assert_allclose(
        frame.mean_gap_high, frame.mean_gap + 1.959964 * frame.mean_gap_stderr, rtol=1e-6
    )
    tested = with_tests(result, ["one", "two"])
    both = table(tested, "t.md").query("predictor != 'matched'")
    np.testing.assert_array_equal(both.mean_gap, np.r_[expected, 2 * expected])
    print_report(tested)
    out = capsys.readouterr().out
    assert re.search(r"^ *test .*predictor .*mean_gap", out, re.MULTILINE)
    assert set(re.findall(r"^ *(one|two) .*matched", out, re.MULTILINE)) == {"two"}
    if "k" in result.dims or "accuracy" in result:
        first = out.partition("Test one:")[2].partition("Test two:")[0]
        assert "±" in first
        assert "matched" not in first
    assert ("in the test two" in out) == ("mixture_weight" in result)


def test_a_table_of_ginc_has_the_accuracy_on_the_longest_prompts():
    frame = table(result := tiny_results.result("ginc-evaluation"))
    assert (set(frame.example_length), set(frame.n_examples)) == ({3}, {2})
    np.testing.assert_array_equal(frame.accuracy, result.accuracy[:, -1, -1])


@pytest.mark.parametrize("source", [DATA / "risk-v1.nc", DATA / "sweep-v1.nc"])
def test_risks_have_their_landmarks(source):
    frame = table(source, average=False)
    for name, variable in iclbayes.summarize(source).items():
        np.testing.assert_array_equal(frame[name], variable.values.ravel())
    assert f"{frame.best_k[0]} ({frame.best_k_low[0]} to " in written(source, "t.tex")


def test_the_span_of_an_averaged_best_k_allows_for_few_runs():
    result = grids.risks().isel(seed=[0, 1]).copy(deep=True)
    result["retrieval_risk"][:] = np.array([5, 1, 0.5, 5]) + np.array([[-0.1], [0.1]])
    result["retrieval_risk_unreliable"][:] = False
    row = table(result).iloc[0]
    # A difference of 0.5 is 3.5 standard errors, which one degree of freedom cannot tell from 0.
    assert (row.best_k, row.best_k_low, row.best_k_high, row.runs) == (2, 1, 2, 2)
    assert row.best_retrieval_risk_stderr == pytest.approx(0.1)
    assert row.best_retrieval_risk_high == pytest.approx(0.5 + 1.27062, rel=1e-5)


def test_diverged_runs_are_seen_in_every_form(capsys):
    points = [comparison(1), comparison(3), None, None, None, None]
    result = with_tests(grid(points, {"training.learning_rate": [0.1, 9], "seed": range(3)}))
    with pytest.warns(InputWarning, match="diverged"):
        frame = table(result)
    assert frame.diverged.tolist() == [False] * 3 + [True] * 3
    assert frame.left_out[0] == "seed=2"
    assert frame.parameters.isna().tolist() == frame.diverged.tolist()
    for name in ("t.md", "t.tex"):
        with pytest.warns(InputWarning):
            text = written(result, name)
        assert text.count(" diverged ") == 3
        assert "4 of 6 runs diverged" in text
    print_report(result)
    out = capsys.readouterr().out
    assert (out.count("2 of 3"), out.count("diverged")) == (3, 3)


def test_a_sweep_whose_every_run_diverged_has_a_table(capsys):
    result = grid([None, None])
    with pytest.warns(InputWarning):
        assert "seed=0; seed=1" in written(result, "t.md")
    assert table(result, "t.tex", average=False).diverged.tolist() == [True, True]
    print_report(result)
    assert "diverged" in capsys.readouterr().out


def test_markdown_and_latex_are_ready_to_paste():
    result = grid([comparison([1.23456, 2e-7], [0.0123, 3e-8], True)] * 2)
    markdown, latex = written(result, "t.md"), written(result, "t.tex")
    assert "1.235 ± 0.012† |" in markdown
    assert "(2.00 ± 0.30)e-7†" in markdown
    assert "† A few rare prompts" in markdown
    assert r"model & $1.235 \pm 0.012$\textsuperscript{\dag} & 100 & 2 \\" in latex
    assert r"$(2.00 \pm 0.30) \times 10^{-7}$" in latex
    assert "averaged over seed" in latex


def test_users_text_stays_text():
    names = ["=1+1 _a_ & 5% $x$ #1 |\\^~{}<b>\nnext", "[1e3]"]
    result = with_tests(grid([comparison(1), comparison(2)]), names)
    table(result, "t.csv")
    assert pd.read_csv("t.csv").test.tolist() == [f"'{names[0]}", names[1], names[1]]
    rows = written(result, "t.md").splitlines()
    assert r"| =1+1 \_a\_ \& 5% \$x\$ \#1 \|\\\^\~\{\}\<b\><br>next | model" in rows[2]
    latex = written(result, "t.tex")
    assert (
        r"=1+1 \_a\_ \& 5\% \$x\$ \#1 \textbar{}\textbackslash{}\textasciicircum{}"
        r"\textasciitilde{}\{\}\textless{}b\textgreater{} next & model"
    ) in latex
    assert "\n{[}1e3{]} & " in latex
    assert "| 1e3 " in written(with_tests(grid([comparison(1)] * 2), ["1e3", "007"]), "t.md")


@given(st.floats(-1e300, 1e300), st.floats(0, 1e300))
def test_rounding_keeps_the_value_and_never_hides_the_error(value, error):
    shown, margin, power = rounded(value, error)
    assert abs(float(f"{shown}e{power}") - value) <= max(0.06 * error, 6e-4 * abs(value))
    assert float(f"{margin or 0}e{power}") >= 0.94 * error


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("bounds", {}, "'bounds' has no summary table"),
        ("risk", {"predictors": "ridge"}, "does not apply to risks"),
        ("evaluation", {"predictors": "rigde"}, "did you mean 'ridge'"),
        ("evaluation", {"variables": "gap"}, "unknown variable"),
        ("evaluation", {"variables": []}, "one or more names"),
        ("evaluation", {"path": "t.nc"}, ".csv, .tsv, .md or .tex"),
        ("grid", {"over": "alpha", "average": False}, "contradicts"),
    ],
)
def test_bad_input_is_refused(name, options, words):
    with pytest.raises(InputError, match=words):
        table(tiny_results.result(name), **options)


def test_export_writes_the_summary():
    iclbayes.save_result(result := grids.evaluations(), "r.nc")
    flags = "--predictors", "inference", "--variables", "mean_kl"
    command("export", "r.nc", "--summary", *flags, "-o", "t.csv")
    expected = result.mean_kl.sel(predictor="inference")
    np.testing.assert_allclose(pd.read_csv("t.csv").mean_kl, expected.mean("seed").values.ravel())
    command("export", "r.nc", "--summary", "--no-average", *flags, "-o", "t.csv")
    np.testing.assert_allclose(pd.read_csv("t.csv").mean_kl, expected.values.ravel())


@pytest.mark.slow
def test_export_does_not_ignore_the_options_of_a_summary():
    assert_refused(run("export", DATA / "risk-v1.nc", "--no-average", "-o", "t.csv"), "--summary")


@pytest.mark.parametrize(("kind", "column"), [("risk", "best_k"), ("evaluate", "mean_gap")])
def test_sweep_prints_the_table(kind, column):
    config = {"run": kind, "sweep": {"prior.delta": [0.25, 1], "seed": [0, 1]}, **grids.SIZES}
    Path("c.json").write_text(json.dumps(config))
    outcome = command("sweep", "c.json", "-o", "s.nc")
    header, *rows = (line.split() for line in outcome.stdout.splitlines())
    assert (header[0], header[-1], column in header) == ("delta", "runs", True)
    assert [row[-1] for row in rows] == ["2"] * len(table("s.nc"))
    assert "averaged over seed" in outcome.stderr
