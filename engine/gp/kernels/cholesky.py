"""Each label's distribution under each covariance function, for one prompt in each lane.

One Cholesky factor L serves every prefix. With z = L^-1 y, label t has the standard deviation L_tt
and the mean y_t - L_tt z_t.
"""

import numpy as np

from engine.simd.elementary import LOG2_E, exp2, log
from engine.simd.jit import inlined, kernel, subroutine
from engine.simd.lanes import LaneArray, align_stack, is_set, lane_array, lane_rows, splat, sqrt

RBF, MATERN_12, MATERN_32, MATERN_52 = range(4)


def work_rows(length: int) -> tuple[np.ndarray, ...]:
    """The distances and the factor below the diagonal, row after row; 1 / L_tt; and z."""
    pairs = length * (length - 1) // 2
    return lane_rows(pairs, pairs, length, length)


@subroutine
def _fill_distances(x: LaneArray, length: int, dim: int, distances: LaneArray) -> None:
    for t in range(length):
        for j in range(t):
            square = splat(0.0)
            for i in range(dim):
                offset = x[t * dim + i] - x[j * dim + i]
                square += offset * offset
            distances[t * (t - 1) // 2 + j] = sqrt(square)


@inlined
def _fill_covariances(
    kind: int, length: float, variance: float, distances: LaneArray, out: LaneArray, span: range
) -> None:
    if kind == RBF:
        for at in span:
            out[at] = variance * exp2((-0.5 * LOG2_E / length**2) * distances[at] * distances[at])
        return
    rate = np.sqrt(2.0 * kind - 1) / length
    linear, square = variance * (kind > MATERN_12), variance / 3 * (kind == MATERN_52)
    for at in span:
        r = rate * distances[at]
        out[at] = (variance + r * (linear + square * r)) * exp2(-LOG2_E * r)


@inlined
def _solve_two_rows(factor: LaneArray, inverses: LaneArray, t: int, other: int) -> None:
    """Turn two rows' first t covariances into the factor's, reading each earlier row once."""
    first, second = t * (t - 1) // 2, other * (other - 1) // 2
    for j in range(t):
        earlier, one, two = j * (j - 1) // 2, factor[first + j], factor[second + j]
        for i in range(j):
            one -= factor[first + i] * factor[earlier + i]
            two -= factor[second + i] * factor[earlier + i]
        factor[first + j], factor[second + j] = one * inverses[j], two * inverses[j]


@kernel
def filter_labels(
    kinds: np.ndarray,
    lengths: np.ndarray,
    variances: np.ndarray,
    noise_variance: float,
    x: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
    work: tuple[np.ndarray, ...],
    stop: np.ndarray,
) -> None:
    """From x (K, d, lane) and y (K, lane), fill out (covariance function, K, 3, lane).

    It gets the earlier labels' log likelihood up to a constant, and this one's mean and sigma.
    """
    align_stack()
    count, labels = len(x), lane_array(y)
    distances, factor = lane_array(work[0]), lane_array(work[1])
    inverses, z = lane_array(work[2]), lane_array(work[3])
    _fill_distances(lane_array(x), count, x.shape[1], distances)
    for m in range(len(kinds)):
        own, evidence = lane_array(out[m]), splat(0.0)
        for t in range(count):
            row = t * (t - 1) // 2
            if t % 2 == 0:
                if is_set(stop):
                    return
                other = min(t + 1, count - 1)
                span = range(row, other * (other + 1) // 2)
                _fill_covariances(kinds[m], lengths[m], variances[m], distances, factor, span)
                _solve_two_rows(factor, inverses, t, other)
            else:
                last, previous = factor[row + t - 1], row - (t - 1)
                for i in range(t - 1):
                    last -= factor[row + i] * factor[previous + i]
                factor[row + t - 1] = last * inverses[t - 1]
            mean, variance = splat(0.0), splat(variances[m] + noise_variance)
            for j in range(t):
                mean += factor[row + j] * z[j]
                variance -= factor[row + j] * factor[row + j]
            sigma = sqrt(variance)
            own[3 * t], own[3 * t + 1], own[3 * t + 2] = evidence, mean, sigma
            inverses[t] = 1.0 / sigma
            z[t] = (labels[t] - mean) * inverses[t]
            evidence -= 0.5 * z[t] * z[t] + log(sigma)
