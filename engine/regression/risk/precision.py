"""Sampling in rounds until both risks reach a relative standard error at every k.

Every k starts with plain Monte Carlo, where one prompt serves all k. A k moves to its own
quasi-random strata if they would clearly be faster, or if rare prompts dominate its risk. Every
choice depends only on operation counts and earlier rounds, never on timing, so any number of
threads gives identical results. Configs with covariances use only plain Monte Carlo.
"""

from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from engine.core.moments import Moments
from engine.regression.config.resolve import RiskConfig
from engine.regression.kernels.quantities import RISKS
from engine.regression.kernels.strata import SCRAMBLES
from engine.regression.risk.estimate import Estimate
from engine.regression.risk.monte_carlo import Simulation, operations_per_prompt, path_operations
from engine.regression.risk.pilot import Plan, make_plan, pilot_operations
from engine.regression.risk.quasi_random import Sample
from engine.regression.risk.reliability import (
    centres_differ,
    looks_unreliable,
    prompts_for_rare_events,
)
from engine.regression.risk.work import OPERATIONS_PER_CHUNK, Runner, Work

_PILOT_STREAM, _DIAGNOSTIC_STREAM = 2**62, 2**61  # Chunk indices that the main run never reaches.
_GROWTH = 1.05, 8.0  # The least and greatest factor by which a round grows the plain sample.
_MIN_CONTROL_GAIN = 2  # The variance reduction that repays the control variates' extra time.
# We scale the standard error by this when checking for rare prompts, because stopping on the
# sample's own error favours samples that lack them.
_STDERR_SAFETY_FACTOR = 0.4
_CONTROL_COST = 1.5
# A pilot may cost this share of the remaining plain work, since the strata may prove no better.
_MAX_PILOT_SHARE = 1 / 12
_MIN_STRATA_GAIN = 2  # Strata grow by doubling, so they may use up to twice the prompts they need.
# The smallest error that strata report, as a share of the precision, because we do not search for
# rare prompts that add much less than the precision.
_MIN_REPORTED_ERROR = 0.1
_TYPICAL_RELATIVE_VARIANCE = 3.0
_MAX_DIAGNOSTIC_PROMPTS = 10**6


def expected_prompts(config: RiskConfig) -> float:
    """Roughly predict a run's cost, as an equivalent number of plain prompts."""
    if config.precision is None:
        return config.prompts
    plain = _TYPICAL_RELATIVE_VARIANCE / config.precision**2
    with_strata = 50 * plain**0.65 if config.is_isotropic else plain  # Long runs save the most.
    return min(config.prompts, 2048 + min(plain, with_strata))


def estimate(config: RiskConfig, runner: Runner) -> Estimate:
    if config.precision is None:
        return Estimate.plain(config, Simulation(config).run(runner))
    shape = len(config.k), len(RISKS)
    result = Estimate(
        np.empty(shape), np.empty(shape), np.empty(shape, bool), np.empty(shape[0], np.int64)
    )
    risks_only = replace(config, diagnostics=False)
    plans = _PlainRounds(risks_only, config.precision, runner, result).run()
    _sample_strata(plans, runner, result)
    return (
        _with_diagnostics(config, config.precision, runner, result)
        if config.diagnostics
        else result
    )


class _PlainRounds:
    """Runs plain Monte Carlo in rounds, and makes plans for the k that should move to strata."""

    def __init__(
        self, config: RiskConfig, precision: float, runner: Runner, result: Estimate
    ) -> None:
        self.config = config
        self.precision = precision
        self.runner = runner
        self.result = result
        self.active = np.arange(len(config.k))
        self.plans: dict[int, Plan] = {}
        self.unused_plans: dict[int, Plan] = {}  # Kept in case plain sampling proves slower.

    def run(self) -> dict[int, Plan]:
        config = self.config
        affordable = 4 * OPERATIONS_PER_CHUNK / path_operations(config, config.k)
        # Plain sampling needs at least about 2 / precision^2 prompts, so this wastes none.
        size = max(min(affordable, 2048), min(1 / self.precision**2, 4096), 64)
        size = min(int(size), config.prompts)
        self.coefficients = self._control_coefficients()
        simulation = self._simulation(size, 0)
        running = simulation.run(self.runner)
        while True:
            done = int(running.size)
            needed, is_flagged = self._needed(running)
            unfinished = (needed > done) & (done < config.prompts)
            self._record(running, is_flagged, ~unfinished)
            unfinished[unfinished] = ~self._move_to_strata(running, needed, is_flagged, unfinished)
            if not unfinished.any():
                return self.plans
            self.active = self.active[unfinished]
            running = Moments(done, *(part[unfinished] for part in running[1:]))
            total = min(
                int(done * np.clip(needed[unfinished].min() / done, *_GROWTH)), config.prompts
            )
            simulation = self._simulation(total - done, simulation.first_chunk + simulation.chunks)
            running = running.joined(simulation.run(self.runner))

    def _simulation(self, prompts: int, first_chunk: int) -> Simulation:
        config = replace(self.config, k=self.config.k[self.active], prompts=prompts)
        coefficients = self.coefficients[self.active]
        return Simulation(config, coefficients if coefficients.any() else None, first_chunk)

    def _control_coefficients(self) -> np.ndarray:
        """By (k, risk): 1 where a pilot finds that the control variate repays its time, or 0."""
        shape = len(self.active), len(RISKS)
        size = min(int(0.05 / self.precision**2), 2048, self.config.prompts // 32)
        if size < 128 or not self.config.is_isotropic:
            return np.zeros(shape)
        config = replace(self.config, prompts=size)
        plain, controlled = (
            Simulation(config, each, _PILOT_STREAM).run(self.runner)
            for each in (None, np.ones(shape))
        )
        scale = np.maximum(plain.mean, 1e-150) ** 2
        least = np.minimum(plain.scatter, controlled.scatter)
        pays = (plain.scatter / scale).max(axis=1) > _MIN_CONTROL_GAIN * (least / scale).max(axis=1)
        return np.asarray((controlled.scatter < plain.scatter) & pays[:, None], float)

    def _needed(self, running: Moments) -> tuple[np.ndarray, np.ndarray]:
        """Estimate the prompts needed at each k, and flag unreliable means by (k, risk)."""
        done, mean, stderr = int(running.size), running.mean, running.stderr
        of_zero = np.full(mean.shape, 1e50 if centres_differ(self.config) else 0.0)
        errors = np.divide(stderr, mean, of_zero, where=mean > 0).max(axis=1)
        # Aim a little past the target, so that noise seldom calls for one more round.
        needed = np.where(errors > self.precision, 1.02 * done * (errors / self.precision) ** 2, 0)
        is_flagged = looks_unreliable(self.config, running)
        needed = np.maximum(needed, 1.5 * done * is_flagged.any(axis=1))
        # The check for rare prompts is slow, so it runs only when a k would otherwise finish.
        if (ready := (needed <= done) | (done >= self.config.prompts)).any():
            ks = self.config.k[self.active[ready]]
            for_rare = prompts_for_rare_events(
                self.config, ks, done, _STDERR_SAFETY_FACTOR * stderr[ready]
            )
            is_flagged[ready] |= for_rare > 0
            needed[ready] = for_rare.max(axis=1)
        return needed, is_flagged

    def _record(self, running: Moments, is_flagged: np.ndarray, finished: np.ndarray) -> None:
        rows = self.active[finished]
        self.result.mean[rows] = running.mean[finished]
        self.result.stderr[rows] = running.stderr[finished]
        self.result.unreliable[rows] = is_flagged[finished]
        self.result.prompts[rows] = running.size

    def _move_to_strata(
        self, running: Moments, needed: np.ndarray, is_flagged: np.ndarray, unfinished: np.ndarray
    ) -> np.ndarray:
        """Plan strata for the unfinished k that would gain, and return a mask of those k."""
        config, rows, needed = self.config, self.active[unfinished], needed[unfinished]
        if not len(rows) or not config.is_isotropic:
            return np.zeros(len(rows), bool)
        ks, done = config.k[rows], int(running.size)
        with_controls = np.where(self.coefficients[rows].any(axis=1), _CONTROL_COST, 1)
        per_prompt = with_controls * operations_per_prompt(config.prior, ks) / len(ks)
        left = per_prompt * (np.minimum(needed, config.prompts) - done)
        pilots = np.array([pilot_operations(config, k) for k in range(config.prior.dim + 2)])
        pilots = pilots[np.minimum(ks, config.prior.dim + 1)]
        is_stuck = needed > config.prompts
        is_rare = is_flagged[unfinished].any(axis=1)
        is_worth_a_pilot = np.where(is_rare, 1, _MAX_PILOT_SHARE) * left > pilots
        is_worth_a_pilot |= is_stuck & (
            per_prompt * config.prompts + 4 * OPERATIONS_PER_CHUNK > pilots
        )
        rough_risks = running.mean[unfinished].min(axis=1)
        new = [i for i in np.flatnonzero(is_worth_a_pilot) if rows[i] not in self.unused_plans]
        work = [
            Work(partial(make_plan, config, int(ks[i]), rough_risks[i]), pilots[i]) for i in new
        ]
        if work:
            self.unused_plans.update(
                zip(rows[new], self.runner(work, pilots[new].sum()), strict=True)
            )
        moves = np.zeros(len(rows), bool)
        for i in np.flatnonzero(is_worth_a_pilot):
            plan = self.unused_plans[rows[i]]
            sample, start = Sample(plan.design), SCRAMBLES * plan.points.sum()
            cost = sample.operations_per_prompt * max(plan.prompts, start)
            is_better = (
                _MIN_STRATA_GAIN * plan.prompts < needed[i]
                if is_stuck[i]
                else _MIN_STRATA_GAIN * cost < left[i]
            )
            if is_better and start <= config.prompts:
                self.plans[rows[i]], moves[i] = self.unused_plans.pop(rows[i]), True
        return moves


def _sample_strata(plans: dict[int, Plan], runner: Runner, result: Estimate) -> None:
    """Sample all the plans in shared rounds, until each reaches the precision or `max_prompts`."""
    samples = {row: Sample(plan.design) for row, plan in plans.items()}
    sizes = {row: plan.points for row, plan in plans.items()}
    while sizes:
        work = {row: samples[row].extend_to(points) for row, points in sizes.items()}
        pieces = [piece for own in work.values() for piece in own]
        results = iter(list(runner(pieces, sum(piece.operations for piece in pieces))))
        for row, own in work.items():
            sample = samples[row]
            sample.add(islice(results, len(own)))
            sizes[row] = sample.next_points()
            if (sizes[row] == sample.points).all():
                del sizes[row]
                least = _MIN_REPORTED_ERROR * (sample.design.config.precision or 0) * sample.mean
                result.mean[row], result.stderr[row] = sample.mean, np.maximum(sample.stderr, least)
                result.unreliable[row], result.prompts[row] = sample.unreliable(), sample.prompts


def _with_diagnostics(
    config: RiskConfig, precision: float, runner: Runner, risks: Estimate
) -> Estimate:
    """Add the diagnostics, as plain Monte Carlo means over a separate sample of prompts."""
    prompts = min(int(np.clip(precision**-2, 2048, _MAX_DIAGNOSTIC_PROMPTS)), config.prompts)
    moments = Simulation(replace(config, prompts=prompts), None, _DIAGNOSTIC_STREAM).run(runner)
    return risks._replace(
        mean=np.hstack([risks.mean, moments.mean[:, len(RISKS) :]]),
        stderr=np.hstack([risks.stderr, moments.stderr[:, len(RISKS) :]]),
    )
