"""Strata of tilted Gaussians at one k, as tables for the kernel, and running them."""

from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from engine.regression.config.resolve import RiskConfig
from engine.regression.kernels.belief import AnchoredPrior, belief_rows
from engine.regression.kernels.control import control_rows
from engine.regression.kernels.inputs import anchored_prior, as_source
from engine.regression.kernels.prompts import PromptSource, prompt_rows
from engine.regression.kernels.strata import LOG_RATIOS, SCRAMBLES, Strata, tally_strata
from engine.simd.elementary import LOG2_E
from engine.simd.lanes import LANES, aligned_zeros, lane_rows
from engine.simd.random import stream_memory
from engine.simd.sobol import MAX_DIMENSIONS, chi_log_constant, direction_numbers, sobol_memory


class Gaussian(NamedTuple):
    """The standard normal density times exp(slope'z - z'(curvature)z/2), normalised."""

    slope: np.ndarray
    curvature: np.ndarray
    mean: np.ndarray
    root: np.ndarray
    log_normaliser: float


def tilted_gaussian(slope: np.ndarray, curvature: np.ndarray, leading: np.ndarray) -> Gaussian:
    """Make a tilted Gaussian whose first normals alone determine the `leading` directions.

    We rotate its root in this way because quasi-random points are spread much more evenly in a few
    coordinates than in all of them together.
    """
    values, vectors = np.linalg.eigh(curvature)
    root = vectors / np.sqrt(1 + values)
    mean = root @ (root.T @ slope)
    rotation, _ = np.linalg.qr(root.T @ leading.T, mode="complete")
    return Gaussian(
        slope, curvature, mean, root @ rotation, (slope @ mean - np.log1p(values).sum()) / 2
    )


class Stratum(NamedTuple):
    task_mean: np.ndarray
    example: Gaussian
    query: Gaussian


class Group(NamedTuple):
    """The strata for one centre of the task's prior, or for all the unexamined centres together."""

    row: int  # The centre's row in the task's prior, or negative for the unexamined centres.
    weight: float
    strata: Sequence[Stratum]
    shares: np.ndarray
    baselines: np.ndarray  # (risk,)


@dataclass(frozen=True)
class Design:
    """How the prompts at one k are drawn. The risks are the baseline plus the strata's means."""

    config: RiskConfig
    k: int
    groups: Sequence[Group]
    coefficients: np.ndarray  # (risk,): the multipliers of the control variates.

    @cached_property
    def stratum_weights(self) -> np.ndarray:
        return np.concatenate([group.weight * group.shares for group in self.groups])

    @property
    def baseline(self) -> np.ndarray:
        return np.sum([group.weight * group.baselines for group in self.groups], axis=0)

    @cached_property
    def _model(self) -> tuple[AnchoredPrior, PromptSource]:
        config = self.config
        source, weights = (
            as_source(config.task, config.prior),
            config.task.distribution.weights.copy(),
        )
        weights[[group.row for group in self.groups if group.row >= 0]] = 0
        rest = np.cumsum(weights)
        source = source._replace(cumulative_weights=rest / (rest[-1] or 1))
        return anchored_prior(config.prior, config.target), source

    @cached_property
    def _tables(self) -> Strata:
        sizes = [len(group.strata) for group in self.groups]
        ends = np.cumsum(sizes)
        strata = [stratum for group in self.groups for stratum in group.strata]
        shares = np.concatenate([group.shares for group in self.groups])
        normalisers = [
            s.task_mean @ s.task_mean / 2
            + self.k * s.example.log_normaliser
            + s.query.log_normaliser
            for s in strata
        ]
        slopes = [
            np.concatenate([s.task_mean, *_slopes(s.example), *_slopes(s.query)]) for s in strata
        ]
        columns = range(min(len(strata[0].example.mean), self.k - 1))
        return Strata(
            source_row=np.repeat([group.row for group in self.groups], sizes),
            group=np.repeat(np.column_stack([ends - sizes, ends]), sizes, axis=0),
            task_mean=np.array([s.task_mean for s in strata]),
            example_mean=np.array([s.example.mean for s in strata]),
            example_root=np.array([s.example.root for s in strata]),
            query_mean=np.array([s.query.mean for s in strata]),
            query_root=np.array([s.query.root for s in strata]),
            log_ratio_slopes=LOG2_E * np.array(slopes),
            log_ratio_constant=LOG2_E * (np.log(shares) - normalisers),
            baselines=np.repeat([group.baselines for group in self.groups], sizes, axis=0),
            coefficients=self.coefficients,
            k=self.k,
            chi_log_constant=float(sum(chi_log_constant(self.k - 1 - j) for j in columns)),
        )

    def run(
        self, seed: int, pieces: np.ndarray, stop: np.ndarray, record: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sums (piece, risk, scramble) over pieces (stratum, first point, end).

        With `record`, also each prompt's record, as (row, prompt).
        """
        tables, (mixture, source) = self._tables, self._model
        dim, size = self.config.prior.dim, tables.example_mean.shape[1]
        normals = dim + tables.task_mean.shape[1]
        normals += sum(size - max(column, 0) for column in range(-1, min(size, self.k - 1)))
        rows = LOG_RATIOS + max(len(group.strata) for group in self.groups)
        blocks = int((pieces[:, 2] - pieces[:, 1]).sum()) * SCRAMBLES // LANES if record else 0
        sums, records = aligned_zeros(len(pieces), 2, SCRAMBLES), aligned_zeros(blocks, rows, LANES)
        tally_strata(
            mixture,
            source,
            tables,
            direction_numbers(),
            np.uint64(seed),
            pieces,
            stream_memory(),
            belief_rows(mixture),
            prompt_rows(dim),
            control_rows(dim),
            sobol_memory(min(normals, MAX_DIMENSIONS), int(pieces[:, 2].max())),
            lane_rows(normals, size, size, tables.log_ratio_slopes.shape[1], rows),
            sums,
            records,
            stop,
        )
        if stop[0]:
            raise CancelledError
        return sums, records.transpose(1, 0, 2).reshape(rows, -1)


def _slopes(gaussian: Gaussian) -> tuple[np.ndarray, np.ndarray]:
    """Return the log density ratio's coefficients on sum(z), and on sum(z z')'s lower triangle."""
    lower = np.tri(len(gaussian.slope), dtype=bool)
    return gaussian.slope, (np.diag(gaussian.curvature.diagonal()) / 2 - gaussian.curvature)[lower]
