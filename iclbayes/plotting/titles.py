"""A title that gives a regression result's setting."""

import json

import numpy as np
import xarray as xr

from engine.regression.config.resolve import load_prior
from engine.regression.prompts.shifts import DEFAULT_SCALE, SCALED
from iclbayes.plotting.style import short_number

_MAX_DELTA_SHOWN = 1e6  # Beyond it, sigma_y stands for no noise, and the ratio says little.


def describe_sampling(result: xr.Dataset) -> str:
    if precision := json.loads(result.attrs["config"]).get("precision"):
        return f"precision {precision:g}, 95% bands"
    return f"{int(result['prompts'].max()):,} prompts, 95% bands"


def describe(result: xr.Dataset) -> str:
    config = json.loads(result.attrs["config"])
    prior, task = load_prior({"prior": config["prior"]}), config.get("task", {})
    parts = [f"$d$ = {prior.dim}", f"$M$ = {prior.components}"]
    parts.append(rf"$\delta_\mu$ = {short_number(prior.delta_mu)}")
    if prior.w_covariance is not None:
        parts.append(rf"$\Sigma_w$ of rank {prior.w_roots.shape[2]}")
    elif prior.delta_w > _MAX_DELTA_SHOWN:
        parts.append(rf"$\sigma_w$ = {prior.sigma_w:g}, $\sigma_y$ = {prior.sigma_y:g}")
    else:
        parts.append(rf"$\delta_w$ = {short_number(prior.delta_w)}")
    title = ", ".join(parts)
    if "prompts" in result:
        title += f"; {describe_sampling(result)}"
    whose = "the" if task.get("prior") == "own" else "another"
    scale = f" by {task.get('scale', DEFAULT_SCALE):g}" if task.get("shift") in SCALED else ""
    notes = {
        "your own prompts": "own_data" in result.attrs,
        f"tasks from {whose} prior": "prior" in task,
        f"shift: {task.get('shift')}{scale}": "shift" in task,
        "anisotropic inputs": "x_covariance" in task,
        f"{task.get('labels')} labels": task.get("labels", "clean") != "clean",
        f"label noise {task.get('label_noise', 0):g}": task.get("label_noise"),
        f"label bias {task.get('label_bias', 0):g}": task.get("label_bias"),
        "shifted query": np.any(task.get("query_shift")) or "query_tau_x" in task,
    }
    return "\n".join(filter(None, (title, ", ".join(text for text in notes if notes[text]))))
