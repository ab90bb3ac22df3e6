"""A network as a mixture of the reference predictors, over training."""

import xarray as xr
from matplotlib.axes import Axes

from iclbayes.plotting.predictors import in_words, predictor_styles
from iclbayes.plotting.style import count_axis, curve


def step_axis(axes: Axes, result: xr.Dataset) -> None:
    count_axis(axes, result["step"], "training step", log=result.sizes["step"] > 1)


def draw_weights(axes: Axes, result: xr.Dataset, bayes: str = "bayes") -> None:
    """Each reference's weight, and what the fit leaves unexplained."""
    merged = []
    styles = predictor_styles([*result["predictor"].values, *result["reference"].values], bayes)
    for name in result["reference"].values:
        one = result.sel(reference=name)
        if one["merged_into"] != name:
            merged.append(f"{in_words(name)} = {in_words(one['merged_into'].item())}")
            continue
        curve(axes, one, "mixture_weight", **styles[name])
    style = {"color": "0.55", "ls": ":", "marker": "x", "label": "unexplained share"}
    curve(axes, result, "mixture_unexplained", **style)
    step_axis(axes, result)
    axes.set(ylabel="weight in the mixture", ylim=(-0.03, 1.03))
    if merged:
        axes.set_xlabel("training step\n" + "merged: " + ",\n".join(merged))
