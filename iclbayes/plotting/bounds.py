"""The plot of bounds, alone or over the risks."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iclbayes.plotting.scales import count_axis, log_y
from iclbayes.plotting.style import MODES, curve, legend, panels
from iclbayes.plotting.titles import describe

_LINES = {
    "learning_bound": ("learning", "--", "learning bound"),
    "retrieval_bound": ("retrieval", "--", "retrieval bound"),
    "theorem3_form": ("learning", ":", "Theorem 3 (no guarantee)"),
    "theorem4_form": ("retrieval", ":", "Theorem 4 (no guarantee)"),
    "lemma5_form": ("retrieval", "-.", "Lemma 5 (no guarantee)"),
}


def draw(result: xr.Dataset) -> Figure:
    figure, grid = panels(1, 1)
    axes = grid[0, 0]
    draw_bounds(axes, result)
    count_axis(axes, result["k"], log=True)
    axes.set_ylabel("risk")
    if axes.lines:
        log_y(axes)
        legend(figure, axes)
    else:
        axes.set_yticks([])
        axes.set_title(f"No bound applies:\n{result['retrieval_bound'].attrs.get('reason')}")
    figure.suptitle(describe(result))
    return figure


def draw_bounds(axes: Axes, result: xr.Dataset, modes: tuple[str, ...] = tuple(MODES)) -> None:
    """Draw the bounds that apply."""
    for name, (mode, dashes, label) in _LINES.items():
        if mode in modes and result[name].notnull().any():
            marker = "_" if result[name].count() == 1 else ""
            curve(
                axes, result, name, color=MODES[mode], ls=dashes, lw=1, marker=marker, label=label
            )
