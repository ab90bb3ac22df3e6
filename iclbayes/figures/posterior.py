"""The draft's figures 2 to 5 and 9: the tetrahedron, and its posterior as k grows."""

from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from engine.core.io.results import labelled
from engine.regression.config.resolve import load_config
from engine.regression.prompts.samplers import sample_pretraining
from iclbayes.figures import Options
from iclbayes.plotting.risk import draw_components, draw_modes
from iclbayes.plotting.scales import log_y
from iclbayes.plotting.style import COLOURS, drop_inner_labels, legend, panels, short_number
from iclbayes.plotting.titles import describe_sampling
from iclbayes.sweeps import sweep

_DELTAS = [1 / 81, 1 / 9, 1]
_PRIOR_NAMES = {
    "component": "prior component",
    "centre": "mu and w of the component, which are equal",
    "task": "mu* and w* of the in-context task, which are equal",
    "sample": "w of a task drawn from the prior",
    "sample_component": "component that the task was drawn from",
}


def compute_prior(options: Options) -> xr.Dataset:
    config = load_config()
    drawn = sample_pretraining(config.prior, 600, 1)
    variables = {
        "centre": (("component", "dim"), config.prior.w),
        "task": ("dim", config.task.w),
        "sample": (("draw", "dim"), drawn.w),
        "sample_component": ("draw", drawn.component),
    }
    result = xr.Dataset(variables, {"component": np.arange(4)})
    return labelled(result, "figure", config.settings(), _PRIOR_NAMES)


def draw_prior(result: xr.Dataset) -> Figure:
    figure, ((cloud, points),) = panels(1, 2, 3.8, 4, subplot_kw={"projection": "3d"})
    centres, task = result["centre"].values, result["task"].values
    for b, (centre, colour) in enumerate(zip(centres, COLOURS, strict=False)):
        own = result["sample"].values[result["sample_component"].values == b]
        cloud.scatter(*own.T, color=colour, s=6, alpha=0.5, linewidths=0, depthshade=False)
        points.plot(*np.column_stack([np.zeros(3), centre]), ":", color="0.2", lw=1)
        for axes in (cloud, points):
            label = f"centre {b}" if b else "centre 0 (the target)"
            axes.plot(*centre, "o", color=colour, ms=8, mec="black", label=label)
    points.plot(*np.column_stack([np.zeros(3), task]), ":", color="0.2", lw=1, label="unit norm")
    points.plot(*task, "*", color="white", ms=14, mec="black", label=r"task $\mu^* = w^*$")
    titles = (
        r"Figure 2: tasks drawn at $\delta$ = 1/16",
        "Figure 9: the in-context task, 2 : 1 : 0.2",
    )
    for axes, title in zip((cloud, points), titles, strict=True):
        for edge in combinations(centres, 2):
            axes.plot(*np.transpose(edge), color="0.5", lw=0.7)
        reach = (-1.3, 1.3) if axes is cloud else (-1, 1)
        axes.set(title=title, xlim=reach, ylim=reach, zlim=reach, box_aspect=(1, 1, 1))
        axes.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1], zticks=[-1, 0, 1])
        axes.view_init(12, -72)
    legend(figure, points)
    return figure


def _diagnosed(grid: dict[str, Any], options: Options, with_risks: bool = False) -> xr.Dataset:
    # The diagnostics of a precision of 0.005 are means over 40,000 prompts.
    sampling = options.sampling(0.005) if with_risks else {"prompts": options.prompts or 40_000}
    return sweep({"sweep": grid}, diagnostics=True, threads=options.threads, **sampling)


def _finish(figure: Figure, grid: Any, result: xr.Dataset, title: str) -> Figure:
    drop_inner_labels(grid)
    legend(figure, *grid[:, -1])
    figure.suptitle(f"{title}; tetrahedron, {describe_sampling(result)}")
    return figure


def compute_reweighting(options: Options) -> xr.Dataset:
    return _diagnosed({"prior.delta_mu": _DELTAS, "prior.delta_w": _DELTAS}, options)


def draw_reweighting(result: xr.Dataset) -> Figure:
    figure, grid = panels(4, 4, 1.9, 2.5, may_stack=False)
    grid[0, 0].set_visible(False)
    for i, delta in enumerate(map(short_number, _DELTAS)):
        draw_components(grid[i + 1, 0], result.isel(delta_mu=i, delta_w=0), "psi_mu")
        grid[i + 1, 0].set_title(rf"$\delta_\mu$ = {delta}")
        draw_components(grid[0, i + 1], result.isel(delta_mu=0, delta_w=i), "psi_w")
        grid[0, i + 1].set_title(rf"$\delta_w$ = {delta}")
        for j in range(3):
            draw_components(
                grid[i + 1, j + 1], result.isel(delta_mu=i, delta_w=j), "posterior_weight"
            )
            grid[i + 1, j + 1].set_ylim(-0.03, 1.03)
    return _finish(figure, grid, result, "Figure 3: re-weighting")


def compute_shifting(options: Options) -> xr.Dataset:
    return _diagnosed({"prior.delta": _DELTAS}, options)


def compute_risks(options: Options) -> xr.Dataset:
    return _diagnosed({"prior.delta": _DELTAS}, options, with_risks=True)


def _by_delta(result: xr.Dataset, rows: list[str], title: str) -> Figure:
    figure, grid = panels(len(rows), result.sizes["delta"], 1.9, 3, sharey="row", may_stack=False)
    for (row, column), axes in np.ndenumerate(grid):
        one, name = result.isel(delta=column), rows[row]
        if name in result:
            draw_components(axes, one, name)
        else:
            draw_modes(axes, one, name)
            axes.set_ylabel("risk" if name == "risk" else "squared error of $w$")
        if column:
            axes.set_ylabel("")
        if not row:
            axes.set_title(rf"$\delta_\mu = \delta_w$ = {short_number(one['delta'].item())}")
    for name, row_axes in zip(rows, grid, strict=True):
        if name not in result:
            log_y(row_axes[0])
    return _finish(figure, grid, result, title)


def draw_shifting(result: xr.Dataset) -> Figure:
    return _by_delta(result, ["mu_distance", "w_distance"], "Figure 4: shifting")


def draw_risks(result: xr.Dataset) -> Figure:
    rows = ["posterior_weight", "mu_distance", "w_distance", "w_error", "risk"]
    return _by_delta(result, rows, "Figure 5: task learning and retrieval")
