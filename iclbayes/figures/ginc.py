"""The GINC paper's figures, for the three Bayesian predictors."""

import json
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from engine.core.io.results import labelled, renamed_mean
from hmm_ginc.config import load_ginc
from hmm_ginc.evaluate import ginc_evaluate
from hmm_ginc.orderings import ORDERING_NAMES, ginc_orderings
from hmm_ginc.sampling import Kind
from iclbayes.figures import Options
from iclbayes.plotting.ginc import draw_accuracies, draw_ordering_dots
from iclbayes.plotting.style import legend, panels

# By name: the preset, the kind of prompts and a title.
_ABLATIONS: dict[str, tuple[str, Kind, str]] = {
    "one-concept": ("one-concept", "seen", "one concept; prompts from all five"),
    "one-concept-matched": ("one-concept-matched", "seen", "one concept; prompts from it"),
    "random-tokens": ("random-tokens", "seen", "random tokens"),
    "fast-entities": ("fast-entities", "seen", "fast entities"),
    "unseen": ("published", "unseen", "unseen concepts"),
    "ood": ("published", "ood", 'published "OOD" prompts'),
}
_SHORT = 3  # Longer examples give the concept away, whatever the ablation or the order.
_LONG_NAMES = {
    **ORDERING_NAMES,
    "ablation": "ablation",
    "ablation_accuracy": f"accuracy under the ablation, at example length {_SHORT}",
    "ordering_accuracy": f"accuracy with the same 4 examples of length {_SHORT} in each order",
}


def compute_ginc(options: Options) -> xr.Dataset:
    shared: dict[str, Any] = {"prompts": options.prompts, "threads": options.threads}
    result = ginc_evaluate(**shared)
    ablated = [
        ginc_evaluate(load_ginc(preset=preset), kind=kind, example_length=_SHORT, **shared)[
            ["accuracy", "accuracy_stderr"]
        ]
        .squeeze("example_length", drop=True)
        .expand_dims(ablation=[name])
        for name, (preset, kind, _) in _ABLATIONS.items()
    ]
    orders = ginc_orderings(
        example_length=_SHORT, prompts=min(options.prompts or 200, 10**4), threads=options.threads
    )
    result = result.assign(
        renamed_mean(xr.concat(ablated, "ablation"), "accuracy", "ablation_accuracy")
    )
    result = result.assign(renamed_mean(orders, "accuracy", "ordering_accuracy"))
    return labelled(result, "ginc-evaluation", json.loads(result.attrs["config"]), _LONG_NAMES)


def draw_ginc(result: xr.Dataset) -> Figure:
    figure, grid = panels(4, 4, 2.1, 2.7, sharey=True, may_stack=False)
    for row, name in enumerate(("accuracy", "true_concept_posterior")):
        for axes, length in zip(grid[row], result["example_length"].values, strict=False):
            draw_accuracies(axes, result.sel(example_length=length), name)
            axes.set_title(f"example length {length}")
    *ablations, orders, unused = grid[2:].flat
    for axes, (name, (_, _, title)) in zip(ablations, _ABLATIONS.items(), strict=True):
        draw_accuracies(axes, result.sel(ablation=name), "ablation_accuracy")
        axes.set_title(title)
    unused.remove()
    orders.set_subplotspec(orders.get_gridspec()[3, 2:])
    draw_ordering_dots(orders, result, "ordering_accuracy")
    orders.set(title="the order of 4 examples", ylabel="")
    labels = "accuracy", "true concept's posterior", *[f"accuracy at length {_SHORT}"] * 2
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set_ylabel(label)
    legend(figure, grid[0, 0])
    figure.suptitle(
        f"GINC's Bayesian predictors; {int(result['prompts'].max()):,} prompts per cell, 95% bands"
    )
    return figure
