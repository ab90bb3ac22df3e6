import matplotlib
import numpy as np
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import iclbayes
from iclbayes import InputError, bounds, evaluate, plot, risk, sweep
from iclbayes.plotting.scales import count_axis
from iclbayes.plotting.style import MODES
from tests.support import DATA


def test_the_plot_shows_the_risks_and_their_bands():
    result = risk(k="0..9", prompts=5000)
    axes = plot(result).axes[0]
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), result.learning_risk)
    top = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx(
        float((result.learning_risk + 1.96 * result.learning_risk_stderr)[0])
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "config",
    [
        {"k": 0},
        {"k": [0, 10**12], "prior": {"delta": 0}},
        {"prior": {"mu": [[1]], "w": [[1]], "delta": 0}, "task": {"mu": [1], "w": [1]}},
        {"prior": {"preset": "dodecahedron"}, "diagnostics": True, "k": "0..4"},
    ],
)
def test_awkward_results_draw_cleanly(config, tmp_path):
    plot(risk(config, prompts=100), tmp_path / "p.svg")
    assert "<svg" in (tmp_path / "p.svg").read_text()


def test_a_partial_result_is_refused():
    with pytest.raises(InputError, match="learning_risk"):
        plot(risk(k=0, prompts=2).drop_vars("learning_risk"))


@pytest.mark.filterwarnings("error")
def test_users_names_stay_text(tmp_path):
    names = ["_mine", r"cost $\oops$"]
    result = evaluate(dict.fromkeys(names, lambda x, y: 0 * y), k="0..3", prompts=50)
    figure = plot(result, tmp_path / "p.png")
    assert [text.get_text() for text in figure.legends[0].get_texts()][::2] == [" _mine", "Bayes"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("task", "lines"), [({}, 3), ({"label_noise": 1}, 0)])
def test_only_the_bounds_that_apply_are_drawn(task, lines):
    assert len(plot(bounds({"task": task})).axes[0].lines) == lines


@pytest.fixture(scope="module")
def swept():
    grid = {"prior.delta": [1, 0.1], "task.labels": ["clean", "zero"], "seed": "0..2"}
    return sweep({"sweep": grid}, k="0..9", prompts=200, diagnostics=True)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("style", [None, "curves", "facets", "heatmap"])
@pytest.mark.parametrize("variable", [None, "best_k", "psi_w"])
def test_a_sweep_draws_in_every_style(swept, style, variable):
    axes = plot(swept, style=style, variable=variable, select={"seed": 1}).axes[0]
    assert axes.lines or axes.images


def test_a_heat_map_shows_the_best_k(swept):
    cells = plot(swept, select={"seed": "2"}, style="heatmap").axes[0].images[0].get_array()
    np.testing.assert_array_equal(
        cells.T, swept.retrieval_risk.sel(seed=2).sortby("delta").idxmin("k")
    )
    with pytest.raises(InputError, match="seed has no"):
        plot(swept, select={"seed": 7})


def test_select_matches_integers_exactly():
    result = iclbayes.sweep({"sweep": {"seed": "20240101..20240103"}}, k="0..2", prompts=10)
    drawn = iclbayes.plot(result, select={"seed": "20240103"}).axes[0].lines[0].get_ydata()
    np.testing.assert_array_equal(drawn, result.learning_risk.sel(seed=20240103))
    with pytest.raises(iclbayes.InputError, match="has no"):
        iclbayes.plot(result, select={"seed": 20240104})


def test_results_joined_along_a_new_dimension_need_a_selection():
    parts = [iclbayes.evaluate(iclbayes.ridge(), k="0..2", prompts=9, seed=s) for s in (0, 1)]
    joined = xr.concat(parts, "repeat")
    with pytest.raises(iclbayes.InputError, match=r"select=\{'repeat'"):
        iclbayes.plot(joined)
    drawn = iclbayes.plot(joined, select={"repeat": 1}).axes[0].lines[0].get_ydata()
    np.testing.assert_array_equal(drawn, parts[1].learning_risk.sel(predictor="model"))


@pytest.fixture(scope="module")
def scored():
    return evaluate(iclbayes.baselines(), {"task": {"label_noise": 1}}, k="0..7", prompts=4000)


def labels(legend):
    return [text.get_text() for text in legend.get_texts()]


@pytest.mark.filterwarnings("error")
def test_one_axes_gets_the_main_panel(scored, swept):
    figure = Figure()
    first, second, third, untouched = figure.subplots(2, 2).flat
    assert plot(scored, ax=first, predictors="ridge, bayes", divide_by_d=True) is figure
    assert labels(first.get_legend()) == ["ridge", "Bayes"]
    assert first.get_ylabel() == "task-learning risk / $d$"
    expected = scored.learning_risk.sel(predictor="ridge") / 3
    np.testing.assert_array_equal(first.lines[0].get_ydata(), expected)
    band = first.collections[0].get_paths()[0].vertices[:, 1].max()
    assert band == pytest.approx((expected + 1.96 * scored.learning_risk_stderr[0] / 3).max())
    plot(swept, ax=second, style="facets")
    assert "mean of 3 seeds" in second.get_title()
    assert second.get_xlabel()
    plot(swept, ax=third, style="heatmap")
    assert third.images
    assert (len(figure.axes), len(untouched.lines), figure.get_suptitle()) == (5, 0, "")
    with pytest.raises(InputError, match="1 x 3 panels"):
        plot(scored, ax=[first, second])
    assert all(axes.lines for axes in plot(scored, ax=Figure().subplots(1, 3)).axes)


def test_each_point_of_a_sweep_is_divided_by_its_own_d():
    sizes = {"k": "0..2", "prompts": 20}
    for grid, dims in (
        ({"prior.preset": "basis", "sweep": {"prior.dim": [2, 5]}}, [2, 5]),
        ({"sweep": {"prior.preset": ["tetrahedron", "gaussian"]}}, [3, 20]),
    ):
        result = sweep(grid, **sizes)
        lines = plot(result, divide_by_d=True).axes[0].lines
        drawn = [line.get_ydata() for line in lines if line.get_gid() is None]
        np.testing.assert_allclose(drawn, result.learning_risk / np.c_[dims])


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_the_size_and_the_scales(scored, scale):
    figure = plot(scored, size="5x2.5", xscale=scale, yscale=scale)
    assert tuple(figure.get_size_inches()) == (5, 2.5)
    for axes in figure.axes:
        assert (axes.get_xscale().removeprefix("sym"), axes.get_yscale()) == (scale, scale)
        assert axes.get_xlim()[0] <= 0 < 7 <= axes.get_xlim()[1]


def test_the_callers_settings_hold(scored):
    mine = {"font.size": 14, "lines.linewidth": 3, "axes.prop_cycle": "cycler(color='rg')"}
    with matplotlib.rc_context(mine):
        before = dict(matplotlib.rcParams)
        axes = plot(risk(k="0..3", prompts=50)).axes[0]
        assert dict(matplotlib.rcParams) == before
    assert (axes.xaxis.label.get_size(), axes.lines[0].get_linewidth()) == (14, 3)
    assert (
        to_hex(axes.lines[0].get_color())
        == to_hex(axes.collections[0].get_facecolor())
        == "#ff0000"
    )


def test_a_colour_means_one_thing(scored):
    diagnosed = risk(k="0..3", prompts=50, diagnostics=True)
    for figure in map(plot, (diagnosed, scored)):
        colours = [handle.get_color() for handle in figure.legends[0].legend_handles]
        assert len(set(colours)) == len(colours)
        assert "_" not in "".join(labels(figure.legends[0]))
    assert not set(colours) & set(MODES.values())


def test_a_spike_does_not_push_ridge_off_the_axis(scored):
    spiked = scored.copy(deep=True)
    spiked.learning_risk.loc[{"predictor": "least_squares", "k": 3}] = 1e9
    low, high = plot(spiked).axes[0].get_ylim()
    ridge = scored.learning_risk.sel(predictor="ridge")
    assert low < ridge.min() < ridge.max() < high < 1000


@pytest.mark.parametrize("steps", [[1, 2, 4, 9, 18, 20], [*range(10, 200, 9)], [750, 1500, 1510]])
def test_step_labels_do_not_overprint(steps):
    axes = Figure(figsize=(3, 2)).subplots()
    axes.plot(steps, steps)
    count_axis(axes, steps, log=True)
    axes.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in axes.get_xticklabels(which="both")]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_a_sweep_shows_its_early_ascent_and_says_what_it_is():
    config = {"prior.preset": "early-ascent", "sweep": {"prior.dim": [2, 3]}}
    figure = plot(sweep(config, prompts=20_000))
    assert figure.axes[0].get_yscale() == "linear"
    assert figure.get_suptitle().startswith("Bayes on the early-ascent prior")
    assert figure.legends[0].get_title().get_text() == "dimension $d$"


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_comparisons_main_panel_shows_the_chosen_predictors_also_on_a_dark_style():
    compared = iclbayes.compare(DATA / "half-run-v1/regression", prompts=20)
    with matplotlib.rc_context({"text.color": "white"}):
        axes = plot(compared, predictors="ridge,bayes", ax=Figure().subplots()).axes[0]
    assert labels(axes.get_legend())[:2] == ["ridge", "Bayes"]
    assert axes.get_legend().legend_handles[1].get_color() == "white"
    assert all(each.lines for each in plot(compared, predictors="ridge").axes if each.get_visible())


@pytest.fixture(scope="module")
def rare():
    """Rare prompts dominate the retrieval risk at delta = 0, where the best k is the last."""
    grid = {"prior.delta": [0, "1/16", 1], "task.label_noise": [0, 1]}
    return sweep({"sweep": grid}, k="0..40", prompts=300)


def marked(axes, gid):
    return [x for line in axes.lines if line.get_gid() == gid for x in line.get_xdata()]


@pytest.mark.parametrize("style", ["curves", "facets"])
@pytest.mark.parametrize("name", ["best_k", "peak_k"])
def test_a_curve_of_landmarks_shows_their_spans_and_flags(rare, style, name):
    axes = plot(rare, variable=name, style=style, select={"label_noise": 1}).axes[0]
    summary = iclbayes.summarize(rare).sel(label_noise=1)
    corners = set(map(tuple, axes.collections[0].get_paths()[0].vertices))
    ends = (summary[name + end].to_series().items() for end in ("_low", "_high"))
    assert corners == {corner for end in ends for corner in end}
    for gid, end in (("ring", "_unreliable"), ("diamond", "_at_end")):
        assert marked(axes, gid) == summary.delta[summary[name + end]].values.tolist()
        assert name == "peak_k" or 0 in marked(axes, gid)


@pytest.mark.parametrize("name", ["best_k", "best_retrieval_risk"])
def test_a_small_heat_map_writes_its_intervals_and_rings_its_flags(rare, name):
    axes = plot(rare, variable=name, style="heatmap").axes[0]
    summary = iclbayes.summarize(rare)
    last = summary.isel(delta=-1, label_noise=-1)
    assert axes.texts[-1].get_text() == (
        f"{last.best_k_low.item()}-{last.best_k_high.item()}"
        if name == "best_k"
        else f"±{1.96 * last.best_retrieval_risk_stderr.item():.2g}"
    )
    (rings,) = (each for each in axes.collections if each.get_gid() == "ring")
    flagged = np.argwhere(summary[f"{name}_unreliable"].values).tolist()
    assert sorted(rings.get_offsets().round().tolist()) == flagged


def test_a_large_heat_map_gets_a_map_of_its_intervals(rare):
    options = {"style": "heatmap", "select": {"label_noise": 0}}
    risks, widths = plot(rare, **options).axes[:2]
    part = rare.sel(label_noise=0)
    np.testing.assert_allclose(widths.images[0].get_array(), 3.92 * part.retrieval_risk_stderr)
    assert len(risks.collections[0].get_offsets()) == part.retrieval_risk_unreliable.sum()
    title = plot(rare, ax=Figure().subplots(), **options).axes[0].get_title().replace("\n", " ")
    assert f"up to {3.92 * part.retrieval_risk_stderr.max().item():.2g} wide" in title


def test_single_results_ring_their_flagged_posteriors():
    urns = iclbayes.evaluate_references("urns", prompts=100)
    ginc = iclbayes.ginc_evaluate(example_length=3, n_examples=[0, 16], prompts=100)
    flags = urns.true_member_posterior_unreliable
    assert marked(plot(urns).axes[2], "ring") == urns.position[flags].values.tolist() != []
    rings = marked(plot(ginc).axes[2], "ring")
    assert len(rings) == ginc.true_concept_posterior_unreliable.sum() > 0
