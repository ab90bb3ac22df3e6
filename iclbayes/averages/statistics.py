"""The mean of several runs, with its standard error and its 95% interval."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

NORMAL_QUANTILE = 1.959963984540054  # At 97.5%.


class RunMean(NamedTuple):
    mean: np.ndarray
    stderr: np.ndarray
    low: np.ndarray
    high: np.ndarray


def mean_of_present(values: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """The mean of all that is not NaN. Equal values give that very value, without rounding."""
    is_present = ~np.isnan(values)
    least, greatest = np.fmin.reduce(values, axes), np.fmax.reduce(values, axes)
    with np.errstate(invalid="ignore", over="ignore"):
        mean = values.sum(axes, where=is_present) / is_present.sum(axes)
    return np.where(least == greatest, least, mean)


def mean_of_runs(
    values: np.ndarray, errors: np.ndarray, share_prompts: np.ndarray, run_axes: int = 1
) -> RunMean:
    """Average the leading `run_axes` axes, in which NaN marks a run without a value.

    `errors` are the runs' own standard errors, over their prompts. Runs that draw their own prompts
    show that error in their spread. Runs that share prompts do not, so it is added for them.
    """
    axes = tuple(range(run_axes))
    errors = np.where(np.isnan(values), np.nan, errors)
    mean = mean_of_present(values, axes)
    with np.errstate(invalid="ignore", divide="ignore"):
        # Risks span hundreds of orders of magnitude, so their squares need a common unit.
        unit = np.fmax.reduce(np.fmax(np.abs(values - mean), errors), axes)
        unit = np.where((unit > 0) & np.isfinite(unit), unit, 1)
        between_runs, count = _variance_of_the_mean((values - mean) / unit, axes)
        of_prompts = mean_of_present(np.square(errors / unit), axes)
        # Runs that agree exactly say nothing of the prompts' error, whatever their seeds were.
        do_agree = between_runs == 0
        stderr = unit * np.sqrt(between_runs + np.where(share_prompts | do_agree, of_prompts, 0))
        stderr = np.where(np.isfinite(mean), stderr, np.nan)
        # Welch and Satterthwaite's degrees of freedom cover too rarely with 2 or 3 runs.
        quantile = np.where(do_agree, NORMAL_QUANTILE, _student_quantile(count))
        margin = np.where(count > 1, quantile * stderr, np.nan)
        return RunMean(mean, stderr, mean - margin, mean + margin)


def _student_quantile(count: np.ndarray) -> np.ndarray:
    by_count = stdtrit(np.arange(np.max(count, initial=0) + 1) - 1, 0.975)
    return np.asarray(by_count[count])


def _variance_of_the_mean(
    deviations: np.ndarray, axes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The variance that the runs' spread gives their mean, and the count of independent runs.

    Along one axis it is the sample variance over n. In a grid of several, the runs in a row are not
    independent: 3 networks on 4 sets of prompts are still 3 networks. So each axis adds the
    variance of its own means, and the shortest axis gives the count.
    """
    pooled, count = _sample_variance_over_n(deviations, axes)
    if len(axes) == 1:
        return pooled, count
    crossed = np.zeros_like(pooled)
    for axis in axes:
        means = mean_of_present(deviations, tuple(other for other in axes if other != axis))
        variance, levels = _sample_variance_over_n(means, (0,))
        crossed += variance
        count = np.where(levels > 1, np.minimum(count, levels), count)
    return np.maximum(pooled, crossed), count


def _sample_variance_over_n(
    values: np.ndarray, axes: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    count = np.sum(~np.isnan(values), axes)
    squares = np.nansum(np.square(values - mean_of_present(values, axes)), axes)
    return np.where(count > 1, squares / (count * (count - 1)), 0.0), count
