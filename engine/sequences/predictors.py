"""Exact Bayes for each source, and the simpler counts that networks pass through."""

from dataclasses import dataclass

import numpy as np

from engine.core.resources import check_memory, stop_flag, thread_count
from engine.problems.token_predictors import ChunkedPredictor
from engine.sequences.kernels.counts import (
    EXTRA_COLUMNS,
    count_ngrams,
    count_with_decay,
    weigh_contexts,
)
from engine.sequences.kernels.run_lengths import filter_segments
from engine.simd.lanes import LANES, aligned_zeros

_NO_BELIEFS = np.empty((0, 0, 0))
_NGRAM_NAMES = "unigram", "bigram", "trigram"


def _table(rows: int, columns: int) -> np.ndarray:
    check_memory(8 * rows * columns * thread_count(None), f"the counts of {rows:,} contexts")
    return np.zeros((rows, columns))


@dataclass
class Uniform(ChunkedPredictor):
    symbols: int

    def _fill(self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None:
        out[...] = 1 / self.symbols


@dataclass
class NgramCounts(ChunkedPredictor):
    """(count + alpha) / (total + symbols alpha), after the last `order` tokens."""

    symbols: int
    order: int
    alpha: float
    tokens_per_chunk = 2**17

    def _fill(self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None:
        table = _table(self.symbols**self.order, self.symbols + 1)
        count_ngrams(ids.view(np.uint64), self.order, self.alpha, table, out)


def simpler_counts(symbols: int, orders: int, alpha: float) -> dict[str, ChunkedPredictor]:
    """The uniform predictor, and the counts at so many orders from 0."""
    names = [*_NGRAM_NAMES, *(f"{n}_gram" for n in range(len(_NGRAM_NAMES) + 1, orders + 1))]
    counts = {names[order]: NgramCounts(symbols, order, alpha) for order in range(orders)}
    return {"uniform": Uniform(symbols), **counts}


@dataclass
class DecayedCounts(ChunkedPredictor):
    symbols: int
    decay: float
    alpha: float

    def _fill(self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None:
        count_with_decay(ids, self.decay, self.alpha, np.empty(self.symbols), out)


@dataclass
class ContextTreeWeighting(ChunkedPredictor):
    symbols: int
    depth: int
    alpha: float
    tokens_per_chunk = 2**16

    def _fill(
        self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray, depths: np.ndarray = _NO_BELIEFS
    ) -> None:
        levels = self.depth + 1
        nodes = (self.symbols**levels - 1) // (self.symbols - 1)
        work = np.empty(levels, np.uint64), np.empty((2, levels))
        table = _table(nodes, self.symbols + EXTRA_COLUMNS)
        weigh_contexts(ids.view(np.uint64), self.alpha, table, *work, out, depths)

    def depth_posterior(self, ids: np.ndarray) -> np.ndarray:
        """Of the leaf that the next token will come from."""
        depths = np.zeros((*ids.shape, self.depth + 1))
        self._fill(ids, self._zeros_for(ids), stop_flag(), depths)
        return depths


@dataclass
class RunLengthFilter(ChunkedPredictor):
    symbols: int
    hazard: float
    alpha: float

    def _fill(
        self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray, octaves: np.ndarray = _NO_BELIEFS
    ) -> None:
        work = aligned_zeros(self.symbols + 1, -(-ids.shape[1] // LANES) * LANES)
        counts = np.empty(self.symbols)
        filter_segments(ids, self.hazard, self.alpha, work[0], work[1:], counts, out, octaves, stop)

    def run_length_posterior(self, ids: np.ndarray) -> np.ndarray:
        """That the latest token's segment has 1 token so far, 2 to 3, 4 to 7, and so on."""
        octaves = np.zeros((*ids.shape, ids.shape[1].bit_length()))
        self._fill(ids, self._zeros_for(ids), stop_flag(), octaves)
        return octaves
