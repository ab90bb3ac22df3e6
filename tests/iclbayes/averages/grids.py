"""Grids with known numbers, and real ones, for the tests of averages and tables."""

import json
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr

import iclbayes
from engine.core.gather import gather
from engine.core.io.results import labelled
from tests import tiny_results

SIZES = {"k": "0..3", "prompts": 30}


def comparison(gap, error=0.3, flagged=False, prompt_seed=0, **variables):
    """One run, whose `mean_gap` is by predictor."""
    gap = np.atleast_1d(gap).astype(float)
    point = xr.Dataset(
        {
            "mean_gap": ("predictor", gap),
            "mean_gap_stderr": ("predictor", np.broadcast_to(error, gap.shape)),
            "mean_gap_unreliable": ("predictor", np.full(gap.shape, flagged)),
            "parameters": 100,
            **variables,
        },
        {"predictor": ["model", *(f"p{index}" for index in range(1, gap.size))]},
        {"step": 5, "planned_steps": 5, "evaluation_config": json.dumps({"seed": prompt_seed})},
    )
    return labelled(point, "comparison", {}, {name: name for name in point.variables})


def grid(points, axes=None):
    """A sweep of training, in which None is a run that diverged. `axes` holds keys and values."""
    axes = axes or {"seed": range(len(points))}
    names = {key: key.replace("compare.", "compare_").rpartition(".")[2] for key in axes}
    labels = {names[key]: (names[key], list(axes[key]), {"long_name": key}) for key in axes}
    sizes = {names[key]: len(values) for key, values in axes.items()}
    result = gather(points, sizes, xr.Dataset(coords=labels), {})
    diverged = np.reshape([each is None for each in points], tuple(sizes.values()))
    return result.assign(diverged=(tuple(sizes), diverged))


def with_tests(result, names=("seen", "new")):
    """The result in two tests. The second has twice the values, and alone has a `matched`."""
    matched = result.isel(predictor=[0]).assign_coords(predictor=["matched"])
    wider = xr.concat([result, matched], "predictor", data_vars="minimal")
    first, second = wider.copy(), wider.copy()
    scored = [name for name, each in wider.items() if {"predictor", "reference"} & set(each.dims)]
    for name in (name for name in scored if wider[name].dtype.kind == "f"):
        if "predictor" in wider[name].dims:
            first[name] = wider[name].where(wider.predictor != "matched")
            second[name] = 2 * wider[name]
    tests = xr.DataArray(list(names), dims="test", name="test")
    return xr.concat([first, second], tests, data_vars=scored)


@cache
def risks():
    return iclbayes.sweep(
        {"sweep": {"prior.delta": [0.25, 1], "seed": "0..2"}},
        diagnostics=True,
        bounds=True,
        **SIZES,
    )


@cache
def evaluations():
    axes = {"urns.alpha": [0.5, 2], "seed": "0..2"}
    return iclbayes.sweep({"run": "evaluate", **tiny_results.URNS, "sweep": axes})


@cache
def trained():
    """Two training seeds, each on two sets of prompts."""
    config = {
        **tiny_results.SWEEPS["regression"],
        "sweep": {"seed": [0, 1], "compare.seed": [0, 1]},
    }
    with tempfile.TemporaryDirectory() as folder:
        return iclbayes.sweep(config, Path(folder, "s.nc"))
