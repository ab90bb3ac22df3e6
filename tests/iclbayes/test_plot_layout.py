"""Plots as a paper prints them: measured on the rendered figure."""

import io
import itertools
import pickle

import numpy as np
import pytest
import xarray as xr
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

import iclbayes
from iclbayes import plot
from iclbayes.figures.phases import draw_phase_diagram
from iclbayes.plotting.page import arrange
from iclbayes.plotting.scales import count_axis, log_y
from iclbayes.result_kinds import kind_of
from tests.tiny_results import RESULTS, result

COLUMN = 3.25
# The other results repeat these layouts, have no plot, or are sweeps.
SINGLE = [name for name in RESULTS if " " not in name and name not in ("summary", "sweep", "grid")]


def shown_texts(figure):
    """Every piece of text on the page."""
    texts = [*figure.texts, *(text for each in figure.legends for text in each.get_texts())]
    for axes in (each for each in figure.axes if each.get_visible()):
        texts += [axes.title, axes.xaxis.label, axes.yaxis.label, *axes.texts]
        texts += axes.get_legend().get_texts() if axes.get_legend() else []
        for place, axis in enumerate((axes.xaxis, axes.yaxis)):
            low, high = sorted(axis.get_view_interval())
            ticks = axis.get_ticklabels(which="both")
            texts += [text for text in ticks if low <= text.get_position()[place] <= high]
    return [text for text in texts if text.get_visible() and text.get_text()]


def faults(figure):
    figure.draw_without_rendering()
    boxes = [(text, text.get_window_extent().padded(-0.5)) for text in shown_texts(figure)]
    found = [f"small: {text}" for text, _ in boxes if text.get_fontsize() < 6]
    for text, box in boxes:
        if not all(figure.bbox.contains(*corner) for corner in box.corners()):
            found.append(f"clipped: {text}")
    for (text, box), (other, other_box) in itertools.combinations(boxes, 2):
        if box.overlaps(other_box) and not text.get_rotation() % 90:
            found.append(f"{text} overlaps {other}")
    for axes in (each for each in figure.axes if each.get_visible() and each.get_subplotspec()):
        if axes.get_label() != "<colorbar>" and min(axes.bbox.size) < 0.5 * figure.dpi:
            found.append(f"squashed: {axes}")
    return found


@pytest.mark.filterwarnings("error::UserWarning:iclbayes")
@pytest.mark.parametrize("name", SINGLE)
def test_every_kind_is_legible_in_a_column(name):
    drawn = result(name)
    panels = sum(axes.get_visible() for axes in plot(drawn).axes)
    assert faults(plot(drawn, size=(COLUMN, min(1.3 + 1.4 * panels, 9.5)))) == []


def test_every_kind_with_a_plot_is_measured():
    kinds = {kind_of(result(name)).plot for name in SINGLE}
    others = (kind_of(result(name)) for name in RESULTS if name not in SINGLE)
    assert all(kind.plot in (None, *kinds) or kind.is_swept for kind in others)


def test_long_names_are_wrapped_and_a_short_figure_keeps_its_panels_side_by_side():
    name = "a predictor of mine, with a name that is far too long for one line of a narrow legend"
    scored = iclbayes.evaluate({name: lambda x, y: 0 * y}, "gaussian", k="0..3", prompts=30)
    short, tall = (plot(scored, size=(COLUMN, height)) for height in (2.4, 5))
    assert faults(short) == faults(tall) == []
    assert [each.axes[0].get_gridspec().ncols for each in (short, tall)] == [2, 1]
    title = short.get_suptitle()
    short.set_figwidth(12)
    short.draw_without_rendering()
    assert short.get_suptitle() == title.replace("\n", " ") != title


def test_a_size_without_room_for_the_panels_is_pointed_out():
    with pytest.warns(iclbayes.InputWarning, match="labels of 3 panels"):
        plot(result("evaluation"), size=(COLUMN, 2.4))


def test_a_width_alone_gets_a_height_for_its_panels():
    three, eight = (arrange(count, count, (3.5, 2.8), (COLUMN, None)) for count in (3, 8))
    assert (three.columns, eight.columns) == (1, 2)
    assert 3 * 1.5 < three.size[1] < 9
    assert 4 * 1.5 < eight.size[1] < 9


def test_a_pdf_has_truetype_fonts_whoever_saves_it(tmp_path):
    figure = plot(result("bounds"), tmp_path / "ours.pdf")
    pickle.loads(pickle.dumps(figure)).savefig(tmp_path / "theirs.pdf")
    for path in tmp_path.iterdir():
        assert b"/CIDFontType2" in path.read_bytes()
        assert b"/FontFile2" in path.read_bytes()
        assert b"/Type3" not in path.read_bytes()


def test_a_pdf_of_many_pages_keeps_to_the_callers_font_type():
    """Its fonts are written when it closes, and must suit the text that its pages hold."""
    figure, files = plot(result("bounds")), (io.BytesIO(), io.BytesIO())
    for file, save in zip(files, (type(figure).savefig, Figure.savefig), strict=True):
        with PdfPages(file, metadata={"CreationDate": None}) as pages:
            save(figure, pages, format="pdf")
    assert b"/Type3" in files[0].getvalue()
    assert len(files[0].getvalue()) == pytest.approx(len(files[1].getvalue()), rel=0.005)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0.62, 0.78], ["0.6", "0.7", "0.8"]),
        ([0.15, 7], ["0.2", "0.5", "1", "2", "5"]),
        ([0.002, 300], ["0.01", "0.1", "1", "10", "100"]),
        ([1.5e-7, 6e-7], [rf"$\mathdefault{{{n}{{\times}}10^{{-7}}}}$" for n in (2, 4, 6)]),
    ],
)
def test_log_ticks_are_round(values, labels):
    axes = Figure(figsize=(3, 2)).subplots()
    axes.plot(values)
    log_y(axes)
    shown = [text.get_text() for text in axes.get_yticklabels(which="both") if text.get_text()]
    assert set(labels) <= set(shown)
    assert len(shown) <= 7


def test_uneven_steps_get_round_ticks():
    axes = Figure(figsize=(3, 2)).subplots()
    axes.plot(steps := [187, 750, 1510, 6013], steps)
    count_axis(axes, steps, log=True)
    assert axes.get_xticks().tolist() == [300, 1000, 3000]


@pytest.fixture(scope="module")
def noiseless():
    return iclbayes.evaluate_references(
        {"prior": {"preset": "gaussian", "dim": 4}}, k="0..9", prompts=200
    )


def test_zeros_do_not_squash_the_other_curves(noiseless):
    assert noiseless.learning_risk.sel(predictor="bayes").min() < 1e-10
    risks, gaps = plot(noiseless).axes  # A single Gaussian has no retrieval risk.
    for axes in (risks, gaps):
        low, high = axes.get_ylim()
        assert high / low < 1e4
    assert risks.get_ylim()[0] < noiseless.learning_risk.sel(predictor="bayes", k=3)
    assert "ridge: 0" in gaps.texts[0].get_text()


def test_bayes_may_plunge_off_the_axis_and_a_model_may_not(noiseless):
    falling = noiseless.sel(predictor=["averaging", "bayes"]).copy(deep=True)
    falling.learning_risk.loc[{"predictor": "bayes"}] = np.geomspace(4, 4e-5, 10)
    assert plot(falling).axes[0].get_ylim()[0] > 1e-2
    renamed = falling.assign_coords(predictor=["averaging", "model"])
    assert plot(renamed).axes[0].get_ylim()[0] < 1e-3


@pytest.mark.parametrize(
    ("config", "is_drawn"),
    [
        ({}, True),
        ({"prior": {"preset": "sparse", "dim": 3, "sparsity": 1}}, False),
        ({"prior.preset": "gaussian-tasks"}, False),
        ({"prior.preset": "gaussian-tasks", "task.prior.preset": "gaussian"}, False),
    ],
)
def test_the_retrieval_risk_is_drawn_only_where_it_says_something(config, is_drawn):
    figure = plot(iclbayes.evaluate(iclbayes.ridge(), config, k="0..2", prompts=20))
    assert any("retrieval" in axes.get_ylabel() for axes in figure.axes) == is_drawn


def test_spare_axes_of_the_callers_are_left_alone(noiseless):
    figure = plot(noiseless, ax=Figure().subplots(1, 3))
    assert [axes.has_data() for axes in figure.axes] == [True, True, False]


@pytest.mark.parametrize("applies", [True, False])
def test_a_tests_own_bayes_is_named_only_where_it_applies(noiseless, applies):
    matched = noiseless.sel(predictor=["ridge"]).assign_coords(predictor=["matched"])
    scores = matched.map(lambda v: v if applies or v.dtype.kind != "f" else v * np.nan)
    both = xr.concat(
        [noiseless, scores], "predictor", data_vars="minimal", compat="override", coords="minimal"
    )
    figure = plot(both)
    labels = {
        text.get_text() for text in figure.legends[0].get_texts() if "Bayes" in text.get_text()
    }
    assert labels == (
        {"the training prior's Bayes", "the test's own Bayes"} if applies else {"Bayes"}
    )
    assert ("no floor" in figure.get_suptitle()) == applies


def test_layers_are_not_joined_by_lines():
    probed = result("probe")
    trained = plot(probed).axes[0].lines[0]
    assert trained.get_linestyle() == "None"
    np.testing.assert_array_equal(trained.get_ydata(), probed.r2.sel(network="trained").squeeze())


def test_the_phase_diagram_crosses_its_uncertain_cells():
    coords = {"pool": ["seen"], "chains": [4, 16, 64], "step": [10, 20]}
    share = xr.DataArray(np.full((1, 3, 2), 0.1), coords)
    weight = share.expand_dims(reference=["bayes", "unigram_retrieval", "inference"]) + 0.2
    high = weight.copy()
    high.loc[{"reference": "bayes", "chains": 64, "step": 20}] += 0.3
    phases = xr.Dataset(
        {
            "mixture_weight": weight,
            "mixture_weight_low": weight,
            "mixture_weight_high": high,
            "mixture_unexplained": share,
            "mixture_unexplained_stderr": share / 10,
            "retrieval_weight": share + 0.5,
        },
        attrs={"config": '{"paper_size": false, "steps": null}'},
    )
    panels = draw_phase_diagram(phases).axes[:4]
    crosses = [axes.collections[-1].get_offsets().tolist() for axes in panels]
    assert crosses == [[[2, 1]], [[2, 1]], [], []]
