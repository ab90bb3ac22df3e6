"""The Bayes-optimal prediction at every prefix of given prompts."""

import numpy as np

from engine.regression.kernels.belief import (
    AnchoredPrior,
    count_input,
    forget,
    label_precision,
    open_belief,
    predict_and_weigh,
    shrink_covariance,
)
from engine.simd.elementary import dot
from engine.simd.jit import inlined, kernel
from engine.simd.lanes import LANES, is_set, lane_array, splat


@inlined
def load_example(x: np.ndarray, y: np.ndarray, first: int, k: int, rows: np.ndarray) -> None:
    """Copy input k of the prompts from `first` into the lanes, and its label if it has one."""
    lanes, dim = min(LANES, len(x) - first), x.shape[2]
    for i in range(dim):
        for lane in range(lanes):
            rows[i, lane] = x[first + lane, k, i]
    if k < y.shape[1]:
        for lane in range(lanes):
            rows[dim, lane] = y[first + lane, k]


@kernel
def predict_prefixes(
    mixture: AnchoredPrior,
    x: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
    belief_memory: tuple[np.ndarray, ...],
    example_rows: np.ndarray,
    centre_rows: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Fill out (prompts, K) from x (prompts, K, d) and y (prompts, K - 1), by Corollary 2.

    `example_rows` has d + 2 rows: an input, its label and its prediction.
    """
    prompts, length, dim = x.shape
    belief = open_belief(belief_memory)
    example, centre = lane_array(example_rows), lane_array(centre_rows)
    for first in range(0, prompts, LANES):
        lanes = min(LANES, prompts - first)
        forget(belief, mixture)
        for i in range(dim):
            centre[i] = splat(mixture.anchor_w[i])
        for k in range(length):
            if is_set(stop):
                return
            load_example(x, y, first, k, example_rows)
            count_input(belief, mixture, example, 1.0)
            q = shrink_covariance(belief, mixture, example)
            prediction = dot(centre, example, dim)
            residual = example[dim] - prediction
            gap = predict_and_weigh(belief, mixture, k + 1.0, residual, label_precision(mixture, q))
            example[dim + 1] = prediction + gap
            move = mixture.delta_w * q * residual
            for i in range(dim):
                centre[i] += move * belief.gain[i]

            for lane in range(lanes):
                out[first + lane, k] = example_rows[dim + 1, lane]
