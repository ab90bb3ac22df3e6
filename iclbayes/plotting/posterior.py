"""The plot of one prompt's posterior, and of the prediction that follows from it."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from iclbayes.plotting.risk import draw_components
from iclbayes.plotting.scales import count_axis
from iclbayes.plotting.style import curve, first_of, legend, panels
from iclbayes.plotting.titles import describe, title_of


def draw(result: xr.Dataset) -> Figure:
    result, which = first_of(result, "prompt")
    has_choice = result.sizes["component"] > 1  # A single Gaussian's weight is always 1.
    figure, ((*weights, predictions),) = panels(1, 1 + has_choice)
    for axes in weights:
        draw_components(axes, result, "posterior_weight")
        axes.set_ylim(-0.03, 1.03)
    spread = result.assign(prediction_stderr=np.sqrt(result["predictive_variance"]))
    curve(predictions, spread, "prediction", color="black")
    count_axis(predictions, result["k"])
    predictions.set_ylabel("prediction, ± 1.96 standard\ndeviations of the label")
    legend(figure, *weights)
    figure.suptitle(title_of(describe(result), which))
    return figure
