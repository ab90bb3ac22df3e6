"""Finished work, kept in a file that a killed run continues from.

After a header, each line is a CRC-32 and the JSON that it covers: a list of a key and its numbers.
The key is a hash of all that they depend on, so they are never reused for other settings. In
format 1, a line is only the JSON object `{key: numbers}`. Such lines remain when a later release
appends to the file.
"""

import hashlib
import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from engine.core.errors import InputError, RunError
from engine.core.io.files import atomic_write
from engine.core.io.results import check_format

FORMAT_VERSION = 2
_HEADER = b"iclbayes scores, format "


def key_of(identity: Any) -> str:
    return hashlib.sha256(json.dumps(identity).encode()).hexdigest()


class ScoreFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.reused = 0
        self._scores: dict[str, list[float]] = {}
        self._unchecked: dict[str, Any] = {}
        if not path.exists() or not path.stat().st_size:
            with atomic_write(path) as draft:
                draft.write_bytes(_HEADER + b"%d" % FORMAT_VERSION)
        with open(path, "rb") as file:
            header = file.readline(100)
            if not header.startswith(_HEADER):
                raise InputError(
                    f"{path}: is not a file of saved scores; move it, or choose another output"
                )
            version = header.removeprefix(_HEADER).strip().decode(errors="replace")
            check_format(path, version, FORMAT_VERSION)
            self._is_current = version == str(FORMAT_VERSION)
            for line in file:
                self._read(line.strip())

    def _read(self, line: bytes) -> None:
        """Skip a line that is damaged, or that a kill cut short."""
        checksum, _, content = line.partition(b" ")
        with suppress(ValueError, TypeError):
            if line.startswith(b"{"):
                self._unchecked.update(json.loads(line))
            elif checksum == _checksum(content):
                key, scores = json.loads(content)
                self._scores[key] = scores

    def kept(self, identity: Any, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """The numbers that were saved for this identity, or else new ones. They come flattened."""
        if (key := key_of(identity)) in self._scores:
            self.reused += 1
            return np.array(self._scores[key])
        found = compute().ravel()
        self._append(json.dumps([key, found.tolist()]).encode())
        return found

    def _append(self, content: bytes) -> None:
        try:
            if not self._is_current:
                with open(self.path, "r+b") as file:
                    file.write(_HEADER + b"%d" % FORMAT_VERSION)
                self._is_current = True
            with open(self.path, "ab") as file:
                file.write(b"\n" + _checksum(content) + b" " + content)
        except OSError as error:
            raise RunError(f"{self.path}: writing failed: {error.strerror}") from error


def _checksum(content: bytes) -> bytes:
    return b"%08x" % zlib.crc32(content)
