"""Choosing, for each k, whether a method of its own would be sooner than plain sampling."""

from typing import NamedTuple

import numpy as np

from engine.regression.config.resolve import RiskConfig
from engine.regression.risk.pairs import PAIRS
from engine.regression.risk.pilot import STRATA
from engine.regression.risk.plans import Method, Plan
from engine.regression.risk.singular import SINGULAR
from engine.regression.risk.work import OPERATIONS_PER_CHUNK, Runner

METHODS = PAIRS, SINGULAR, STRATA
# A pilot may cost this share of the remaining work, since its method may prove no better.
_PILOT_SHARE, _PILOT_SHARE_IF_RARE = 1 / 12, 1 / 3
_MIN_GAIN = 2  # A pilot's estimate is rough, and strata grow by doubling.


class Prospect(NamedTuple):
    """What the best method so far still has to do, by k."""

    prompts: np.ndarray  # Those that it needs in all, which may be more than the cap allows.
    operations: np.ndarray  # Those that are left, up to the cap.
    is_rare: np.ndarray  # Rare prompts dominate its sample, so the other two may be far too low.
    rough_risk: np.ndarray


class Chooser:
    def __init__(self, config: RiskConfig, runner: Runner) -> None:
        self.config, self.runner = config, runner
        # By method and k. A plan that loses is kept, in case plain sampling proves slower.
        self.plans: dict[Method, dict[int, Plan]] = {method: {} for method in METHODS}

    def better_plans(self, ks: np.ndarray, plain: Prospect) -> dict[int, Plan]:
        """The plans that beat plain sampling, by their place in `ks`."""
        chosen: dict[int, Plan] = {}
        best = Prospect(*(part.copy() for part in plain))
        is_open, cap = np.ones(len(ks), bool), self.config.prompts
        for method in METHODS:
            pilots = method.pilot_operations(self.config, ks)
            is_stuck = best.prompts > cap
            budget = np.where(best.is_rare, _PILOT_SHARE_IF_RARE, _PILOT_SHARE) * best.operations
            budget[is_stuck] = best.operations[is_stuck] + 4 * OPERATIONS_PER_CHUNK
            places = np.flatnonzero(is_open & (pilots < budget))
            plans = self._plans(method, ks[places], best.rough_risk[places])
            for i, plan in zip(places.tolist(), plans, strict=True):
                is_better = (
                    _MIN_GAIN * plan.prompts < best.prompts[i]
                    if is_stuck[i]
                    else _MIN_GAIN * plan.operations < best.operations[i]
                )
                if is_better and plan.first_prompts <= cap:
                    chosen[i], is_open[i], best.is_rare[i] = plan, not plan.is_final, False
                    best.prompts[i], best.operations[i] = plan.prompts, plan.operations
        return chosen

    def _plans(self, method: Method, ks: np.ndarray, rough_risks: np.ndarray) -> list[Plan]:
        known = self.plans[method]
        if (is_new := ~np.isin(ks, list(known))).any():
            new = method.make_plans(self.config, ks[is_new], rough_risks[is_new], self.runner)
            known.update(zip(ks[is_new].tolist(), new, strict=True))
        return [known[k] for k in ks.tolist()]
