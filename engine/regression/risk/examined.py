"""Choosing which components of a large task prior to examine for rare, misleading prompts."""

from functools import lru_cache

import numpy as np

from engine.regression.config.resolve import RiskConfig
from engine.regression.risk.log_odds import dot

MAX_TASKS = 32
_MAX_PAIRS = 256
_MAX_OTHERS = 64
_MAX_CONFUSABLE = 8
_MAX_PAIRS_SEARCHED = 2**22
_PAIRS_AT_ONCE = 2**16


@lru_cache(maxsize=2)
def examined_tasks(config: RiskConfig) -> tuple[np.ndarray, np.ndarray]:
    """Pick the heaviest, most outlying and most confusable components of the task's prior.

    Return their rows, and a multiplier for each one's weight. The multipliers let the heavy
    components represent those that were not picked.
    """
    tasks = config.task.distribution
    if tasks.components <= MAX_TASKS:
        return np.arange(tasks.components), np.ones(tasks.components)
    offsets = tasks.w - np.einsum("m,md->d", tasks.weights, tasks.w)
    heavy = np.argsort(-tasks.weights, kind="stable")[: MAX_TASKS // 2]
    outlying = np.argsort(-dot(offsets, offsets) * np.sqrt(tasks.weights), kind="stable")
    unusual = np.r_[_most_confusable(config), outlying[: 2 * MAX_TASKS]]
    unusual = np.array(list(dict.fromkeys(unusual[~np.isin(unusual, heavy)]))[: MAX_TASKS // 2])
    others = (1 - tasks.weights[unusual].sum()) / tasks.weights[heavy].sum()
    return np.r_[heavy, unusual], np.r_[np.full(len(heavy), others), np.ones(len(unusual))]


def others_examined(config: RiskConfig) -> int:
    """How many wrong components are examined for each task."""
    tasks = min(config.task.distribution.components, MAX_TASKS)
    return min(config.prior.components - 1, _MAX_OTHERS, _MAX_PAIRS // tasks)


@np.errstate(divide="ignore")
def _most_confusable(config: RiskConfig) -> np.ndarray:
    """Find the tasks that add most to the risk by being mistaken for another component.

    They are ranked by a Bhattacharyya bound, at the middle k and at the last.
    """
    prior, tasks = config.prior, config.task.distribution
    if tasks.components * prior.components > _MAX_PAIRS_SEARCHED:
        return np.empty(0, np.int64)
    ks = config.k[[len(config.k) // 2, -1], None, None]
    step, scores = max(1, _PAIRS_AT_ONCE // prior.components), []
    for start in range(0, tasks.components, step):
        rows = slice(start, start + step)
        gaps = _squared_distances(tasks.w[rows], prior.w)
        rate = np.log1p(gaps * (config.task.tau_x / prior.sigma_y) ** 2 / 4) / 2
        rate += _squared_distances(tasks.mu[rows], prior.mu) / (8 * prior.sigma_x**2)
        scores.append((np.log(gaps * np.sqrt(prior.weights)) - ks * rate).max(axis=2))
    ranked = np.argsort(-np.hstack(scores) - np.log(tasks.weights) / 2, kind="stable")
    return ranked[:, : _MAX_CONFUSABLE // 2].ravel()


def _squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return all pairwise squared distances, with those below rounding error set to 0.

    We use einsum because its sums, unlike BLAS's, do not depend on the number of threads.
    """
    norms = dot(rows, rows)[:, None] + dot(others, others)
    distances = norms - 2 * np.einsum("id,jd->ij", rows, others)
    return np.where(distances > 1e-13 * norms, distances, 0)
