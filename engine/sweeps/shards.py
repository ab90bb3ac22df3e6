"""Finished work on disk: append-only shard files of checksummed pieces.

A piece is MAGIC, a CRC-32 of the rest, the format version, its key, two lengths, JSON that
describes its arrays, and their bytes. Damage costs only the pieces that it touches.
"""

import json
import math
import mmap
import os
import secrets
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from engine.core.errors import RunError
from engine.core.io.files import locked
from engine.core.io.paths import make_folder
from engine.core.io.results import check_format

FORMAT_VERSION = 1
_MAGIC = b"iclbayes-piece\n"
_CHECKSUM = struct.Struct("<I")
_HEADER = struct.Struct("<H16sIQ")
_SECONDS_BETWEEN_SYNCS = 2.0


class Piece(NamedTuple):
    arrays: dict[str, np.ndarray]
    reasons: dict[str, str]  # Why an array holds NaN.
    cpu: str


def encode(key: bytes, piece: Piece) -> bytes:
    layout = {name: (array.dtype.str, array.shape) for name, array in piece.arrays.items()}
    text = json.dumps([layout, piece.reasons, piece.cpu], separators=(",", ":")).encode()
    data = b"".join(array.tobytes() for array in piece.arrays.values())
    body = _HEADER.pack(FORMAT_VERSION, key, len(text), len(data)) + text + data
    return _MAGIC + _CHECKSUM.pack(zlib.crc32(body)) + body


def _intact_pieces(path: Path, content: bytes | mmap.mmap) -> Iterator[tuple[bytes, int]]:
    """Yield the key and the header's offset for each piece whose checksum is correct."""
    position = 0
    while (found := content.find(_MAGIC, position)) >= 0:
        position = found + len(_MAGIC)
        start = position + _CHECKSUM.size
        if start + _HEADER.size > len(content):
            return
        format_version, key, *lengths = _HEADER.unpack_from(content, start)
        end = start + _HEADER.size + sum(lengths)
        (checksum,) = _CHECKSUM.unpack_from(content, position)
        if end <= len(content) and zlib.crc32(content[start:end]) == checksum:
            check_format(path, format_version, FORMAT_VERSION)
            yield key, start
            position = end


class Shards:
    """The pieces in a folder. Each run appends to one new file, so no old one is touched."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._paths = sorted(folder.glob("*.shard")) if os.path.isdir(folder) else []
        self._places: dict[bytes, tuple[int, int]] = {}
        self._reader: tuple[int, BinaryIO] | None = None
        self._writer: BinaryIO | None = None
        self._synced = time.monotonic()
        for number, path in enumerate(self._paths):
            if path.stat().st_size:
                with (
                    open(path, "rb") as file,
                    mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
                ):
                    for key, offset in _intact_pieces(path, content):
                        self._places.setdefault(key, (number, offset))

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, key: bytes) -> bool:
        return key in self._places

    def append(self, pieces: bytes) -> None:
        """Save encoded pieces. Once this returns, killing the process cannot lose them."""
        try:
            if self._writer is None:
                self._paths.append(self.folder / f"{time.time_ns()}-{secrets.token_hex(2)}.shard")
                self._writer = open(self._paths[-1], "xb", buffering=0)  # noqa: SIM115
            start, rest = self._writer.tell(), memoryview(pieces)
            while rest:
                rest = rest[self._writer.write(rest) :]
            if time.monotonic() > self._synced + _SECONDS_BETWEEN_SYNCS:
                os.fsync(self._writer.fileno())
                self._synced = time.monotonic()
        except OSError as error:
            advice = "the work saved so far is kept, and the same command resumes"
            raise RunError(f"{self.folder}: writing failed: {error.strerror}; {advice}") from error
        for key, offset in _intact_pieces(self._paths[-1], pieces):
            self._places.setdefault(key, (len(self._paths) - 1, start + offset))

    def read(self, key: bytes) -> Piece:
        number, offset = self._places[key]
        if self._reader is None or self._reader[0] != number:
            if self._reader:
                self._reader[1].close()
            self._reader = number, open(self._paths[number], "rb")  # noqa: SIM115
        file = self._reader[1]
        file.seek(offset)
        text_length = _HEADER.unpack(file.read(_HEADER.size))[2]
        layout, reasons, cpu = json.loads(file.read(text_length))
        arrays = {}
        for name, (dtype, shape) in layout.items():
            data = file.read(np.dtype(dtype).itemsize * math.prod(shape))
            arrays[name] = np.frombuffer(data, dtype).reshape(shape)
        return Piece(arrays, reasons, cpu)

    def close(self) -> None:
        for file in (self._writer, self._reader and self._reader[1]):
            if file:
                file.close()


@contextmanager
def open_shards(folder: Path) -> Iterator[Shards]:
    """Create the folder if necessary, and lock it against other runs."""
    with (
        locked(make_folder(folder), "another sweep is running on this output"),
        closing(Shards(folder)) as shards,
    ):
        yield shards
