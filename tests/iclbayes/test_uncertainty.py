"""Errors and flags go wherever their numbers go, and no report or plot averages over k itself."""

import re
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure

import iclbayes
from engine.scoring.metrics import METRICS
from iclbayes import plot
from iclbayes.earlier_results import with_current_variables
from iclbayes.plotting.adjustments import divided_by_d
from iclbayes.reports import print_report
from iclbayes.result_kinds import KINDS, kind_of
from tests.support import DATA
from tests.tiny_results import EVERY_RESULT, result

pytestmark = pytest.mark.filterwarnings("ignore::iclbayes.InputWarning")

ESTIMATE = re.compile(r"(\S+) ± ([\d.e+-]+)(\*?)")
SCORED = [
    name
    for name in EVERY_RESULT
    if name.split()[0] in KINDS and KINDS[name.split()[0]].can_be_a_point
]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(DATA / "saved-cd42ee7.tar.xz", folder, filter="data")
    return lambda name: iclbayes.load_result(folder / f"{name}.nc")


def assert_prints(line, expected):
    """The line's estimates are these, each a dataset of one number and the name of its variable."""
    for (value, error, flag), (part, name) in zip(ESTIMATE.findall(line), expected, strict=True):
        assert float(value) == pytest.approx(part[name].item(), rel=1e-4)
        assert float(error) == pytest.approx(part[f"{name}_stderr"].item(), rel=0.05)
        assert bool(flag) == part[f"{name}_unreliable"].item()


def band(axes, index=0):
    heights = axes.collections[index].get_paths()[0].vertices[:, 1]
    return heights.min(), heights.max()


def expected_band(part, name, divisor=1):
    value, margin = part[name] / divisor, 1.96 * part[f"{name}_stderr"] / divisor
    return pytest.approx(((value - margin).min().item(), (value + margin).max().item()))


@pytest.mark.parametrize("name", SCORED)
def test_every_problem_prints_the_same_table_of_means(name, capsys):
    scored = result(name)
    print_report(scored)
    lines = capsys.readouterr().out.splitlines()
    means = ["mean_loss", "mean_excess_loss", "mean_gap"]
    (header,) = (at for at, line in enumerate(lines) if line.split()[-3:] == means)
    first = scored.isel(predictor=0, pool=0, test=0, missing_dims="ignore")
    assert_prints(lines[header + 1], [(first, each) for each in means])
    assert "bayes_gap" not in "".join(lines)
    if "mixture_unexplained" in scored:
        error = scored.mixture_unexplained_stderr.values.flat[-1]
        assert f"± {error:.1%} of its variance" in lines[-1]


def test_a_grids_table_has_errors_and_flags(capsys):
    print_report(grid := result("grid"))
    out, notes = capsys.readouterr()
    last = grid.isel(alpha=-1, predictor=-1).sel(pool="new")
    assert_prints(out.splitlines()[-1], [(last, "mean_kl"), (last, "mean_gap")])
    assert "*" in out
    assert "rare prompts" in notes
    print_report(runs := result("grid runs"))
    model = runs.sel(predictor="model").isel(run=0)
    line = capsys.readouterr().out.splitlines()[1]
    assert_prints(line, [(model, "mean_gap"), (model, "mean_model_gap")])


def test_a_grid_of_ginc_prints_one_cell_and_names_it(capsys):
    print_report(grid := result("grid ginc"))
    header, *lines = capsys.readouterr().out.splitlines()
    assert header.split()[2:5] == ["example_length", "n_examples", "accuracy"]
    cell = iclbayes.average(grid).sel(example_length=3, n_examples=2)
    printed = np.array([ESTIMATE.findall(line)[0][:2] for line in lines], float)
    np.testing.assert_allclose(printed, np.c_[cell.accuracy, cell.accuracy_stderr], rtol=0.05)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "mean_learning_risk"),
        ({"variable": "loss"}, "mean_loss"),
        ({"variable": "bayes_gap"}, "mean_gap"),
        ({"select": {"k": 1}}, "learning_risk"),
        ({"select": {"k": 1}, "variable": "gap"}, "gap"),
    ],
)
def test_a_grids_plot_draws_the_stored_mean_with_its_own_error_and_flag(options, name):
    grid = result("grid shifted")
    figure = plot(grid, predictors="nearest_neighbours", divide_by_d=True, **options)
    axes, part = figure.axes[0], grid.sel(predictor="nearest_neighbours", k=1)
    assert band(axes) == expected_band(part, name, part.dim)
    rings = [x for line in axes.lines if line.get_gid() == "ring" for x in line.get_xdata()]
    assert rings == part.dim[part[f"{name}_unreliable"]].values.tolist() != []
    assert axes.get_ylabel().endswith(" / $d$")
    assert ("means leave out k from 2 to 3" in figure.get_suptitle()) == ("select" not in options)


def test_a_variable_without_a_mean_is_drawn_by_position():
    grid = result("grid")
    axes = plot(grid, variable="true_member_posterior").axes[0]
    assert band(axes) == expected_band(grid.isel(alpha=0), "true_member_posterior")


def test_the_gap_over_training_has_the_error_of_its_mean():
    compared = result("regression-comparison")
    assert band(plot(compared).axes[2]) == expected_band(compared, "checkpoint_mean_gap")
    runs = result("grid runs")
    axes = plot(runs, variable="checkpoint_mean_gap").axes[0]
    assert band(axes) == expected_band(runs.isel(run=0), "checkpoint_mean_gap")


def test_reports_and_plots_say_which_k_the_means_leave_out(released, capsys):
    for shifted in (result("evaluation shifted"), released("evaluation shifted")):
        print_report(shifted)
        assert "Means leave out k from 2 to 3" in capsys.readouterr().err
        assert [patch.get_x() for patch in plot(shifted).axes[0].patches] == [1.5]
    print_report(result("grid shifted"))
    out, notes = capsys.readouterr()
    ranges = {tuple(line.split()[:3:2]) for line in out.splitlines()[1:]}
    assert ranges == {("2", "0..1"), ("3", "0..2")}
    assert "Means leave out" in notes
    print_report(result("evaluation"))
    assert "leave out" not in capsys.readouterr().err


@pytest.mark.parametrize("name", ["evaluation shifted", "comparison", "regression-comparison"])
def test_a_released_file_gets_todays_means_with_errors_that_bound_todays(released, name, capsys):
    before, now = with_current_variables(released(name)), result(name)
    means = [key for key in before if "mean_" in key and f"{key}_stderr" in before]
    assert "mean_gap" in means
    for key in means:
        np.testing.assert_allclose(before[key], now[key], rtol=1e-3, atol=1e-6, err_msg=key)
        assert (before[f"{key}_stderr"] >= 0.999 * now[f"{key}_stderr"] - 1e-9).all(), key
    for each, is_bound in ((released(name), True), (now, False)):
        print_report(each)
        assert ("upper bounds" in capsys.readouterr().err) == is_bound
        if name == "regression-comparison":
            assert ("upper bounds" in plot(each).get_suptitle()) == is_bound


def test_a_comparison_of_the_first_release_is_printed_and_drawn(released, capsys):
    """It had only the model's gap, and no mixture."""
    compared = released("regression-comparison").drop_dims(["other", "reference"])
    compared = compared.drop_vars([key for key in compared if "mixture" in key])
    print_report(compared)
    assert f"{compared.bayes_gap.mean():#.5g} ± " in capsys.readouterr().out
    assert "upper bounds" in plot(compared).get_suptitle()


def test_every_squared_error_is_divided_by_d_and_nothing_else():
    compared = result("regression-comparison")
    divided = divided_by_d(compared, kind_of(compared).divided_by_d)
    changed = {name for name in compared if not divided[name].equals(compared[name])}
    metrics = {name for each in METRICS for name in (each.name, each.excess) if name in compared}
    expected = metrics | {f"mean_{name}" for name in metrics}
    expected |= {"bayes_gap", "checkpoint_gap", "checkpoint_mean_gap", "mixture_residual"}
    assert changed == expected | {f"{name}_stderr" for name in expected}
    for name in changed:
        np.testing.assert_allclose(3 * divided[name], compared[name])


def test_only_the_axes_of_divided_variables_say_so():
    def says_so(figure):
        return [axes.get_ylabel().endswith("/ $d$") for axes in figure.axes]

    assert says_so(plot(result("regression-comparison"), divide_by_d=True)) == [True] * 3 + [False]
    assert says_so(plot(result("risk"), divide_by_d=True)) == [True] * 2 + [False] * 6
    swept = result("sweep")
    assert says_so(plot(swept, variable="best_retrieval_risk", divide_by_d=True)) == [True]
    assert says_so(plot(swept, variable="peak_k", divide_by_d=True)) == [False]
    assert says_so(plot(swept, divide_by_d=True, ax=Figure().subplots())) == [True]


def test_the_plots_of_a_posterior_a_mixture_and_an_inference_show_their_numbers():
    belief = result("posterior prompts")
    axes = plot(belief, select={"prompt": 1}).axes[1]
    spread = 1.96 * np.sqrt(belief.predictive_variance[1])
    assert band(axes)[1] == pytest.approx((belief.prediction[1] + spread).max().item())
    fit = result("mixture-fit")
    axes = plot(fit).axes[0]
    assert [bar.get_width() for bar in axes.patches] == fit.mixture_weight.values.tolist()
    assert [line.get_xdata()[0] for line in axes.lines] == fit.mixture_weight_low.values.tolist()
    inferred = result("ginc-inference sequences")
    drawn = plot(inferred).axes[0].lines[2].get_ydata()
    np.testing.assert_array_equal(drawn, inferred.concept_posterior[0, :4, 2])
