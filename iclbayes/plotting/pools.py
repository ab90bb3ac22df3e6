"""The plots for Markov chains and urns: a row for the pool's members, and one for new members."""

import json

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iclbayes.plotting.mixture import draw_weights, step_axis
from iclbayes.plotting.predictors import (
    MATCHED,
    in_words,
    note_on_bayes,
    predictor_curves,
    predictor_styles,
    predictors_of,
)
from iclbayes.plotting.scales import count_axis, log_y
from iclbayes.plotting.style import curve, legend, level, panel_list
from iclbayes.plotting.titles import describe_problem, title_of
from iclbayes.plotting.training import describe_network

_LABELS = {"kl": "KL(truth, prediction)", "reverse_kl": "KL(prediction, truth)"}
_POOLS = {"seen": "on the pool's members", "new": "on new members"}
_DECADES = 4


def draw(result: xr.Dataset) -> Figure:
    has_network = "mixture_weight" in result
    pools = sorted(result["pool"].values, key=list(_POOLS).index)
    # A new member has no posterior, so the references' last row may be short.
    count = sum(3 if has_network or pool == "seen" else 2 for pool in pools)
    figure, every = panel_list(count, 3, 2.6, 3.3)
    # An infinite KL has no place on the axes, and leaves a gap.
    finite = result.map(lambda each: each.where(np.isfinite(each)) if each.dtype == float else each)
    styles = predictor_styles(predictors_of(result))
    for pool, (first, second, *third) in zip(pools, np.split(every, [3]), strict=False):
        part = finite.sel(pool=pool)
        for axes in (first, second, *third):
            axes.set_title(_POOLS[pool])
        _draw_kl(first, part, "kl")
        if has_network:
            draw_weights(second, part)
            _draw_training(third[0], part)
            continue
        _draw_kl(second, part, "reverse_kl")
        for axes in third:
            own_bayes = MATCHED if MATCHED in styles else "bayes"  # Only it knows those members.
            curve(axes, result, "true_member_posterior", color=styles[own_bayes]["color"])
            count_axis(axes, result["position"], "tokens seen", log=True)
            axes.set(ylabel="posterior of the true member", ylim=(-0.03, 1.03))
    for line in (line for axes in every for line in axes.lines if "bayes" in styles):
        if line.get_label() == in_words("bayes"):  # On new members, with no `matched` beside it.
            line.set_label(styles["bayes"]["label"])
    legend(figure, *every)
    figure.suptitle(
        title_of(
            describe_network(result) if has_network else "",
            describe_problem(json.loads(result.attrs["config"])),
            f"{result['prompts'].item():,} prompts, 95% bands",
            note_on_bayes(result),
        )
    )
    return figure


def _draw_kl(axes: Axes, part: xr.Dataset, name: str) -> None:
    exact = predictor_curves(axes, part, name)
    count_axis(axes, part["position"], "tokens seen", log=True)
    log_y(axes, _DECADES, plunging=exact)
    axes.set_ylabel(_LABELS[name])
    if part[name].sel(predictor=predictors_of(part)).isnull().any():
        axes.set_title(f"{axes.get_title()}; infinite KLs are not drawn")


def _draw_training(axes: Axes, part: xr.Dataset) -> None:
    styles = predictor_styles(["model", *predictors_of(part)])
    curve(axes, part, "checkpoint_kl", **styles.pop("model"))
    for predictor, style in styles.items():
        level(axes, part.sel(predictor=predictor), "mean_kl", lw=0.8, **style)
    step_axis(axes, part)
    log_y(axes, _DECADES)
    axes.set_ylabel("KL, mean over positions")
