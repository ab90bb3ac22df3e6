"""The three sources, as problems to evaluate and to train on."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from engine.core.errors import MismatchError
from engine.core.seeds import VALIDATION, SeedLike, uniform_rows
from engine.problems.built_in import BuiltInProblem
from engine.problems.inputs import Tokens
from engine.problems.protocol import Arrays
from engine.problems.token_predictors import ChunkedPredictor, checked_ids
from engine.scoring.sampled_problem import SampledProblem, built_in
from engine.sequences.kernels import sampling
from engine.sequences.predictors import (
    ContextTreeWeighting,
    DecayedCounts,
    NgramCounts,
    RunLengthFilter,
    simpler_counts,
)
from engine.sequences.settings import ContextTreeConfig, NgramConfig, SwitchingConfig
from engine.sequences.training_presets import for_a_cpu

MAX_TABLE_ENTRIES = 2**25
_MAX_PROBED_ENTRIES = 256
_TOKENS_TO_FIT = 2**18


class _Source(SampledProblem):
    _kind: int
    why_not_exchangeable = "its tokens depend on the latest ones. A fresh urn is ngram.order: 0"

    def __init__(self, symbols: int, alpha: float, **own: Any) -> None:
        self.symbols, self.alpha = symbols, alpha
        self.section = {"symbols": symbols, **own, "alpha": alpha}
        self.inputs = {"vocabulary": symbols}
        self.depth, self.hazard = own.get("order", own.get("depth", 0)), own.get("hazard", 0.0)
        if (entries := symbols ** (self.depth + 1)) > MAX_TABLE_ENTRIES:
            raise MismatchError(
                next(iter(own)),
                f"needs a table of {symbols}^{self.depth + 1} = {entries:.3g} counts; the limit is "
                f"{MAX_TABLE_ENTRIES:,}",
            )

    @property
    def is_exchangeable(self) -> bool:
        """Whether it is one fresh urn for the whole sequence."""
        return not self.depth and not self.hazard

    def sample_posterior(
        self, examples: Arrays, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws of that urn, given one prompt's tokens."""
        return rng.dirichlet(
            np.bincount(examples["tokens"], None, self.symbols) + self.alpha, count
        )

    def draw_rows(self, seed: SeedLike, rows: range, length: int) -> Arrays:
        seeds = (uniform_rows(seed, rows, 1)[:, 0] * 2**53).astype(np.uint64)
        tokens = np.empty((len(rows), length), np.int64)
        urns = np.empty((*tokens.shape, self.symbols))
        sampling.draw_sequences(
            self._kind, self.depth, self.hazard, self.alpha, seeds, tokens, urns
        )
        return {"tokens": tokens, "truth": urns[:, 1:]}

    def _ids(self, batch: Arrays) -> np.ndarray:
        return np.atleast_2d(checked_ids(batch["tokens"], self.symbols))


class NgramProblem(_Source):
    """Each sequence has a fresh urn for each context of `order` tokens."""

    name, schema, _kind = "ngram", NgramConfig, sampling.NGRAM

    def predictors(self) -> dict[str, ChunkedPredictor]:
        sizes = self.symbols, self.depth, self.alpha
        return {"bayes": NgramCounts(*sizes), **simpler_counts(*sizes)}

    def beliefs(self, batch: Arrays) -> Arrays:
        """The posterior mean of the whole table, if that is small; and of the current urn."""
        ids, size = self._ids(batch), self.symbols ** (self.depth + 1)
        current = {"next_token": self.predictors()["bayes"](ids)}
        if not self.depth or size > _MAX_PROBED_ENTRIES:
            return current
        ngrams = sum(self.symbols**back * np.roll(ids, back, 1) for back in range(self.depth + 1))
        is_seen = np.asarray(ngrams)[..., None] == np.arange(size)
        is_seen[:, : self.depth] = False
        urns = is_seen.cumsum(axis=1).reshape(*ids.shape, -1, self.symbols) + self.alpha
        table = urns / urns.sum(axis=-1, keepdims=True)
        return {"table": table.reshape(*ids.shape, size), **current}


class ContextTreeProblem(_Source):
    """Each sequence has a fresh tree, in which a context splits with probability 1/2."""

    name, schema, _kind = "context_tree", ContextTreeConfig, sampling.CONTEXT_TREE

    @property
    def _bayes(self) -> ContextTreeWeighting:
        return ContextTreeWeighting(self.symbols, self.depth, self.alpha)

    def predictors(self) -> dict[str, ChunkedPredictor]:
        return {"bayes": self._bayes, **simpler_counts(self.symbols, self.depth + 1, self.alpha)}

    def beliefs(self, batch: Arrays) -> Arrays:
        ids = self._ids(batch)
        return {"depth": self._bayes.depth_posterior(ids), "next_token": self._bayes(ids)}


class SwitchingProblem(_Source):
    """Each segment of a sequence has a fresh urn."""

    name, schema, _kind = "switching", SwitchingConfig, sampling.SWITCHING

    @property
    def _bayes(self) -> RunLengthFilter:
        return RunLengthFilter(self.symbols, self.hazard, self.alpha)

    def predictors(self) -> dict[str, ChunkedPredictor]:
        decayed = DecayedCounts(self.symbols, self.best_decay, self.alpha)
        others = simpler_counts(self.symbols, 1, self.alpha)
        return {"bayes": self._bayes, **others, "decayed_counts": decayed}

    @cached_property
    def best_decay(self) -> float:
        """The decay with the least log loss on fixed sequences of ten or more segments."""
        if not self.hazard:
            return 1.0
        length = int(np.clip(10 / self.hazard, 256, 2**14))
        rows = range(max(2, 2 * _TOKENS_TO_FIT // (length * self.symbols)))
        drawn, inputs = self.draw_rows((0, VALIDATION, 0), rows, length), Tokens(self.symbols)

        def loss(decay: float) -> float:
            predicted = DecayedCounts(self.symbols, decay, self.alpha)(drawn["tokens"][:, :-1])
            return float(inputs.distance(drawn["truth"], predicted).mean())

        best = minimize_scalar(
            lambda power: loss(1 - 10**power), bounds=(-7, 0), options={"xatol": 0.003}
        )
        return 1 - float(f"{10**best.x:.2g}")  # Rounded, so that it is the same on every CPU.

    def beliefs(self, batch: Arrays) -> Arrays:
        ids = self._ids(batch)
        return {"run_length": self._bayes.run_length_posterior(ids), "next_token": self._bayes(ids)}


def _row(
    kind: type[_Source], paper: str, summary: str, length: int, **others: Any
) -> BuiltInProblem:
    presets: Mapping[str, Any] = {kind.name: (f"{paper}: {summary}", {"length": length}), **others}
    training = for_a_cpu(kind.name, {"symbols": 2}, summary, min(length, 128))
    return built_in(kind, "vocabulary", presets, training)


_COIN = "flips of a coin whose bias is uniform", {"ngram": {"order": 0}}
NGRAM = _row(
    NgramProblem, "Edelman et al.", "a fresh Markov chain for each sequence", 100, coin=_COIN
)
CONTEXT_TREE = _row(ContextTreeProblem, "Grau-Moya et al.", "a fresh context tree", 256)
SWITCHING = _row(SwitchingProblem, "Genewein et al.", "urns that switch at random", 256)
