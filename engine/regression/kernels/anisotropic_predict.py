"""The Bayes-optimal prediction at every prefix of given prompts, under any covariances."""

import numpy as np

from engine.regression.kernels.anisotropic_belief import (
    Mixture,
    count_input,
    forget,
    mean_prediction,
    open_belief,
    predict_and_learn,
    weigh_inputs,
)
from engine.regression.kernels.predict import load_example
from engine.simd.jit import kernel
from engine.simd.lanes import LANES, align_stack, is_set, lane_array, splat


@kernel
def predict_prefixes(
    mixture: Mixture,
    x: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
    belief_memory: tuple[np.ndarray, ...],
    example_rows: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Fill `out` as `predict_prefixes` in `predict.py` does, for a prior with covariances."""
    align_stack()
    prompts, length, dim = x.shape
    belief, example = open_belief(belief_memory), lane_array(example_rows)
    for first in range(0, prompts, LANES):
        forget(belief, mixture)
        for k in range(length):
            if is_set(stop):
                return
            load_example(x, y, first, k, example_rows)
            base = splat(0.0)
            for i in range(dim):
                base += mixture.first_w[i] * example[i]
            count_input(belief, mixture, example, 1.0)
            weigh_inputs(belief, mixture, k + 1.0)
            predict_and_learn(belief, mixture, example, example[dim] - base, k < length - 1)
            example[dim + 1] = base + mean_prediction(belief, mixture, splat(0.0))
            for lane in range(min(LANES, prompts - first)):
                out[first + lane, k] = example_rows[dim + 1, lane]
