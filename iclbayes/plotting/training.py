"""The plots of a run: its metrics, and its comparison with Bayes."""

import json

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from engine.core.means import notes_on_means
from iclbayes.plotting import ginc
from iclbayes.plotting.calibration import panels_and_calibration
from iclbayes.plotting.evaluation import draw_predictors, has_retrieval
from iclbayes.plotting.mixture import draw_weights, step_axis
from iclbayes.plotting.predictors import (
    in_words,
    note_on_bayes,
    predictor_curves,
    predictor_styles,
    predictors_of,
)
from iclbayes.plotting.scales import count_axis, log_y
from iclbayes.plotting.style import (
    COLOURS,
    MODES,
    as_text,
    curve,
    legend,
    level,
    panel_list,
    panels,
    with_uncertainty,
)
from iclbayes.plotting.titles import describe, describe_problem, title_of


def describe_network(result: xr.Dataset) -> str:
    network = json.loads(result.attrs["config"])["network"]
    step = int(result["step"].max())
    if "name" in network:  # A user's own.
        return as_text(network["name"]) + (f" at step {step:,}" if step else "")
    name = network["architecture"]
    if network.get("code"):  # The user's class, which may not take the standard sizes.
        return f"{as_text(name)} at step {step:,}"
    name = (network.get("options") or {}).get("model_type", name)
    name = as_text(name).capitalize().replace("Lstm", "LSTM")
    return f"{name} of {network['layers']} x {network['width']} at step {step:,}"


def _as_evaluation(result: xr.Dataset) -> xr.Dataset:
    return result.assign_attrs(config=result.attrs["evaluation_config"])


def _problem(result: xr.Dataset) -> str:
    if "own_data" in result.attrs:
        return "your own data"
    return describe_problem(json.loads(result.attrs["config"]))


def draw_metrics(result: xr.Dataset) -> Figure:
    has_bayes = bool(result["val_gap"].notnull().any())
    figure, ((losses, *gaps),) = panels(1, 1 + has_bayes)
    curve(losses, result, "train_loss", label="training", color=COLOURS[2])
    curve(losses, result, "val_loss", label="validation")
    marker = "_" if result["val_bayes_loss"].count() == 1 else ""
    curve(losses, result, "val_bayes_loss", label="Bayes", color="black", ls="--", marker=marker)
    losses.set_ylabel("loss")
    for axes in gaps:
        curve(axes, result, "val_gap")
        log_y(axes)
        axes.set_ylabel("validation loss over Bayes")
    for axes in (losses, *gaps):
        count_axis(axes, result["step"], "training step", log=False)
    legend(figure, losses)
    figure.suptitle(title_of(describe_network(result), _problem(result)))
    return figure


def draw_comparison(result: xr.Dataset) -> Figure:
    has_network = "checkpoint_mean_gap" in result
    has_steps = has_network and result.sizes["step"] > 1
    has_regret = "cumulative_regret" in result
    count = 2 + has_regret + has_steps + has_network
    figure, (losses, gaps, *others) = panels_and_calibration(result, count, 2.8, 3.1)
    reference, has_vectors = result.attrs["bayes"], result["position"][0] == 0
    predictor_curves(losses, result, "loss", reference)
    # With nothing seen, references often equal Bayes. A logarithmic axis has no place for that.
    is_drawn = (
        (result["gap"] != 0) | (result["position"] > 0) | (result["gap"] == 0).all("position")
    )
    gapped = result.assign(gap=result["gap"].where(is_drawn))
    predictor_curves(gaps, gapped, "gap", reference, with_bayes=False)
    by_position = losses, gaps, *others[:has_regret]
    for axes in by_position[2:]:
        regrets = with_uncertainty(result, "cumulative_regret")
        regrets = regrets.where(np.isfinite(regrets["cumulative_regret"]))
        predictor_curves(axes, regrets, "cumulative_regret", reference)
        axes.set_ylabel("cumulative regret, in nats")
    for axes in by_position:
        count_axis(axes, result["position"], "pairs seen" if has_vectors else "tokens seen")
    log_y(gaps, decades=6)
    if has_steps:
        _draw_gap_by_step(others[has_regret], result, decades=6)
    if has_network:
        draw_weights(others[-1], result, reference)
    losses.set_ylabel("squared error" if has_vectors else "nats per token")
    gaps.set_ylabel(f"gap to {in_words(reference)}")
    legend(figure, losses, *others)
    subject = describe_network(result) if has_network else "the reference predictors"
    is_a_test = {"tests", "evaluation_config"} <= result.attrs.keys()
    problem = _problem(_as_evaluation(result) if is_a_test else result)
    figure.suptitle(title_of(subject, problem, "95% bands", note_on_bayes(result)))
    return figure


def _draw_gap_by_step(axes: Axes, result: xr.Dataset, decades: float = 40) -> None:
    curve(axes, result, "checkpoint_mean_gap")
    step_axis(axes, result)
    log_y(axes, decades)
    axes.set_ylabel("the model's mean gap")


def draw_panel(axes: Axes, result: xr.Dataset) -> None:
    """A panel of the draft's figures 6 to 8: both risks, of the network and of Bayes."""
    exact = []
    for mode in MODES:
        if result[f"{mode}_risk"].isnull().all():
            continue
        for name, style in predictor_styles(predictors_of(result)).items():
            if name in ("model", "bayes"):
                label = f"{style['label']}, task {mode}"
                style |= {"color": MODES[mode], "marker": "", "label": label}
                line = curve(axes, result.sel(predictor=name), f"{mode}_risk", **style)
                exact += [line] if name == "bayes" else []
    count_axis(axes, result["k"])
    log_y(axes, decades=6, plunging=exact)


def draw_regression(result: xr.Dataset) -> Figure:
    evaluation = _as_evaluation(result)
    has_fit = "mixture_weight" in result  # The first release's comparisons have none.
    # With no task to retrieve, the panel of both risks would only repeat that of all predictors.
    has_modes = has_retrieval(evaluation) and bool({"model", "bayes"} & {*predictors_of(result)})
    has_steps = result.sizes["step"] > 1
    figure, every = panels_and_calibration(result, 1 + has_modes + has_steps + has_fit, 3.1)
    by_k = list(every[: 1 + has_modes])
    if result.attrs.get("predictors_chosen"):  # The main panel is the one that shows them all.
        by_k.reverse()
    *risks, baselines = by_k
    for axes in risks:
        draw_panel(axes, result)
        axes.set_ylabel("risk")
    draw_predictors(baselines, result, "learning_risk")
    untrained = result["k"].values[result["beyond_training"].values == 1]
    for axes in by_k if untrained.size else ():
        span = untrained[0] - 0.5, untrained[-1]
        axes.axvspan(*span, color="0.92", zorder=0, label="beyond training")
    if has_steps:
        _draw_gap_by_step(every[len(by_k)], result)
    if has_fit:
        draw_weights(every[-1], result)
    legend(figure, *every)
    notes = note_on_bayes(result), *notes_on_means(result, ["checkpoint_mean_gap"])
    figure.suptitle(title_of(describe(evaluation, describe_network(result)), *notes))
    return figure


def draw_ginc(result: xr.Dataset) -> Figure:
    lengths = result["example_length"].values[:4]
    has_orders, has_fit = "ordering_accuracy" in result, "mixture_weight" in result
    count = len(lengths) + 2 + has_orders + has_fit
    figure, every = panel_list(count, count if count <= 4 else -(-count // 2), 2.5, 2.7)
    top, (losses, accuracies, *others) = every[: len(lengths)], every[len(lengths) :]
    for axes, length in zip(top, lengths, strict=False):
        cell = result.sel(example_length=length)
        ginc.draw_accuracies(axes, cell)
        cut = "\n(longer prompts exceed the context)" if cell["too_long"].any() else ""
        axes.set(title=f"example length {length}{cut}", ylabel="accuracy")
    styles = predictor_styles(["model", *result["predictor"].values])
    curve(losses, result, "checkpoint_val_loss", **styles["model"])
    for name in [name for name in ("bigram", "strict") if name in styles]:
        level(losses, result.sel(predictor=name), "mean_loss", **styles[name])
    curve(accuracies, result, "checkpoint_accuracy", **styles["model"])
    for axes in (losses, accuracies):
        step_axis(axes, result)
    length, count = (result.attrs[f"checkpoint_{key}"] for key in ("example_length", "n_examples"))
    losses.set_ylabel("validation loss")
    accuracies.set(
        ylabel="accuracy", ylim=(-0.03, 1.03), title=f"{count} examples of length {length}"
    )
    if has_orders:
        shown = result["predictor"].isin(["model", "smoothed"])
        ginc.draw_ordering_dots(others[0], result.sel(predictor=shown), "ordering_accuracy")
        others[0].set_title(f"4 examples of length {length}")
    if has_fit:
        draw_weights(others[-1], result)
    legend(figure, top[0], *others[has_orders:])
    subject = describe_network(result), ginc.describe(_as_evaluation(result))
    figure.suptitle(title_of(*subject, "95% bands", note_on_bayes(result)))
    return figure
