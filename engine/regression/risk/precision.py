"""Sampling in rounds until both risks reach a relative standard error at every k.

Every k starts with plain Monte Carlo, where one prompt serves all k. A k moves to a method of its
own if that would clearly be faster, as it is where rare prompts dominate the risk. Every choice
depends only on operation counts and earlier rounds, never on timing, so any number of threads gives
identical results.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from engine.core.moments import Moments
from engine.regression.config.resolve import RiskConfig
from engine.regression.kernels.quantities import RISKS
from engine.regression.risk.choice import Chooser, Prospect
from engine.regression.risk.estimate import Estimate
from engine.regression.risk.monte_carlo import Simulation, operations_per_prompt, path_operations
from engine.regression.risk.plans import SMALLEST_RISK, Plan
from engine.regression.risk.reliability import (
    centres_differ,
    looks_unreliable,
    lost_in_rounding,
    prompts_for_rare_events,
)
from engine.regression.risk.tolerance import prompts_for_tolerance
from engine.regression.risk.work import OPERATIONS_PER_CHUNK, Runner

_PILOT_STREAM, _DIAGNOSTIC_STREAM = 2**62, 2**61  # Chunk indices that the main run never reaches.
_GROWTH = 1.05, 8.0  # The least and greatest factor by which a round grows the plain sample.
_MIN_CONTROL_GAIN = 2  # The variance reduction that repays the control variates' extra time.
# We scale the standard error by this when checking for rare prompts, because stopping on the
# sample's own error favours samples that lack them.
_STDERR_SAFETY_FACTOR = 0.4
_CONTROL_COST = 1.5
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
    _follow_plans(config, plans, runner, result)
    return (
        _with_diagnostics(config, config.precision, runner, result)
        if config.diagnostics
        else result
    )


class _PlainRounds:
    """Runs plain Monte Carlo in rounds, and makes plans for the k that should leave it."""

    def __init__(
        self, config: RiskConfig, precision: float, runner: Runner, result: Estimate
    ) -> None:
        self.config = config
        self.precision = precision
        self.runner = runner
        self.result = result
        self.active = np.arange(len(config.k))
        self.plans: dict[int, Plan] = {}
        self.chooser = Chooser(config, runner)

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
            needed, stderr, is_flagged = self._assess(running)
            unfinished = (needed > done) & (done < config.prompts)
            self._record(running, stderr, is_flagged, ~unfinished)
            unfinished[unfinished] = ~self._move(running, needed, is_flagged, unfinished)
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
        return Simulation(config, self.coefficients[self.active], first_chunk)

    def _control_coefficients(self) -> np.ndarray:
        """By (k, risk): 1 where a pilot finds that the control variate repays its time, or 0."""
        shape = len(self.active), len(RISKS)
        size = min(int(0.05 / self.precision**2), 2048, self.config.prompts // 32)
        if size < 128 or not self.config.is_isotropic:
            return np.zeros(shape)
        config = replace(self.config, prompts=size)
        plain, controlled = (
            Simulation(config, each, _PILOT_STREAM).run(self.runner)
            for each in (np.zeros(shape), np.ones(shape))
        )
        scale = np.maximum(plain.mean, 1e-150) ** 2
        least = np.minimum(plain.scatter, controlled.scatter)
        pays = (plain.scatter / scale).max(axis=1) > _MIN_CONTROL_GAIN * (least / scale).max(axis=1)
        return np.asarray((controlled.scatter < plain.scatter) & pays[:, None], float)

    def _assess(self, running: Moments) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Estimate the prompts needed at each k, and give the errors and flags by (k, risk)."""
        config, done, mean, stderr = self.config, int(running.size), running.mean, running.stderr
        of_zero = np.full(mean.shape, 1e50 if centres_differ(config) else 0.0)
        errors = np.divide(stderr, mean, of_zero, where=mean > 0)
        is_lost = lost_in_rounding(config, config.k[self.active], mean)
        errors[is_lost], is_flagged = 1e50, looks_unreliable(config, running) | is_lost
        relative = np.maximum(done * (errors / self.precision) ** 2, 1.5 * done * is_flagged)
        absolute = prompts_for_tolerance(config, running)
        # The check for rare prompts is slow, so it runs only when a k would otherwise finish.
        ready = (np.minimum(relative, absolute) <= done).all(axis=1) | (done >= config.prompts)
        if ready.any():
            for_rare = self._for_rare_events(ready, done, _STDERR_SAFETY_FACTOR * stderr)
            is_flagged[ready] |= for_rare > 0
            relative[ready] = np.maximum(relative[ready], for_rare)
        if config.tolerance and (doubted := ready & is_flagged.any(axis=1)).any():
            tolerances = np.full(mean.shape, config.tolerance)
            for_rare = self._for_rare_events(doubted, done, tolerances)
            absolute[doubted] = np.maximum(absolute[doubted], for_rare)
            # The sample's own error is too small there, but the tolerance covers what it lacks.
            is_covered = is_flagged & (absolute <= done)
            stderr, is_flagged = np.where(is_covered, tolerances, stderr), is_flagged & ~is_covered
        needed = np.minimum(relative, absolute).max(axis=1)
        # Aim a little past the target, so that noise seldom calls for one more round.
        return np.where(needed > done, 1.02 * needed, 0), stderr, is_flagged

    def _for_rare_events(self, rows: np.ndarray, prompts: int, stderr: np.ndarray) -> np.ndarray:
        ks = self.config.k[self.active[rows]]
        return prompts_for_rare_events(self.config, ks, prompts, stderr[rows])

    def _record(
        self, running: Moments, stderr: np.ndarray, is_flagged: np.ndarray, finished: np.ndarray
    ) -> None:
        rows = self.active[finished]
        self.result.mean[rows] = running.mean[finished]
        self.result.stderr[rows] = stderr[finished]
        self.result.unreliable[rows] = is_flagged[finished]
        self.result.prompts[rows] = running.size

    def _move(
        self, running: Moments, needed: np.ndarray, is_flagged: np.ndarray, unfinished: np.ndarray
    ) -> np.ndarray:
        """Plan another method for the unfinished k that would gain, and return a mask of them."""
        config, rows, needed = self.config, self.active[unfinished], needed[unfinished]
        if not len(rows) or not config.is_isotropic:
            return np.zeros(len(rows), bool)
        ks = config.k[rows]
        with_controls = np.where(self.coefficients[rows].any(axis=1), _CONTROL_COST, 1)
        per_prompt = with_controls * operations_per_prompt(config.prior, ks) / len(ks)
        left = per_prompt * (np.minimum(needed, config.prompts) - running.size)
        is_rare = is_flagged[unfinished].any(axis=1)
        plain = Prospect(needed, left, is_rare, running.mean[unfinished].min(axis=1))
        better = self.chooser.better_plans(ks, plain)
        self.plans.update((rows[place], plan) for place, plan in better.items())
        return np.isin(np.arange(len(rows)), list(better))


def _follow_plans(
    config: RiskConfig, plans: dict[int, Plan], runner: Runner, result: Estimate
) -> None:
    """Sample all the plans in shared rounds, until each reaches the precision or `max_prompts`."""
    samples = {row: plan.start() for row, plan in plans.items()}
    growing = list(samples)
    while work := {row: own for row in growing if (own := samples[row].next_round())}:
        pieces = [piece for own in work.values() for piece in own]
        results = iter(list(runner(pieces, sum(piece.operations for piece in pieces))))
        for row, own in work.items():
            samples[row].add(islice(results, len(own)))
        growing = list(work)
    for row, sample in samples.items():
        mean, stderr, is_flagged, result.prompts[row] = sample.outcome()
        if config.tolerance:  # A risk that is too small to compute is within any tolerance.
            is_lost = is_flagged & lost_in_rounding(config, config.k[[row]], mean)[0]
            is_tiny = is_lost | (np.abs(mean) < SMALLEST_RISK)
            stderr, is_flagged = np.where(is_tiny, config.tolerance, stderr), is_flagged & ~is_tiny
        result.mean[row], result.stderr[row], result.unreliable[row] = mean, stderr, is_flagged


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
