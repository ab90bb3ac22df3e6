"""The reference predictors: retrieval from the pool, and inference from the prompt's counts."""

from functools import cached_property
from typing import Any

import numpy as np

from engine.pools.kernels.inference import posterior_means, stationary_estimates
from engine.pools.kernels.retrieval import Tables, retrieve
from engine.pools.pool import Pool
from engine.problems.token_predictors import ChunkedPredictor
from engine.simd.lanes import LANES, aligned_zeros, lane_rows

_NO_MEMBERS = np.empty(0, np.int64)


class Reference(ChunkedPredictor):
    def __init__(self, pool: Pool, alpha: float) -> None:
        self.pool = pool
        self.alpha = alpha
        self.symbols = pool.symbols

    def is_like(self, other: Any) -> bool:
        return type(other) is type(self) and all(
            map(np.array_equal, self._definition(), other._definition())
        )

    def _definition(self) -> tuple[Any, ...]:
        return self.alpha, self.pool.rows.shape[1:]


class Bayes(Reference):
    """The pool's exact posterior mean. After a prefix that no member can produce, it is 0."""

    def with_posterior(self, ids: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The predictions, and the posterior weight (prompts, length) of each prompt's member."""
        out, weight = self._zeros_for(ids), np.zeros(ids.shape)
        self._by_chunk(
            ids, lambda p, stop: self._retrieve(ids[p], members[p], out[p], weight[p], stop)
        )
        return out, weight

    def _definition(self) -> tuple[Any, ...]:
        return self.pool.rows, self.pool.weights, self.pool.start

    @cached_property
    def _tables(self) -> Tables:
        log_rows = _logs_in_lanes(self.pool.rows)
        rows = _in_lanes(self.pool.rows)
        return Tables(_logs_in_lanes(self.pool.weights), *self._evidence(log_rows), rows, log_rows)

    def _evidence(self, log_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _logs_in_lanes(self.pool.start), log_rows

    def __getstate__(self) -> dict[str, Any]:
        """Leave the tables out of a pickle, since a copy would lose their memory alignment."""
        return {"pool": self.pool, "alpha": self.alpha, "symbols": self.symbols}

    def _fill(self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None:
        self._retrieve(ids, _NO_MEMBERS, out, np.empty((0, 0)), stop)

    def _retrieve(
        self,
        ids: np.ndarray,
        members: np.ndarray,
        out: np.ndarray,
        weight: np.ndarray,
        stop: np.ndarray,
    ) -> None:
        blocks = len(self._tables.log_weights)
        memory = lane_rows(blocks, blocks, blocks), np.empty(blocks, np.uint32)
        retrieve(self._tables, ids, members, out, weight, *memory, stop)


class UnigramRetrieval(Bayes):
    """The pool's rows, weighted as if the tokens were independent and stationary."""

    def _evidence(self, log_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_stationary = _logs_in_lanes(self.pool.stationary[:, None])
        return log_stationary[0], log_stationary


class Inference(Reference):
    """The Dirichlet posterior mean. For chains, it ignores the first state's evidence."""

    def _fill(self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None:
        posterior_means(ids, self.alpha, out, np.empty(self.pool.rows.shape[1:]))


class UnigramInference(Reference):
    """The stationary distribution of the matrix that `Inference` estimates."""

    prompts_at_once = LANES

    def _fill(self, ids: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None:
        states = self.pool.symbols
        memory = lane_rows(states**2, states**2, states, states)
        stationary_estimates(ids, self.alpha, out, memory, stop)


def references(pool: Pool, alpha: float) -> dict[str, Reference]:
    kinds: dict[str, type[Reference]] = {"bayes": Bayes, "inference": Inference}
    if pool.is_of_chains:
        kinds |= {"unigram_retrieval": UnigramRetrieval, "unigram_inference": UnigramInference}
    return {name: kind(pool, alpha) for name, kind in kinds.items()}


def _in_lanes(by_member: np.ndarray) -> np.ndarray:
    """Move the members' axis last and cut it into blocks of LANES, padded with zeros."""
    members, *others = by_member.shape
    table = aligned_zeros(*others, -(-members // LANES) * LANES)
    table[..., :members] = np.moveaxis(by_member, 0, -1)
    return table.reshape(*others, -1, LANES)


@np.errstate(divide="ignore")
def _logs_in_lanes(by_member: np.ndarray) -> np.ndarray:
    table = _in_lanes(by_member)
    return np.asarray(np.log2(table, out=table))
