"""The plots of a run: its metrics, and its comparison with Bayes."""

import json

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from engine.core.means import notes_on_means
from iclbayes.plotting import ginc
from iclbayes.plotting.evaluation import draw_predictors
from iclbayes.plotting.mixture import draw_weights, step_axis
from iclbayes.plotting.predictors import in_words, predictor_styles
from iclbayes.plotting.style import (
    COLOURS,
    MODES,
    as_text,
    count_axis,
    curve,
    legend,
    level,
    log_y,
    panels,
)
from iclbayes.plotting.titles import describe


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


def draw_metrics(result: xr.Dataset) -> Figure:
    figure, ((losses, gaps),) = panels(1, 2)
    curve(losses, result, "train_loss", label="training", color=COLOURS[2])
    curve(losses, result, "val_loss", label="validation")
    curve(losses, result, "val_bayes_loss", label="Bayes", color="black", ls="--", marker="")
    curve(gaps, result, "val_gap")
    log_y(gaps)
    losses.set(xlabel="training step", ylabel="loss")
    gaps.set(xlabel="training step", ylabel="validation loss over Bayes")
    legend(figure, losses)
    figure.suptitle(describe_network(result))
    return figure


def draw_comparison(result: xr.Dataset) -> Figure:
    has_network = "checkpoint_mean_gap" in result
    figure, ((losses, gaps, *others),) = panels(1, 2 + 2 * has_network, 2.8, 3.1)
    reference = result.attrs["bayes"]
    for name, style in predictor_styles(result["predictor"].values, reference).items():
        curve(losses, result.sel(predictor=name), "loss", **style)
        if name != reference:
            curve(gaps, result.sel(predictor=name), "gap", **style)
    for axes in (losses, gaps):
        count_axis(axes, result["position"], "pairs or tokens seen")
    log_y(gaps, decades=6)
    if has_network:
        steps, weights = others
        curve(steps, result, "checkpoint_mean_gap", color=COLOURS[0])
        step_axis(steps, result)
        log_y(steps, decades=6)
        steps.set_ylabel("the model's mean gap")
        draw_weights(weights, result, reference)
    losses.set_ylabel("squared error" if result["position"][0] == 0 else "nats per token")
    gaps.set_ylabel(f"gap to {in_words(reference)}")
    legend(figure, losses, *others)
    subject = describe_network(result) if has_network else "The predictors"
    figure.suptitle(f"{subject}; 95% bands")
    return figure


def draw_panel(axes: Axes, result: xr.Dataset) -> None:
    """A panel of the draft's figures 6 to 8: both risks, of the network and of Bayes."""
    for mode, colour in MODES.items():
        if result[f"{mode}_risk"].isnull().all():
            continue
        for name, style in predictor_styles(result["predictor"].values).items():
            if name in ("model", "bayes"):
                style |= {"color": colour, "marker": "", "label": f"{style['label']}, task {mode}"}
                curve(axes, result.sel(predictor=name), f"{mode}_risk", **style)
    count_axis(axes, result["k"])
    log_y(axes, decades=6)


def draw_regression(result: xr.Dataset) -> Figure:
    has_fit = "mixture_weight" in result  # The first release's comparisons have none.
    figure, ((risks, baselines, steps, *weights),) = panels(1, 3 + has_fit, 3.1)
    if result.attrs.get("predictors_chosen"):  # The main panel is the one that shows them all.
        risks, baselines = baselines, risks
    for axes in weights:
        draw_weights(axes, result)
    draw_panel(risks, result)
    risks.set_ylabel("risk")
    if result["beyond_training"].any():
        untrained = result["k"].values[result["beyond_training"].values == 1]
        risks.axvspan(
            untrained[0] - 0.5, untrained[-1], color="0.92", zorder=0, label="beyond training"
        )
    if risks.lines:
        risks.legend()
    else:
        risks.set_visible(False)
    draw_predictors(baselines, result, "learning_risk")
    legend(figure, baselines, *weights)
    curve(steps, result, "checkpoint_mean_gap")
    step_axis(steps, result)
    log_y(steps)
    steps.set_ylabel("the model's mean gap")
    title = f"{describe_network(result)}; {describe(_as_evaluation(result))}"
    notes = notes_on_means(result, ["checkpoint_mean_gap"])
    figure.suptitle("; ".join([title, *notes]), wrap=True)
    return figure


def draw_ginc(result: xr.Dataset) -> Figure:
    lengths = result["example_length"].values[:4]
    figure, (top, (losses, accuracies, orders, weights)) = panels(2, 4, 2.5, 2.7)
    for axes in top[len(lengths) :]:
        axes.set_visible(False)
    for axes, length in zip(top, lengths, strict=False):
        cell = result.sel(example_length=length)
        ginc.draw_accuracies(axes, cell)
        cut = "\n(longer prompts exceed the context)" if cell["too_long"].any() else ""
        axes.set_title(f"example length {length}{cut}")
    top[0].set_ylabel("accuracy")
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
    orders.set_visible("ordering_accuracy" in result)
    if "ordering_accuracy" in result:
        shown = result["predictor"].isin(["model", "smoothed"])
        ginc.draw_ordering_dots(orders, result.sel(predictor=shown), "ordering_accuracy")
        orders.set_title(f"4 examples of length {length}")
    weights.set_visible("mixture_weight" in result)
    if "mixture_weight" in result:
        draw_weights(weights, result)
    legend(figure, top[0], weights)
    figure.suptitle(
        f"{describe_network(result)}; {ginc.describe(_as_evaluation(result))}; 95% bands"
    )
    return figure
