"""A Gaussian mixture that is computed a few prompts at a time, so that its memory stays flat."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from engine.core.resources import check_memory, ordered_map, thread_count
from engine.distributions.base import Distribution, LabelScores
from engine.distributions.gaussian_mixture import GaussianMixture
from engine.simd.jit import MAX_LANES

_ENTRIES_AT_ONCE = 2**17
_MAX_ENTRIES = 2**23  # Past this, a part has too few prompts to fill the kernels' lanes.
_COPIES = 10  # Of a part's entries, while it is scored.


class LargeMixture(Distribution):
    """The distributions of the labels of prompts x (prompts, K, d)."""

    def __init__(self, x: np.ndarray, is_single: bool, components: int) -> None:
        self._count, self._length = x.shape[:2]
        self.shape = (self._length,) if is_single else (self._count, self._length)
        self._entries = self._length * components  # Of one prompt.
        self._threads = thread_count(None)

    @abstractmethod
    def _part(self, rows: slice, stop: np.ndarray) -> GaussianMixture:
        """The distributions (rows, K) for some of the prompts."""

    def _by_part(
        self, function: Callable[..., Any], *arrays: np.ndarray, rng: Any = None
    ) -> np.ndarray:
        """Join `function(part, *its rows of the arrays)`, which also gets a generator if given."""
        whole_lanes = MAX_LANES * max(1, _ENTRIES_AT_ONCE // (MAX_LANES * self._entries))
        size = max(1, min(whole_lanes, _MAX_ENTRIES // self._entries))
        starts = range(0, self._count, size)
        needed = 8 * _COPIES * self._entries * size * min(self._threads, len(starts))
        check_memory(needed, f"a mixture of {self._entries // self._length:,} components")
        generators = [[each] for each in rng.spawn(len(starts))] if rng else [[]] * len(starts)
        arrays = tuple(map(self._with_prompts, arrays))

        def compute(index: int, stop: np.ndarray) -> np.ndarray:
            rows = slice(starts[index], starts[index] + size)
            own = (each[..., rows, :] for each in arrays)
            return np.asarray(function(self._part(rows, stop), *own, *generators[index]))

        with ordered_map(compute, range(len(starts)), self._threads) as parts:
            return self._like_given(np.concatenate(list(parts), axis=-2))

    def _with_prompts(self, values: np.ndarray) -> np.ndarray:
        return values[..., None, :] if len(self.shape) == 1 else values

    def _like_given(self, values: np.ndarray) -> np.ndarray:
        return values[..., 0, :] if len(self.shape) == 1 else values

    @cached_property
    def mean(self) -> np.ndarray:
        """The mean of each label."""
        return self._by_part(lambda part: part.mean)

    @cached_property
    def variance(self) -> np.ndarray:
        """The variance of each label, its noise included."""
        return self._by_part(lambda part: part.variance)

    def _log_prob(self, values: np.ndarray) -> np.ndarray:
        return self._by_part(GaussianMixture._log_prob, values)

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        return self._by_part(GaussianMixture._cdf, values)

    def _quantile(self, levels: np.ndarray) -> np.ndarray:
        return self._by_part(GaussianMixture._quantile, levels)

    def _draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._by_part(lambda part, own: part._draw(count, own), rng=rng)

    def _scores(self, labels: np.ndarray, columns: Any, rng: np.random.Generator) -> LabelScores:
        def scores(part: GaussianMixture, own: np.ndarray, rng: np.random.Generator) -> LabelScores:
            return part._scores(own, columns, rng)

        return LabelScores(*self._by_part(scores, labels, rng=rng))
