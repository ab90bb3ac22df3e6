"""The plots of GINC's parameters, scores, evaluations, orderings and theory."""

import json
from itertools import cycle

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from engine.core.moments import Z_95
from iclbayes.plotting.predictors import in_words, note_on_bayes, predictor_curves, predictor_styles
from iclbayes.plotting.scales import count_axis, tick_each_count
from iclbayes.plotting.style import (
    COLOURS,
    MAX_CATEGORIES,
    colour_bar,
    curve,
    drop_inner_labels,
    first_of,
    is_stacked,
    legend,
    panel_list,
    panels,
    with_uncertainty,
)
from iclbayes.plotting.titles import describe_problem, title_of

_ROWS = {
    "accuracy": "accuracy",
    "log_loss": "log loss, where finite",
    "true_concept_posterior": "true concept's posterior",
    "impossible": "share found impossible",
}
_KINDS = {"seen": "", "unseen": "unseen concepts", "ood": 'the published "OOD" prompts'}
_MAX_PANELS = 6
_CELL_WIDTH = 3.4  # In font sizes, for a number and its margin.
_LEAST_FONT_SIZE = 6


def describe(result: xr.Dataset) -> str:
    """A title that says which ablations and settings are shown."""
    parts = [describe_problem(json.loads(result.attrs["config"]))]
    if kind := _KINDS[result.attrs.get("prompt_kind", "seen")]:
        parts.append(kind)
    if result.attrs.get("label") == "sampled":
        parts.append("sampled labels")
    if eps := result.attrs.get("eps"):
        parts.append(f"eps = {eps:g}")
    return "; ".join(parts)


def example_axis(axes: Axes, result: xr.Dataset) -> None:
    count_axis(axes, result["n_examples"], "examples $n$")
    tick_each_count(axes, result["n_examples"])


def draw_accuracies(axes: Axes, cell: xr.Dataset, name: str = "accuracy") -> None:
    """Draw one curve per predictor against the number of examples. Infinite values are left out."""
    finite = with_uncertainty(cell, name).map(lambda values: values.where(np.isfinite(values)))
    predictor_curves(axes, finite, name)
    example_axis(axes, cell)
    if name != "log_loss":
        axes.set_ylim(-0.03, 1.03)


def draw_evaluation(result: xr.Dataset) -> Figure:
    lengths = result["example_length"].values
    names = [name for name in _ROWS if result[name].notnull().any()]
    if "impossible" in names and not (result["impossible"] > 0).any():
        names.remove("impossible")
    figure, grid = panels(len(names), len(lengths), 1.9, width=2.5, sharex=True, sharey="row")
    for (row, column), axes in np.ndenumerate(grid):
        name = names[row]
        draw_accuracies(axes, result.sel(example_length=lengths[column]), name)
        has_title = row == 0 or is_stacked(grid)
        axes.set(ylabel=_ROWS[name], title=f"example length {lengths[column]}" if has_title else "")
    drop_inner_labels(grid, y=True)
    legend(figure, grid[0, 0])
    figure.suptitle(title_of(describe(result), "95% bands", note_on_bayes(result)))
    return figure


def draw_ordering_dots(axes: Axes, result: xr.Dataset, name: str) -> None:
    accuracy = result[name]
    styles = predictor_styles(accuracy["predictor"].values)
    for index, (predictor, style) in enumerate(styles.items()):
        values = accuracy.sel(predictor=predictor).values.reshape(-1, accuracy.sizes["ordering"])
        places = accuracy["example_set"].values + 0.7 * ((index + 0.5) / len(styles) - 0.5)
        axes.plot(
            places.repeat(values.shape[1]),
            values.ravel(),
            **{**style, "ls": "", "marker": "o", "alpha": 0.5},
        )
    label = "set of examples; a dot for each order"
    if (errors := result[f"{name}_stderr"]).count():
        label += f",\nwithin ±{Z_95 * errors.max().item():.2f} (95%)"
    count_axis(axes, accuracy["example_set"], label)
    axes.set(ylabel="accuracy", ylim=(-0.03, 1.03))


def draw_orderings(result: xr.Dataset) -> Figure:
    figure, grid = panels(1, 1, 3, width=7)
    draw_ordering_dots(grid[0, 0], result, "accuracy")
    legend(figure, grid[0, 0])
    sizes = f"{result.attrs['n_examples']} examples of length {result.attrs['example_length']}"
    figure.suptitle(f"{describe(result)}; {sizes}")
    return figure


def draw_theory(result: xr.Dataset) -> Figure:
    figure, ((ratios, divergences),) = panels(1, 2, 3)
    table = result.isel(example_length=-1)
    shown = table.isel(true_concept=0)
    for concept, colour in zip(result["concept"].values, cycle(COLOURS), strict=False):
        label = (
            rf"concept $\theta$ = {concept}" if result.sizes["concept"] <= MAX_CATEGORIES else None
        )
        curve(ratios, shown.sel(concept=concept), "r_n", color=colour, label=label)
    if result.sizes["n_examples"]:
        example_axis(ratios, result)
    truth = shown["true_concept"].item()
    ratios.set(ylabel=r"$r_n(\theta)$", title=rf"prompts from $\theta^*$ = {truth}")
    image = divergences.imshow(table["smoothed_kl"], aspect="auto", vmin=0)
    inches = min(
        divergences.bbox.size / divergences.figure.dpi / table["kl"].shape[::-1] * (0.75, 1.5)
    )
    size = min(9, 72 * inches / _CELL_WIDTH)
    is_small = size >= _LEAST_FONT_SIZE
    for (row, column), value in np.ndenumerate(table["kl"]) if is_small else ():
        ink = "black" if image.norm(table["smoothed_kl"].values[row, column]) > 0.6 else "white"
        margin = Z_95 * table["kl_stderr"].values[row, column]
        text = f"{value:.2g}\n±{margin:.1g}" if np.isfinite(value) else r"$\infty$"
        divergences.text(column, row, text, color=ink, ha="center", va="center", size=size)
    for axis, dim in ((divergences.xaxis, "concept"), (divergences.yaxis, "true_concept")):
        places = np.arange(0, table.sizes[dim], 1 + table.sizes[dim] // 10)
        axis.set_ticks(places, table[dim].values[places])
    divergences.set(
        xlabel=r"$\theta$",
        ylabel=r"$\theta^*$",
        title="numbers: KL to the exact concept, 95%" if is_small else "",
    )
    divergences.grid(False)
    colour_bar(image, [divergences], "KL to the smoothed concept (nats)")
    legend(figure, ratios)
    figure.suptitle(f"{describe(result)}; example length {shown['example_length'].item()}")
    return figure


def draw_parameters(result: xr.Dataset) -> Figure:
    matrices = {"entities": result["entity_transition"]}
    for concept in np.flatnonzero(~result["held_out"].values)[: _MAX_PANELS - 1]:
        matrices[f"properties, concept {concept}"] = result["property_transition"][concept]
    figure, grid = panel_list(len(matrices), 3, 2.3, 2.5)
    colours = matplotlib.colormaps["viridis"].with_extremes(bad="white")
    for axes, (title, matrix) in zip(grid, matrices.items(), strict=True):
        image = axes.imshow(matrix.where(matrix > 0), cmap=colours, vmin=0, vmax=1)
        axes.set(title=title, xlabel="to", ylabel="from")
        axes.locator_params(integer=True)
        axes.grid(False)
    colour_bar(image, grid, "transition probability; white is exactly 0")
    figure.suptitle(describe(result))
    return figure


def draw_inference(result: xr.Dataset) -> Figure:
    result, which = first_of(result, "sequence")
    result = result.isel(position=result["position"].values <= result["length"].values.max())
    figure, ((concepts, likelihoods),) = panels(1, 2)
    for concept, colour in zip(result["concept"].values, cycle(COLOURS), strict=False):
        label = f"concept {concept}" if result.sizes["concept"] <= MAX_CATEGORIES else None
        curve(concepts, result.sel(concept=concept), "concept_posterior", color=colour, label=label)
    curve(likelihoods, result, "log_likelihood", color="black")
    for axes in (concepts, likelihoods):
        count_axis(axes, result["position"], "tokens seen")
    concepts.set(ylabel="posterior of the concept", ylim=(-0.03, 1.03))
    likelihoods.set_ylabel("log likelihood so far (nats)")
    legend(figure, concepts)
    ruled_out = result["position"].where(result["impossible"]).min().item()
    impossible = f"impossible from token {ruled_out:.0f}" if np.isfinite(ruled_out) else ""
    parts = describe(result), in_words(result.attrs["predictor"]), which, impossible
    figure.suptitle(title_of(*parts))
    return figure


def draw_score(result: xr.Dataset) -> Figure:
    figure, ((axes,),) = panels(1, 1, 3, width=7)
    losses = (-result["log_likelihood"] / result["length"]).where(~result["impossible"])
    likeliest = result["concept_posterior"].argmax("concept")
    for concept, colour in zip(result["concept"].values, cycle(COLOURS), strict=False):
        is_named = concept < MAX_CATEGORIES and losses.where(likeliest == concept).count()
        label = f"concept {concept}" if is_named else None
        axes.plot(losses.where(likeliest == concept), "o", color=colour, label=label)
    count_axis(axes, range(losses.size), "document, coloured by its likeliest concept")
    axes.set_ylabel("loss (nats per token)")
    legend(figure, axes)
    counts = (
        f"{result['impossible_documents'].item():,} of {result['documents'].item():,} impossible"
    )
    figure.suptitle(f"{describe(result)}; loss {result['loss'].item():.4f}; {counts}")
    return figure
