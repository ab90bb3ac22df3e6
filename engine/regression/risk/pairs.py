"""The risk of a pool of exact tasks on its own prompts, from pairs of tasks that are confusable.

Both risks are then the mean variance of the posterior, which comes from the rare prompts that
cannot tell two tasks apart. "Confusable pairs" in docs/theory.md derives the estimator.
"""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from engine.core.moments import Moments
from engine.regression.config.resolve import RiskConfig
from engine.regression.kernels.pairs import find_partners, sum_overlaps, sum_posteriors
from engine.regression.risk.examined import MAX_TASKS
from engine.regression.risk.log_odds import dot
from engine.regression.risk.plans import SMALLEST_RISK, Method, Plan, allowed_error, stream_seed
from engine.regression.risk.reliability import lost_in_rounding
from engine.regression.risk.weighted import plan_for, prompts_for_error
from engine.regression.risk.work import OPERATIONS_PER_CHUNK, Runner, Work
from engine.simd.lanes import LANES, MAX_LANES, aligned_zeros

_PLAIN_SHARES = 1 / 16, 1 / 4, 1 / 2, 7 / 8  # Of the prompts, which the pilot chooses among.
_PILOT_PROMPTS = 256
_PILOT_STREAM, _MAIN_STREAM = 3, 4
_MAX_TABLE_ENTRIES = 2**26
_MAX_LABEL = 1e9  # In units of the noise. Beyond it, rounding would spoil the residuals.
_UNSEEN = 3  # With 95% confidence, what n prompts have not shown has a chance below this over n.


def _applies(config: RiskConfig) -> bool:
    """Whether the predictor's posterior is the true one, over exact tasks, with centred inputs."""
    prior, task, tasks = config.prior, config.task, config.task.distribution
    return bool(
        config.is_isotropic
        and prior.components > 1
        and prior.sigma_w == tasks.sigma_w == tasks.sigma_mu == 0
        and (task.labels, task.label_bias, task.label_noise) == ("clean", 0, prior.sigma_y)
        and np.array_equal(tasks.w, prior.w)
        and np.array_equal(tasks.weights, prior.weights)
        and not (tasks.mu.any() or np.any(task.query_shift) or np.ptp(prior.mu, axis=0).any())
        and np.ptp(prior.w, axis=0).any()
    )


def _standard_pool(config: RiskConfig) -> np.ndarray:
    """The tasks about their mean, scaled so that the inputs and the noise have size 1."""
    w = config.prior.w
    return np.asarray((w - w.mean(axis=0)) * (config.task.tau_x / config.prior.sigma_y))


def _in_lanes(rows: np.ndarray) -> np.ndarray:
    """(n, ...) as (block, ..., lane). The last row fills the spare lanes."""
    blocks = -(-len(rows) // LANES)
    padded = rows[np.minimum(np.arange(blocks * LANES), len(rows) - 1)]
    lanes = aligned_zeros(blocks, *rows.shape[1:], LANES)
    lanes[...] = np.moveaxis(padded.reshape(blocks, LANES, *rows.shape[1:]), 1, -1)
    return lanes


def _from_lanes(lanes: np.ndarray, count: int) -> np.ndarray:
    return np.moveaxis(lanes, -1, 1).reshape(-1, *lanes.shape[1:-1])[:count]


def _row_sums(
    w: np.ndarray, root_weights: np.ndarray, ks: np.ndarray, tasks: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    lanes = _in_lanes(tasks)
    sums = aligned_zeros(len(lanes), len(ks), LANES)
    sum_overlaps(w, root_weights, ks, lanes, _in_lanes(w[tasks]), sums, stop)
    return _from_lanes(sums, len(tasks)).T


def _operations_per_pair(config: RiskConfig, ks: np.ndarray) -> float:
    strides = np.count_nonzero(np.diff(np.diff(ks, prepend=0), prepend=0))
    return float(2 * config.prior.dim + 50 + 20 * strides + 5 * len(ks))


def overlap_table(config: RiskConfig, ks: np.ndarray, runner: Runner) -> np.ndarray:
    """By (k, task): the task's overlaps with all earlier ones, without its own root weight."""
    w, roots = _standard_pool(config), np.sqrt(config.prior.weights)
    costs = np.arange(len(w)) * _operations_per_pair(config, ks)
    chunk_of_block = np.cumsum(costs)[::MAX_LANES] // OPERATIONS_PER_CHUNK
    parts = np.split(np.arange(len(w)), MAX_LANES * (1 + np.flatnonzero(np.diff(chunk_of_block))))
    work = (Work(partial(_row_sums, w, roots, ks, tasks), costs[tasks].sum()) for tasks in parts)
    return np.hstack(list(runner(work, costs.sum())))


def _operations_per_prompt(config: RiskConfig, k: int, plain_share: float) -> float:
    dim, examples = config.prior.dim, min(k, config.prior.dim)
    per_task = (examples + 6) * (dim + 2) + 20 + (1 - plain_share) * (dim + 40)
    return config.prior.components * per_task + 400 * (examples + 4) * (dim + 1)


@dataclass(frozen=True)
class PairSampler:
    """Plain prompts, and prompts that lie between two tasks, with the posterior's variance."""

    config: RiskConfig
    k: int
    w: np.ndarray
    row_sums: np.ndarray
    plain_share: float = 0.5
    stream: int = _MAIN_STREAM

    @property
    def operations_per_prompt(self) -> float:
        return _operations_per_prompt(self.config, self.k, self.plain_share)

    @cached_property
    def _cumulative_overlaps(self) -> np.ndarray:
        return np.cumsum(np.sqrt(self.config.prior.weights) * self.row_sums)

    @property
    def _total_overlap(self) -> float:
        return max(float(self._cumulative_overlaps[-1]), 1e-150)

    @property
    def _unit(self) -> float:
        """The risk that a variance of 1 in the standard pool makes."""
        task = self.config.task
        return (task.query_spread * self.config.prior.sigma_y / task.tau_x) ** 2

    def draw_pairs(self, rng: np.random.Generator, count: int, stop: np.ndarray) -> np.ndarray:
        """Two tasks for each prompt. A plain prompt has the same one twice."""
        weights, overlaps = self.config.prior.weights, self._cumulative_overlaps
        between = rng.binomial(count, 1 - self.plain_share) if overlaps[-1] else 0
        plain = rng.choice(len(weights), count - between, p=weights)
        # In order, the lanes of a block have about as many earlier tasks to search.
        tasks = np.sort(overlaps.searchsorted((1 - rng.random(between)) * overlaps[-1]))
        thresholds = (1 - rng.random(between)) * self.row_sums[tasks]
        lanes = [_in_lanes(each) for each in (tasks, self.w[tasks], thresholds, 0 * tasks)]
        find_partners(self.w, np.sqrt(weights), float(self.k), *lanes, stop)
        partners = _from_lanes(lanes[-1], between).astype(np.int64)
        return np.array([np.r_[tasks, plain], np.r_[partners, plain]])

    def draw_examples(
        self, rng: np.random.Generator, pairs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows of a Bartlett factor and their labels, from the pair's geometric mean."""
        first, second = self.w[pairs]
        count, dim = first.shape
        rows = np.arange(min(self.k, dim))
        x = np.triu(rng.standard_normal((count, len(rows), dim)))
        x[:, rows, rows] = np.sqrt(rng.chisquare(self.k - rows, (count, len(rows))))
        gap = (first - second)[:, None]
        spread = np.sqrt(1 + dot(gap, gap) / 4)
        x -= (dot(x, gap) / (4 * spread * (1 + spread)))[..., None] * gap
        return x, dot(x, (first + second)[:, None]) / 2 + rng.standard_normal((count, len(rows)))

    def variances(
        self, pairs: np.ndarray, x: np.ndarray, y: np.ndarray, stop: np.ndarray
    ) -> np.ndarray:
        """V(p) and V(sqrt p) for each prompt's posterior p, as (2, prompt)."""
        logs, (count, _, dim) = np.log(self.config.prior.weights), x.shape
        residuals = y - dot(x, self.w[pairs][:, :, None])
        own_logs = logs[pairs] - dot(residuals, residuals) / 2
        likelier = pairs[own_logs.argmax(axis=0), np.arange(count)]
        anchors = _in_lanes(np.column_stack([self.w[likelier], own_logs.max(axis=0)]))
        sums = aligned_zeros(len(anchors), dim + 2, 2, LANES)
        w, logs = self._even_pool
        sum_posteriors(w, logs, _in_lanes(x), _in_lanes(y), anchors, sums, stop)
        if stop[0]:
            raise CancelledError
        moments = _from_lanes(sums, count).transpose(2, 0, 1)
        means = moments[..., :dim] / moments[..., dim, None]
        spreads = np.maximum(moments[..., -1] / moments[..., dim] - dot(means, means), 0)
        spreads[1] *= moments[1, :, dim] ** 2 / moments[0, :, dim]
        return np.asarray(spreads)

    @cached_property
    def _even_pool(self) -> tuple[np.ndarray, np.ndarray]:
        """The tasks and their log weights, with one of no weight if their number is odd."""
        spare, logs = len(self.w) % 2, np.log(self.config.prior.weights)
        if not spare:
            return self.w, logs
        return np.vstack([self.w, self.w[:1]]), np.r_[logs, -np.inf]

    def draw(self, index: int, prompts: int, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each prompt's loss, and its density among the pairs' prompts over its true density."""
        rng = np.random.default_rng([stream_seed(self.config, self.k, self.stream), index])
        pairs = self.draw_pairs(rng, prompts, stop)
        variance, overlap = self.variances(pairs, *self.draw_examples(rng, pairs), stop)
        return self._unit * variance, overlap / self._total_overlap

    def weights(self, ratios: np.ndarray) -> np.ndarray:
        return 1 / (self.plain_share + (1 - self.plain_share) * ratios)

    def chunk(self, index: int, prompts: int, stop: np.ndarray) -> Moments:
        losses, ratios = self.draw(index, prompts, stop)
        return Moments.of(np.tile(losses * self.weights(ratios), (2, 1)).T)

    def prompts_for_unseen(self, losses: Moments) -> np.ndarray:
        return self.prompts_for_the_bound(losses.mean)

    def prompts_for_the_bound(self, risks: np.ndarray) -> np.ndarray:
        """A weighted loss is bounded, so whatever has not turned up adds a bounded amount."""
        of_pairs = self._total_overlap / (2 * (1 - self.plain_share))
        bound = self._unit * min(of_pairs, dot(self.w, self.w).max() / self.plain_share)
        if self.k == 0 or bound < SMALLEST_RISK:  # Without examples all prompts are alike.
            return np.zeros_like(risks)
        return np.asarray(_UNSEEN * bound / np.maximum(allowed_error(self.config, risks), 1e-150))


def _make_plan(pilot: PairSampler, stop: np.ndarray) -> Plan:
    """Choose the share of plain prompts that needs the least work."""
    losses, ratios = pilot.draw(0, _PILOT_PROMPTS, stop)
    weights = pilot.weights(ratios)
    risk = np.mean(losses * weights, keepdims=True)
    # The strata could not do better with too many tasks to examine, or a risk near their rounding.
    near_rounding = lost_in_rounding(pilot.config, np.array([pilot.k]), risk / 100).any()
    is_final = bool(len(pilot.w) > MAX_TASKS or near_rounding)
    plans = []
    for share in _PLAIN_SHARES:
        sampler = replace(pilot, plain_share=share, stream=_MAIN_STREAM)
        own = sampler.weights(ratios)
        variance = np.mean((losses * own - risk) ** 2 * weights / own)
        prompts = max(
            prompts_for_error(pilot.config, risk, variance).item(),
            sampler.prompts_for_the_bound(risk).item(),
        )
        plans.append(plan_for(sampler, prompts, is_final))
    return min(plans, key=lambda plan: plan.operations)


def _pilot_operations(config: RiskConfig, ks: np.ndarray) -> np.ndarray:
    tasks = config.prior.components
    if not _applies(config) or tasks * len(ks) > _MAX_TABLE_ENTRIES:
        return np.full(len(ks), np.inf)
    table = tasks**2 / 2 * _operations_per_pair(config, ks) / len(ks)
    pilots = np.array([_PILOT_PROMPTS * _operations_per_prompt(config, k, 0.5) for k in ks])
    keeps_digits = np.abs(_standard_pool(config)).max() * np.sqrt(ks) < _MAX_LABEL
    return np.where(keeps_digits, table + pilots + OPERATIONS_PER_CHUNK / 10, np.inf)


def _make_plans(
    config: RiskConfig, ks: np.ndarray, rough_risks: np.ndarray, runner: Runner
) -> Iterator[Plan]:
    w, table = _standard_pool(config), overlap_table(config, ks, runner)
    pilots = (
        PairSampler(config, int(k), w, row_sums, stream=_PILOT_STREAM)
        for k, row_sums in zip(ks, table, strict=True)
    )
    work = [Work(partial(_make_plan, p), _PILOT_PROMPTS * p.operations_per_prompt) for p in pilots]
    return runner(work, sum(each.operations for each in work))


PAIRS = Method(_pilot_operations, _make_plans)
