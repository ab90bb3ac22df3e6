"""The landmarks of a risk curve, with what the error bars leave open."""

from statistics import NormalDist

import numpy as np
import xarray as xr

from engine.errors import InputError
from engine.io.results import ResultLike, load_result

Z_95 = 1.96


def summarize(result: ResultLike) -> xr.Dataset:
    """The best k for retrieval, and the peak of the learning risk.

    `best_k_low` and `best_k_high` span the k whose risk is within 1.96 combined standard errors
    of the best, and likewise for the peak. `early_ascent` says that the peak stands above both
    ends of the curve, allowing for its being the highest of many. Other dimensions, such as a
    sweep's, are kept.

    >>> from engine.risk import risk
    >>> summary = summarize(risk(preset="early-ascent", prompts=10_000))
    >>> bool(summary.early_ascent)
    True
    """
    curves = load_result(result)
    if "retrieval_risk" not in curves or "k" not in curves.retrieval_risk.dims:
        raise InputError("expected a result with risks along k")
    summary = xr.merge(
        [
            _extreme(curves, "retrieval_risk", "best", "least", 1),
            _extreme(curves, "learning_risk", "peak", "greatest", -1),
        ]
    )
    z = NormalDist().inv_cdf(1 - 0.025 / curves.sizes["k"])
    risks, errors = curves.learning_risk, curves.learning_risk_stderr
    margin = z * np.hypot(errors, summary.peak_learning_risk_stderr)
    is_below, k = summary.peak_learning_risk - risks > margin, curves.k.where(risks.notnull())
    is_end = (k == k.min("k")) | (k == k.max("k"))
    summary["early_ascent"] = (is_below | ~is_end).all("k")
    summary.early_ascent.attrs = {"long_name": "the learning risk rises before it falls"}
    return summary


def _extreme(curves: xr.Dataset, name: str, prefix: str, word: str, sign: int) -> xr.Dataset:
    height, stderr, k = sign * curves[name], curves[f"{name}_stderr"], curves.k
    index = height.argmin("k")

    def there(values: xr.DataArray) -> xr.DataArray:
        return values.isel(k=index).drop_vars("k")

    alike = height - there(height) <= Z_95 * np.hypot(stderr, there(stderr))
    what = f"the {word} {name.replace('_', ' ')}"
    variables = {
        f"{prefix}_k": (there(k), f"k of {what}"),
        f"{prefix}_k_low": (k.where(alike, k.max()).min("k"), f"least k not told from {what}"),
        f"{prefix}_k_high": (k.where(alike, k.min()).max("k"), f"greatest k not told from {what}"),
        f"{prefix}_{name}": (there(curves[name]), what),
        f"{prefix}_{name}_stderr": (there(stderr), f"standard error of {what}"),
    }
    return xr.Dataset(
        {key: array.assign_attrs(long_name=text) for key, (array, text) in variables.items()}
    )
