"""The mark on predictors that look ahead, which goes wherever their scores do."""

import numpy as np
import xarray as xr

NOT_CAUSAL = "not_causal"
_LONG_NAME = "the predictor reads what should be hidden from it, so its losses are too low"


def with_leaks_marked(result: xr.Dataset, leaking: list[str]) -> xr.Dataset:
    if not leaking:
        return result
    marks = result["predictor"].isin(leaking).values
    return result.assign({NOT_CAUSAL: ("predictor", marks, {"long_name": _LONG_NAME})})


def not_causal(result: xr.Dataset) -> list[str]:
    """The predictors that look ahead. In a grid, at any point."""
    if NOT_CAUSAL not in result or "predictor" not in result.coords:
        return []
    marks = result[NOT_CAUSAL] == 1
    is_marked = marks.any([dim for dim in marks.dims if dim != "predictor"])
    return [str(name) for name in np.atleast_1d(result["predictor"])[np.atleast_1d(is_marked)]]


def notes_on_leaks(result: xr.Dataset) -> list[str]:
    """Clauses that must go with the scores, wherever they are shown."""
    return [
        f"the predictor {name!r} is not causal, so its losses are too low"
        for name in not_causal(result)
    ]
