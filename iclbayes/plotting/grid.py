"""The plot of a grid: one variable of many evaluations or comparisons."""

import json
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from engine.core.config.schema import checked
from engine.core.errors import InputError, unknown
from engine.core.gather import grid_dimensions
from engine.core.leaks import notes_on_leaks
from engine.core.means import notes_on_means
from iclbayes.averages.seeds import seed_dimensions, swept_keys
from iclbayes.plotting.by_test import NO_FLOOR
from iclbayes.plotting.grid_layout import is_test, layout_of
from iclbayes.plotting.grid_predictors import shown_predictors
from iclbayes.plotting.heat_maps import heat_maps
from iclbayes.plotting.predictors import in_words
from iclbayes.plotting.style import as_text, with_uncertainty
from iclbayes.plotting.sweep import Style
from iclbayes.plotting.sweep_labels import (
    WORDS,
    architecture_in_words,
    keys_of,
    with_pool_size,
)
from iclbayes.plotting.swept_curves import curves, marks_of
from iclbayes.plotting.swept_titles import (
    has_networks,
    note_on_repeats,
    notes_on_runs,
    subject_of,
    titled,
    varying_keys,
)
from iclbayes.plotting.titles import describe_problem, describe_test

_POSITIONS = "k", "position"
# Where a variable's mean is not `mean_` and its name.
_MEAN_OF = {"checkpoint_gap": "checkpoint_mean_gap", "bayes_gap": "mean_gap"}


def draw(
    result: xr.Dataset, headline: str, style: str | None = None, variable: str | None = None
) -> Figure:
    """By default, a network's gap to each reference, or else the predictors' headline variable."""
    style = checked("style", Style, style or "facets")
    swept, seeds = grid_dimensions(result), seed_dimensions(result)
    result, name = _chosen(result, headline, variable)
    points = [each for text in result["point_attributes"].values.flat if (each := json.loads(text))]
    bayes = points[0].get("bayes", "bayes") if points else "bayes"
    problem, subject, said = _subject(result, points)
    whole, notes = result, _notes(result, name)
    result = _with_tests_in_words(with_pool_size(result, problem))
    result = with_uncertainty(result, name).drop_vars(said, errors="ignore")
    if _has_infinite(result[name]):
        result[name] = result[name].where(np.isfinite(result[name]))
    if name.endswith("gap"):
        result[name] = result[name].assign_attrs({WORDS: _gap_in_words(whole, name, bayes)})
    styles, caveats = None, []
    if "predictor" in result[name].dims:
        result, styles, left_out = shown_predictors(result, name, bayes)
        caveats = [left_out, result.attrs.get(NO_FLOOR, "") if bayes in styles else ""]
    numbers = [
        dim
        for dim in result[name].dims
        if result.sizes[dim] > 1 and result[dim].dtype.kind in "fiu"
    ]
    result = result.sortby(numbers)
    result = _without_lone_dimensions(result, has_panels=style != "heatmap")
    if style == "heatmap":
        figure = heat_maps(result, name, _heat_map_dimensions(result[name], swept))
        return titled(figure, subject, *notes, *notes_on_runs(whole, name, ""), *caveats)
    if (layout := layout_of(result, name, swept, seeds, style == "facets")) is None:
        raise InputError(f"{name} is one number here, so there is nothing to draw")
    if "predictor" in result.coords and "predictor" not in result.dims:
        lone_predictor = result["predictor"].item()
        if layout.colour is None or lone_predictor == "model":  # The legend or the title names it.
            result = result.drop_vars("predictor")
        if styles and lone_predictor == "model":
            styles["model"]["label"] = None
    if styles and name.endswith("model_gap"):
        styles = {each: look | {"label": f"to {look['label']}"} for each, look in styles.items()}
    marks = marks_of(result, layout)
    notes += [note_on_repeats(result, layout.repeats), *notes_on_runs(whole, name, marks)]
    return titled(curves(result, [name], layout, styles), subject, *notes, *caveats)


def _without_lone_dimensions(result: xr.Dataset, has_panels: bool) -> xr.Dataset:
    """One test still titles its panel, and one number is still a point above its predictor."""
    lone = [dim for dim, size in result.sizes.items() if size == 1]
    kept = {"test": has_panels, "predictor": len(lone) == len(result.sizes)}
    return result.squeeze([dim for dim in lone if not kept.get(str(dim))])


def _has_infinite(values: xr.DataArray) -> bool:
    return bool(np.isinf(values).any())


def _chosen(grid: xr.Dataset, headline: str, variable: str | None) -> tuple[xr.Dataset, str]:
    """The variable to draw, and the grid with only the predictors that it concerns."""
    name = variable or headline
    if variable is None and has_networks(grid):
        if "mean_model_gap" in grid and (grid["predictor"] != "model").any():
            name = "mean_model_gap"
        elif "predictors_chosen" not in grid.attrs:
            grid = grid.sel(predictor=grid["predictor"] == "model")
    if name not in grid.data_vars or grid[name].dtype.kind in "UO":
        numeric = (str(each) for each, values in grid.items() if values.dtype.kind not in "UO")
        raise InputError(unknown("variable", name, numeric))
    if name == "bayes_gap" and "predictor" not in grid[name].dims:  # It is the model's alone.
        grid = grid.sel(predictor=grid["predictor"] == "model")
    # With no key to go across, the curves over k or positions take its place.
    has_key = any(grid.sizes[dim] > 1 for dim in grid_dimensions(grid))
    curve = name.replace("mean_", "")
    if variable is None and curve in grid and (not has_key or _is_one_position(grid[curve])):
        return grid, curve
    mean = _MEAN_OF.get(name, f"mean_{name}")
    is_along_several = any(grid[name].sizes.get(dim, 0) > 1 for dim in _POSITIONS)
    takes_mean = is_along_several and mean in grid and (has_key or "step" in grid[name].dims)
    return grid, mean if takes_mean else name


def _is_one_position(variable: xr.DataArray) -> bool:
    return any(variable.sizes.get(dim) == 1 for dim in _POSITIONS)


def _gap_in_words(grid: xr.Dataset, name: str, bayes: str) -> str:
    is_regression = "k" in grid.dims or grid["position"].min() == 0
    gap = "mean squared gap" if is_regression else "KL gap"
    return gap if name.endswith(("model_gap", "pairwise_gap")) else f"{gap} to {in_words(bayes)}"


def _subject(grid: xr.Dataset, points: list[dict[str, Any]]) -> tuple[str, str, list[str]]:
    """The problem in words, the title's first line, and the coordinates whose value it gives."""
    if not points:
        return "", "Every run diverged", []
    # A sweep's points differ only in its keys. Runs that were compared may differ in anything.
    sample = points[:1] if "sweep" in json.loads(grid.attrs["config"]) else points
    configs = [_prompts_config(each) for each in sample]

    def described(unsaid: list[str]) -> tuple[str, str]:
        problem = _shared(describe_problem(each, unsaid) for each in configs)
        test = _shared(describe_test(each, unsaid) for each in configs)
        return problem, "" if "test" in grid.dims else test

    lone = (dim for dim in grid_dimensions(grid) if grid.sizes[dim] == 1)
    fixed = {name: key for dim in lone for name, key in swept_keys(grid, dim).items()}
    unsaid = [key for key in varying_keys(grid) if key not in fixed.values()]
    problem, test = described(unsaid)
    said = [name for name, key in fixed.items() if described([*unsaid, key]) != (problem, test)]
    who = "Predictors"
    if has_networks(grid):
        networks = (json.loads(each["config"]).get("network", {}) for each in points)
        names = (architecture_in_words(each.get("architecture", "")) for each in networks)
        who = _shared(names) or "Networks"
    return problem, subject_of(who, problem, test), said


def _shared(texts: Iterable[str]) -> str:
    return distinct.pop() if len(distinct := set(texts)) == 1 else ""


def _with_tests_in_words(grid: xr.Dataset) -> xr.Dataset:
    """Relabel a swept key such as `task.prior.preset` by what each of its values tests."""
    for dim in grid_dimensions(grid):
        if not is_test(grid, dim) or keys_of(grid, dim) != [dim]:
            continue
        own_key = grid[dim].attrs["long_name"]
        unsaid = [key for key in varying_keys(grid) if key != own_key]
        by_value = grid["point_attributes"].transpose(dim, ...).values.reshape(grid.sizes[dim], -1)
        words = [_test_in_words(texts, unsaid) for texts in by_value]
        if all(words) and len(set(words)) == len(words) and "$" not in "".join(words):
            grid = grid.assign_coords({dim: (dim, words, grid[dim].attrs | {WORDS: "test"})})
    return grid


def _test_in_words(attributes: Iterable[str], unsaid: list[str]) -> str:
    """What some points test, if the first and the last agree on it."""
    points = [text for text in attributes if text != "{}"]
    configs = [_prompts_config(json.loads(text)) for text in (*points[:1], *points[-1:])]
    return _shared(describe_test(config, unsaid) for config in configs)


def _prompts_config(attributes: dict[str, Any]) -> dict[str, Any]:
    """A point's config, in which a test prior that repeats the predictor's is called its own."""
    config: dict[str, Any] = json.loads(attributes.get("evaluation_config", attributes["config"]))
    if "prior" in config and config.get("task", {}).get("prior") == config["prior"]:
        config["task"]["prior"] = "own"
    return config


def _heat_map_dimensions(variable: xr.DataArray, swept: list[str]) -> list[Hashable]:
    along = [dim for dim in (*_POSITIONS, "step") if dim in variable.dims]
    swept = [dim for dim in swept if dim in variable.dims]
    return list(dict.fromkeys([*along, *swept, *variable.dims]))


def _notes(grid: xr.Dataset, name: str) -> list[str]:
    notes = []
    is_mean = "mean_" in name or name in ("checkpoint_gap", "checkpoint_kl", "val_loss")
    if is_mean and not set(_POSITIONS) & set(grid[name].dims):
        for dim in (each for each in _POSITIONS if each in grid.dims):
            along = next(v for v in grid.values() if dim in v.dims and v.dtype.kind == "f")
            counts = along.count(dim).values
            differs = len(np.unique(counts[counts > 0])) > 1
            notes.append(f"mean over {dim}" + differs * ", whose range differs between points")
        notes += notes_on_means(grid, [name])
    notes += map(as_text, notes_on_leaks(grid))
    if _has_infinite(grid[name]):
        notes.append("infinite values are not drawn")
    return notes
