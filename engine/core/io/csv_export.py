"""A dataset as one flat table, for spreadsheets, R and pandas."""

import csv
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from engine.core.io.table_layout import TableLayout

SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(dataset: xr.Dataset, path: Path, separator: str, layout: TableLayout) -> None:
    """Write a column for each coordinate and variable, and a row for each point of their grid.

    Variables on unrelated grids get rows of their own, with the other columns empty.
    """
    endings = "", "_stderr", "_low", "_high", "_unreliable"
    left_out = [name + end for name in layout.left_out for end in endings]
    dataset = dataset.drop_dims(left_out, errors="ignore").drop_vars(left_out, errors="ignore")
    for dim in layout.as_columns:
        dataset = _as_columns(dataset, dim)
    parts = [_table(dataset[names]) for names in _by_grid(dataset)]
    write_table(pd.concat(parts or [pd.DataFrame()], ignore_index=True), path, separator)


def write_table(table: pd.DataFrame, path: Path, separator: str) -> None:
    """Write a data frame so that its text stays text in a spreadsheet."""
    table = table.rename(columns=_as_text)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].astype(object).map(_as_text)
    table.to_csv(path, sep=separator, index=False, quoting=csv.QUOTE_NONNUMERIC)


def _as_columns(dataset: xr.Dataset, dim: str) -> xr.Dataset:
    """A column `name[label]` for each label of this dimension, so that it repeats no row."""
    if dim not in dataset.dims:
        return dataset
    columns = {
        f"{name}[{label}]": variable.variable.isel({dim: index})
        for name, variable in dataset.items()
        if dim in variable.dims
        for index, label in enumerate(dataset[dim].values)
    }
    return dataset.drop_dims(dim).assign(columns)


def _by_grid(dataset: xr.Dataset) -> list[list[Any]]:
    """Group the variables. Each joins the first larger grid that has all of its dimensions."""
    grids: dict[frozenset[Any], set[Any]] = {}
    for name, variable in sorted(dataset.items(), key=lambda item: -item[1].ndim):
        own = frozenset(variable.dims)
        grids.setdefault(next((grid for grid in grids if own <= grid), own), set()).add(name)
    return [[name for name in dataset if name in names] for names in grids.values()]


def _table(part: xr.Dataset) -> pd.DataFrame:
    if not part.dims:
        return pd.DataFrame({name: [value.values.item()] for name, value in part.variables.items()})
    widest = max(part.values(), key=lambda variable: variable.ndim)
    table = part.to_dataframe(widest.dims).reset_index()
    # Integers that allow gaps, so that joining tables turns no seed or count into a float.
    whole = table.select_dtypes(["integer", "bool"])
    return table.astype(whole.convert_dtypes().dtypes.to_dict())


def _as_text(cell: Any) -> Any:
    """Mark text that a spreadsheet would run as a formula, as spreadsheets themselves do."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell
