"""Your own predictor against Bayes: online gradient descent, at three step sizes."""

from functools import partial

import numpy as np

import iclbayes


def gradient_descent(x: np.ndarray, y: np.ndarray, rate: float) -> np.ndarray:
    w = np.zeros((len(x), x.shape[2]))
    predictions = np.zeros(y.shape)
    for k in range(x.shape[1]):
        predictions[:, k] = (w * x[:, k]).sum(axis=1)  # Before y[:, k] is looked at.
        w += rate * (y[:, k] - predictions[:, k])[:, None] * x[:, k]
    return predictions


predictors = {f"rate {rate}": partial(gradient_descent, rate=rate) for rate in (0.02, 0.05, 0.1)}
pretraining = {"task": {"prior": "own"}}
result = iclbayes.evaluate({**predictors, "ridge": iclbayes.ridge()}, pretraining, k="0..63")
print(result.gap.sel(k=[1, 8, 63]).to_pandas().round(3))
iclbayes.plot(result, "own_predictor.png")
