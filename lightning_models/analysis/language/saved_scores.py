"""Finished prompts' scores, kept in a file that a killed run continues from.

After a header, each line is a CRC-32 and the JSON that it covers: a list of a key and its scores.
The key is a hash of the model and of the tokens that it read, so scores are never reused for other
settings. In format 1, a line is only the JSON object `{key: scores}`. Such lines remain when a
later release appends to the file.
"""

import hashlib
import json
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from engine.core.errors import InputError, RunError
from engine.core.io.files import atomic_write
from engine.core.io.results import check_format
from lightning_models.analysis.language.scoring import Continuation

FORMAT_VERSION = 2
_HEADER = b"iclbayes scores, format "
_FLOAT32_GRID = 2.0**-36


class SavedScores:
    """A cache of scores on disk.

    The release that wrote format 1 scored every model in one tree, which is wrong for some.
    `trusts_format_1` says whether its scores for the given continuations can be reused.
    """

    def __init__(
        self,
        path: Path,
        model: Any,
        trusts_format_1: Callable[[Sequence[Continuation]], bool] = lambda _: True,
    ) -> None:
        self.path = path
        self.reused = 0
        self.reused_unchecked = 0  # The reused scores that have no checksum.
        self._model = _fingerprint(model)
        self._trusts_format_1 = trusts_format_1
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

    def scores(
        self, score: Callable[[Sequence[Continuation]], np.ndarray], wanted: Sequence[Continuation]
    ) -> np.ndarray:
        key = hashlib.sha256(json.dumps([self._model, wanted]).encode()).hexdigest()
        if key in self._scores:
            self.reused += 1
            return np.array(self._scores[key])
        if _look_intact(self._unchecked.get(key), len(wanted)) and self._trusts_format_1(wanted):
            self.reused += 1
            self.reused_unchecked += 1
            return np.array(self._unchecked[key])
        found = score(wanted)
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


def _look_intact(scores: Any, count: int) -> bool:
    """Check scores of format 1, which have no checksum, for signs of damage.

    A score is a sum of float32 log probabilities, so it is not positive, and its low bits are 0. A
    changed digit after the decimal point nearly always sets those bits. We cannot detect a change
    before the point.
    """
    return (
        isinstance(scores, list)
        and len(scores) == count
        and all(
            isinstance(each, float) and each <= 0 and (each == -np.inf or not each % _FLOAT32_GRID)
            for each in scores
        )
    )


def _fingerprint(model: Any) -> str:
    """Hash the weights and the config, since a folder or hub name may later hold another model."""
    checksums = [
        zlib.crc32(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        for tensor in model.state_dict().values()
    ]
    config = model.config.to_dict()
    described = {
        key: config[key] for key in config.keys() - {"_name_or_path", "transformers_version"}
    }
    return hashlib.sha256(
        json.dumps([checksums, described], sort_keys=True, default=str).encode()
    ).hexdigest()
