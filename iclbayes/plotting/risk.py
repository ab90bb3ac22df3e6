"""The plot of a risk result."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iclbayes.plotting.bounds import draw_bounds
from iclbayes.plotting.scales import count_axis, log_y
from iclbayes.plotting.style import COLOURS, MAX_CATEGORIES, MODES, curve, legend, panel_list
from iclbayes.plotting.titles import describe, has_one_centre, has_tasks_to_retrieve, is_noiseless

COMPONENT_LABELS = {
    "posterior_weight": "posterior weight",
    "psi_mu": r"log odds from inputs, $\Psi_\mu$",
    "psi_w": r"log odds from labels, $\Psi_w$",
    "mu_distance": r"centre to task, in $\mu$",
    "w_distance": "centre to task, in $w$",
}


def draw(result: xr.Dataset) -> Figure:
    modes = tuple(MODES) if has_tasks_to_retrieve(result) else ("learning",)
    # A single Gaussian has no components to weigh.
    names = ["mu_distance", "w_distance"] if has_one_centre(result) else list(COMPONENT_LABELS)
    diagnostics = "posterior_weight" in result
    count, height = (3 + len(names), 2.3) if diagnostics else (2, 2.8)
    figure, (linear, logarithmic, *others) = panel_list(count, 2, height)
    if "learning_bound" in result:  # The first panel is the main one, and bounds need a log axis.
        linear, logarithmic = logarithmic, linear
    for axes in (linear, logarithmic):
        draw_modes(axes, result, "risk", modes)
        axes.set_ylabel("risk")
    linear.set_ylim(bottom=0)
    count_axis(logarithmic, result["k"], log=True)
    if "learning_bound" in result:
        draw_bounds(logarithmic, result, modes)
    flagged = any(result[f"{mode}_risk_unreliable"].any() for mode in modes)
    # Without noise, the risk drops at once to a level that only stands for 0.
    log_y(logarithmic, decades=6 if is_noiseless(result) else 12 if flagged else 40)
    if diagnostics:
        for axes, name in zip(others, names, strict=False):
            draw_components(axes, result, name)
        draw_modes(others[-1], result, "w_error", modes)
        others[-1].set_ylabel("squared error of $w$")
    legend(figure, logarithmic, *others)
    figure.suptitle(describe(result))
    return figure


def draw_modes(
    axes: Axes, result: xr.Dataset, ending: str, modes: tuple[str, ...] = tuple(MODES)
) -> None:
    """The learning and retrieval curves of the variables with this ending."""
    for mode in modes:
        curve(axes, result, f"{mode}_{ending}", color=MODES[mode], label=f"task {mode}")
    count_axis(axes, result["k"])


def draw_components(axes: Axes, result: xr.Dataset, name: str) -> None:
    """Draw one curve per component, for as many of the heaviest as a legend can name."""
    heaviest = np.argsort(-result["posterior_weight"].max("k").values, kind="stable")
    for colour, index in zip(COLOURS, sorted(heaviest[:MAX_CATEGORIES]), strict=False):
        one = result.isel(component=index)
        curve(axes, one, name, color=colour, label=f"component {int(one['component'])}")
    count_axis(axes, result["k"])
    axes.set_ylabel(COMPONENT_LABELS[name])
