"""The rank and noise of a set of prompts, and the k at which least squares is unstable on them."""

from typing import NamedTuple

import numpy as np

_MAX_PROMPTS = 32
_ENTRIES = 2**18
_SPARE_EXAMPLES = 8  # Examples beyond d, so that a fit leaves residuals.
_RANK_TOLERANCE = 1e-10  # The same as `least_squares` uses.
# The loss has tail index (|k - d| + 1) / 2, so its variance is infinite for |k - d| <= 3.
_REACH = 3
_NEGLIGIBLE_PENALTY = 1e-3  # As a share of the inputs' variance.
_NEGLIGIBLE_NOISE = 1e-10  # As a share of the labels' mean square. The presets use 1e-6 for none.


class Design(NamedTuple):
    ranks: tuple[int, ...]  # The ranks that the prompts' inputs reach, given enough examples.
    input_variance: float  # The inputs' median variance along the directions that they span.
    label_power: float  # The labels' mean square.
    noise_share: float  # The share of `label_power` that no linear fit explains.


NO_DESIGN = Design((), 0.0, 0.0, 0.0)  # It flags no k.


def sample_shape(dim: int) -> tuple[int, int]:
    """Return how many prompts, and how many pairs in each, `design_of` looks at."""
    return int(np.clip(_ENTRIES // dim**2, 1, _MAX_PROMPTS)), dim + _SPARE_EXAMPLES


def design_of(x: np.ndarray, y: np.ndarray) -> Design:
    """Estimate a `Design` from sample prompts. Those too short for residuals count as noisy."""
    dim = x.shape[2]
    count, most = sample_shape(dim)
    x, y = x[:count, :most], y[:count, :most]
    length, power = y.shape[1], float(np.square(y).mean())
    left, values, _ = np.linalg.svd(x, full_matrices=False)
    is_spanned = values > _RANK_TOLERANCE * values[:, :1]
    if not is_spanned.any() or not power:
        return NO_DESIGN
    ranks, variance = is_spanned.sum(axis=1), float(np.median(values[is_spanned]) ** 2 / length)
    if ranks.max() == length:  # Longer prompts might reach the rank of all inputs together.
        rank = np.linalg.matrix_rank(x.reshape(-1, dim), rtol=_RANK_TOLERANCE)
        return Design((dim if rank == y.size else int(rank),), variance, power, 1.0)
    basis = left * is_spanned[:, None]
    residuals = y - (basis @ (basis.mT @ y[..., None]))[..., 0]
    noise = np.square(residuals).sum() / (length - ranks).sum()
    return Design(tuple(np.unique(ranks).tolist()), variance, power, float(noise / power))


def near_interpolation(design: Design, penalty: float = 0.0) -> list[int]:
    """The k at which nearly singular inputs amplify the labels' noise without bound.

    A ridge `penalty` does bound it. But a negligible one acts only on prompts that are too rare
    to be sampled, so the standard error fails just as it does for least squares.
    """
    if not design.ranks or penalty > _NEGLIGIBLE_PENALTY * design.input_variance:
        return []
    if design.noise_share < _RANK_TOLERANCE**2:  # The noise is only rounding error.
        return []
    # For k < d, the loss from the unseen part of w hides the tail unless the noise is large enough.
    shows_early = design.noise_share > max(_NEGLIGIBLE_NOISE, 10 * penalty / design.input_variance)
    steps = range(-_REACH if shows_early else 0, _REACH + 1)
    return sorted({rank + step for rank in design.ranks for step in steps if rank + step > 0})
