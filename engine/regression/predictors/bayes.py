"""The Bayes-optimal predictions for given prompts, on whichever kernel suits the prior."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from engine.core.resources import check_memory, ordered_map, thread_count
from engine.regression.kernels import anisotropic_belief, anisotropic_predict
from engine.regression.kernels.anisotropic_inputs import as_mixture
from engine.regression.kernels.belief import AnchoredPrior, belief_rows
from engine.regression.kernels.discrete import pool_memory, predict_from_pool
from engine.regression.kernels.inputs import anchored_prior
from engine.regression.kernels.predict import predict_prefixes
from engine.regression.model import Prior
from engine.regression.predictors.predictive import Predictive
from engine.regression.prompts.prompt_arrays import check_prompt_arrays
from engine.simd.elementary import LOG2_E
from engine.simd.lanes import LANES, lane_rows

_INPUTS_PER_CHUNK = 2**17
_UPDATES_PER_CHUNK = 2**23  # One update is one component seeing one input.


class BayesPredictor:
    def __init__(self, prior: Prior, threads: int | None = None) -> None:
        self.prior = prior
        self.threads = threads
        self.is_a_pool = prior.w_variance == 0 and bool((prior.mu == prior.mu[0]).all())

    def __call__(self, x: Any, y: Any) -> np.ndarray:
        given = check_prompt_arrays(x, y, self.prior.dim)
        return given.like_given(self.means(given.x, given.y))

    def distribution(self, x: Any, y: Any) -> Predictive:
        return Predictive(self, check_prompt_arrays(x, y, self.prior.dim))

    def means(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        count, length = x.shape[:2]
        out = np.empty((count, length))
        kernel: Callable[..., None] = self._isotropic
        if self.is_a_pool and self.prior.components > length:
            kernel = self._from_pool
        elif not self.prior.is_isotropic:
            kernel = self._anisotropic
            busy = min(thread_count(self.threads), -(-count // self._chunk_size(length)))
            check_memory(busy * self.belief_bytes, f"this prior on {busy} threads")
        self.in_chunks(lambda rows, stop: kernel(x[rows], y[rows], out[rows], stop), count, length)
        return out

    def _chunk_size(self, length: int) -> int:
        inputs = min(_INPUTS_PER_CHUNK, _UPDATES_PER_CHUNK // self.prior.components)
        return LANES * max(1, inputs // (LANES * length))

    def in_chunks(self, fill: Callable[[slice, np.ndarray], None], count: int, length: int) -> None:
        size = self._chunk_size(length)
        chunks = (slice(start, start + size) for start in range(0, count, size))
        with ordered_map(fill, chunks, thread_count(self.threads)) as filled:
            list(filled)

    @property
    def belief_bytes(self) -> float:
        return belief_bytes(self.prior) if not self.prior.is_isotropic else 0

    @cached_property
    def anchored(self) -> AnchoredPrior:
        return anchored_prior(self.prior, 0)

    @cached_property
    def mixture(self) -> anisotropic_belief.Mixture:
        return as_mixture(self.prior)

    @cached_property
    def pool(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The label scale that `predict_from_pool` needs, w divided by it, and the log weights."""
        prior = self.prior
        unit = prior.sigma_y / (LOG2_E / 2) ** 0.5
        return unit, prior.w / unit, np.log2(prior.weights)

    def _isotropic(self, x: np.ndarray, y: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None:
        rows = lane_rows(self.prior.dim + 2, self.prior.dim)
        predict_prefixes(self.anchored, x, y, out, belief_rows(self.anchored), *rows, stop)

    def _anisotropic(self, x: np.ndarray, y: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None:
        rows = anisotropic_belief.belief_rows(self.mixture), *lane_rows(self.prior.dim + 2)
        anisotropic_predict.predict_prefixes(self.mixture, x, y, out, *rows, stop)

    def _from_pool(self, x: np.ndarray, y: np.ndarray, out: np.ndarray, stop: np.ndarray) -> None:
        unit, w, log_weights = self.pool
        predict_from_pool(w, log_weights, x, y / unit, out, *pool_memory(*x.shape[1:]), stop)
        out *= unit


def belief_bytes(prior: Prior) -> float:
    """Return the bytes that each thread needs in the kernels that handle covariances."""
    covariances, dim, rank = prior.w_roots.shape
    factors = covariances * (rank * (rank + 1) / 2 + 1)
    return 8 * LANES * (factors + prior.components * (rank + 3) + 12 * dim)
