"""An array from a user's table, `.npy` or netCDF file."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from engine.core.errors import InputError, unknown
from engine.core.io.frames import doubt_about_columns, is_counting, with_names_as_index
from engine.core.io.netcdf import read_netcdf
from engine.core.io.tables import read_cells, to_numbers
from engine.core.io.text import read_text

MAX_MEGABYTES = 256
TABLES = (".csv", ".tsv", ".txt")
ENDINGS = (*TABLES, ".npy", ".nc")
_WANTED = re.compile(r"(?i)(mu|w|x)([\d_.\[][\w.\[\]]*)?|weights?|pi")
_DECIMAL_COMMA = re.compile(r"(.* )?[-+]?\d+,\d+([eE][-+]?\d+)?")


def read_npy(path: Path) -> np.ndarray:
    try:
        with open(path, "rb") as file:
            return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise InputError(
            f"{path}: not a .npy file of numbers, or a damaged one ({error})"
        ) from None


def read_variable(path: Path, name: str, is_named: bool) -> xr.DataArray:
    """A netCDF variable. A lone one need not be named."""
    dataset = read_netcdf(path)
    names = [str(each) for each in dataset.data_vars]
    if name not in names and (is_named or len(names) != 1):
        remedy = "" if is_named else f". Name one as {path.name}:NAME"
        raise InputError(f"{path}: {unknown('variable', name, names)}{remedy}")
    return dataset[name if name in names else names[0]]


def read_table(path: Path) -> pd.DataFrame:
    """Rows of numbers. A header names the columns, and a column of row names becomes the index.

    `attrs["doubts"]` says why the "rows" or the "columns" may be one too many. The caller refuses
    such a table, unless it knows how many to expect.
    """
    cells, delimiter = read_cells(path, read_text(path, MAX_MEGABYTES), _WANTED)
    data = with_names_as_index(cells.reset_index(drop=True))
    table = to_numbers(path, data.set_axis(cells.index), delimiter, 1e300).set_axis(data.index)
    doubts = {"rows": "", "columns": doubt_about_columns(data, in_a_file=True)}
    if isinstance(cells.columns, pd.RangeIndex):
        rows, remedy = data.to_numpy().tolist(), "or add a header of names"
        if len(rows) > 1 and is_counting(rows[0]) and rows[0] != ["1"]:
            doubts["rows"] = f"the first row may be column numbers, or data. Remove it, {remedy}"
        if delimiter == "," and all(_DECIMAL_COMMA.fullmatch(",".join(r)) for r in cells.values):
            doubts["columns"] = f"may be two columns, or one with decimal commas. Use '.', {remedy}"
    table.attrs["doubts"] = {axis: f"{path}: {doubt}" for axis, doubt in doubts.items() if doubt}
    return table
