"""Upper bounds that hold at every k for noiseless labels. docs/theory.md derives them.

Every margin u > 0 and exponent s in [0, 1] gives a valid bound, so each is minimised on a grid.
Arrays run over (k, u), and then over (component, s).
"""

from typing import NamedTuple

import numpy as np

from engine.regression.config.resolve import RiskConfig
from engine.regression.theory.conditions import (
    label_weights,
    require,
    require_one_task,
    squared_norms,
)

_MARGINS = np.arange(1, 25) / 2
_EXPONENTS = np.concatenate([[0], np.geomspace(1e-3, 1, 31)])
_MAX_COMPONENTS_ON_THE_FULL_GRID = 256
_ENTRIES_AT_ONCE = 2**16


class RiskBounds(NamedTuple):
    learning: np.ndarray  # Measured against the w that generates the labels.
    retrieval: np.ndarray


def _grids(config: RiskConfig) -> tuple[np.ndarray, np.ndarray]:
    thinning = 1 if config.prior.components <= _MAX_COMPONENTS_ON_THE_FULL_GRID else 5
    return _MARGINS[::-thinning], _EXPONENTS[::-thinning]


def operations_for_bounds(config: RiskConfig) -> float:
    """Return the rough cost of the bounds, in units of the risk kernel's operations."""
    margins, exponents = _grids(config)
    return 2e7 + 400 * len(margins) * len(exponents) * len(config.k) * config.prior.components


def risk_bounds(config: RiskConfig, labels_inform: bool = True) -> RiskBounds:
    """Compute the bounds B1 and B2 of docs/theory.md.

    Pass `labels_inform=False` only if the labels favour no component, so that Psi_w is 0.
    """
    require_one_task(config.task)
    margins, exponents = _grids(config)
    step = max(1, _ENTRIES_AT_ONCE // (len(margins) * len(exponents) * config.prior.components))
    parts = [
        _bounds_at(config, config.k[start : start + step, None], margins, exponents, labels_inform)
        for start in range(0, len(config.k), step)
    ]
    return RiskBounds(*np.concatenate(parts, axis=1))


def zero_shot_bound(config: RiskConfig) -> np.ndarray:
    """The retrieval bound where labels of 0 cannot tell the components apart."""
    w, target_w = config.prior.w, config.prior.w[config.target]
    require(not label_weights(config.task).any(), "it needs labels of 0")
    alike = (w == target_w).all(axis=1) | (w == -target_w).all(axis=1)
    require(alike.all(), "it needs every centre's w to be the target's or its opposite")
    return risk_bounds(config, labels_inform=False).retrieval


def _bounds_at(
    config: RiskConfig, k: np.ndarray, u: np.ndarray, s: np.ndarray, labels_inform: bool
) -> np.ndarray:
    prior, task, k = config.prior, config.task, k.astype(float)
    tau, root_dim, mu_norm = task.tau_x, prior.dim**0.5, np.linalg.norm(task.mu)
    errors = squared_norms(prior.w - label_weights(task))
    gaps = squared_norms(prior.w - prior.w[config.target])
    trace, top_eigenvalue = mu_norm**2 + prior.dim * tau**2, mu_norm**2 + tau**2

    # The Gram matrix's eigenvalues lie in [low, high], except with probability `miss`.
    low = (tau * np.maximum(0, np.sqrt(np.maximum(k - 1, 0)) - root_dim - u)) ** 2
    high = (np.sqrt(k) * (mu_norm + tau) + tau * (root_dim + u)) ** 2
    miss = 2 * np.exp(-(u**2) / 2)
    most_kept, least_kept = 1 / (1 + prior.delta_w * low), 1 / (1 + prior.delta_w * high)

    wrong = np.zeros_like(low)
    step = _ENTRIES_AT_ONCE // (len(u) * len(s))
    for start in range(0, prior.components, step):
        others = slice(start, start + step)
        kept = (least_kept * labels_inform, most_kept * labels_inform)
        wrong += _weight_bounds(config, others, k, *kept, s) @ gaps[others]
    worst = trace * gaps.max()
    reweighting = np.sqrt(most_kept**2 * np.minimum(worst, wrong) + miss * worst)

    def with_shift(share: np.ndarray) -> np.ndarray:
        shift = top_eigenvalue * errors[config.target] * np.minimum(1, share**2 + miss)
        return np.asarray((np.sqrt(shift) + reweighting) ** 2)

    direct = trace * errors.max() * np.minimum(1, most_kept**2 + miss / 2)
    learning = np.minimum(direct, with_shift(most_kept))
    return np.array([learning, with_shift(prior.delta_w * high * least_kept)]).min(axis=2)


def _weight_bounds(
    config: RiskConfig,
    others: slice,
    k: np.ndarray,
    least_kept: np.ndarray,
    most_kept: np.ndarray,
    s: np.ndarray,
) -> np.ndarray:
    """Compute P_b, a Chernoff bound on E |x|^2 weight_b. H has rank 2, so we use 2 x 2 formulas.

    The exponent is k times a difference of terms that can be huge and equal. Each difference is
    therefore moved by its largest rounding error, in the direction that raises the bound.
    """
    prior, task, a = config.prior, config.task, config.target
    variance, w = task.tau_x**2, label_weights(task)
    rounding = (prior.dim + 16) * np.finfo(float).eps
    v_b, v_a, towards = prior.w[others] - w, prior.w[a] - w, prior.mu[others] - prior.mu[a]
    bb, aa, distance = squared_norms(v_b)[:, None], v_a @ v_a, squared_norms(towards)[:, None]
    k = k[..., None, None]

    # The inputs' evidence tilts their distribution, and moves its mean m by `tilt` times `towards`.
    tilt = variance * s / (prior.sigma_x**2 + (k + 1) * prior.sigma_mu**2)
    to_target = prior.mu[a] - task.mu
    margin = distance + 2 * (towards @ to_target)[:, None]
    margin -= rounding * (distance + 2 * np.sqrt(distance * (to_target @ to_target)))
    from_inputs = (k + 1) * tilt * ((1 + rounding) * tilt * distance - margin) / (2 * variance)
    reach = np.linalg.norm(task.mu) + tilt * np.sqrt(distance)  # At least |m|.
    query = task.mu @ task.mu + tilt * (2 * (towards @ task.mu)[:, None] + tilt * distance)
    query += rounding * reach**2 + prior.dim * variance

    def size_along_m(vectors: np.ndarray) -> np.ndarray:
        overlap = (vectors * towards).sum(axis=1, keepdims=True)
        return np.abs((vectors @ task.mu)[:, None] + tilt * overlap)

    # Using the part of v_b orthogonal to v_a, the terms in up x down are sums of squares.
    across = v_b - np.outer(v_b @ v_a, v_a) / (aa or 1)
    error_b, error_a = rounding * np.sqrt(bb), rounding * np.sqrt(aa)
    across_squared = (np.linalg.norm(across, axis=1, keepdims=True) + error_b) ** 2
    mean_across = size_along_m(across) + error_b * reach
    mean_b = np.maximum(size_along_m(v_b) - error_b * reach, 0)
    mean_a = size_along_m(np.broadcast_to(v_a, v_b.shape)) + error_a * reach

    scale = variance * s / prior.sigma_y**2
    up = least_kept[..., None, None] * scale * (1 - rounding)
    down = most_kept[..., None, None] * scale * (1 + rounding)
    excess = up * bb - down * aa - up * down * aa * across_squared  # det K - 1
    definite = excess > rounding * (up * bb + down * aa) - 1
    excess = np.where(definite, excess, 0)
    form = up * mean_b**2 - down * mean_a**2
    form -= up * down * (aa * mean_across**2 + across_squared * mean_a**2)
    # The rounding allowances make det K too small. Where `form` is positive, dividing by it would
    # lower the bound, so there we use an upper bound on det K.
    largest_det = 1 + excess + 8 * rounding * (up * bb + down * aa + up * down * aa * bb)
    det = np.where(form > 0, largest_det, 1 + excess)
    from_labels = -k * (np.log1p(excess) + form / (variance * det)) / 2

    odds = s * np.log(prior.weights[others] / prior.weights[a])[:, None]
    logs = np.where(definite, odds + from_inputs + from_labels + np.log(query), np.inf)
    return np.asarray(np.exp(np.minimum(logs.min(axis=-1), 200)))
