"""The row of panels for predictors that give distributions."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from iclbayes.plotting.predictors import predictor_styles, predictors_of
from iclbayes.plotting.scales import count_axis
from iclbayes.plotting.style import curve, panel_list

_PANELS = 3


def _with_distributions(result: xr.Dataset) -> list[str]:
    names = predictors_of(result) if "log_loss" in result else []
    return [name for name in names if result["log_loss"].sel(predictor=name).notnull().any()]


def panels_and_calibration(
    result: xr.Dataset, count: int, height: float = 2.8, width: float = 3.5
) -> tuple[Figure, Any]:
    """A figure and so many empty panels. If the result has distributions, theirs are drawn too."""
    if not (names := _with_distributions(result)):
        return panel_list(count, count if count < 5 else _PANELS, height, width)
    total = count + _PANELS
    figure, every = panel_list(total, 2 if total == 4 else max(count, _PANELS), height, width)
    losses, coverage, histogram = every[count:]
    bayes, dim = result.attrs.get("bayes", "bayes"), result["log_loss"].dims[-1]
    styles = predictor_styles(predictors_of(result), bayes)
    # The excess shows far smaller differences than the log loss itself does.
    shown = "excess_log_loss" if bayes in names and len(names) > 1 else "log_loss"
    for name in names:
        one, style = result.sel(predictor=name), styles[name] | {"label": None}
        curve(
            losses, one.assign({shown: one[shown].where(np.isfinite(one[shown]))}), shown, **style
        )
        curve(coverage, one, "mean_coverage", **style)
        curve(histogram, one, "mean_pit_histogram", **style)
    count_axis(losses, result[dim], *(() if dim == "k" else ("pairs seen",)))
    losses.set_ylabel(
        "log loss over Bayes, in nats" if shown != "log_loss" else "log loss, in nats"
    )
    if np.isinf(result[shown]).any():
        losses.set_title("infinite losses are not drawn")
    guide: dict[str, Any] = {"color": "0.6", "lw": 0.8, "zorder": 0, "gid": "calibrated"}
    coverage.plot([0, 1], [0, 1], **guide)
    coverage.set(xlabel="level of the central interval", ylabel="share of labels inside")
    histogram.axhline(1 / result.sizes["bin"], **guide)
    histogram.set(xlabel="predicted CDF at the label (PIT)", ylabel="share of labels", xlim=(0, 1))
    histogram.set_ylim(0, max(0.2, histogram.get_ylim()[1]))
    if "on_own_prior" in result and not result["on_own_prior"].all():
        coverage.set_title("Bayes need not be calibrated here")
    return figure, every[:count]
