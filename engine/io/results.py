"""Result files: plain netCDF4 with a kind, a format version and the config that made them."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import xarray as xr

from engine.errors import InputError, quoted
from engine.io.documents import to_json
from engine.io.files import check_writable, replacing
from engine.io.text import PathLike
from engine.version import __version__

FORMAT_VERSION = 1

ResultLike: TypeAlias = xr.Dataset | PathLike


def labelled(
    result: xr.Dataset, kind: str, config: Mapping[str, Any], long_names: Mapping[str, str]
) -> xr.Dataset:
    """Give a dataset the attributes of a result, and each variable its `long_name`."""
    for key, variable in result.variables.items():
        name = str(key)
        mean = name.removesuffix("_stderr")
        prefix = "" if mean == name else "standard error of "
        variable.attrs["long_name"] = prefix + long_names[mean]
    result.attrs.update(
        kind=kind,
        format_version=FORMAT_VERSION,
        iclbayes_version=__version__,
        config=to_json(config),
    )
    return result


def renamed_mean(result: xr.Dataset, old: str, new: str) -> xr.Dataset:
    """One Monte Carlo mean and its standard error, to add to another result."""
    return xr.Dataset({new + end: result[old + end] for end in ("", "_stderr")})


def save_result(result: xr.Dataset, path: PathLike) -> None:
    """Write a result as netCDF4. A failure leaves any earlier file at `path` whole."""
    check_writable(path)
    with replacing(path) as draft:
        try:
            result.to_netcdf(draft, engine="netcdf4")
        except RuntimeError as error:  # How HDF5 reports a full disk.
            raise OSError(f"{error}; is the disk full?") from error


def load_result(result: ResultLike, *, kind: str | None = None) -> xr.Dataset:
    """Read a result file into memory, and check that this release understands it."""
    source = "the dataset"
    if not isinstance(result, xr.Dataset):
        source = os.fspath(result)
        # netCDF would fetch a name that looks like a URL, so only real files reach it.
        if not os.path.isfile(source):
            raise InputError(f"{source}: no such file")
        try:
            result = xr.load_dataset(os.path.abspath(source), engine="netcdf4")
        except (OSError, RuntimeError, ValueError, AttributeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"{source}: not a netCDF file, or a damaged one ({reason})") from None
    if not {"kind", "format_version", "config"} <= result.attrs.keys():
        raise InputError(f"{source}: not an iclbayes result; it lacks their attributes")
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
