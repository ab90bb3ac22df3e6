"""Baselines that fit w anew to every prefix: the lasso, and gradient descent."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Count, Number
from engine.core.errors import warn
from engine.regression.predictors.references import Predictor
from engine.regression.prompts.prompt_arrays import check_prompt_arrays
from engine.scoring.design import Design, near_interpolation

Positive = Annotated[Number, Field(ge=1e-12, le=1e12)]

_LASSO_TOLERANCE = 1e-4  # Garg et al.'s settings. The tolerance is also scikit-learn's default.
_LASSO_ITERATIONS = 100_000
_PAPERS_ALPHA = 0.01  # Below this alpha we tighten the tolerance, or the fit would stop too early.


class FitEachPrefix:
    """A linear predictor from `fit`, which maps x (prompts, k, d) and y (prompts, k) to w.

    `penalty` gives the ridge penalty that damps nearly singular inputs about as much as `fit` does.
    """

    def __init__(
        self,
        fit: Callable[[np.ndarray, np.ndarray], np.ndarray],
        penalty: Callable[[Design], float],
    ) -> None:
        self._fit = fit
        self._penalty = penalty

    def infinite_variance_at(self, design: Design) -> list[int]:
        return near_interpolation(design, self._penalty(design)) if design.noise_share else []

    def __call__(self, x: Any, y: Any) -> np.ndarray:
        given = check_prompt_arrays(x, y)
        prefixes = ((given.x[:, : k + 1], given.y) for k in range(given.x.shape[1]))
        return given.like_given(np.hstack([self.predict_last(*each) for each in prefixes]))

    def predict_last(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The last column of the predictions, as (prompts, 1), for callers that need no other."""
        if not (k := x.shape[1] - 1):
            return np.zeros((len(x), 1))
        return np.asarray((self._fit(x[:, :k], y[:, :k]) * x[:, k]).sum(axis=1, keepdims=True))


@check_arguments
def lasso(alpha: Positive = 0.01) -> Predictor:
    """Make a lasso predictor, by scikit-learn. It fits every prefix of every prompt, and is slow.

    Parameters
    ----------
    alpha : float, default 0.01
        The coefficient in ‖y - Xw‖^2 / (2k) + alpha ‖w‖_1. There is no intercept.

    Returns
    -------
    callable
        Maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K), as in `evaluate`.
    """
    return FitEachPrefix(partial(_fit_lasso, alpha), partial(_lasso_penalty, alpha))


def _lasso_penalty(alpha: float, design: Design) -> float:
    """Return the ridge penalty that damps nearly singular inputs about as much as the lasso.

    The lasso ignores a direction whose singular value, times the noise, is below k alpha.
    """
    return (max(design.ranks) * alpha) ** 2 / (design.noise_share * design.label_power)


def _fit_lasso(alpha: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    import sklearn
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lasso_path

    w, unfinished = np.empty((len(x), x.shape[2])), 0
    # The arrays are checked already, and scikit-learn's own checks would take most of the time.
    with sklearn.config_context(skip_parameter_validation=True), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for row, (inputs, labels) in enumerate(zip(x, y, strict=True)):
            _, path, _, (iterations,) = lasso_path(
                np.array(inputs, order="F"),
                np.array(labels),
                alphas=np.array([alpha]),
                precompute=False,
                check_input=False,
                return_n_iter=True,
                tol=_LASSO_TOLERANCE * min(1, alpha / _PAPERS_ALPHA) ** 2,
                max_iter=_LASSO_ITERATIONS,
            )
            w[row] = path[:, 0]
            unfinished += iterations >= _LASSO_ITERATIONS
    if unfinished:
        warn(f"lasso({alpha:g}) did not converge on {unfinished} prompts at k = {x.shape[1]}")
    return w


@check_arguments
def gradient_descent(learning_rate: Positive = 0.01, steps: Count = 100) -> Predictor:
    """Make a linear predictor that runs full-batch gradient descent from w = 0.

    The loss is ‖y - Xw‖^2 / (2k), so one step at a rate of 1 is `averaging`.

    Parameters
    ----------
    learning_rate : float, default 0.01
        The step size. Descent diverges if it is over 2k / (the largest eigenvalue of X'X).
    steps : int, default 100
        The number of steps. It does not change the time taken.

    Returns
    -------
    callable
        Maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K), as in `evaluate`.
    """
    return FitEachPrefix(
        partial(_descend, learning_rate, steps), partial(_descent_penalty, learning_rate * steps)
    )


def _descent_penalty(time: float, design: Design) -> float:
    """Return the ridge penalty that damps nearly singular inputs about as much as descent.

    Descent barely moves along eigenvalues of X'X below k / time, where time is rate x steps.
    """
    return max(design.ranks) / time


@np.errstate(all="ignore")  # A descent that diverges gives infinities, which `evaluate` reports.
def _descend(rate: float, steps: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute the result of gradient descent in closed form.

    Along each singular direction, every step removes the same fraction of the remaining error.
    """
    left, values, right = np.linalg.svd(x, full_matrices=False)
    share = rate * values**2 / x.shape[1]
    closed = np.where(share < 1, -np.expm1(steps * np.log1p(-share)), 1 - (1 - share) ** steps)
    gains = np.where(values > 1e-13 * values[:, :1], closed / values, 0)
    return np.asarray((((y[:, None] @ left) * gains[:, None]) @ right)[:, 0])
