"""The risks under a wide prior with k just above d, where nearly singular inputs dominate them.

"Nearly singular inputs" in docs/theory.md derives the estimator.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from engine.core.moments import Moments
from engine.regression.config.resolve import RiskConfig
from engine.regression.kernels.belief import AnchoredPrior, belief_rows
from engine.regression.kernels.inputs import anchored_prior, as_source
from engine.regression.kernels.prompts import PromptSource, prompt_rows
from engine.regression.kernels.quantities import RISKS
from engine.regression.kernels.singular import Squeezes, squeeze_rows, tally_squeezed
from engine.regression.risk.coincidences import MAX_SPARE_EXAMPLES
from engine.regression.risk.monte_carlo import moments_of, operations_per_prompt
from engine.regression.risk.plans import Method, Plan, stream_seed
from engine.regression.risk.reliability import prompts_for_misleading
from engine.regression.risk.weighted import plan_for, prompts_for_error
from engine.regression.risk.work import OPERATIONS_PER_CHUNK, Runner, Work
from engine.simd.random import stream_memory

_PLAIN_SHARE = 1 / 3
_SPACING = 2.5  # The ratio of neighbouring factors.
_NEGLIGIBLE = 1e-5  # A factor is left out if its prompts add less than this share of a risk.
_STRENGTHS = 1, 1e18  # Of delta_w tau_x^2. Below, no input is too weak; above, rounding matters.
_PILOT_PROMPTS = 2048
_PILOT_STREAM, _MAIN_STREAM = 5, 6


def _strength(config: RiskConfig) -> float:
    return config.prior.delta_w * config.task.tau_x**2


def choose_squeezes(config: RiskConfig, k: int) -> Squeezes:
    """Give each factor a share by the risk that its prompts would add.

    A factor f has a chance of about f^(k - d + 1). Its loss comes from the prior's error, which the
    examples shrink by 1 + strength f^2, or else from the labels' noise.
    """
    strength, degrees = _strength(config), k - config.prior.dim + 1
    factors = _SPACING ** -np.arange(1, np.log(30 * strength) / np.log(_SPACING**2) + 1)
    from_prior = (1 + strength * factors**2) ** -2.0
    added = factors**degrees * np.array([from_prior, from_prior * factors**2])
    added = (added / added.sum(axis=1, keepdims=True)).mean(axis=0)
    kept = np.arange(np.flatnonzero(added > _NEGLIGIBLE)[-1] + 1)
    shares = 3 * added[kept] + 1 / len(kept)
    shares *= (1 - _PLAIN_SHARE) / shares.sum()
    return Squeezes(np.r_[1, factors[kept]], np.r_[_PLAIN_SHARE, shares], k)


@dataclass(frozen=True)
class SqueezeSampler:
    config: RiskConfig
    squeezes: Squeezes
    stream: int = _MAIN_STREAM

    @property
    def operations_per_prompt(self) -> float:
        dim, plain = self.config.prior.dim, np.array([self.squeezes.k])
        extra = 1.5 * dim**3 + (20 * dim + 25 * len(self.squeezes.factors) + 60) * dim
        return operations_per_prompt(self.config.prior, plain) + extra

    @cached_property
    def _model(self) -> tuple[AnchoredPrior, PromptSource]:
        config = self.config
        return anchored_prior(config.prior, config.target), as_source(config.task, config.prior)

    def chunk(self, index: int, prompts: int, stop: np.ndarray) -> Moments:
        (mixture, source), dim, k = self._model, self.config.prior.dim, self.squeezes.k
        sums = np.zeros((1, len(RISKS), 4))
        tally_squeezed(
            mixture,
            source,
            self.squeezes,
            np.uint64(stream_seed(self.config, k, self.stream)),
            index,
            prompts,
            stream_memory(),
            belief_rows(mixture),
            prompt_rows(dim),
            squeeze_rows(dim, k),
            sums,
            stop,
        )
        return moments_of(sums[0], prompts, stop)

    def prompts_for_unseen(self, losses: Moments) -> np.ndarray:
        """Only the plain share of the prompts can turn up those that favour a wrong component."""
        plain, ks = int(_PLAIN_SHARE * losses.size) + 1, np.array([self.squeezes.k])
        return prompts_for_misleading(self.config, ks, plain, losses.stderr[None])[0] / _PLAIN_SHARE


def _make_plan(pilot: SqueezeSampler, stop: np.ndarray) -> Plan:
    losses = pilot.chunk(0, _PILOT_PROMPTS, stop)
    prompts = prompts_for_error(pilot.config, losses.mean, losses.scatter / losses.size).max()
    return plan_for(replace(pilot, stream=_MAIN_STREAM), prompts, is_final=True)


def _pilot(config: RiskConfig, k: int) -> SqueezeSampler:
    return SqueezeSampler(config, choose_squeezes(config, int(k)), _PILOT_STREAM)


def _pilot_operations(config: RiskConfig, ks: np.ndarray) -> np.ndarray:
    costs, spare = np.full(len(ks), np.inf), ks - config.prior.dim
    if config.is_isotropic and _STRENGTHS[0] < _strength(config) <= _STRENGTHS[1]:
        for row in np.flatnonzero((spare >= 0) & (spare <= MAX_SPARE_EXAMPLES)):
            costs[row] = _PILOT_PROMPTS * _pilot(config, ks[row]).operations_per_prompt
    return costs + OPERATIONS_PER_CHUNK / 20


def _make_plans(
    config: RiskConfig, ks: np.ndarray, rough_risks: np.ndarray, runner: Runner
) -> Iterator[Plan]:
    pilots = (_pilot(config, k) for k in ks)
    work = [Work(partial(_make_plan, p), _PILOT_PROMPTS * p.operations_per_prompt) for p in pilots]
    return runner(work, sum(each.operations for each in work))


SINGULAR = Method(_pilot_operations, _make_plans)
