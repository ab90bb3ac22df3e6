"""The plot of one prompt's posterior, and of the prediction that follows from it."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from iclbayes.plotting.risk import draw_components
from iclbayes.plotting.style import count_axis, curve, first_of, legend, panels
from iclbayes.plotting.titles import describe


def draw(result: xr.Dataset) -> Figure:
    result, which = first_of(result, "prompt")
    figure, ((weights, predictions),) = panels(1, 2)
    draw_components(weights, result, "posterior_weight")
    weights.set_ylim(-0.03, 1.03)
    spread = result.assign(prediction_stderr=np.sqrt(result["predictive_variance"]))
    curve(predictions, spread, "prediction", color="black")
    count_axis(predictions, result["k"])
    predictions.set_ylabel("prediction, ± 1.96 standard\ndeviations of the label")
    legend(figure, weights)
    figure.suptitle("; ".join(filter(None, (describe(result), which))))
    return figure
