"""The plot of predictors against Bayes."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from engine.core.means import k_left_out
from iclbayes.plotting.calibration import panels_and_calibration
from iclbayes.plotting.predictors import note_on_bayes, predictor_curves, predictors_of
from iclbayes.plotting.scales import count_axis, log_y
from iclbayes.plotting.style import legend
from iclbayes.plotting.titles import describe, has_tasks_to_retrieve, title_of

_LABELS = {
    "learning_risk": "task-learning risk",
    "retrieval_risk": "task-retrieval risk",
    "gap": "mean squared gap to Bayes",
}


def draw(result: xr.Dataset) -> Figure:
    is_meaningful = {
        "learning_risk": True,
        "retrieval_risk": has_retrieval(result),
        "gap": predictors_of(result) != ["bayes"],
    }
    names = [name for name in _LABELS if is_meaningful[name] and result[name].notnull().any()]
    figure, every = panels_and_calibration(result, len(names))
    for axes, name in zip(every, names, strict=True):
        draw_predictors(axes, result, name)
    legend(figure, every[0])
    figure.suptitle(title_of(describe(result), note_on_bayes(result)))
    return figure


def has_retrieval(result: xr.Dataset) -> bool:
    """Whether the retrieval risk says anything. On a pool's own tasks, it is the learning risk."""
    retrieval, learning = result["retrieval_risk"], result["learning_risk"]
    is_repeat = np.allclose(retrieval, learning, atol=0, equal_nan=True)
    return bool(retrieval.notnull().any() and not is_repeat and has_tasks_to_retrieve(result))


def draw_predictors(axes: Axes, result: xr.Dataset, name: str) -> None:
    """Draw one curve per predictor on a logarithmic axis, with Bayes in black."""
    exact = predictor_curves(axes, result, name, with_bayes=name != "gap")
    if left_out := k_left_out(result):
        label = "the query is 0: left out of means"
        axes.axvspan(min(left_out) - 0.5, max(left_out), color="0.85", zorder=0, label=label)
    count_axis(axes, result["k"])
    log_y(axes, decades=6, cut_spikes=True, plunging=exact)
    axes.set_ylabel(_LABELS[name])
