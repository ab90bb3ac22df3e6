"""A pool of chains or urns, and sequences from it. An urn is a chain with a single context."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engine.core.seeds import SeedLike, uniform_rows
from engine.pools.kernels.sampling import draw_tokens
from engine.pools.stationary import stationary_distribution

_SMALLEST_DRAW = 1e-300  # A Dirichlet draw is never 0, but at a small alpha it may underflow.


class PoolSequences(NamedTuple):
    tokens: np.ndarray  # (prompts, length)
    member: np.ndarray  # (prompts,): the chain or urn that generated each sequence.
    truth: np.ndarray  # (prompts, length, symbols): that member's next-token distribution.


def normalised(values: np.ndarray) -> np.ndarray:
    return np.asarray(values / values.sum(axis=-1, keepdims=True))


def dirichlet(rng: np.random.Generator, alpha: float, shape: tuple[int, ...]) -> np.ndarray:
    return normalised(np.maximum(rng.standard_gamma(alpha, shape), _SMALLEST_DRAW))


def _cumulative(probabilities: np.ndarray) -> np.ndarray:
    sums = probabilities.cumsum(axis=-1)
    return np.asarray(sums / sums[..., -1:])


@dataclass(frozen=True, eq=False)
class Pool:
    rows: np.ndarray  # (members, contexts, symbols)
    weights: np.ndarray
    given_start: np.ndarray | None = None  # (members, symbols)

    @property
    def symbols(self) -> int:
        return int(self.rows.shape[2])

    @property
    def is_of_chains(self) -> bool:
        return bool(self.rows.shape[1] > 1)

    @cached_property
    def stationary(self) -> np.ndarray:
        return (
            stationary_distribution(self.rows, self.given_start)
            if self.is_of_chains
            else self.rows[:, 0]
        )

    @property
    def start(self) -> np.ndarray:
        return self.stationary if self.given_start is None else self.given_start

    @cached_property
    def _cumulatives(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _cumulative(self.weights), _cumulative(self.start), _cumulative(self.rows)

    def members_at(self, uniforms: np.ndarray) -> np.ndarray:
        return np.asarray(self._cumulatives[0].searchsorted(uniforms, side="right"))

    def tokens_at(self, members: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
        tokens = np.empty(uniforms.shape, np.int64)
        draw_tokens(*self._cumulatives[1:], members, np.ascontiguousarray(uniforms), tokens)
        return tokens

    def truth(self, members: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        contexts = tokens if self.is_of_chains else np.zeros_like(tokens)
        rows = self.rows.shape[1] * members[:, None] + contexts
        return np.asarray(self.rows.reshape(-1, self.symbols).take(rows, axis=0))

    @np.errstate(divide="ignore")
    def posterior(self, tokens: np.ndarray) -> np.ndarray:
        """Return the members' weights (prompts, length, members) after each token.

        Each prompt must be possible under some member.
        """
        contexts = np.roll(tokens, 1, axis=1) if self.is_of_chains else np.zeros_like(tokens)
        likelihoods = self.rows.transpose(1, 2, 0)[contexts, tokens]
        likelihoods[:, 0] = self.start.T[tokens[:, 0]] * self.weights
        logs = np.log(likelihoods).cumsum(axis=1)
        return normalised(np.exp(logs - logs.max(axis=2, keepdims=True)))

    def draw(self, seed: SeedLike, rows: range, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw the given rows of a seed's sequences, and return their tokens and members."""
        uniforms = uniform_rows(seed, rows, length + 1)
        members = self.members_at(uniforms[:, 0])
        return self.tokens_at(members, uniforms[:, 1:]), members

    def draw_new(
        self, rng: np.random.Generator, alpha: float, count: int, length: int
    ) -> PoolSequences:
        """Draw each sequence from a new member, sampled from the Dirichlet prior.

        If the pool has given start distributions, each new member takes one of them at random.
        """
        rows = dirichlet(rng, alpha, (count, *self.rows.shape[1:]))
        start = self.given_start
        if start is not None:
            start = start[self.members_at(rng.random(count))]
        fresh, members = Pool(rows, np.ones(count), start), np.arange(count)
        tokens = fresh.tokens_at(members, rng.random((count, length)))
        return PoolSequences(tokens, np.full(count, -1), fresh.truth(members, tokens))
