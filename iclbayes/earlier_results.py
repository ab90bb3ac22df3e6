"""Results of earlier releases, given today's variables so that one report and one plot serve both.

This is for display only. `load_result` and a table hold what was saved.
"""

import json
from collections.abc import Mapping
from typing import Any

import xarray as xr

from engine.core.config.documents import in_sections
from engine.core.gather import by_point
from engine.core.io.results import renamed_mean
from engine.core.means import bounded_mean

_AVERAGED = (
    *("loss", "excess_loss", "gap", "pairwise_gap"),
    *("learning_risk", "retrieval_risk", "learning_excess", "retrieval_excess"),
)


def with_current_variables(result: xr.Dataset) -> xr.Dataset:
    """Add `gap` and the means over k or positions, as far as they follow from what was saved."""
    if "predictor" not in result.dims or "mean_gap" in result:
        return result
    result = result.assign(_renamed(result))
    if "k" in result.dims and "in_means" not in result:
        result["in_means"] = result["k"] < by_point(result, _first_empty_k)
    for name in _AVERAGED:
        if name in result and f"mean_{name}" not in result and (dim := _along(result[name])):
            result.update(bounded_mean(result, name, dim, f"mean_{name}"))
    if "checkpoint_gap" in result and "checkpoint_mean_gap" not in result:
        names = "checkpoint_gap", "checkpoint_mean_gap"
        if dim := _along(result["checkpoint_gap"]):
            result.update(bounded_mean(result, names[0], dim, names[1]))
        else:
            result.update(renamed_mean(result, *names))
    return result


def _along(variable: xr.DataArray) -> str | None:
    return next((dim for dim in ("k", "position") if dim in variable.dims), None)


def _renamed(result: xr.Dataset) -> xr.Dataset:
    found = xr.Dataset()
    for old, new in (("mean_bayes_gap", "mean_gap"), ("val_loss", "mean_loss")):
        if old in result and "predictor" in result[old].dims:
            found.update(renamed_mean(result, old, new))
    if "gap" in result or "bayes_gap" not in result:
        return found
    gap = renamed_mean(result, "bayes_gap", "gap" if _along(result["bayes_gap"]) else "mean_gap")
    if "predictor" in gap.dims:
        return found.assign(gap)
    if "pairwise_gap" in result:
        return found.assign(
            renamed_mean(result.sel(other="bayes", drop=True), "pairwise_gap", "gap")
        )
    return found.assign(gap.where(result["predictor"] == "model"))  # It was the model's alone.


def _first_empty_k(attributes: Mapping[str, Any]) -> float:
    """A query that is orthogonal to d examples is 0, and tests nothing."""
    config = in_sections(json.loads(attributes.get("evaluation_config", attributes["config"])))
    if (config.get("task") or {}).get("shift") != "orthogonal":
        return float("inf")
    from engine.regression.config.resolve import load_prior

    return load_prior({"prior": config["prior"]}).dim
