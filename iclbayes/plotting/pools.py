"""The plots for Markov chains and urns: a row for the pool's members, and one for new members."""

import json

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from iclbayes.plotting.mixture import draw_weights, step_axis
from iclbayes.plotting.predictors import predictor_styles
from iclbayes.plotting.style import count_axis, curve, legend, level, log_y, panels
from iclbayes.plotting.training import describe_network

_LABELS = {"kl": "KL(truth, prediction)", "reverse_kl": "KL(prediction, truth)"}
_POOLS = {"seen": "on the pool's members", "new": "on new members"}
_DECADES = 4


def draw(result: xr.Dataset) -> Figure:
    has_network = "mixture_weight" in result
    figure, grid = panels(result.sizes["pool"], 3, 2.6, 3.3)
    styles = predictor_styles(result["predictor"].values)
    # An infinite KL has no place on the axes, and leaves a gap.
    finite = result.map(lambda each: each.where(np.isfinite(each)) if each.dtype == float else each)
    for row, pool in zip(grid, result["pool"].values, strict=True):
        part = finite.sel(pool=pool)
        for axes, name in zip(row, ["kl"] if has_network else _LABELS, strict=False):
            for predictor, style in styles.items():
                curve(axes, part.sel(predictor=predictor), name, **style)
            count_axis(axes, result["position"], "tokens seen", log=True)
            log_y(axes, _DECADES)
            has_gaps = part[name].isnull().any()
            title = _POOLS[pool] + ("; infinite KLs are not drawn" if has_gaps else "")
            axes.set(ylabel=_LABELS[name], title=title)
        if has_network:
            draw_weights(row[1], part)
            curve(row[2], part, "checkpoint_kl", **predictor_styles(["model"])["model"])
            for predictor in part["predictor"].values[part["predictor"].values != "model"]:
                level(row[2], part.sel(predictor=predictor), "mean_kl", lw=0.8, **styles[predictor])
            step_axis(row[2], result)
            log_y(row[2], _DECADES)
            row[2].set_ylabel("KL, mean over positions")
        elif pool == "seen":
            curve(row[2], result, "true_member_posterior", color="black")
            count_axis(row[2], result["position"], "tokens seen", log=True)
            row[2].set(ylabel="posterior of the true member", ylim=(-0.03, 1.03))
        else:
            row[2].set_visible(False)
    legend(figure, *grid[0, : 1 + has_network])
    subject = f"{describe_network(result)}; " if has_network else ""
    figure.suptitle(
        f"{subject}{describe_pool(result)}; {result['prompts'].item():,} prompts, 95% bands"
    )
    return figure


def describe_pool(result: xr.Dataset) -> str:
    config = json.loads(result.attrs["config"])
    section = config.get("markov") or config["urns"]
    members, symbols = ("chains", "states") if "markov" in config else ("urns", "colours")
    if own := section.get("transitions") or section.get("probabilities"):
        section = {members: len(own), symbols: len(own[0])}
    return f"{section[members]:,} {members} of {section[symbols]} {symbols}"
