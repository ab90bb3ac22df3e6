"""The plots of a sweep of risks: curves, facets or a heat map."""

import json
from collections.abc import Hashable
from typing import Any, Literal

import xarray as xr
from matplotlib.figure import Figure

from engine.core.config.documents import in_sections
from engine.core.config.schema import checked
from engine.core.config.value_types import Choice
from engine.core.errors import InputError, unknown
from engine.core.moments import Z_95
from engine.regression.config.resolve import load_prior
from engine.regression.risk.summary import summarize
from iclbayes.averages.seeds import seed_dimensions
from iclbayes.plotting.heat_maps import heat_maps
from iclbayes.plotting.style import PER_DIMENSION, marked_as_divided
from iclbayes.plotting.sweep_labels import MAX_FACETS, with_pool_size
from iclbayes.plotting.swept_curves import Layout, curves, marks_of
from iclbayes.plotting.swept_titles import (
    note_on_repeats,
    notes_on_runs,
    subject_of,
    titled,
    varying_keys,
)
from iclbayes.plotting.titles import describe_problem, describe_test

Style = Choice[Literal["curves", "facets", "heatmap"]]
_RISKS = "learning_risk", "retrieval_risk"


def draw(result: xr.Dataset, style: str | None = None, variable: str | None = None) -> Figure:
    """`variable` may be any of the result's, or of its summary's, such as `best_k`."""
    swept = [dim for dim in result["learning_risk"].dims if dim != "k" and result.sizes[dim] > 1]
    seeds = tuple(dim for dim in seed_dimensions(result) if dim in swept and len(swept) > 1)
    swept = [dim for dim in swept if dim not in seeds]
    if result.sizes.get("k", 1) > 1:
        result = _with_summary(result)
    if variable is not None:
        if variable.startswith(("best_", "peak_")) and "best_k" not in result:
            raise InputError(f"variable: {variable} needs more than one k")
        if variable not in result.data_vars:
            raise InputError(unknown("variable", variable, map(str, result.data_vars)))
        if "component" in result[variable].dims:
            swept.append("component")
    if style is None:
        few = len(swept) == 2 and all(result.sizes[dim] <= MAX_FACETS for dim in swept)
        is_number = variable is not None and "k" not in result[variable].dims
        style = "curves" if len(swept) < 2 else "facets" if few and not is_number else "heatmap"
    style = checked("style", Style, style)
    config, unsaid = in_sections(json.loads(result.attrs["config"])), varying_keys(result)
    config = {"prior": {}, **config}
    problem = describe_problem(config, unsaid)
    subject = subject_of("Bayes", problem, describe_test(config, unsaid))
    whole = result = with_pool_size(result, problem)
    result = result.sortby([dim for dim in swept if result[dim].dtype.kind in "fiu"]).squeeze()
    if style == "heatmap":
        default = "best_k" if "best_k" in result and len(swept) > 1 else "retrieval_risk"
        figure = heat_maps(result, variable or default, [*swept, *seeds])
        return titled(figure, subject, *notes_on_runs(whole, variable or default, ""))
    names = [variable] if variable else list(_RISKS[: 1 + _has_retrieval(result, config, unsaid)])
    layout = _layout(result, names[0], swept, style == "facets")._replace(repeats=seeds)
    marks = marks_of(result, layout)
    notes = note_on_repeats(result, seeds), *notes_on_runs(whole, names[0], marks)
    return titled(curves(result, names, layout), subject, *notes)


def _with_summary(result: xr.Dataset) -> xr.Dataset:
    """Add the best k and the peak. Those of an average are found on its curves."""
    errors = {}
    for name in (name for name in _RISKS if f"{name}_high" in result):
        # The summary assumes normal errors, so it gets those that give Student's intervals.
        widened = (result[f"{name}_high"] - result[name]) / Z_95
        errors[f"{name}_stderr"] = widened.fillna(result[f"{name}_stderr"])
    summary = summarize(result.assign(errors))
    if PER_DIMENSION in result["learning_risk"].attrs:
        for name in ("best_retrieval_risk", "peak_learning_risk"):
            summary[name] = marked_as_divided(summary[name])
    return result.assign(summary)


def _has_retrieval(result: xr.Dataset, config: dict[str, Any], swept: list[str]) -> bool:
    """A prior of one Gaussian leaves nothing to retrieve."""
    may_change = {"prior.components", "prior.preset", "preset"}.intersection(swept)
    has_centres = may_change or load_prior({"prior": config["prior"]}).components > 1
    return bool(has_centres and result["retrieval_risk"].notnull().any())


def _layout(result: xr.Dataset, name: str, swept: list[Hashable], has_rows: bool) -> Layout:
    dims = ["k", *swept] if "k" in result[name].dims else swept
    if not dims:
        raise InputError("this sweep is one number, so there is nothing to draw")
    across, colour, rows = (*dims, None, None)[:3]
    return Layout(across, colour, rows=rows if has_rows else None)
