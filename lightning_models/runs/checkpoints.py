"""Checkpoint files: written whole or not at all, and refused if damaged."""

import zipfile
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins import CheckpointIO

from engine.core.errors import InputError
from engine.core.io.files import atomic_write
from engine.core.signals import deferred_signals

_IS_A_DIRECTORY = 0x10  # A zip entry's flag. torch reads such an entry as uninitialised memory.


@deferred_signals()  # torch's writer and reader turn an interruption into another error.
def save_tensors(contents: dict[str, Any], path: Path) -> None:
    had_checksums = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    with atomic_write(path) as draft, open(draft, "wb") as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:  # How torch's archive writer reports a full disk.
            raise OSError("is the disk full?") from error
        finally:
            torch.serialization.set_crc32_options(had_checksums)


@deferred_signals()
def load_tensors(path: Path) -> dict[str, Any]:
    """Read a checkpoint without running any code from it."""
    try:
        with open(path, "rb") as file:
            archive = zipfile.ZipFile(file)  # torch writes checksums, and does not check them.
            flags = (entry.external_attr & _IS_A_DIRECTORY for entry in archive.infolist())
            if any(flags) or archive.testzip():
                raise zipfile.BadZipFile
            file.seek(0)
            contents = torch.load(file, map_location="cpu", weights_only=True, mmap=False)
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except MemoryError:
        raise
    except Exception as error:  # A damaged file can make the readers raise any exception.
        raise InputError(
            f"{path}: not a checkpoint, or a damaged one ({type(error).__name__})"
        ) from None
    if not isinstance(contents, dict) or not {"state_dict", "global_step"} <= contents.keys():
        raise InputError(f"{path}: not a checkpoint of an iclbayes run")
    return contents


class SafeCheckpoints(CheckpointIO):
    """Atomic checkpoint writes. Lightning's default copies files from the temporary folder."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        save_tensors(checkpoint, path)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return load_tensors(path)

    def remove_checkpoint(self, path: Any) -> None:
        path.unlink(missing_ok=True)
