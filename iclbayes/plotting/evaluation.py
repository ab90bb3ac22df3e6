"""The plot of predictors against Bayes."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from engine.core.means import k_left_out
from iclbayes.plotting.predictors import predictor_styles
from iclbayes.plotting.style import count_axis, curve, legend, log_y, panels
from iclbayes.plotting.titles import describe

_LABELS = {
    "learning_risk": "task-learning risk",
    "retrieval_risk": "task-retrieval risk",
    "gap": "mean squared gap to Bayes",
}


def draw(result: xr.Dataset) -> Figure:
    names = [name for name in _LABELS if result[name].notnull().any()]
    figure, grid = panels(1, len(names))
    for axes, name in zip(grid.flat, names, strict=True):
        draw_predictors(axes, result, name)
    legend(figure, grid[0, 0])
    figure.suptitle(describe(result))
    return figure


def draw_predictors(axes: Axes, result: xr.Dataset, name: str) -> None:
    """Draw one curve per predictor on a logarithmic axis, with Bayes in black."""
    for predictor, style in predictor_styles(result["predictor"].values).items():
        if predictor != "bayes" or name != "gap":
            curve(axes, result.sel(predictor=predictor), name, **style)
    if left_out := k_left_out(result):
        label = "the query is 0: left out of means"
        axes.axvspan(min(left_out) - 0.5, max(left_out), color="0.85", zorder=0, label=label)
    count_axis(axes, result["k"])
    log_y(axes, decades=6, cut_spikes=True)
    axes.set_ylabel(_LABELS[name])
