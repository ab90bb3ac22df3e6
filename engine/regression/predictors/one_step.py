"""The best single step of gradient descent, which one layer of linear attention can learn."""

from typing import Any

import numpy as np

from engine.core.errors import InputError
from engine.regression.config.resolve import PriorLike
from engine.regression.model import Prior
from engine.regression.predictors.references import Predictor, under_prior
from engine.regression.prompts.prompt_arrays import check_prompt_arrays


def one_step(prior: PriorLike = None) -> Predictor:
    """Make the predictor that takes one gradient step from w = 0, of the best size for each k.

    It predicts with w = v sum(y x) / (v s (k + d + 1) + sigma_y^2), where v is the variance of each
    weight and s that of each input. With v = s = 1 its learning risk is d (d + 1 + sigma_y^2) /
    (k + d + 1 + sigma_y^2).

    Parameters
    ----------
    prior : Prior, RiskConfig, str, path or mapping, optional
        Anything that `load_prior` accepts, with means of 0 and isotropic spreads. The default is
        the prior of the `evaluate` call that runs the predictor.

    Returns
    -------
    callable
        Maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K), as in `evaluate`.
    """
    return under_prior(prior, _one_step)


def _one_step(prior: Prior) -> Predictor:
    if prior.mu.any() or prior.w.any() or prior.sigma_mu:
        raise InputError("one_step: needs a prior whose x and w have the mean 0, such as gaussian")
    for covariance in (prior.w_covariance, prior.x_covariance):
        if covariance is not None and not _is_isotropic(covariance):
            raise InputError("one_step: needs a prior whose x and w have isotropic spreads")
    v, s = prior.w_variance, prior.x_variance

    def predictor(x: Any, y: Any) -> np.ndarray:
        given = check_prompt_arrays(x, y)
        length, dim = given.x.shape[1:]
        if dim != prior.dim:
            raise InputError(f"x: has {dim} dimensions; expected the prior's {prior.dim}")
        sums = np.zeros_like(given.x)  # Of y x over the pairs before each position.
        np.cumsum(given.x[:, :-1] * given.y[:, : length - 1, None], axis=1, out=sums[:, 1:])
        sizes = v / (v * s * (np.arange(length) + dim + 1) + prior.sigma_y**2)
        return given.like_given(sizes * np.einsum("pkd,pkd->pk", sums, given.x))

    return predictor


def _is_isotropic(covariance: np.ndarray) -> bool:
    shape = np.ones(covariance.shape[-1]) if covariance.ndim == 1 else np.eye(covariance.shape[-1])
    return bool(np.allclose(covariance, covariance.flat[0] * shape, 0, 1e-9 * covariance.max()))
