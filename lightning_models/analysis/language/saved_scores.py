"""A language model's scores in a `ScoreFile`, by its weights and the tokens that it read."""

import hashlib
import json
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from engine.core.io.score_file import ScoreFile, key_of
from lightning_models.analysis.language.scoring import Continuation

_FLOAT32_GRID = 2.0**-36


class SavedScores(ScoreFile):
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
        super().__init__(path)
        self.reused_unchecked = 0  # The reused scores that have no checksum.
        self.model = fingerprint(model)
        self._trusts_format_1 = trusts_format_1

    def scores(
        self, score: Callable[[Sequence[Continuation]], np.ndarray], wanted: Sequence[Continuation]
    ) -> np.ndarray:
        key = key_of(identity := [self.model, wanted])
        is_only_unchecked = key not in self._scores and _look_intact(
            self._unchecked.get(key), len(wanted)
        )
        if is_only_unchecked and self._trusts_format_1(wanted):
            self.reused += 1
            self.reused_unchecked += 1
            return np.array(self._unchecked[key])
        return self.kept(identity, lambda: score(wanted))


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


def fingerprint(model: Any) -> str:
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
