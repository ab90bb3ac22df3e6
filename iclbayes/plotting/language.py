"""The plot of a language model's errors."""

import json

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iclbayes.plotting.scales import count_axis, tick_each_count
from iclbayes.plotting.style import MODES, as_text, curve, legend, panels


def draw(result: xr.Dataset) -> Figure:
    figure, ((axes,),) = panels(1, 1, 3.3, 5.2)
    draw_errors(axes, result)
    legend(figure, axes)
    config = json.loads(result.attrs["config"])
    labels = f", {config['labels']} labels" if "labels" in config else ""
    subject = as_text(f"{config['model']} on {config['task']}{labels}")
    figure.suptitle(f"{subject}\n{result['prompts'].item():,} prompts, 95% bands")
    return figure


def draw_errors(axes: Axes, result: xr.Dataset) -> None:
    for mode, colour in MODES.items():
        curve(axes, result, f"{mode}_error", color=colour, label=f"task {mode}")
    if "clean_error" in result:
        label = "task retrieval, with clean labels"
        curve(axes, result, "clean_error", color=MODES["retrieval"], ls=":", label=label)
    if result.sizes["k"] > 1:
        best, low, high = (result[f"best_k{end}"].item() for end in ("", "_low", "_high"))
        axes.axvspan(low, high, color="0.5", alpha=0.1, linewidth=0)
        axes.axvline(
            best,
            color="0.5",
            lw=0.8,
            ls="--",
            label=f"best for retrieval: $k$ = {best} ({low} to {high})",
            gid="landmark",
        )
    count_axis(axes, result["k"])
    tick_each_count(axes, result["k"])
    axes.set(ylabel="error rate", ylim=(-0.02, 1.02))
