"""A pilot run that chooses the strata at one k, their shares, and the control variates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from engine.regression.config.resolve import RiskConfig
from engine.regression.kernels.strata import CHI_WEIGHT, CONTROLS, LOG_RATIOS, LOSSES, SCRAMBLES
from engine.regression.risk.examined import MAX_TASKS, others_examined
from engine.regression.risk.plans import SMALLEST_RISK, Method, Plan, stream_seed
from engine.regression.risk.quasi_random import Sample, operations_per_prompt
from engine.regression.risk.strata import Design
from engine.regression.risk.tilts import Tilts
from engine.regression.risk.work import OPERATIONS_PER_SECOND, Runner, Work

# The loss grows like the query's square. Drawing wider queries and reweighting them makes the
# integrand bounded, which suits quasi-random points.
_QUERY_WIDENING = 1.3
# This share is split evenly among a group's strata, in case the pilot underrates one.
_MIN_TOTAL_SHARE = 1 / 32
_MIN_POINTS = 8  # In each scramble of a stratum.
_PILOT_POINTS, _TRIAL_POINTS = 64, 256  # In each scramble, over all strata.
_PYTHON_SECONDS_PER_GROUP = 2e-3
_PILOT_STREAM, _TRIAL_STREAM = 1, 2


def _pilot_operations(config: RiskConfig, ks: np.ndarray) -> np.ndarray:
    if not config.is_isotropic:
        return np.full(len(ks), np.inf)
    # Beyond d + 1 examples, a prompt costs no more.
    sizes, places = np.unique(np.minimum(ks, config.prior.dim + 1), return_inverse=True)
    return np.array([_operations_at(config, k) for k in sizes])[places]


def _make_plans(
    config: RiskConfig, ks: np.ndarray, rough_risks: np.ndarray, runner: Runner
) -> Iterator[Plan]:
    costs = _pilot_operations(config, ks)
    work = [
        Work(partial(make_plan, config, int(k), risk), cost)
        for k, risk, cost in zip(ks, rough_risks, costs, strict=True)
    ]
    return runner(work, costs.sum())


STRATA = Method(_pilot_operations, _make_plans)


def _operations_at(config: RiskConfig, k: int) -> float:
    """Return a rough upper bound on the operations that `make_plan` takes."""
    groups = min(config.task.distribution.components, MAX_TASKS + 1)
    strata = groups * (1 + others_examined(config))
    points = 3 * _MIN_POINTS * strata + _PILOT_POINTS + 2 * _TRIAL_POINTS
    in_python = _PYTHON_SECONDS_PER_GROUP * OPERATIONS_PER_SECOND * (groups + strata / 8)
    in_python += 200 * strata * config.prior.dim**3
    return SCRAMBLES * points * operations_per_prompt(config, k, strata // groups) + in_python


def make_plan(config: RiskConfig, k: int, rough_risk: float, stop: np.ndarray) -> Plan:
    """Try two designs, and plan for the one that needs fewer prompts.

    One draws wider queries, and the other uses control variates instead. The second is better at
    large k, where the query hardly changes the posterior weights.
    """
    tilts = Tilts(config, k, rough_risk)
    wide = tilts.design(_QUERY_WIDENING)
    points = max(_MIN_POINTS, _PILOT_POINTS // len(wide.stratum_weights))
    pieces = np.array([[stratum, 0, points] for stratum in range(len(wide.stratum_weights))])
    _, records = wide.run(stream_seed(config, k, _PILOT_STREAM), pieces, stop, record=True)
    ends = np.cumsum([len(group.strata) for group in wide.groups]) * points * SCRAMBLES
    pilots = [
        _Pilot(part, len(group.strata))
        for group, part in zip(wide.groups, np.split(records, ends[:-1], axis=1), strict=True)
    ]
    weights = np.array([group.weight for group in wide.groups])
    risks = sum(weight * pilot.risks for weight, pilot in zip(weights, pilots, strict=True))
    scales = np.where(risks > SMALLEST_RISK, 1 / np.maximum(risks, SMALLEST_RISK), 0)

    def spread(controlled: np.ndarray) -> np.ndarray:
        moments = [np.square(p.values(controlled, scales)).mean(axis=1) for p in pilots]
        return np.asarray((weights[:, None] * np.sqrt(moments)).sum(axis=0))

    def fitted(design: Design, controlled: np.ndarray) -> Design:
        groups = [
            group._replace(shares=p.best_shares(controlled, scales), baselines=p.risks * controlled)
            for group, p in zip(design.groups, pilots, strict=True)
        ]
        return replace(design, groups=groups, coefficients=controlled)

    candidates = [fitted(wide, np.zeros(2))]
    if (controls_help := spread(np.ones(2)) < spread(np.zeros(2))).any():
        candidates.append(fitted(tilts.design(1), controls_help.astype(float)))
    return min(
        (_plan_from_trial(design, stop) for design in candidates), key=lambda plan: plan.prompts
    )


def _plan_from_trial(design: Design, stop: np.ndarray) -> Plan:
    """Run a small trial of a design, and estimate how many prompts it needs."""
    wanted = np.maximum(_TRIAL_POINTS * design.stratum_weights, _MIN_POINTS)
    points = 2 ** np.round(np.log2(wanted)).astype(np.int64)
    sample = Sample(design, points, _TRIAL_STREAM)
    sample.add([work.function(stop) for work in sample.next_round()])
    # Assume Neyman allocation, and that a stratum's variance is inversely proportional to its size.
    spread = np.sqrt(sample.relative_variances * points[:, None]).sum(axis=0)
    prompts = SCRAMBLES * (spread / sample.wanted_errors).max() ** 2
    first = np.maximum(points, sample.next_points())
    # A small sample tends to lack the largest losses, and to stop early on too small an error. So
    # it is enlarged for as long as that costs little beside the pilot.
    cheap = _operations_at(design.config, design.k) / sample.operations_per_prompt
    while 2 * SCRAMBLES * first.sum() < min(cheap / 2, design.config.prompts):
        first = 2 * first
    start, first_prompts = partial(Sample, design, first), SCRAMBLES * int(first.sum())
    return Plan(start, first_prompts, float(prompts), sample.operations_per_prompt, is_final=False)


class _Pilot:
    """One group's recorded prompts, drawn from its strata in equal shares."""

    def __init__(self, records: np.ndarray, strata: int) -> None:
        logs = records[LOG_RATIOS : LOG_RATIOS + strata]
        top = logs.max(axis=0)
        ratios = np.exp2(logs - top)
        self.losses, self.controls = records[LOSSES : LOSSES + 2], records[CONTROLS : CONTROLS + 2]
        self.weights = records[CHI_WEIGHT] * np.exp2(-top) / ratios.sum(axis=0)
        self.densities = ratios / ratios.mean(axis=0)  # Relative to the mixture's density.
        self.risks = (self.losses * self.weights).mean(axis=1)

    def values(self, controlled: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Return the weighted losses that the kernel would sum, divided by each risk."""
        taken = controlled[:, None] * (self.controls + self.risks[:, None])
        return np.asarray((self.losses - taken) * self.weights * scales[:, None])

    def best_shares(self, controlled: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Find the strata's shares that minimise the second moment, by a fixed-point iteration."""
        squares = np.square(self.values(controlled, scales)).sum(axis=0)
        shares = equal = np.full(len(self.densities), 1 / len(self.densities))
        for _ in range(8 if squares.any() and len(shares) > 1 else 0):
            # Use einsum, since the order of BLAS's sums may depend on its threads.
            mixture = np.einsum("j,jn->n", shares, self.densities)
            best = shares * np.sqrt(np.einsum("jn,n->j", self.densities, squares / mixture**2))
            shares = (1 - _MIN_TOTAL_SHARE) * best / best.sum() + _MIN_TOTAL_SHARE * equal
        return shares
