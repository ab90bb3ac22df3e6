"""The reports of a posterior, of one prediction, and of the one-dimensional demo."""

import numpy as np
import xarray as xr

from iclbayes.reports.text import first_rows, print_table, records

_BY_COMPONENT = "posterior_weight", "shifted_mu", "shifted_w"


def print_posterior(result: xr.Dataset, every_row: bool = False) -> None:
    """A row for each prefix of each prompt, with its likeliest component."""
    if not (dims := list(map(str, result["prediction"].dims))):
        _print_prediction(result)
        return
    weights = result["posterior_weight"]
    result = result.assign(likeliest=weights.idxmax("component"), weight=weights.max("component"))
    numbers = "prediction", "predictive_variance", "likeliest", "weight"
    rows = (
        [*(str(row[dim]) for dim in dims), *(f"{row[name]:.6g}" for name in numbers)]
        for row in records(result, numbers, *dims)
    )
    header = [*dims, *numbers[:2], "likeliest component", "its weight"]
    print_table(header, first_rows(rows, result["prediction"].size, every_row))


def _print_prediction(result: xr.Dataset) -> None:
    print(f"examples             {result['k'].item()}")
    print(f"prediction           {result['prediction'].item():.8g}")
    print(f"predictive_variance  {result['predictive_variance'].item():.8g}\n")
    columns = (result[name].values for name in ("component", *_BY_COMPONENT))
    rows = (
        [str(index), f"{weight:.6g}", *map(_vector, centres)]
        for index, weight, *centres in zip(*columns, strict=True)
    )
    print_table(["component", *_BY_COMPONENT], rows)


def print_scalar_demo(result: xr.Dataset, every_row: bool = False) -> None:
    names = "posterior_weight", "shifted_mu", "shifted_sigma"
    rows = (
        [str(k), *(_vector(result[name].sel(k=k).values) for name in names)]
        for k in result["k"].values
    )
    print_table(["k", *names], first_rows(rows, result.sizes["k"], every_row))


def _vector(values: np.ndarray) -> str:
    return " ".join(f"{value:7.4f}" for value in values.ravel())
