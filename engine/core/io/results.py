"""Result files: plain netCDF4 with a kind, a format version and the config that made them."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from engine.core.config.documents import to_json
from engine.core.errors import InputError, quoted
from engine.core.io.csv_export import SEPARATORS, write_csv
from engine.core.io.files import atomic_write
from engine.core.io.netcdf import check_netcdf_folder, read_netcdf, write_netcdf
from engine.core.io.paths import PathLike, check_writable, real_path, user_path
from engine.core.io.table_layout import EVERYTHING, TableLayout
from engine.core.moments import Moments
from engine.version import __version__

FORMAT_VERSION = 1

ResultLike: TypeAlias = xr.Dataset | PathLike

_OTHER_FORMATS = {
    *("ckpt", "feather", "gz", "html", "jpeg", "jpg", "json", "jsonl", "mat", "md", "npy", "npz"),
    *("parquet", "pdf", "pickle", "pkl", "png", "pt", "pth", "py", "svg", "tex", "txt", "xls"),
    *("xlsx", "yaml", "yml", "zarr", "zip"),
}


def labelled(
    result: xr.Dataset, kind: str, config: Mapping[str, Any], long_names: Mapping[str, str]
) -> xr.Dataset:
    """Give a dataset the attributes of a result, and a `long_name` to each variable without one."""
    named = {name: each.attrs.get("long_name") for name, each in result.variables.items()}
    for key, variable in result.variables.items():
        name = str(key)
        mean = name.removesuffix("_stderr").removesuffix("_unreliable")
        if name in long_names or mean == name:
            text = long_names[name] if name in long_names or not named[name] else named[name]
        elif name.endswith("_stderr"):
            text = f"standard error of {long_names.get(mean) or named[mean]}"
        else:
            text = f"rare prompts dominate {mean} or one of its parts, so its error is too small"
        variable.attrs["long_name"] = text
    result.attrs.update(
        kind=kind,
        format_version=FORMAT_VERSION,
        iclbayes_version=__version__,
        config=to_json(config),
    )
    return result


def renamed_mean(result: xr.Dataset, old: str, new: str, long_name: str = "") -> xr.Dataset:
    """One Monte Carlo mean with its error and any flag, to add to another result."""
    ends = [end for end in ("", "_stderr", "_unreliable") if old + end in result]
    renamed = xr.Dataset({new + end: result[old + end].copy() for end in ends})
    if long_name:
        renamed[new].attrs["long_name"] = long_name
    return renamed


def check_result_path(path: PathLike) -> None:
    """Refuse a path at which `save_result` would fail, or whose ending would mislead."""
    check_writable(path)
    ending = user_path(path).suffix.lower()
    if ending.removeprefix(".") in _OTHER_FORMATS:
        raise InputError(f"{path}: results cannot be written as {ending}; use .nc, .csv or .tsv")
    if ending not in SEPARATORS:
        check_netcdf_folder(real_path(path).parent)


def save_result(result: xr.Dataset, path: PathLike, layout: TableLayout = EVERYTHING) -> None:
    """Write netCDF atomically, or a table in this layout if the name ends in `.csv` or `.tsv`."""
    check_result_path(path)
    with atomic_write(path) as draft:
        if separator := SEPARATORS.get(user_path(path).suffix.lower()):
            write_csv(result, draft, separator, layout)
        else:
            write_netcdf(result, draft)


def load_result(result: ResultLike, *, kind: str | None = None) -> xr.Dataset:
    """Read a result into memory, and check that this release understands its format.

    Parameters
    ----------
    result : str, path or xarray.Dataset
        A netCDF file written by `save_result`. A dataset is only checked.
    kind : str, optional
        The `kind` attribute that the result must have, such as "risk".

    Returns
    -------
    xarray.Dataset
        The result, with the attributes `kind`, `format_version` and `config`.

    Raises
    ------
    InputError
        If the file is missing, damaged, of another kind, or in a newer format.
    """
    source: PathLike = "the dataset"
    if not isinstance(result, xr.Dataset):
        source = result
        try:
            result = read_netcdf(source)
        except InputError as error:
            if user_path(source).suffix.lower() in SEPARATORS:
                raise InputError(f"{error}; a table cannot be loaded back, so save a .nc") from None
            raise
    if not {"kind", "format_version", "config"} <= result.attrs.keys():
        raise InputError(f"{source}: not an iclbayes result; it lacks the attributes of one")
    check_format(source, result.attrs["format_version"], FORMAT_VERSION)
    if kind not in (None, result.attrs["kind"]):
        raise InputError(f"{source}: is of kind {quoted(result.attrs['kind'])}; expected {kind!r}")
    return result


def check_format(source: PathLike, found: object, newest: int) -> None:
    """Refuse stored data that a later release wrote."""
    if str(found) not in map(str, range(1, newest + 1)):
        raise InputError(
            f"{source}: has format version {quoted(str(found))}, and iclbayes {__version__} "
            f"reads up to {newest}; upgrade iclbayes"
        )


def mean_by(dim: str, name: str, samples: Mapping[Any, np.ndarray]) -> xr.Dataset:
    """The mean and standard error of each 1-D sample, along a dimension of the samples' keys."""
    moments = Moments.of(np.stack(list(samples.values()), axis=1))
    variables = {name: (dim, moments.mean), f"{name}_stderr": (dim, moments.stderr)}
    return xr.Dataset(variables, {dim: list(samples)})
