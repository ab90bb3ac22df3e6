"""Bayes's whole distribution of each label, under a regression prior."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from engine.core.resources import check_memory
from engine.distributions.gaussian_mixture import LOG_ROOT_TWO_PI, GaussianMixture
from engine.distributions.large_mixture import LargeMixture
from engine.regression.kernels import anisotropic_belief
from engine.regression.kernels.belief import belief_rows
from engine.regression.kernels.discrete import pool_memory, predict_from_pool
from engine.regression.kernels.predictive import (
    WORK_ROWS,
    anisotropic_predictive,
    isotropic_predictive,
)
from engine.regression.prompts.prompt_arrays import MAX_MAGNITUDE, GivenPrompts
from engine.simd.elementary import LN_2
from engine.simd.lanes import LANES, lane_rows

if TYPE_CHECKING:
    from engine.regression.predictors.bayes import BayesPredictor

_NO_PARTS = np.empty((3, 0, 0, 0))
_LARGE_POOL = 256  # From here on, the pool's kernel repays a call for each block of prompts.


class Predictive(LargeMixture):
    def __init__(self, bayes: "BayesPredictor", given: GivenPrompts) -> None:
        super().__init__(given.x, given.is_single, bayes.prior.components)
        self._bayes, self._x, self._y = bayes, given.x.copy(), given.y.copy()
        self._threads = bayes.threads or self._threads

    @cached_property
    def mean(self) -> np.ndarray:
        """The mean of each label."""
        return self._like_given(self._bayes.means(self._x, self._y))

    def _part(self, rows: slice, stop: np.ndarray) -> GaussianMixture:
        count = len(self._x[rows])
        parts = np.ones((3, count, self._length, self._bayes.prior.components))
        self._run(rows, np.zeros((count, self._length)), parts, stop)
        bits, means, precisions = parts
        return GaussianMixture._from_logits(LN_2 * bits, means, 1 / np.sqrt(precisions))

    def _log_prob(self, values: np.ndarray) -> np.ndarray:
        if not -MAX_MAGNITUDE <= values.min(initial=0) <= values.max(initial=0) <= MAX_MAGNITUDE:
            return super()._log_prob(values)
        logs = np.array(values, order="C")
        for each in logs.reshape(-1, self._count, self._length):
            self._to_log_densities(each)
        return logs

    def _to_log_densities(self, values: np.ndarray) -> None:
        bayes = self._bayes
        is_large = bayes.is_a_pool and bayes.prior.components >= _LARGE_POOL

        def fill(rows: slice, stop: np.ndarray) -> None:
            if is_large and np.array_equal(values[rows, :-1], self._y[rows]):
                self._from_pool(self._x[rows], values[rows], stop)
            else:
                self._run(rows, values[rows], _NO_PARTS, stop)

        bayes.in_chunks(fill, self._count, self._length)

    def _run(self, rows: slice, values: np.ndarray, parts: np.ndarray, stop: np.ndarray) -> None:
        bayes, prior = self._bayes, self._bayes.prior
        check_memory(self._threads * bayes.belief_bytes, f"this prior on {self._threads} threads")
        arrays = self._x[rows], self._y[rows], values, parts
        work = lane_rows(2 * prior.dim + 1, WORK_ROWS)
        if prior.is_isotropic:
            isotropic_predictive(bayes.anchored, *arrays, belief_rows(bayes.anchored), *work, stop)
        else:
            memory: Any = anisotropic_belief.belief_rows(bayes.mixture)
            anisotropic_predictive(bayes.mixture, *arrays, memory, *work, stop)

    def _from_pool(self, x: np.ndarray, labels: np.ndarray, stop: np.ndarray) -> None:
        """At its own label, a log density is the change in the log of the weights' total."""
        unit, w, log_weights = self._bayes.pool
        x = np.pad(x, ((0, 0), (0, 1), (0, 0)))
        rows, members = pool_memory(*x.shape[1:])
        _, tops, totals, *_ = rows
        for first in range(0, len(x), LANES):
            inputs, own = x[first : first + LANES], labels[first : first + LANES]
            means = np.empty(inputs.shape[:2])
            predict_from_pool(w, log_weights, inputs, own / unit, means, rows, members, stop)
            if stop[0]:
                return
            steps = LN_2 * np.diff(tops, axis=0) + np.log(totals[1:] / totals[:-1])
            own[:] = steps.T[: len(own)] - np.log(self._bayes.prior.sigma_y) - LOG_ROOT_TWO_PI
