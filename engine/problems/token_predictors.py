"""What our predictors of tokens share: checking their ids, and running on threads."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from engine.core.errors import InputError
from engine.core.io.arrays import as_floats
from engine.core.resources import check_memory, ordered_map, thread_count


class ChunkedPredictor(ABC):
    """Maps ids (prompts, length) to probabilities (prompts, length, symbols), on threads."""

    symbols: int
    prompts_at_once = 1
    tokens_per_chunk = 2**14

    def __call__(self, tokens: Any) -> np.ndarray:
        given = checked_ids(tokens, self.symbols)
        ids = np.atleast_2d(given)
        out = self._zeros_for(ids)
        self._by_chunk(ids, lambda part, stop: self._fill(ids[part], out[part], stop))
        return out.reshape(*given.shape, self.symbols)

    @abstractmethod
    def _fill(self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None: ...

    def _zeros_for(self, ids: np.ndarray) -> np.ndarray:
        check_memory(8 * ids.size * self.symbols, f"predictions for {ids.size:,} tokens")
        return np.zeros((*ids.shape, self.symbols))

    def _by_chunk(self, ids: np.ndarray, fill: Callable[[slice, np.ndarray], None]) -> None:
        groups = max(1, self.tokens_per_chunk // (self.prompts_at_once * max(ids.shape[1], 1)))
        size = groups * self.prompts_at_once
        parts = (slice(start, start + size) for start in range(0, len(ids), size))
        with ordered_map(fill, parts, thread_count(None)) as filled:
            list(filled)


def checked_ids(tokens: Any, symbols: int) -> np.ndarray:
    is_whole = type(tokens) is np.ndarray and tokens.dtype.kind in "iu"
    ids = tokens if is_whole else as_floats("tokens", tokens)
    if ids.ndim not in (1, 2):
        raise InputError(f"tokens: has shape {ids.shape}; expected (prompts, length)")
    if is_whole:
        whole = np.require(ids, np.int64, ["C", "W"])
        if whole.view(np.uint64).max(initial=0) < symbols:  # As unsigned, a negative id is huge.
            return whole
    is_valid = (ids >= 0) & (ids < symbols) & (is_whole or ids == np.floor(ids))
    if not is_valid.all():
        found = ids[~is_valid][0]
        raise InputError(f"tokens: expected integers from 0 to {symbols - 1}, got {found:g}")
    return np.array(ids, np.int64, order="C")
