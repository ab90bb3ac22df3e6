"""The reference predictors' curves in the settings of Garg et al. and of Raventos et al."""

import json
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from engine.core.io.results import labelled
from engine.core.means import notes_on_means
from engine.regression.config.resolve import load_prior
from engine.regression.predictors.fitted_baselines import lasso
from engine.regression.predictors.references import (
    averaging,
    least_squares,
    nearest_neighbours,
    ridge,
)
from engine.regression.prompts.shifts import SCALED, SHIFTS
from iclbayes.evaluation import evaluate
from iclbayes.figures import Options
from iclbayes.plotting.predictors import predictor_styles
from iclbayes.plotting.scales import count_axis, log_y
from iclbayes.plotting.style import COLOURS, curve, legend, panel_list, panels
from iclbayes.plotting.titles import describe_shift

_GARG_PROMPTS = 1280
_GARG_COLUMNS = 6
_GARG_SCALES = (0.333, 0.5, 2, 3)
_GARG_STYLES = predictor_styles(
    ["least_squares", "nearest_neighbours", "averaging", "lasso", "bayes"]
)
_RAVENTOS_PROMPTS = 2048
_POOLS = 2 ** np.arange(21)
_POOLS_BY_K = (2**2, 2**8, 2**14, 2**20)
_POOL_SHADES = "#9ECAE1", "#4292C6", "#08519C", "#081D58"
_RAVENTOS_TASKS = {"pool": "own", "new": {"preset": "gaussian"}}
_LONG_NAMES = {
    "predictor": "predictor",
    "setting": "the prior, or the shift of its prompts",
    "normaliser": "what the figure divides its errors by",
    "components": "tasks in the pool",
    "bayes_gap": "mean squared difference from the prediction of dMMSE, which is Bayes",
    "tasks": "whether the test tasks are the pool's, or new",
}


def _means(result: xr.Dataset, *names: str) -> xr.Dataset:
    return result[[name + end for name in names for end in ("", "_stderr", "_unreliable")]]


def _normalised(result: xr.Dataset) -> xr.Dataset:
    errors = (name for name in result if result[name].dtype.kind == "f" and name != "normaliser")
    return result.assign({name: result[name] / result["normaliser"] for name in errors})


def _garg_settings() -> dict[str, dict[str, Any]]:
    settings: dict[str, dict[str, Any]] = {
        "no shift": {"prior.preset": "gaussian"},
        "sparse": {"prior.preset": "sparse"},
    }
    for shift in SHIFTS:
        for scale in _GARG_SCALES if shift in SCALED else [None]:
            config = {"prior.preset": "gaussian", "task.shift": shift, "task.scale": scale}
            settings[f"{shift} {scale}" if scale else shift] = config
    return settings


def compute_garg(options: Options) -> xr.Dataset:
    prompts, parts = options.prompts or _GARG_PROMPTS, []
    for name, config in _garg_settings().items():
        predictors = {
            "least_squares": least_squares(),
            "nearest_neighbours": nearest_neighbours(),
            "averaging": averaging(),
            **({"lasso": lasso(0.01)} if name == "sparse" else {}),
        }
        one = evaluate(predictors, config, prompts=prompts, threads=options.threads)
        one = _means(one, "learning_risk").reindex(
            predictor=list(_GARG_STYLES), fill_value={"learning_risk_unreliable": False}
        )
        prior, scale = load_prior(config), config.get("task.scale") or 1
        one["normaliser"] = prior.dim * prior.w_variance * scale**2
        parts.append(one.expand_dims(setting=[name]))
    return labelled(xr.concat(parts, "setting"), "figure", {"prompts": prompts}, _LONG_NAMES)


def _garg_title(setting: str) -> str:
    shift, _, scale = setting.partition(" ")
    if shift in SHIFTS:
        return describe_shift(shift, float(scale or 0))
    return "sparse, 3 of 20" if setting == "sparse" else setting


def draw_garg(result: xr.Dataset) -> Figure:
    figure, every = panel_list(result.sizes["setting"], _GARG_COLUMNS, 1.9, 2.1, sharey=True)
    scaled = _normalised(result)
    for axes, setting in zip(every, result["setting"].values, strict=True):
        for predictor, style in _GARG_STYLES.items():
            one = scaled.sel(setting=setting, predictor=predictor)
            if one["learning_risk"].notnull().any():
                curve(axes, one, "learning_risk", **style)
        count_axis(axes, result["k"], "$k$")
        axes.set(title=_garg_title(setting), ylim=(-0.05, 2.1))
        if axes.get_subplotspec().is_first_col():
            axes.set_ylabel("squared error / E$y^2$")
    legend(figure, *every)
    prompts = json.loads(result.attrs["config"])["prompts"]
    figure.suptitle(
        f"Garg et al.: 20 dimensions, 3 neighbours, lasso at 0.01; {prompts:,} prompts, 95% bands"
    )
    return figure


def compute_raventos(options: Options) -> xr.Dataset:
    prompts, rows = options.prompts or _RAVENTOS_PROMPTS, []
    for components in _POOLS:
        prior, row = {"preset": "gaussian-tasks", "components": components}, []
        for name, tasks in _RAVENTOS_TASKS.items():
            config = {"prior": prior, "task.prior": tasks}
            one = evaluate({"ridge": ridge()}, config, prompts=prompts, threads=options.threads)
            kept = _means(one, "learning_risk", "bayes_gap", "mean_learning_risk", "mean_gap")
            row.append(kept.expand_dims(tasks=[name]))
        rows.append(xr.concat(row, "tasks").expand_dims(components=[components]))
    result = xr.concat(rows, "components").assign_coords(predictor=["ridge", "discrete_mmse"])
    result["normaliser"] = load_prior("gaussian-tasks").dim
    return labelled(result, "figure", {"prompts": prompts}, _LONG_NAMES)


def draw_raventos(result: xr.Dataset) -> Figure:
    figure, grid = panels(2, 3, 2.5, 3.3)
    scaled = _normalised(result)
    for (risks, gaps, by_k), tasks in zip(grid, result["tasks"].values, strict=True):
        ridged, discrete = (
            scaled.sel(tasks=tasks, predictor=p) for p in result["predictor"].values
        )
        label = "dMMSE: Bayes on the pool"
        curve(risks, discrete, "mean_learning_risk", color="black", ls="--", label=label)
        curve(risks, ridged, "mean_learning_risk", color=COLOURS[1], label="ridge")
        curve(gaps, ridged, "mean_gap", color=COLOURS[1])
        for pool, colour in zip(_POOLS_BY_K, _POOL_SHADES, strict=True):
            label = f"dMMSE, {pool:,} tasks"
            curve(by_k, discrete.sel(components=pool), "learning_risk", color=colour, label=label)
        curve(by_k, ridged.isel(components=-1), "learning_risk", color=COLOURS[1])
        for axes in (risks, gaps):
            count_axis(axes, result["components"], "tasks in the pool", log=True)
        count_axis(by_k, result["k"])
        log_y(gaps)
        where = "the pool's tasks" if tasks == "pool" else "new tasks"
        risks.set(ylabel="squared error / $d$", title=f"On {where}: mean over $k$")
        gaps.set(ylabel="squared difference / $d$", title=f"Ridge's mean gap to dMMSE on {where}")
        by_k.set(ylabel="squared error / $d$", title=f"On {where}")
    legend(figure, grid[0, 0], grid[0, 2])
    prompts = json.loads(result.attrs["config"])["prompts"]
    title = f"Raventos et al.: pools in 8 dimensions, noise 0.5; {prompts:,} prompts, 95% bands"
    figure.suptitle("; ".join([title, *notes_on_means(result, ["mean_gap"])]), wrap=True)
    return figure
