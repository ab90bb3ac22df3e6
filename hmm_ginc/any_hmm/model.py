"""A mixture of hidden Markov models: its sequences, and its exact posterior."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engine.core.seeds import SeedLike, uniform_rows
from engine.problems.protocol import Arrays
from engine.problems.token_predictors import ChunkedPredictor
from engine.simd.lanes import LANES
from hmm_ginc.any_hmm.kernels.filtering import (
    LEAST_PROBABILITY,
    Filtered,
    filter_in_logs,
    filter_on_lanes,
    work_space,
)
from hmm_ginc.any_hmm.kernels.sampling import draw_paths


class Posterior(NamedTuple):
    """By (prompt, tokens seen from 1). After an impossible prefix, probabilities are 0."""

    log_likelihood: np.ndarray
    next_token: np.ndarray
    states: np.ndarray  # (..., member, state) for the latest token, if they were asked for.
    # By (prompt, member, state): the log probability of all the tokens and of the next state.
    log_forward: np.ndarray


@dataclass(eq=False)
class HmmMixture(ChunkedPredictor):
    """As a predictor, it is exact Bayes."""

    start: np.ndarray  # (member, state)
    transitions: np.ndarray  # (member, from, to)
    emissions: np.ndarray  # (member, state, symbol)
    weights: np.ndarray
    prompts_at_once = LANES
    tokens_per_chunk = 2**16

    def __post_init__(self) -> None:
        self.symbols = self.emissions.shape[2]

    @cached_property
    def _running_sums(self) -> list[np.ndarray]:
        tables = self.weights, self.start, self.transitions, self.emissions
        return [sums / sums[..., -1:] for sums in (each.cumsum(axis=-1) for each in tables)]

    @cached_property
    def _after_state(self) -> np.ndarray:
        """The next token's probabilities, given the latest one's state."""
        return np.asarray(self.transitions @ self.emissions)

    def draw(self, seed: SeedLike, rows: range, length: int) -> Arrays:
        uniforms, (weights, *tables) = uniform_rows(seed, rows, 1 + 2 * length), self._running_sums
        members = weights.searchsorted(uniforms[:, 0], side="right")
        states, tokens = np.empty((2, len(rows), length), np.int64)
        draw_paths(*tables, members, uniforms[:, 1:].copy(), states, tokens)
        return {"tokens": tokens, "truth": self._after_state[members[:, None], states[:, :-1]]}

    @property
    @np.errstate(divide="ignore")
    def log_start(self) -> np.ndarray:
        """`log_forward` before any token."""
        return np.asarray(np.log(self.weights)[:, None] + np.log(self.start))

    def _fill(self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None:
        if len(self.weights) > 1:
            out[...] = self.filter(ids, self.log_start, False, stop).next_token
            return
        # A lone member needs no likelihoods to weigh it.
        only_predictions = Filtered(np.empty((0, 0)), out, np.empty((*ids.shape, 0)))
        self._filter_member(0, ids, self.log_start.repeat(len(ids), 0), only_predictions, stop)

    def posterior(self, ids: np.ndarray, log_forward: np.ndarray) -> Posterior:
        """`filter` with the states, on threads."""
        log_forward = np.broadcast_to(log_forward, (len(ids), *self.start.shape))
        parts = {}

        def fill(rows: slice, stop: np.ndarray) -> None:
            parts[rows.start] = self.filter(ids[rows], log_forward[rows], True, stop)

        self._by_chunk(ids, fill)
        in_order = (parts[first] for first in sorted(parts))
        return Posterior(*map(np.concatenate, zip(*in_order, strict=True)))

    @np.errstate(divide="ignore")
    def filter(
        self, ids: np.ndarray, log_forward: np.ndarray, with_states: bool, stop: np.ndarray
    ) -> Posterior:
        before = np.logaddexp.reduce(log_forward, axis=-1, keepdims=True)
        ahead = np.empty((len(self.weights), len(ids), self.start.shape[1]))
        np.moveaxis(ahead, 0, 1)[...] = log_forward - _finite(before)
        before = np.broadcast_to(before, (len(ids), len(ahead), 1))
        by_member, states = [], []
        for member, own in enumerate(ahead):
            shapes = (), (self.symbols,), (own.shape[1] * with_states,)
            found = Filtered(*(np.zeros(ids.shape + each) for each in shapes))
            self._filter_member(member, ids, own, found, stop)
            logs = found.logs + before[:, member]
            own += logs[:, -1:] if ids.shape[1] else before[:, member]
            by_member += [logs] * with_states
            states += [found.states] * with_states
            if member == 0:
                total, following = logs, found.following
                continue
            earlier, total = total, np.logaddexp(total, logs)
            following *= _share(earlier, total)
            following += found.following * _share(logs, total)
        weighted = [
            each * _share(logs, total) for each, logs in zip(states, by_member, strict=True)
        ]
        joint = np.stack(weighted, axis=2) if with_states else np.empty(0)
        return Posterior(total, following, joint, np.moveaxis(ahead, 0, 1))

    @np.errstate(divide="ignore")
    def _filter_member(
        self, member: int, ids: np.ndarray, ahead: np.ndarray, out: Filtered, stop: np.ndarray
    ) -> None:
        """Update `ahead`, in logarithms. Where a state nearly vanishes, filter again in those."""
        tables = self.transitions[member], self.emissions[member]
        states, symbols = tables[1].shape
        least = np.exp(ahead.min(axis=1, where=ahead > -np.inf, initial=0))
        least = np.minimum(least, min(each.min(where=each > 0, initial=1) for each in tables))
        if (least > LEAST_PROBABILITY).any():
            quick, later = np.exp(ahead), np.ones(len(ids))
            filter_on_lanes(*tables, ids, quick, out, later, work_space(states, symbols), stop)
            least = np.minimum(least, later)
            np.log(quick, out=ahead, where=least[:, None] > LEAST_PROBABILITY)
        if len(doubtful := np.flatnonzero(least <= LEAST_PROBABILITY)):
            logs = (np.log(each.T.copy()) for each in tables)
            filter_in_logs(*logs, ids, ahead, out, doubtful, np.empty(states), stop)


def _finite(logs: np.ndarray) -> np.ndarray:
    return np.where(logs > -np.inf, logs, 0)


def _share(logs: np.ndarray, total: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(logs - _finite(total))[..., None])
