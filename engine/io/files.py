"""Writing a file so that a crash, a full disk or Ctrl-C leaves the previous one whole."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from engine.errors import InputError, RunError
from engine.io.text import PathLike


def check_writable(path: PathLike, *, apart_from: tuple[object, ...] = ()) -> None:
    """Refuse an output path before the work starts. It must be none of `apart_from`."""
    target = Path(os.path.realpath(path))
    for other in apart_from:
        if isinstance(other, str | os.PathLike) and Path(os.path.realpath(other)) == target:
            raise InputError(f"{path}: this run also uses that file; choose another output")
    try:
        if os.fspath(path).endswith(os.sep) or (target.exists() and not target.is_file()):
            raise InputError(f"{path}: is a folder or a device; expected a file name")
        if not target.parent.is_dir():
            raise InputError(f"{path}: the folder {Path(path).parent} does not exist")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"{path}: cannot be written: the file is read-only")
        tempfile.TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path beside `path` to write to, and rename it into place if all goes well."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.partial")
    try:
        yield draft
        with open(draft, "rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise RunError(f"{path}: writing failed: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


def is_vacant(folder: Path, ignoring: tuple[str, ...] = ()) -> bool:
    """True if nothing is there, or a folder with no more than what killed runs left behind."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; expected a folder")
    return all(path.match(".*.partial") or path.name in ignoring for path in folder.glob("*"))


def make_folder(folder: PathLike) -> Path:
    """Create an output folder if need be, and check that files can be written in it."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"{folder}: cannot be written as a folder: {error.strerror}") from None
    return Path(folder)


@contextmanager
def filling(folder: PathLike, last: str) -> Iterator[Path]:
    """Yield a hidden folder to write in. If all goes well, move its files up, `last` at the end."""
    is_new = not os.path.exists(folder)
    draft = make_folder(folder) / f".{secrets.token_hex(4)}.partial"
    try:
        for left_by_a_kill in Path(folder).glob(".*.partial"):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        draft.mkdir()
        yield draft
        for path in sorted(draft.iterdir(), key=lambda path: path.name == last):
            os.replace(path, Path(folder, path.name))
    except OSError as error:
        raise RunError(f"{folder}: writing failed: {error.strerror or error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new and not os.listdir(folder):
            os.rmdir(folder)


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Hold a folder against other runs. The lock dies with its process."""
    from filelock import FileLock, Timeout

    try:
        lock = FileLock(folder / "lock", timeout=0).acquire()
    except Timeout:
        raise InputError(f"{folder}: {refusal}") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be locked: {error.strerror}") from None
    with lock:
        yield
