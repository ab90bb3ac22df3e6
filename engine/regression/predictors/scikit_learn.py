"""Any scikit-learn regressor as a predictor, by fitting it anew to every prefix."""

import inspect
from typing import Any

import numpy as np

from engine.core.errors import InputError, quoted, warn
from engine.distributions.gaussian_mixture import GaussianMixture
from engine.regression.predictors.references import Predictor
from engine.regression.prompts.prompt_arrays import check_prompt_arrays

_ENOUGH_EXAMPLES = 32  # An estimator that cannot be fitted to this many has another problem.


def sklearn_predictor(estimator: Any) -> Predictor:
    """Make a predictor that fits a scikit-learn regressor to every prefix of every prompt.

    Where the examples are too few to fit, it predicts their mean label, or 0, with a standard
    deviation of 1. That is always so at k = 0, unless the estimator has a prior to predict from.

    Parameters
    ----------
    estimator : sklearn.base.BaseEstimator
        A regressor, or a pipeline that ends in one. It is cloned for each fit.

    Returns
    -------
    callable
        Maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K), as in `evaluate`. If
        the estimator's `predict` takes `return_std`, they are Gaussians with that spread.
    """
    from sklearn.base import is_classifier

    is_an_estimator = all(hasattr(estimator, name) for name in ("fit", "predict", "get_params"))
    if isinstance(estimator, type) or not is_an_estimator or is_classifier(estimator):
        raise InputError(f"estimator: expected a regressor, such as SVR(), got {quoted(estimator)}")
    return _Refitted(estimator)


class _Refitted:
    def __init__(self, estimator: Any) -> None:
        self._estimator = last = estimator
        while hasattr(last, "steps"):
            last = last.steps[-1][1]
        self._gives_spread = "return_std" in inspect.signature(last.predict).parameters
        self._gives_spread &= type(last).__name__ != "DummyRegressor"  # Its spread is always 0.
        self._too_few: set[int] = set()

    def __call__(self, x: Any, y: Any) -> Any:
        given = check_prompt_arrays(x, y)
        by_k = [self._at(given.x[:, : k + 1], given.y) for k in range(given.x.shape[1])]
        return self._answer(*map(given.like_given, np.stack(by_k, axis=-1)))

    def predict_last(self, x: np.ndarray, y: np.ndarray) -> Any:
        """The last column of the predictions, as (prompts, 1), for callers that need no other."""
        return self._answer(*self._at(x, y)[..., None])

    def _answer(self, means: np.ndarray, sigmas: np.ndarray) -> Any:
        if not self._gives_spread:
            return means
        if not (sigmas > 0).all():
            raise InputError(
                "estimator: gave a standard deviation of 0 or NaN. A Gaussian process includes the "
                "labels' noise only if its kernel has a WhiteKernel"
            )
        return GaussianMixture([1], means[..., None], sigmas[..., None])

    def _at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The means and the standard deviations for the last input, as (2, prompts)."""
        k = x.shape[1] - 1
        return np.transpose([self._predict(xs, ys[:k]) for xs, ys in zip(x, y, strict=True)])

    def _predict(self, x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
        from sklearn.base import clone

        model = clone(self._estimator)
        try:
            model = model.fit(x[:-1], y) if len(y) else model
            if self._gives_spread:
                mean, sigma = model.predict(x[-1:], return_std=True)
                return np.asarray(mean).item(), np.asarray(sigma).item()
            return np.asarray(model.predict(x[-1:])).item(), 1.0
        except (ValueError, AttributeError) as error:
            if len(y):
                self._note_too_few(x.shape[1], len(y), error)
            return y.sum() / max(len(y), 1), 1.0

    def _note_too_few(self, dim: int, k: int, error: Exception) -> None:
        """scikit-learn has no error of its own for too few examples, so we try it on more."""
        from sklearn.base import clone

        if k in self._too_few:
            return
        rng, count = np.random.default_rng(0), max(_ENOUGH_EXAMPLES, 2 * dim)
        x = rng.standard_normal((count, dim))
        try:
            clone(self._estimator).fit(x, x.sum(axis=1) + rng.standard_normal(count)).predict(x)
        except (ValueError, AttributeError):
            count = 0
        if k >= count:
            raise InputError(f"estimator: cannot be fitted at k = {k}: {error}") from error
        self._too_few.add(k)
        warn(f"estimator: cannot be fitted at k = {k}, so it gives the labels' mean ({error})")
