"""Exact Bayes for each source, and the simpler counts that networks pass through."""

from dataclasses import dataclass

import numpy as np

from engine.core.resources import check_memory, stop_flag, thread_count
from engine.problems.token_predictors import ChunkedPredictor
from engine.sequences.kernels.context_trees import Work, weigh_contexts
from engine.sequences.kernels.counts import count_ngrams, count_with_decay
from engine.sequences.kernels.run_lengths import filter_segments
from engine.simd.lanes import LANES, aligned_zeros

_NO_BELIEFS = np.empty((0, 0, 0))
_NGRAM_NAMES = "unigram", "bigram", "trigram"


def _table(rows: int, columns: int) -> np.ndarray:
    check_memory(8 * rows * columns * thread_count(None), f"the counts of {rows:,} contexts")
    return np.zeros((rows, columns), np.int64)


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
    tokens_per_chunk = 2**18

    def _fill(self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None:
        table = _table(self.symbols**self.order, self.symbols)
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
        self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray, leaves: np.ndarray = _NO_BELIEFS
    ) -> None:
        contexts, length = self.symbols**self.depth, ids.shape[1]
        check_memory(16 * (length + LANES) * self.symbols, f"predictions for {length:,} tokens")
        work = _table(contexts, self.symbols), np.zeros(contexts), Work.of(length, self.symbols)
        weigh_contexts(ids.view(np.uint64), self.depth, self.alpha, *work, out, leaves)

    def depth_posterior(self, ids: np.ndarray) -> np.ndarray:
        """Of the leaf that the next token will come from."""
        leaves = np.zeros((*ids.shape, self.depth + 1))
        self._fill(ids, self._zeros_for(ids), stop_flag(), leaves)
        leaves[..., 1:] *= np.cumprod(1 - leaves[..., :-1], axis=-1)
        return leaves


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
