"""Which predictors a grid's plot shows, and under which labels."""

from typing import Any

import numpy as np
import xarray as xr

from iclbayes.plotting.by_test import NO_FLOOR, names_of_tests_with_values
from iclbayes.plotting.predictors import MATCHED, in_words, predictor_styles

# Regression scores these unasked. A network's gap to them is drawn only on request.
_MINOR = "least_squares", "nearest_neighbours", "averaging"
_ROUNDING = 1e-20  # A squared gap below it is two routes to one prediction.


def shown_predictors(
    result: xr.Dataset, name: str, bayes: str
) -> tuple[xr.Dataset, dict[str, dict[str, Any]], str]:
    """Keep one predictor for each distinct curve. Also return their styles, and a note."""
    names = result["predictor"].values.tolist()
    has_matched = MATCHED in names or NO_FLOOR in result.attrs
    # GINC's gaps are measured from strict Bayes, but the smoothed form is the one in black.
    in_black = "smoothed" if "ginc" in result.attrs["point_kind"] else bayes
    styles = predictor_styles([*names, MATCHED] if has_matched else names, in_black)
    values = {each: result[name].sel(predictor=each) for each in names}
    kept = [each for each in names if values[each].notnull().any()] or names
    is_model_gap = name.endswith("model_gap")
    if is_model_gap:
        kept = [each for each in kept if each != "model"]
    zeros = [each for each in kept if name.endswith("gap") and _is_zero(values[each])]
    zeros = zeros if len(zeros) < len(kept) else []
    groups = _coinciding({each: values[each] for each in kept if each not in zeros}, bayes)
    if is_model_gap and "predictors_chosen" not in result.attrs:
        groups = {each: rest for each, rest in groups.items() if each not in _MINOR} or groups
    for each, rest in groups.items():
        equals = (_equal(values[each], values[other], other) for other in rest)
        styles[each]["label"] = "".join([styles[each]["label"], *equals])
    hidden = ", ".join(in_words(each) for each in zeros if each != bayes)
    note = hidden and f"not drawn, as the gap is 0: {hidden}"
    return result.sel(predictor=list(groups)), {each: styles[each] for each in groups}, note


def _is_zero(values: xr.DataArray) -> bool:
    return not (abs(values) > _ROUNDING).any()


def _coinciding(curves: dict[str, xr.DataArray], bayes: str) -> dict[str, list[str]]:
    """For each curve to draw, the others that it would hide. Bayes hides any that equal it."""
    groups: dict[str, list[str]] = {}
    for name in sorted(curves, key=lambda each: (each != bayes, each == MATCHED)):
        twin = next((each for each in groups if _covers(curves[each], curves[name])), None)
        if twin is None:
            groups[name] = []
        else:
            groups[twin].append(name)
    return {name: groups[name] for name in curves if name in groups}


def _covers(first: xr.DataArray, second: xr.DataArray) -> bool:
    is_drawn = second.notnull().values
    are_close = np.isclose(first.values, second.values, rtol=1e-6, atol=_ROUNDING)
    return bool(is_drawn.any() and are_close[is_drawn].all())


def _equal(first: xr.DataArray, second: xr.DataArray, name: str) -> str:
    """The end of a label that names a hidden curve, and its tests if it lacks some."""
    is_lacking = first.notnull() & second.isnull()
    if not is_lacking.any():
        return f" = {in_words(name)}"
    if "test" not in second.dims:
        return f" (= {in_words(name)} at some points)"
    return f" (= {in_words(name)} on {names_of_tests_with_values(second)})"
