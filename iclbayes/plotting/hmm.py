"""The plot of exact inference under any HMM."""

import json
from itertools import cycle

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from iclbayes.plotting.scales import count_axis
from iclbayes.plotting.style import COLOURS, MAX_CATEGORIES, curve, first_of, legend, panels
from iclbayes.plotting.titles import describe_problem, title_of


def draw(result: xr.Dataset) -> Figure:
    result, which = first_of(result, "sequence")
    figure, ((beliefs, likelihoods),) = panels(1, 2)
    dim = "member" if result.sizes["member"] > 1 else "state"
    shown = result if dim == "member" else result.isel(member=0)
    for value, colour in zip(shown[dim].values, cycle(COLOURS), strict=False):
        label = f"{dim} {value}" if shown.sizes[dim] <= MAX_CATEGORIES else None
        curve(beliefs, shown.sel({dim: value}), f"{dim}_posterior", color=colour, label=label)
    curve(likelihoods, result, "log_likelihood", color="black")
    for axes in (beliefs, likelihoods):
        count_axis(axes, result["position"], "tokens seen")
    beliefs.set(ylabel=f"posterior of the {dim}", ylim=(-0.03, 1.03))
    likelihoods.set_ylabel("log likelihood so far (nats)")
    legend(figure, beliefs)
    ruled_out = result["position"].where(result["impossible"]).min().item()
    impossible = f"impossible from token {ruled_out:.0f}" if np.isfinite(ruled_out) else ""
    figure.suptitle(
        title_of(describe_problem(json.loads(result.attrs["config"])), which, impossible)
    )
    return figure
