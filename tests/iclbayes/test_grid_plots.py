"""What the plots of grids, of seeds and of several tests show."""

import json

import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy.stats import t as student

import iclbayes
from iclbayes import InputError, plot
from iclbayes.plotting.predictors import predictor_styles
from tests.tiny_results import SWEEPS, result

pytestmark = pytest.mark.filterwarnings("ignore::iclbayes.InputWarning")

POOL = {"prior": {"preset": "gaussian-tasks", "dim": 2}}
TESTS = {"seen": {"task": {"prior": "own"}}, "new": {"task": {"prior": {"preset": "gaussian"}}}}
EVALUATE = {"run": "evaluate", **POOL, "k": "0..2", "prompts": 20, "predictors": ["ridge"]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    sizes = {key: SWEEPS["urns"][key] for key in ("run", "network", "data", "training", "device")}
    swept = {"seed": [0, 1], "prior.components": [128, 2]}
    config = {**sizes, **POOL, "compare": {"prompts": 20, "tests": TESTS}, "sweep": swept}
    return iclbayes.sweep(config, tmp_path_factory.mktemp("grid") / "s.nc").sortby("components")


def evaluated(swept, **changes):
    return iclbayes.sweep({**EVALUATE, **changes, "sweep": swept})


def curves(axes):
    return [line for line in axes.lines if line.get_gid() is None]


def heights(axes):
    return np.array([line.get_ydata() for line in curves(axes)])


def bars(axes, index=0):
    return np.array(axes.collections[index].get_segments())[:, :, 1]


def legend(figure):
    texts = (text.get_text().replace("\n", " ") for text in figure.legends[0].get_texts())
    return [text for text in texts if "rare prompts" not in text]


def ticks(axes):
    return [text.get_text() for text in axes.get_xticklabels()]


def test_networks_show_their_gap_to_each_main_reference_with_a_panel_for_each_test(trained):
    figure = plot(trained)
    assert [axes.get_title() for axes in figure.axes] == ["seen", "new"]
    for axes in figure.axes:
        gaps = trained.mean_model_gap.sel(test=axes.get_title(), predictor=["ridge", "bayes"])
        np.testing.assert_allclose(heights(axes), gaps.mean("seed").T)
        assert (axes.get_xlabel(), axes.get_xscale()) == ("tasks in the pool", "log")
        assert ticks(axes) == ["2", "128"]
    assert figure.axes[0].get_ylabel() == "mean squared gap"
    assert legend(figure) == [
        'to ridge (= the test\'s own Bayes on "new")',
        "to the training prior's Bayes = discrete MMSE",
    ]
    for words in (
        "Transformer on a pool of tasks in 2 dim",
        "mean of 2 seeds",
        'no floor on "new"',
    ):
        assert words in figure.get_suptitle()


def test_the_bars_of_an_average_are_students_intervals(trained):
    part = trained.sel(test="new", predictor="ridge")
    gaps, errors = part.mean_model_gap, part.mean_model_gap_stderr
    variance = gaps.var("seed", ddof=1) / 2 + (errors**2).mean("seed")
    margin = student.ppf(0.975, 1) * np.sqrt(variance)
    expected = np.c_[gaps.mean("seed") - margin, gaps.mean("seed") + margin]
    for each in (trained, iclbayes.average(trained)):
        np.testing.assert_allclose(bars(plot(each).axes[1]), expected)
        np.testing.assert_allclose(bars(plot(each, divide_by_d=True).axes[1]), expected / 2)


def test_each_seed_is_drawn_on_request(trained):
    gaps = trained.mean_model_gap.sel(test="seen", predictor="ridge")
    np.testing.assert_allclose(
        heights(plot(trained, predictors="ridge", average=False).axes[0]), gaps
    )
    figure = plot(trained, predictors="ridge", select={"seed": 1})
    np.testing.assert_allclose(heights(figure.axes[0])[0], gaps.sel(seed=1))
    assert "spread over seeds is unknown" in figure.get_suptitle()


def test_a_run_that_diverged_is_left_out_and_named(trained):
    is_lost = (trained.seed == 1) & (trained.components == 2)
    lost = trained.assign(diverged=is_lost, mean_model_gap=trained.mean_model_gap.where(~is_lost))
    figure = plot(lost, predictors="ridge")
    kept = trained.mean_model_gap.sel(test="seen", predictor="ridge", seed=0, components=2)
    assert heights(figure.axes[0])[0, 0] == kept
    for words in ("1 to 2 seeds", "seed=1, components=2", "is unknown"):
        assert words in figure.get_suptitle()
    assert "not drawn: seed=1, components=2" in plot(lost, average=False).get_suptitle()


def test_chosen_references_keep_their_colours_and_the_note_on_bayes(trained):
    figure = plot(trained, predictors="averaging,bayes")
    assert legend(figure) == ["to averaging", "to the training prior's Bayes"]
    assert "no floor" in figure.get_suptitle()
    colours = [look["color"] for look in predictor_styles(["averaging", "bayes"]).values()]
    assert [to_hex(line.get_color()) for line in curves(figure.axes[0])] == [*map(to_hex, colours)]


def test_without_the_gaps_to_references_the_networks_gap_to_bayes_is_drawn(trained):
    earlier = trained.drop_vars([name for name in trained if "model_gap" in name])
    expected = trained.mean_gap.sel(test="seen", predictor=["model"]).mean("seed").T
    for figure in (plot(earlier), plot(trained, predictors="model")):
        np.testing.assert_allclose(heights(figure.axes[0]), expected)
        assert figure.axes[0].get_ylabel() == "mean squared gap to Bayes"


def test_seeds_alone_give_the_averaged_curves_over_k(trained):
    figure = plot(trained, select={"components": 2}, predictors="ridge")
    gaps = trained.model_gap.sel(components=2, test="new", predictor="ridge")
    np.testing.assert_allclose(heights(figure.axes[1])[0], gaps.mean("seed"))
    assert "a pool of 2 tasks" in figure.get_suptitle()


def test_one_test_titles_its_panel_and_a_width_alone_is_a_size(trained):
    figure = plot(trained, select={"test": "new"}, size=3.25)
    assert ([axes.get_title() for axes in figure.axes], figure.get_figwidth()) == (["new"], 3.25)


def test_no_line_joins_runs():
    runs = result("grid runs")
    (axes,) = plot(runs, predictors="bayes").axes
    assert [line.get_linestyle() for line in curves(axes)] == ["None"]
    assert ticks(axes) == ["regression", "copy"]
    part = runs.sel(predictor="bayes")
    np.testing.assert_allclose(np.ptp(bars(axes), axis=1), 3.92 * part.mean_model_gap_stderr)


def test_a_swept_test_prior_gets_panels_in_words():
    grid = evaluated(
        {"task.prior.preset": ["gaussian-tasks", "gaussian"], "prior.components": [2, 4]}
    )
    figure = plot(grid)
    assert [axes.get_title() for axes in figure.axes] == ["the pool's tasks", "new tasks"]
    np.testing.assert_allclose(heights(figure.axes[1]), grid.mean_learning_risk[1].T)


def test_further_keys_go_to_line_styles_and_panels():
    swept = {"task.labels": ["clean", "zero"], "prior.components": [1, 4]}
    grid = evaluated(swept | {"prior.dim": [1, 2], "prior.seed": [0, 1]})
    figure = plot(grid, predictors="ridge,bayes")
    assert len(figure.axes) == 4
    assert legend(figure)[-2:] == ["seed of the prior = 0", "seed of the prior = 1"]
    drawn = np.concatenate([heights(axes).ravel() for axes in figure.axes])
    np.testing.assert_array_equal(np.sort(drawn), np.sort(grid.mean_learning_risk.values.ravel()))


def test_exact_zeros_do_not_squash_the_axis():
    grid = evaluated({"prior.components": [1, 4, 16]})
    figure = plot(grid, yscale="log")
    assert figure.axes[0].get_ylim()[0] > 1e-3
    assert legend(plot(grid, variable="gap")) == ["ridge"]


def test_a_sweep_of_risks_averages_its_seeds():
    config = {"prior.preset": "gaussian", "prior.dim": 2, "sweep": {"seed": "0..2"}}
    swept = iclbayes.sweep(config, k="0..2", prompts=50)
    (axes,) = plot(swept).axes  # One Gaussian has no retrieval risk to show.
    np.testing.assert_allclose(heights(axes)[0], swept.learning_risk.mean("seed"))
    np.testing.assert_allclose(heights(plot(swept, average=False).axes[0]), swept.learning_risk)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("options", [{}, {"variable": "checkpoint_mean_gap"}])
def test_a_grid_is_legible_in_one_column(trained, options):
    figure = plot(trained, size=(3.25, 2.8), **options)
    figure.draw_without_rendering()
    texts = [*figure.texts, *figure.legends[0].get_texts()]
    for axes in figure.axes:
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label, *axes.get_xticklabels()]
    boxes = [text.get_window_extent() for text in texts if text.get_text()]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 6


def test_many_swept_values_get_the_ticks_that_fit():
    grid = evaluated({"prior.components": [2]}).isel(components=[0] * 21)
    grid = grid.assign_coords(components=("components", 2 ** np.arange(21), grid.components.attrs))
    figure = plot(grid, size=(3.25, 2.5))
    figure.draw_without_rendering()
    assert ticks(figure.axes[0])[0] == "$2^{0}$"
    boxes = [text.get_window_extent() for text in figure.axes[0].get_xticklabels()]
    assert len(boxes) > 3
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.fixture(scope="module")
def tested():
    tests = {"$a_$": TESTS["seen"], "new": TESTS["new"]}
    return iclbayes.evaluate(iclbayes.ridge(), {**POOL, "tests": tests}, k="0..2", prompts=20)


def test_each_test_of_a_single_result_gets_its_own_row(tested):
    figure = plot(tested)
    figure.draw_without_rendering()
    assert len(figure.legends) == 1
    for part, name in zip(figure.subfigs, json.loads(tested.tests), strict=True):
        expected = tested.learning_risk.sel(test=name, predictor="model")
        np.testing.assert_array_equal(heights(part.axes[0])[0], expected)
        assert not part.legends
    first, second = (part.get_suptitle().replace("\n", " ") for part in figure.subfigs)
    assert first.startswith(r"\$a_\$: ")
    assert ("no floor" in first, "no floor" in second, "new tasks" in second) == (False, True, True)


def test_one_test_can_be_selected_or_drawn_on_the_callers_axes(tested):
    expected = tested.learning_risk.sel(predictor="model")
    figure = plot(tested, select={"test": "new"}, predictors="model,bayes")
    np.testing.assert_array_equal(heights(figure.axes[0])[0], expected[1])
    assert "no floor" in figure.get_suptitle()
    given = Figure().subplots(2)
    plot(tested, ax=given)
    np.testing.assert_array_equal([heights(axes)[0] for axes in given], expected)
    assert given[1].get_title() == "new"
    with pytest.raises(InputError, match="each of 2 tests"):
        plot(tested, ax=Figure().subplots(3))
    with pytest.raises(InputError, match="no place for the dimension 'again'"):
        plot(xr.concat([tested, tested], "again"))
