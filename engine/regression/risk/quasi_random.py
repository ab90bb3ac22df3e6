"""A growing quasi-random sample at one k. Each stratum doubles its points when that helps most."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from engine.core.moments import MAX_RELATIVE_ERROR
from engine.regression.config.resolve import RiskConfig
from engine.regression.kernels.strata import SCRAMBLES
from engine.regression.risk import monte_carlo
from engine.regression.risk.plans import SMALLEST_RISK, Outcome, allowed_error, stream_seed
from engine.regression.risk.reliability import (
    centres_differ,
    lost_in_rounding,
    prompts_for_coincidences,
    prompts_for_misleading,
)
from engine.regression.risk.strata import Design
from engine.regression.risk.work import OPERATIONS_PER_CHUNK, Work

# Student's t quantile for 32 scrambles over the normal one, so that 1.96 errors still cover 95%.
_T_CORRECTION = 2.0395 / 1.96
_MAX_GROWTH = 8  # The greatest factor by which a stratum grows in one round.
_CONVERGENCE_RATE = 1.3  # The variance usually falls at least as fast as points^-1.3.
# Each stratum gets at least this fraction of its share, so that it does not miss rare prompts.
_MIN_FAIR_SHARE = 1 / 8
# The smallest error that strata report, as a share of the precision, because we do not search for
# rare prompts that add much less than the precision.
_MIN_REPORTED_ERROR = 0.1


def operations_per_prompt(config: RiskConfig, k: int, strata_in_its_group: int) -> float:
    """Count a prompt's operations: the plain kernel's, a control variate's and the tilts'."""
    dim = config.prior.dim
    plain = monte_carlo.operations_per_prompt(config.prior, np.array([k]))
    tilts = 1.5 * dim**2 * (min(k, dim + 1) + 1) + strata_in_its_group * (dim**2 + 3 * dim + 25)
    return 1.4 * plain + tilts


class Sample:
    def __init__(self, design: Design, first_points: np.ndarray, stream: int = 0) -> None:
        self.design, self.first_points = design, first_points
        self.seed = stream_seed(design.config, design.k, stream)
        self.points = np.zeros(len(design.stratum_weights), np.int64)  # In each scramble.
        self.sums = np.zeros((len(self.points), 2, SCRAMBLES))
        largest_group = max(len(group.strata) for group in design.groups)
        self.operations_per_prompt = operations_per_prompt(design.config, design.k, largest_group)

    @property
    def prompts(self) -> int:
        return SCRAMBLES * int(self.points.sum())

    def next_round(self) -> list[Work]:
        points = self.next_points() if self.points.any() else self.first_points
        per_point = SCRAMBLES * self.operations_per_prompt
        size = max(1, int(OPERATIONS_PER_CHUNK / per_point))
        chunks: list[list[tuple[int, int, int]]] = []
        room = 0
        for stratum, (start, end) in enumerate(
            zip(self.points.tolist(), points.tolist(), strict=True)
        ):
            while start < end:
                if not room:
                    chunks.append([])
                    room = size
                count = min(room, end - start)
                chunks[-1].append((stratum, start, start + count))
                start, room = start + count, room - count
        self.points = points
        return [
            Work(
                partial(_run, self.design, self.seed, pieces),
                per_point * np.diff(pieces[:, 1:]).sum(),
            )
            for pieces in map(np.array, chunks)
        ]

    def add(self, results: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        for strata, sums in results:
            self.sums[strata] += sums

    @property
    def _contributions(self) -> np.ndarray:
        """By (stratum, risk, scramble)."""
        return np.asarray(self.sums * (self.design.stratum_weights / self.points)[:, None, None])

    @property
    def mean(self) -> np.ndarray:
        return np.asarray(self.design.baseline + self._contributions.mean(axis=2).sum(axis=0))

    @property
    def _variances(self) -> np.ndarray:
        return np.asarray(self._contributions.var(axis=2, ddof=1) * (_T_CORRECTION**2 / SCRAMBLES))

    @property
    def stderr(self) -> np.ndarray:
        return np.asarray(np.sqrt(self._variances.sum(axis=0)))

    @property
    def relative_variances(self) -> np.ndarray:
        """The variances over the squared risks, by (stratum, risk).

        They are 0 for a risk that is too small to compute, since more prompts would not help.
        """
        size = np.maximum(np.abs(self.mean), self.stderr)
        return np.asarray(self._variances / np.where(size > SMALLEST_RISK, size, np.inf) ** 2)

    def outcome(self) -> Outcome:
        least = _MIN_REPORTED_ERROR * (self.design.config.precision or 0) * self.mean
        return Outcome(self.mean, np.maximum(self.stderr, least), self._unreliable(), self.prompts)

    @property
    def wanted_errors(self) -> np.ndarray:
        """By risk, the relative error that is enough."""
        size = np.maximum(self.mean, SMALLEST_RISK)
        return np.asarray(allowed_error(self.design.config, size) / size)

    def _unreliable(self) -> np.ndarray:
        """Flag each risk whose standard error cannot be trusted."""
        config, mean, stderr = self.design.config, self.mean, self.stderr
        flags = (stderr > MAX_RELATIVE_ERROR * mean) | (
            (mean < SMALLEST_RISK) & centres_differ(config)
        )
        flags |= lost_in_rounding(config, np.array([self.design.k]), mean)[0]
        return np.asarray(flags | (self._points_for_rare_prompts() > 0).any(axis=0))

    def _points_for_rare_prompts(self) -> np.ndarray:
        """By (stratum, risk), the points needed to sample the rare prompts that no tilt targets."""
        design, ks, stderr = self.design, np.array([self.design.k]), self.stderr[None]
        plain = np.cumsum([0, *(len(group.strata) for group in design.groups[:-1])])
        weights = np.array([group.weight for group in design.groups])
        effective = int(SCRAMBLES / (weights**2 / self.points[plain]).sum())
        needed = np.zeros((len(self.points), 2))
        overall = prompts_for_coincidences(design.config, ks, effective, stderr)
        needed[plain] = weights[:, None] * overall
        if design.groups[-1].row < 0:  # These tasks have no tilted strata.
            prompts = SCRAMBLES * int(self.points[-1])
            own = prompts_for_misleading(design.config, ks, prompts, stderr, True)
            needed[-1] = np.maximum(needed[-1], own[0])
        return needed / SCRAMBLES

    def next_points(self) -> np.ndarray:
        """Return the next round's sizes, which are unchanged once sampling should stop."""
        config, points = self.design.config, self.points.copy()
        wanted = np.minimum(self.wanted_errors, 0.9 * MAX_RELATIVE_ERROR)
        variances = self.relative_variances / wanted**2
        while (totals := variances.sum(axis=0)).max() > 1:
            room = config.prompts // SCRAMBLES - points.sum()
            may_double = (points < _MAX_GROWTH * self.points) & (points <= room)
            gains = variances[:, totals.argmax()] / points
            is_behind = points < _MIN_FAIR_SHARE * self.design.stratum_weights * points.sum()
            stratum = int((is_behind & may_double).argmax())
            if not (is_behind & may_double).any():
                stratum = int(np.where(points <= room, gains, -1).argmax())
            if not may_double[stratum] or (
                gains[stratum] < gains.max() / 100 and not is_behind[stratum]
            ):
                break
            points[stratum] *= 2
            variances[stratum] /= 2**_CONVERGENCE_RATE
        if (points == self.points).all():
            is_short = self._points_for_rare_prompts().max(axis=1) > points
            if SCRAMBLES * (points.sum() + points[is_short].sum()) <= config.prompts:
                points[is_short] *= 2
        return points


def _run(
    design: Design, seed: int, pieces: np.ndarray, stop: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return pieces[:, 0], design.run(seed, pieces, stop)[0]
