"""Writing files so that a crash, a full disk, Ctrl-C or a second process loses nothing."""

import errno
import filecmp
import os
import re
import secrets
import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from engine.core.errors import BusyError, InputError, RunError
from engine.core.io.paths import PathLike, make_folder, real_path, user_path
from engine.core.signals import deferred_signals

_DRAFT_NAME = re.compile(r"(\..+)?\.[0-9a-f]{8}\.partial")
_LOCK_NAME = re.compile(r"\.?lock(\.holder)?")
_LOCK_HOLDER = re.compile(rb"(\d+)\n(\S+)\n")  # As filelock writes it: a process and its host.


def _new_draft(folder: Path) -> Path:
    return folder / f".{secrets.token_hex(4)}.partial"


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a path beside `path` to write to, and rename it into place if all goes well."""
    target = real_path(path)
    draft = _new_draft(target.parent)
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


@contextmanager
def atomic_directory(folder: PathLike, last: str, refusal: str) -> Iterator[Path]:
    """Yield a hidden folder to write in, and move its files into `folder` if all goes well.

    The file named `last` is moved last. A second writer gets an error with the message `refusal`.
    Only `last` may replace an existing file that has different contents.
    """
    is_new = not os.path.exists(user_path(folder))
    target = make_folder(folder)
    with ExitStack() as stack:
        if is_new:
            stack.callback(_remove_if_empty, target)
        stack.enter_context(locked(target, refusal, name=".lock"))
        stack.callback((target / ".lock").unlink, missing_ok=True)
        for path in target.iterdir():
            if _DRAFT_NAME.fullmatch(path.name):  # We hold the lock, so its writer was killed.
                shutil.rmtree(path, ignore_errors=True)
        draft = _new_draft(target)
        stack.callback(shutil.rmtree, draft, ignore_errors=True)
        try:
            draft.mkdir()
            yield draft
            *others, final = sorted(os.listdir(draft), key=lambda name: name == last)
            for name in others:
                if (target / name).exists() and not filecmp.cmp(draft / name, target / name, False):
                    problem = "differs from what would be written; move it, or choose a new folder"
                    raise InputError(f"{target / name}: {problem}")
            with deferred_signals():  # An interruption would leave half of the files.
                for name in (*others, final):
                    os.replace(draft / name, target / name)
        except OSError as error:
            raise RunError(f"{folder}: writing failed: {error.strerror or error}") from error


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def is_vacant(folder: Path) -> bool:
    """True if nothing is there but empty folders, and the drafts and locks of killed runs."""
    if os.path.exists(folder) and not folder.is_dir():
        raise InputError(f"{folder}: is a file; expected a folder")

    def is_leftover(path: Path) -> bool:
        if path.is_dir() and not any(path.iterdir()):
            return True
        if _LOCK_NAME.fullmatch(path.name) and path.is_file():
            return not path.stat().st_size or _holder(path) is not None
        return bool(_DRAFT_NAME.fullmatch(path.name))

    return not os.path.exists(folder) or all(map(is_leftover, folder.iterdir()))


@contextmanager
def locked(folder: Path, refusal: str, name: str = "lock") -> Iterator[None]:
    """Lock a folder against other processes, or raise an error with the message `refusal`.

    The lock is released when its process ends. Without `flock`, it is a file that names its holder,
    and only a process on the same host can tell that the holder has died.
    """
    from filelock import FileLock, SoftFileLock, Timeout

    try:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "flock not supported")
                lock = FileLock(folder / name, timeout=0).acquire()
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            lock = SoftFileLock(folder / f"{name}.holder", timeout=0.2).acquire()
    except Timeout as error:
        if holder := _holder(Path(error.lock_file)):
            refusal = (
                f"the lock file {error.lock_file} was made by {holder}. If that process has ended, "
                f"delete the file; if not, {refusal}"
            )
        kind = InputError if holder else BusyError  # Such a file may outlive its holder.
        raise kind(f"{folder}: {refusal}") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be locked: {error.strerror}") from None
    with lock:
        yield


def _holder(lock_file: Path) -> str | None:
    with suppress(OSError), open(lock_file, "rb") as file:
        if match := _LOCK_HOLDER.match(file.read(1024)):
            return f"process {int(match[1])} on the host {os.fsdecode(match[2])}"
    return None
