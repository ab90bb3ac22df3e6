"""The plot of a risk result."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iclbayes.plotting.bounds import draw_bounds
from iclbayes.plotting.style import (
    COLOURS,
    MAX_CATEGORIES,
    MODES,
    count_axis,
    curve,
    legend,
    log_y,
    panels,
)
from iclbayes.plotting.titles import describe

COMPONENT_LABELS = {
    "posterior_weight": "posterior weight",
    "psi_mu": r"log odds from inputs, $\Psi_\mu$",
    "psi_w": r"log odds from labels, $\Psi_w$",
    "mu_distance": r"centre to task, in $\mu$",
    "w_distance": "centre to task, in $w$",
}


def draw(result: xr.Dataset) -> Figure:
    diagnostics = "posterior_weight" in result
    figure, grid = panels(4, 2, height=2.3) if diagnostics else panels(1, 2)
    linear, logarithmic, *others = grid.flat
    if "learning_bound" in result:  # The first panel is the main one, and bounds need a log axis.
        linear, logarithmic = logarithmic, linear
    for axes in (linear, logarithmic):
        draw_modes(axes, result, "risk")
        axes.set_ylabel("risk")
    linear.set_ylim(bottom=0)
    count_axis(logarithmic, result["k"], log=True)
    if "learning_bound" in result:
        draw_bounds(logarithmic, result)
    flagged = any(result[f"{mode}_risk_unreliable"].any() for mode in MODES)
    log_y(logarithmic, decades=12 if flagged else 40)
    if diagnostics:
        for axes, name in zip(others, COMPONENT_LABELS, strict=False):
            draw_components(axes, result, name)
        draw_modes(others[-1], result, "w_error")
        others[-1].set_ylabel("squared error of $w$")
    legend(figure, logarithmic, *others)
    figure.suptitle(describe(result))
    return figure


def draw_modes(axes: Axes, result: xr.Dataset, ending: str) -> None:
    """The learning and retrieval curves of the variables with this ending."""
    for mode, colour in MODES.items():
        curve(axes, result, f"{mode}_{ending}", color=colour, label=f"task {mode}")
    count_axis(axes, result["k"])


def draw_components(axes: Axes, result: xr.Dataset, name: str) -> None:
    """Draw one curve per component, for as many of the heaviest as a legend can name."""
    heaviest = np.argsort(-result["posterior_weight"].max("k").values, kind="stable")
    for colour, index in zip(COLOURS, sorted(heaviest[:MAX_CATEGORIES]), strict=False):
        one = result.isel(component=index)
        curve(axes, one, name, color=colour, label=f"component {int(one['component'])}")
    count_axis(axes, result["k"])
    axes.set_ylabel(COMPONENT_LABELS[name])
