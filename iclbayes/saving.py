"""Saving a result, in the layout of its kind if it is written as a table."""

import xarray as xr

from engine.core.errors import InputError
from engine.core.io import results
from engine.core.io.paths import PathLike
from iclbayes.result_kinds import kind_of


def save_result(result: xr.Dataset, path: PathLike) -> None:
    """Write a result to a file.

    The write is atomic: if it fails, any earlier file at `path` is left intact.

    Parameters
    ----------
    result : xarray.Dataset
        The result to save.
    path : str or path
        The file to write, in an existing folder. A name that ends in `.csv` or `.tsv` gets a flat
        table, which cannot be loaded back. Otherwise the format is netCDF4; use `.nc`.
    """
    if not isinstance(result, xr.Dataset):
        raise InputError(f"result: expected an xarray Dataset, got {type(result).__name__}")
    kind = kind_of(result)
    # A user who has picked some variables, and not the headline, wants every one of them.
    is_picked = kind.headline not in result and "point_attributes" not in result
    layout = kind.layout._replace(left_out=()) if is_picked else kind.layout
    results.save_result(result, path, layout)
