"""The rows of a summary table: a result's means by predictor, or its best k and its peak."""

from collections.abc import Sequence
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from engine.core.errors import InputError, unknown
from engine.core.gather import by_point
from engine.core.leaks import NOT_CAUSAL, notes_on_leaks
from engine.core.means import notes_on_means
from engine.regression.risk.summary import summarize
from iclbayes.averages.runs import notes_on_average
from iclbayes.averages.seeds import swept_dimensions, swept_keys
from iclbayes.averages.statistics import NORMAL_QUANTILE

ENDINGS = "", "_stderr", "_low", "_high", "_unreliable", "_at_end"
_ROW_DIMS = "test", "pool", "predictor"
_GINC_CELL = "example_length", "n_examples"
_FIRST = "mean_gap", "mean_model_gap"
_EARLIER_NAMES = ("mean_bayes_gap",)
_COUNTS = "parameters", "runs", "diverged", "diverged_runs", "left_out", NOT_CAUSAL
_LANDMARKS = "best_k", "best_retrieval_risk", "peak_k", "peak_learning_risk", "early_ascent"


class Summary(NamedTuple):
    frame: pd.DataFrame
    labels: list[str]  # The columns that name a row.
    scope: list[str]  # The columns that say what its numbers cover, such as the range of k.
    values: list[str]  # The variables, each with columns for the `ENDINGS` that it has.
    notes: list[str]  # Clauses that must go with the numbers.


def risk_rows(result: xr.Dataset, variables: Sequence[str] | None = None) -> Summary:
    """A row for each point of a sweep of risks, or one row for a single run."""
    summary = summarize(result)
    values = _chosen("variable", variables, _LANDMARKS)
    dims = list(map(str, summary["best_k"].dims))
    labels = _label_columns(result, dims)
    columns = {name: result[name] for name in labels} | _with_endings(summary, values)
    columns |= {name: result[name] for name in _COUNTS if name in result}
    return Summary(_frame(columns, dims), labels, [], values, notes_on_average(result))


def mean_names(result: xr.Dataset) -> list[str]:
    """The variables that an evaluation's table can hold, the gaps first."""
    allowed = {*swept_dimensions(result), *_ROW_DIMS}
    names = [
        name
        for name in map(str, result)
        if name.startswith("mean_") and not name.endswith(ENDINGS[1:])
        if name not in _EARLIER_NAMES and "predictor" in result[name].coords
        if allowed.issuperset(result[name].dims)
    ]
    if "accuracy" in result and set(_GINC_CELL) <= set(result["accuracy"].dims):
        names.append("accuracy")
    return sorted(names, key=lambda name: (*_FIRST, name).index(name))


def score_rows(
    result: xr.Dataset,
    variables: Sequence[str] | None = None,
    predictors: Sequence[str] | None = None,
) -> Summary:
    """A row for each swept value, test, pool and predictor."""
    available, swept = mean_names(result), swept_dimensions(result)
    if not available and "diverged" not in result:
        raise InputError("result: has no mean by predictor, such as mean_gap, to put in a table")
    # If every run diverged, there are no variables or predictors to choose among.
    values = _chosen("variable", variables, available) if available else []
    notes = [*notes_on_means(result, values), *notes_on_leaks(result), *notes_on_average(result)]
    if "matched" in np.atleast_1d(result.get("predictor", ())):
        notes.append("bayes is that of the training prior, and matched is the test's own Bayes")
    if (
        "on_own_prior" in result
        and not (result["on_own_prior"] | result["mean_crps"].isnull()).all()
    ):
        notes.append("off its own prior's prompts, Bayes is no floor and need not be calibrated")
    if "parameters" in result and swept and not {"runs", "seed"} & result.variables.keys():
        notes.append(
            "the errors are over prompts; with one run each, the spread over seeds is unknown"
        )
    selected = (dim for dim in ("test", "pool", "seed") if dim in result.coords)
    notes += [f"{dim} is {result[dim].item()}" for dim in selected if not result[dim].dims]
    scope = _scope(result, swept) if available else {}
    cell = _longest_prompts(result, swept) if "accuracy" in values else {}
    if predictors is not None and available:
        known = np.atleast_1d(result["predictor"]).tolist()
        chosen = _chosen("predictor", predictors, known)
        result = result.sel(predictor=chosen) if "predictor" in result.dims else result

    dims = [*swept, *(dim for dim in _ROW_DIMS if dim in result.dims)]
    labels = _label_columns(result, dims)
    estimates = _with_endings(result, values)
    estimates = {
        n: each.sel(cell) if n.startswith("accuracy") else each for n, each in estimates.items()
    }
    counts = {name: result[name] for name in _COUNTS if name in result}
    frame = _frame(
        {name: result[name] for name in labels} | scope | cell | estimates | counts, dims
    )
    for name in {"step", "planned_steps"} & scope.keys():
        frame[name] = frame[name].astype("Int64")
    if "parameters" in frame and "diverged" in frame:  # A grid pads a diverged run's count with 0.
        frame["parameters"] = frame["parameters"].convert_dtypes().mask(frame["diverged"])
    frame = frame[_is_shown(frame, values)].reset_index(drop=True)
    return Summary(frame, labels, [*scope, *cell], values, notes)


def _is_shown(frame: pd.DataFrame, values: list[str]) -> pd.Series:
    """Rows with a number, and those that would have had one if their runs had not diverged."""
    has_number = frame[values].notna().any(axis=1)
    if "diverged" not in frame:
        return has_number
    if not has_number.any():
        return frame["diverged"]
    kinds_of_row = [frame[dim] for dim in _ROW_DIMS if dim in frame]
    applies = has_number.groupby(kinds_of_row).transform("any") if kinds_of_row else True
    return has_number | (frame["diverged"] & applies)


def _scope(result: xr.Dataset, swept: list[str]) -> dict[str, xr.DataArray]:
    """What may differ between rows without being swept, and so must be seen to compare them."""
    scope: dict[str, xr.DataArray] = {}
    for dim in (dim for dim in ("k", "position") if "gap" in result and dim in result["gap"].dims):
        is_counted = result["gap"].notnull() & (result.get("in_means", 1) == 1)
        others = [each for each in is_counted.dims if each not in (*swept, "test", dim)]
        counted = result[dim].where(is_counted.any(others))
        scope[dim] = xr.apply_ufunc(np.frompyfunc(_span, 2, 1), counted.min(dim), counted.max(dim))
    for name in ("step", "planned_steps"):
        steps = xr.DataArray(by_point(result, methodcaller("get", name, np.nan)))
        if steps.notnull().any():
            scope[name] = steps
    for key, variable in result.items():  # A setting's long name is its key.
        if str(variable.attrs.get("long_name")).startswith(("training.", "data.", "network.")):
            scope[str(key)] = variable
    return scope


def _span(first: float, last: float) -> str:
    return "" if np.isnan(first) else f"{first:.0f}..{last:.0f}"


def _longest_prompts(result: xr.Dataset, swept: list[str]) -> dict[str, xr.DataArray]:
    """At each point, the labels of GINC's longest prompts that it scored."""
    cell = {}
    for dim in _GINC_CELL:
        is_scored = result["accuracy"].notnull()
        others = [each for each in is_scored.dims if each not in (*swept, "test", dim)]
        labels = result[dim].where(is_scored.any(others), result[dim].min())
        cell[dim] = labels.max(dim)
    return cell


def _chosen(what: str, wanted: Sequence[str] | None, known: Sequence[str]) -> list[str]:
    for name in (name for name in wanted or () if name not in known):
        raise InputError(f"{what}s: {unknown(what, name, known)}")
    return list(dict.fromkeys(known if wanted is None else wanted))


def _label_columns(result: xr.Dataset, dims: list[str]) -> list[str]:
    return [name for dim in dims for name in swept_keys(result, dim) or [dim]]


def _with_endings(result: xr.Dataset, names: list[str]) -> dict[str, xr.DataArray]:
    """Each variable with its error, interval and flags. A single run's interval is the normal's."""
    columns: dict[str, xr.DataArray] = {}
    for name in names:
        own = {end: result[name + end] for end in ENDINGS if name + end in result}
        if "_stderr" in own and "_low" not in own:
            margin = NORMAL_QUANTILE * own["_stderr"].where(np.isfinite(own[""]))
            own |= {"_low": own[""] - margin, "_high": own[""] + margin}
        if "_unreliable" in own:
            own["_unreliable"] = own["_unreliable"] == 1
        columns |= {name + end: own[end] for end in ENDINGS if end in own}
    return columns


def _frame(columns: dict[str, xr.DataArray], dims: list[str]) -> pd.DataFrame:
    found: dict[Any, int] = {d: n for each in columns.values() for d, n in each.sizes.items()}
    sizes = {dim: found[dim] for dim in dims}
    return pd.DataFrame(
        {name: each.variable.set_dims(sizes).values.ravel() for name, each in columns.items()}
    )
