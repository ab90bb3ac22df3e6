"""A growing sample of independent, importance-weighted prompts at one k."""

from collections.abc import Iterable
from functools import partial
from typing import Protocol

import numpy as np

from engine.core.moments import MAX_RELATIVE_ERROR, Moments, combine, dominated_by_few
from engine.regression.config.resolve import RiskConfig
from engine.regression.risk.plans import SMALLEST_RISK, Outcome, Plan, allowed_error
from engine.regression.risk.work import OPERATIONS_PER_CHUNK, Work
from engine.simd.jit import MAX_LANES

_GROWTH = 1.05, 8.0  # The least and greatest factor by which a round grows the sample.
_MIN_PROMPTS = 256
_MIN_PROMPTS_PER_CHUNK = 4 * MAX_LANES
_ROUNDING = 1e-10  # The least relative error, for losses that are all the same.


class Sampler(Protocol):
    @property
    def config(self) -> RiskConfig: ...

    @property
    def operations_per_prompt(self) -> float: ...

    def chunk(self, index: int, prompts: int, stop: np.ndarray) -> Moments:
        """The moments of both weighted losses, over prompts that depend on `index` alone."""

    def prompts_for_unseen(self, losses: Moments) -> np.ndarray:
        """By risk, the sample size at which prompts that have not turned up cannot matter."""


def prompts_for_error(config: RiskConfig, risks: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """By risk, the prompts that give the allowed error, and one small enough to be trusted."""
    wanted = np.minimum(allowed_error(config, risks), 0.9 * MAX_RELATIVE_ERROR * risks)
    return np.asarray(variances / np.where(risks > SMALLEST_RISK, wanted, np.inf) ** 2)


def plan_for(sampler: Sampler, prompts: float, is_final: bool) -> Plan:
    """The first round takes most of the pilot's estimate, so few samples stop on a lucky error."""
    first = int(min(max(0.7 * prompts, _MIN_PROMPTS), sampler.config.prompts))
    start = partial(WeightedSample, sampler, first)
    return Plan(start, first, prompts, sampler.operations_per_prompt, is_final)


class WeightedSample:
    losses: Moments

    def __init__(self, sampler: Sampler, first_prompts: int) -> None:
        self.sampler, self.config = sampler, sampler.config
        self.first_prompts = first_prompts
        self.prompts = self.chunks = 0

    def next_round(self) -> list[Work]:
        done, total = self.prompts, self.first_prompts
        if done:
            variances = self.losses.scatter / max(done - 1, 1)
            needed = np.maximum(
                prompts_for_error(self.config, self.losses.mean, variances),
                self.sampler.prompts_for_unseen(self.losses),
            ).max()
            needed = max(needed, 1.5 * done * self._is_dominated().any())
            growth = np.clip(1.02 * needed / done, *_GROWTH) if needed > done else 1
            total = min(int(done * growth), self.config.prompts)
        each = self.sampler.operations_per_prompt
        size = max(int(OPERATIONS_PER_CHUNK / each / MAX_LANES) * MAX_LANES, _MIN_PROMPTS_PER_CHUNK)
        sizes = [min(size, total - start) for start in range(done, total, size)]
        work = [
            Work(partial(self.sampler.chunk, index, prompts), each * prompts)
            for index, prompts in enumerate(sizes, self.chunks)
        ]
        self.chunks += len(work)
        return work

    def add(self, results: Iterable[Moments]) -> None:
        losses = combine(results)
        self.losses = self.losses.joined(losses) if self.prompts else losses
        self.prompts = int(self.losses.size)

    def _is_dominated(self) -> np.ndarray:
        mean, stderr = self.losses.mean, self.losses.stderr
        is_measured = (stderr > _ROUNDING * mean) & (mean > SMALLEST_RISK)
        return np.asarray(dominated_by_few(self.losses) & is_measured)

    def outcome(self) -> Outcome:
        mean = self.losses.mean
        is_short = self.sampler.prompts_for_unseen(self.losses) > self.prompts
        flags = self._is_dominated() | is_short | (mean < SMALLEST_RISK)
        return Outcome(mean, np.maximum(self.losses.stderr, _ROUNDING * mean), flags, self.prompts)
