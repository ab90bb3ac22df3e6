"""The minimum and the peak of risk curves, with the range of k that the error bars allow."""

from typing import Any

import numpy as np
import xarray as xr

from engine.core.errors import InputError
from engine.core.io.results import ResultLike, load_result
from engine.core.moments import Z_95, simultaneous_z


def summarize(result: ResultLike) -> xr.Dataset:
    """Find the best k for retrieval, and the peak of the learning risk.

    Parameters
    ----------
    result : xarray.Dataset, str or path
        A result with both risks along `k`, or its file. A sweep's other dimensions are kept.

    Returns
    -------
    xarray.Dataset
        `best_k` and `peak_k`, and the risks there. For each, `_low` and `_high` span every k that
        the error bars, the flags and the grid's gaps allow, with 95% confidence over all the
        comparisons. `_unreliable` says that the span holds a flagged k, and `_at_end` that it meets
        an end of the range of k. `early_ascent` says that the peak stands clearly above both ends
        of the curve. It and the two risks also have an `_unreliable`.

    Examples
    --------
    >>> from engine.regression.risk.run import risk
    >>> summary = summarize(risk(preset="early-ascent", prompts=10_000))
    >>> bool(summary.early_ascent)
    True
    """
    curves = load_result(result)
    if "retrieval_risk" not in curves or "k" not in curves.retrieval_risk.dims:
        raise InputError("expected a result with risks along k")
    curves = curves.sortby("k")
    return _of_an_average(curves) if "averaged_over" in curves.attrs else _landmarks(curves)


def _of_an_average(curves: xr.Dataset) -> xr.Dataset:
    """Errors from a few runs are themselves uncertain, so spans use those of Student's t."""
    wider = {}
    for name in ("learning_risk", "retrieval_risk"):
        margin = curves[f"{name}_high"] - curves[name]
        wider[f"{name}_stderr"] = (margin / Z_95).fillna(curves[f"{name}_stderr"])
    summary = _landmarks(curves.assign(wider))
    for prefix, name in (("best", "retrieval_risk"), ("peak", "learning_risk")):
        for end in ("_stderr", "_low", "_high"):
            at_landmark = curves[name + end].sel(k=summary[f"{prefix}_k"])
            summary[f"{prefix}_{name}{end}"] = at_landmark.drop_vars("k")
    return summary


def _landmarks(curves: xr.Dataset) -> xr.Dataset:
    summary = xr.merge(
        [
            _extreme(curves, "retrieval_risk", "best", "least", 1),
            _extreme(curves, "learning_risk", "peak", "greatest", -1),
        ],
        compat="override",
    )
    z = simultaneous_z(curves.sizes["k"])
    risks, errors = curves.learning_risk, curves.learning_risk_stderr
    margin = z * np.hypot(errors, summary.peak_learning_risk_stderr)
    is_below, k = summary.peak_learning_risk - risks > margin, curves.k.where(risks.notnull())
    is_end = (k == k.min("k")) | (k == k.max("k"))
    summary["early_ascent"] = (is_below | ~is_end).all("k")
    summary.early_ascent.attrs = {"long_name": "the learning risk rises before it falls"}
    is_end_flagged = (_is_flagged(curves, "learning_risk") & is_end).any("k")
    summary["early_ascent_unreliable"] = is_end_flagged | summary.peak_learning_risk_unreliable
    summary.early_ascent_unreliable.attrs = {
        "long_name": "rare prompts dominate the learning risk at its peak or at an end"
    }
    return summary


def _is_flagged(curves: xr.Dataset, name: str) -> xr.DataArray:
    return curves.get(f"{name}_unreliable", xr.zeros_like(curves[name])) == 1


def _extreme(curves: xr.Dataset, name: str, prefix: str, word: str, sign: int) -> xr.Dataset:
    """Find the k that minimises `sign` times a risk, its plausible range, and the risk there."""
    height, stderr = sign * curves[name], curves[f"{name}_stderr"]
    k = curves.k.where(height.notnull())  # A sweep's points may have different k.
    is_flagged = _is_flagged(curves, name)
    index = height.argmin("k")

    def at(values: xr.DataArray, place: Any = index) -> xr.DataArray:
        return values.isel(k=place).drop_vars("k")

    # A flagged risk is usually too low, and would rule out the true best k. So only a k whose
    # error can be trusted rules out others.
    trusted = height.where(~is_flagged).fillna(np.inf)
    best_trusted = trusted.argmin("k")
    # Any of the other k might beat the true best one by chance.
    z = xr.apply_ufunc(simultaneous_z, k.count("k") - 1, vectorize=True)
    margin = z * np.hypot(stderr, at(stderr, best_trusted).fillna(0))
    is_candidate = height - at(trusted, best_trusted) <= margin
    first, last = k.where(is_candidate).min("k"), k.where(is_candidate).max("k")
    below, above = k.where(k < first).max("k"), k.where(k > last).min("k")
    what = f"the {word} {name.replace('_', ' ')}"
    variables = {
        f"{prefix}_k": (at(curves.k), f"k of {what}"),
        f"{prefix}_k_low": (
            (below + 1).fillna(first).astype(np.int64),
            f"least k that may have {what}",
        ),
        f"{prefix}_k_high": (
            (above - 1).fillna(last).astype(np.int64),
            f"greatest k that may have {what}",
        ),
        f"{prefix}_k_unreliable": (
            (is_flagged & is_candidate).any("k"),
            f"rare prompts dominate at some k that may have {what}",
        ),
        f"{prefix}_k_at_end": (
            above.isnull() | (below.isnull() & (first > 0)),
            f"{what} may lie outside the range of k",
        ),
        f"{prefix}_{name}": (at(curves[name]), what),
        f"{prefix}_{name}_stderr": (at(stderr), f"standard error of {what}"),
        f"{prefix}_{name}_unreliable": (at(is_flagged), f"rare prompts dominate {what}"),
    }
    return xr.Dataset(
        {
            key: array.drop_attrs().assign_attrs(long_name=text)
            for key, (array, text) in variables.items()
        }
    )
