"""The plot of the one-dimensional demo: the draft's figure 10."""

import json

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from iclbayes.plotting.style import COLOURS, drop_inner_labels, panels


def draw(result: xr.Dataset) -> Figure:
    last = int(result["k"].max())
    mu = result["mu"].values
    shown = sorted({0, min(2, last), last})
    figure, grid = panels(1, len(shown), sharey=True)
    for axes, k in zip(grid.flat, shown, strict=True):
        now = result.sel(k=k)
        sigma = now["shifted_sigma"].item()
        for b, colour in zip(result["component"].values, COLOURS, strict=False):
            weight = now["posterior_weight"][b].item()
            centre = now["shifted_mu"][b].item()
            bell = (
                weight * np.exp(-(((mu - centre) / sigma) ** 2) / 2) / (sigma * np.sqrt(2 * np.pi))
            )
            label = f"weight {weight:.2f}, centre {centre:.2f}"
            axes.fill_between(mu, bell, color=colour, alpha=0.4, linewidth=0, label=label)
            axes.axvline(result["shifted_mu"][0, b].item(), ymax=0.7, color=colour, ls=":", lw=1)
        axes.plot(mu, now["density"], color="black", lw=1, label="their sum")
        tokens = result["token"][:k]
        axes.plot(tokens, np.zeros(k), "x", color="black", ms=5, clip_on=False, in_layout=False)
        axes.set(
            title=f"after {k} tokens (crosses)" if k else "prior", xlabel=r"$\mu$", ylabel="density"
        )
        axes.legend(loc="upper left").set_in_layout(False)
    drop_inner_labels(grid, y=True)
    grid[0, 0].set(ylim=(0, 1.7 * result["density"].sel(k=shown).max().item()))
    config = json.loads(result.attrs["config"])
    figure.suptitle(
        rf"Re-weighting and shifting with $\sigma$ = {config['sigma']:g} and "
        rf"$\tau$ = {config['tau']:g}; dotted lines mark the prior's centres"
    )
    return figure
