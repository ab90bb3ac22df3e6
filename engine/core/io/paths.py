"""Users' paths: expanding them, and refusing an output before the work starts."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TypeAlias

from engine.core.errors import InputError, quoted

PathLike: TypeAlias = str | os.PathLike[str]

_MAX_NAME_BYTES = 255
# Files that an output must not overwrite, each with the sibling that marks a run or a dataset.
_PARTS_OF_FOLDERS = {"metrics.csv": "run.json", "parameters.nc": "tokenizer.json"}
_outputs: ContextVar[tuple[PathLike, ...]] = ContextVar("outputs", default=())


def user_path(path: PathLike) -> Path:
    """The path with `~` expanded. Every path that a user gives goes through this."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise InputError(f"expected a path, got {quoted(path)}")
    return Path(os.path.expanduser(path))


def real_path(path: PathLike) -> Path:
    """`user_path`, made absolute and with links followed."""
    return Path(os.path.realpath(user_path(path)))


def is_folder(value: object) -> bool:
    """Whether a value, which need not be a path, names a folder."""
    return isinstance(value, str | os.PathLike) and os.path.isdir(user_path(value))


def check_not_an_input(path: PathLike, inputs: tuple[object, ...]) -> None:
    """Refuse an output that would replace one of the paths among `inputs`."""
    for other in inputs:
        if isinstance(other, str | os.PathLike) and real_path(other) == real_path(path):
            raise InputError(f"{path}: this run also uses that file; choose another output")


@contextmanager
def reserved_outputs(*paths: PathLike | None) -> Iterator[None]:
    """Inside the block, refuse to read a config or an array from a file that will be replaced.

    Only the readers know every file that a config names, and they run before any long work.
    """
    token = _outputs.set((*_outputs.get(), *filter(None, paths)))
    try:
        yield
    finally:
        _outputs.reset(token)


def check_not_an_output(path: PathLike) -> None:
    for output in _outputs.get():
        check_not_an_input(output, (path,))


def check_name_fits(path: PathLike) -> None:
    """Refuse a path with a part that no common file system can hold."""
    if any(len(os.fsencode(part)) > _MAX_NAME_BYTES for part in user_path(path).parts):
        raise InputError(f"{path}: the name is too long; the limit is {_MAX_NAME_BYTES} bytes")


def check_writable(path: PathLike) -> None:
    """Refuse a path at which a file could not be written."""
    check_name_fits(path)
    target = real_path(path)
    try:
        if os.fspath(path).endswith(os.sep) or (target.exists() and not target.is_file()):
            raise InputError(f"{path}: is a folder or a device; expected a file name")
        if not target.parent.is_dir():
            raise InputError(f"{path}: the folder {Path(path).parent} does not exist")
        beside = _PARTS_OF_FOLDERS.get(target.name)
        if beside and target.exists() and target.with_name(beside).exists():
            raise InputError(f"{path}: is part of a run or a dataset; choose another output")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"{path}: cannot be written: the file is read-only")
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


def make_folder(folder: PathLike) -> Path:
    """Create an output folder if need be, and check that files can be written in it."""
    check_name_fits(folder)
    target = user_path(folder)
    try:
        target.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=target).close()
    except OSError as error:
        raise InputError(f"{folder}: cannot be written as a folder: {error.strerror}") from None
    return target
