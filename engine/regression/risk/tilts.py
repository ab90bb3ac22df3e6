"""Candidate strata at one k: for each task, a plain one and tilts toward misleading prompts."""

from collections.abc import Iterator

import numpy as np

from engine.regression.config.resolve import RiskConfig
from engine.regression.risk.examined import examined_tasks, others_examined
from engine.regression.risk.log_odds import LogOdds, TaskCentre, dot
from engine.regression.risk.misleading import FINE_GRID, Misleading, misleading
from engine.regression.risk.strata import Design, Gaussian, Group, Stratum, tilted_gaussian

_NEGLIGIBLE = 1e-4  # A tilt is left out if it would add less than this share of the wanted error.
_RARE = 1e-4
_BRACKET = 1.5
_MAX_BRACKETED = 16
_REFINEMENTS = 8
_MIN_SHIFT = 0.02  # When delta_w k tau_x^2 is below this, the centres hardly shift.
_DOMINANT = 0.05  # The share of the risk above which a component's rare prompts get turned tilts.
_TURN = 0.25  # In radians, roughly.
_MAX_TURNED = 16  # Strata, for each task.
_MAX_WIDENING = 0.5  # The most precision that a turned tilt may take from any direction.


class _TaskTilts:
    """The tilts toward each wrong component, for one centre of the task's prior."""

    def __init__(self, config: RiskConfig, row: int, k: int) -> None:
        centre = TaskCentre(config, row, np.array([k]))
        likeliest = centre.likeliest(1 + others_examined(config))
        favoured, others = likeliest.at(slice(1)), likeliest.at(slice(1, None))
        self.errors = centre.target_errors(favoured)[0]
        odds = centre.log_odds(favoured, others)
        rare = misleading(centre, odds, FINE_GRID)
        # The best tilt depends on the shifted centres, which depend on the tilt, so we iterate.
        self.centres_shift = config.prior.delta_w * k * config.task.tau_x**2 > _MIN_SHIFT
        is_rare = (rare.chance < _RARE) & (rare.risk > 0)
        for _ in range(_REFINEMENTS if self.centres_shift and is_rare.any() else 0):
            s, a, b = rare.strength[0, :, None], odds.a[0], odds.b[0]
            curvatures = s[..., None] * (b[:, :, None] * b[:, None] - a[:, :, None] * a[:, None])
            covariances = np.linalg.inv(np.eye(b.shape[1]) + curvatures)
            means = dot(covariances, (s * odds.h[0])[:, None])
            pairs = np.broadcast_arrays(favoured.component[0], others.component[0])
            odds = centre.log_odds(
                *(centre.shifted_under(each, means, covariances) for each in pairs)
            )
            rare = misleading(centre, odds, FINE_GRID)
        self.mean_input = centre.mu / config.task.tau_x  # In standard deviations.
        self.odds = LogOdds(*(part[0] for part in odds))
        self.rare = Misleading(*(part[0] for part in rare))

    def strata(
        self, least_risk: float, dominant_risk: float, bracketed: int, task_size: int, width: float
    ) -> list[Stratum]:
        odds, size, dim = self.odds, self.odds.h.shape[-1], self.errors.shape[-1]
        others = np.argsort(-self.rare.risk, kind="stable")[: (self.rare.risk > least_risk).sum()]
        leading = np.vstack([odds.b[others[:1]], odds.a[:1], odds.h[others[:1]]])
        example = tilted_gaussian(np.zeros(size), np.zeros((size, size)), leading)
        query = _query(np.zeros(dim), width, [odds.gap[others[:1]], self.errors])
        strata = [Stratum(np.zeros(task_size), example, query)]
        tilts = [(i, s, odds.b[i], odds.h[i]) for i, s in self._strengths(others, bracketed)]
        for other, s, b, h in (*tilts, *self._turned(others, dominant_risk)):
            a, slope = odds.a[other], odds.query_slope[other]
            example = tilted_gaussian(
                s * h, s * (np.outer(b, b) - np.outer(a, a)), np.array([b, a, h])
            )
            query = _query(s * slope, width, [odds.gap[other], slope, self.errors[0]])
            strata.append(Stratum(s * odds.task_slope[other, :task_size], example, query))
        return strata

    def _turned(
        self, others: np.ndarray, dominant_risk: float
    ) -> Iterator[tuple[int, float, np.ndarray, np.ndarray]]:
        """Yield (component, s, b, h) with b turned a little toward each other direction of x.

        A centre that shifts can fit inputs that are thin in any direction near b. A tilt along b
        alone seldom draws those, and their large weights make its intervals miss.
        """
        rare, dim = self.rare, len(self.mean_input)
        others = others[(rare.chance[others] < _RARE) & (rare.risk[others] > dominant_risk)]
        if not self.centres_shift or 2 * (dim - 1) * len(others) > _MAX_TURNED:
            return
        for other in others:
            a, b, h = self.odds.a[other], self.odds.b[other], self.odds.h[other]
            if (s := rare.strength[other]) * dot(a, a) > _MAX_WIDENING:
                continue  # With b turned away from a, the tilt might have no finite variance.
            across = _TURN * np.linalg.norm(b[:dim]) * np.linalg.svd(b[None, :dim])[2][1:]
            for step in (*across, *-across):
                turned = b + np.pad(step, (0, len(b) - dim))
                # h holds minus the mean residual times b, and both of those change.
                before, after = (dot(v[:dim], self.mean_input) * v for v in (b, turned))
                yield other, s, turned, h + before - after

    def _strengths(self, others: np.ndarray, bracketed: int) -> Iterator[tuple[int, float]]:
        """Yield each wrong component with its tilt s.

        One tilt could miss some rare prompts. So each of the first `bracketed` components, if it is
        rare, also gets a weaker and a stronger tilt.
        """
        for rank, other in enumerate(others):
            yield other, (best := self.rare.strength[other])
            if self.rare.chance[other] < _RARE and rank < bracketed:
                yield other, best / _BRACKET
                yield other, min(best * _BRACKET, (best + self.rare.strongest[other]) / 2)


class Tilts:
    def __init__(self, config: RiskConfig, k: int, rough_risk: float) -> None:
        self.config, self.k = config, k
        self.tasks = {row: _TaskTilts(config, row, k) for row in examined_tasks(config)[0].tolist()}
        weights = config.task.distribution.weights
        added = sum(weights[row] * task.rare.risk.sum() for row, task in self.tasks.items())
        self.risk = max(rough_risk, added)

    def design(self, query_width: float) -> Design:
        """Make a design with equal shares and no control variates.

        The queries' spread is multiplied by `query_width` along up to three directions.
        """
        tasks, groups = self.config.task.distribution, []
        task_size = 2 * tasks.dim if tasks.sigma_mu or tasks.sigma_w else 0
        sizes = max(1, _MAX_BRACKETED // len(self.tasks)), task_size, query_width
        for row, task in self.tasks.items():
            risk = self.risk / tasks.weights[row]
            least_risk = _NEGLIGIBLE * (self.config.precision or 1) * risk
            strata = task.strata(least_risk, _DOMINANT * risk, *sizes)
            shares = np.full(len(strata), 1 / len(strata))
            groups.append(Group(row, tasks.weights[row], strata, shares, np.zeros(2)))
        if len(groups) < tasks.components:
            rest = np.delete(tasks.weights, list(self.tasks)).sum()
            groups.append(Group(-1, rest, groups[0].strata[:1], np.ones(1), np.zeros(2)))
        return Design(self.config, self.k, groups, np.zeros(2))


def _query(mean: np.ndarray, width: float, directions: list[np.ndarray]) -> Gaussian:
    leading = np.vstack(directions)
    basis = np.linalg.qr(leading.T)[0]
    curvature = (width**-2 - 1) * np.einsum("ik,jk->ij", basis, basis)
    return tilted_gaussian(mean + dot(curvature, mean), curvature, leading)
