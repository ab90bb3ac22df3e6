"""Splitting a run into seeded chunks, and handing each to the kernel."""

from concurrent.futures import CancelledError
from functools import cached_property, partial
from typing import Any

import numpy as np

from engine.core.errors import InputError
from engine.core.moments import Moments, combine
from engine.regression.config.resolve import RiskConfig
from engine.regression.kernels import (
    anisotropic_belief,
    anisotropic_diagnostics,
    anisotropic_inputs,
    anisotropic_prompts,
    anisotropic_risk,
)
from engine.regression.kernels.belief import AnchoredPrior, belief_rows
from engine.regression.kernels.control import control_rows
from engine.regression.kernels.diagnostics import diagnostic_rows
from engine.regression.kernels.inputs import anchored_prior, as_source
from engine.regression.kernels.prompts import PromptSource, prompt_rows
from engine.regression.kernels.quantities import quantity_count
from engine.regression.kernels.risk import tally_chunk
from engine.regression.model import Prior
from engine.regression.predictors.bayes import belief_bytes
from engine.regression.prompts.shifts import NOT_GAUSSIAN
from engine.regression.risk.work import OPERATIONS_PER_CHUNK, Runner, Work
from engine.simd.jit import LANES, MAX_LANES
from engine.simd.random import stream_memory

_MAX_PROMPTS_PER_CHUNK = 2**16


def operations_per_prompt(prior: Prior, k: np.ndarray) -> float:
    """A rough count of the arithmetic on one prompt's path through `k`."""
    dim, components = prior.dim, prior.components
    gaps = k[1:] - k[:-1] - 1
    examples = min(int(k[0]), dim + 1) + int(np.minimum(gaps, dim + 1).sum())
    update = 1.5 * dim**2 * (prior.sigma_w > 0) + (components + 45) * dim + 30
    query = components * (dim + 25) + 60
    return (examples + len(k)) * update + len(k) * query


def anisotropic_operations(config: RiskConfig, k: np.ndarray) -> float:
    """Count as `operations_per_prompt` does, for the kernel that handles covariances."""
    prior, x_root = config.prior, config.task.x_root
    covariances, dim, rank = prior.w_roots.shape
    examples = np.minimum(np.diff(k, prepend=-1) - 1, x_root.shape[1] + 1).sum()
    centres = dim * (np.ptp(prior.w, axis=0).any() + np.ptp(prior.mu, axis=0).any() / 2)
    update = covariances * (1.5 * rank**2 + 15 * rank + 25) + prior.components * (
        centres + 3 * rank
    )
    update += np.count_nonzero(prior.w_roots) + np.count_nonzero(x_root) + 45 * dim
    return float((examples + len(k)) * update + len(k) * (25 * prior.components + dim**2 + 60))


def path_operations(config: RiskConfig, k: np.ndarray) -> float:
    if config.is_isotropic:
        return operations_per_prompt(config.prior, k)
    return anisotropic_operations(config, k)


def moments_of(sums: np.ndarray, size: int, stop: np.ndarray) -> Moments:
    """The moments in a kernel's `Tally`, unless it was stopped."""
    if stop[0]:
        raise CancelledError
    origin, total, squares, largest = np.moveaxis(sums, -1, 0)
    scatter = np.maximum(squares - total * total / size, 0)
    return Moments(size, origin + total / size, scatter, largest.copy())


class Simulation:
    """One config's prompts, in chunks whose size and seeds depend on the config alone.

    `coefficients` (k, risk) multiply the control variates. Chunks are seeded from `first_chunk` on.
    """

    def __init__(
        self, config: RiskConfig, coefficients: np.ndarray | None = None, first_chunk: int = 0
    ) -> None:
        if config.task.shift in NOT_GAUSSIAN:
            problem = "is not Gaussian, so risk cannot draw it; use evaluate"
            raise InputError(f"task.shift: {config.task.shift} {problem}")
        self.config, self.coefficients, self.first_chunk = config, coefficients, first_chunk
        self.operations_per_prompt = path_operations(config, config.k)
        blocks = round(OPERATIONS_PER_CHUNK / self.operations_per_prompt / MAX_LANES)
        self.chunk_size = min(max(blocks, 1) * MAX_LANES, _MAX_PROMPTS_PER_CHUNK)
        self.chunks = -(-config.prompts // self.chunk_size)
        self.shape = len(config.k), quantity_count(config.prior.components, config.diagnostics)

    def bytes_needed(self, threads: int) -> float:
        dim, components = self.config.prior.dim, self.config.prior.components
        busy = min(threads, self.chunks)
        rows = dim**2 / 2 + 12 * dim + 2 * components
        if not self.config.is_isotropic:
            rows = belief_bytes(self.config.prior) / (8 * LANES)
        tables = 7 * busy + 3 * (min(2 * threads, self.chunks) + self.chunks.bit_length() + 2)
        return 8 * (busy * rows * LANES + tables * np.prod(self.shape) + 6 * dim * components)

    @cached_property
    def _model(self) -> tuple[AnchoredPrior, PromptSource]:
        config = self.config
        return anchored_prior(config.prior, config.target), as_source(config.task, config.prior)

    @cached_property
    def _anisotropic_model(
        self,
    ) -> tuple[anisotropic_belief.Mixture, anisotropic_prompts.AnisotropicPromptSource]:
        prior, task = self.config.prior, self.config.task
        return anisotropic_inputs.as_mixture(prior), anisotropic_inputs.as_source(task, prior)

    def _tally_isotropic(
        self, sampling: tuple[Any, ...], sums: np.ndarray, stop: np.ndarray
    ) -> None:
        prior, (mixture, source) = self.config.prior, self._model
        tally_chunk(
            mixture,
            source,
            *sampling,
            belief_rows(mixture),
            prompt_rows(prior.dim),
            diagnostic_rows(prior.components, prior.dim) if self.config.diagnostics else None,
            None if self.coefficients is None else control_rows(prior.dim),
            np.zeros((0, 0)) if self.coefficients is None else self.coefficients,
            sums,
            stop,
        )

    def _tally_anisotropic(
        self, sampling: tuple[Any, ...], sums: np.ndarray, stop: np.ndarray
    ) -> None:
        config, dim, (mixture, source) = self.config, self.config.prior.dim, self._anisotropic_model
        anisotropic_risk.tally_chunk(
            mixture,
            source,
            int(config.target),
            *sampling,
            anisotropic_belief.belief_rows(mixture),
            anisotropic_prompts.prompt_rows(dim),
            anisotropic_diagnostics.diagnostic_rows(dim) if config.diagnostics else None,
            sums,
            stop,
        )

    def chunk(self, index: int, stop: np.ndarray) -> Moments:
        """The moments of one chunk, by (k, quantity)."""
        config, sums = self.config, np.zeros((*self.shape, 4))
        size = min(self.chunk_size, config.prompts - index * self.chunk_size)
        sampling = config.k, np.uint64(config.seed), self.first_chunk + index, size, stream_memory()
        tally = self._tally_isotropic if config.is_isotropic else self._tally_anisotropic
        tally(sampling, sums, stop)
        return moments_of(sums, size, stop)

    def run(self, runner: Runner) -> Moments:
        """The moments of all chunks together."""
        total = self.operations_per_prompt * self.config.prompts
        chunks = (Work(partial(self.chunk, i), total / self.chunks) for i in range(self.chunks))
        return combine(runner(chunks, total))
