"""Thread-safe reading and writing of netCDF4 files, with checksums to detect damage.

Arrays carry HDF5's Fletcher-32 checksums, which every netCDF reader checks. Those cannot cover
scalars, text or the file's own index, so a digest of the whole file follows its last byte. Readers
ignore that trailer, and a program that rewrites the file drops it.
"""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

from engine.core.errors import InputError
from engine.core.io.paths import PathLike, real_path, user_path
from engine.core.signals import deferred_signals

_TRAILER_MARK = b"iclbayes-sha256:"
_TRAILER_BYTES = len(_TRAILER_MARK) + hashlib.sha256().digest_size
_LIBRARY_LOCK = threading.Lock()  # The netCDF library crashes if two threads enter it.


@contextmanager
def _using_the_library() -> Iterator[None]:
    """Let one thread into the netCDF library, and defer signals until it leaves.

    If xarray is interrupted while it holds its own lock, closing the file waits forever.
    """
    with deferred_signals(), _LIBRARY_LOCK:
        yield


def check_netcdf_folder(folder: PathLike) -> None:
    """Refuse a folder whose path the netCDF library would misread."""
    text = str(real_path(folder))
    if (os.sep == "/" and "\\" in text) or text != text.encode(errors="replace").decode():
        raise InputError(
            f"{folder}: netCDF cannot write in a folder whose path has a backslash, "
            "or bytes that are not UTF-8; choose another"
        )


def write_netcdf(dataset: xr.Dataset, path: Path) -> None:
    """Write a new file. Failures are raised as OSError."""
    # A loaded dataset remembers its file's string widths and types, which may no longer fit.
    dataset = dataset.drop_encoding()
    encoding = {
        name: {"fletcher32": True}
        for name, variable in dataset.variables.items()
        if variable.ndim and variable.size and variable.dtype.kind in "fiub"
    }
    try:
        with _using_the_library():
            dataset.to_netcdf(path, engine="netcdf4", encoding=encoding)
    except RuntimeError as error:  # How HDF5 reports a full disk.
        raise OSError(f"{error}; is the disk full?") from error
    except PermissionError as error:  # How netCDF reports any failure to create a file.
        raise OSError(
            "HDF5 could not create the file; the disk may be full or lack file locks. "
            "For the latter, set HDF5_USE_FILE_LOCKING=FALSE before starting Python"
        ) from error
    with open(path, "rb+") as file:
        file.write(_TRAILER_MARK + hashlib.file_digest(file, "sha256").digest())


def read_netcdf(path: PathLike) -> xr.Dataset:
    """Read a whole file into memory, and refuse it if it is damaged."""
    import netCDF4

    if not os.path.isfile(user_path(path)):
        raise InputError(f"{path}: no such file")
    try:
        content = memoryview(user_path(path).read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    body = content[:-_TRAILER_BYTES]
    trailer = bytes(content[-_TRAILER_BYTES:])
    if trailer.startswith(_TRAILER_MARK) and not trailer.endswith(hashlib.sha256(body).digest()):
        raise InputError(f"{path}: is damaged; its contents do not match their checksum")
    try:
        # Given bytes in memory, the library neither locks the file nor interprets its name.
        with _using_the_library():
            store = xr.backends.NetCDF4DataStore(netCDF4.Dataset("result.nc", memory=content))
            return xr.load_dataset(store).drop_encoding()
    except (OSError, RuntimeError, ValueError, AttributeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: not a netCDF file, or a damaged one ({reason})") from None
