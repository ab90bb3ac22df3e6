"""Appendix I's warm-up: re-weighting and shifting in one dimension."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
import xarray as xr

from engine.core.config.schema import check_arguments
from engine.core.errors import InputError
from engine.core.io.results import labelled
from engine.regression.config.settings import Scale, coordinates
from engine.regression.model import Prior
from engine.regression.posterior import normalised, reweight_and_shift
from engine.regression.variables import COORDINATE_NAMES

_MAX_ENTRIES = 2e7
_LONG_NAMES = {
    **COORDINATE_NAMES,
    "mu": "mean of the tokens",
    "token": "observed tokens",
    "posterior_weight": "posterior weight",
    "shifted_mu": "posterior mean of mu within the component",
    "shifted_sigma": "posterior standard deviation of mu within any component",
    "density": "posterior density of mu",
}


Vector = Annotated[Any, coordinates(1)]


@check_arguments
def scalar_demo(
    tokens: Vector = (1.1, 0.2, 1.6, 0.7, 1.3, 0.4, 1.0, 0.9),
    centres: Vector = (-2.0, 0.0, 2.5),
    weights: Sequence[float] | None = None,
    sigma: Scale = 0.4,
    tau: Scale = 1.0,
) -> xr.Dataset:
    """Show re-weighting and shifting in one dimension (Eq. 23, corrected).

    Tokens are drawn from N(mu, tau^2), and the prior on mu is a mixture of N(centre, sigma^2).

    Parameters
    ----------
    tokens : array_like, shape (n,), optional
        The observed numbers.
    centres : array_like, shape (components,), optional
        The means of the prior's components.
    weights : array_like, shape (components,), optional
        The prior's mixture weights. They are equal by default.
    sigma : float, default 0.4
        The standard deviation of each component.
    tau : float, default 1
        The standard deviation of a token about mu.

    Returns
    -------
    xarray.Dataset
        The posterior after k = 0 to n tokens: `posterior_weight` and `shifted_mu` (k, component),
        `shifted_sigma` (k,) and `density` (k, mu). `token` (position,) holds the tokens.

    Examples
    --------
    >>> scalar_demo().posterior_weight.isel(k=-1).values.round(2)
    array([0.  , 0.96, 0.04])
    """
    x = np.asarray(tokens)
    means = np.asarray(centres)
    prior = Prior(means[:, None], means[:, None], weights, sigma, sigma_x=tau)  # type: ignore[arg-type]
    k = np.arange(len(x) + 1)
    sums = np.concatenate([[0], x.cumsum()])
    log_c, shifted, covariance = reweight_and_shift(prior, sums[:, None], k)
    variance = covariance[:, 0, 0]
    ends = min(means.min() - 4 * sigma, x.min()), max(means.max() + 4 * sigma, x.max())
    points = max(801, round(3 * (ends[1] - ends[0]) / variance[-1] ** 0.5))
    if points * len(k) * len(means) > _MAX_ENTRIES:
        raise InputError(
            "sigma: the density is too narrow to tabulate; raise it, or give fewer tokens"
        )
    result = xr.Dataset(
        {
            "token": ("position", x),
            "posterior_weight": (("k", "component"), normalised(np.log(prior.weights) + log_c)),
            "shifted_mu": (("k", "component"), shifted[..., 0]),
            "shifted_sigma": ("k", np.sqrt(variance)),
        },
        {"k": k, "component": np.arange(len(means)), "mu": np.linspace(*ends, points)},
    )
    z = (result.shifted_mu - result.mu) / result.shifted_sigma
    heights = result.posterior_weight / (result.shifted_sigma * (2 * np.pi) ** 0.5)
    result["density"] = (heights * np.exp(-(z**2) / 2)).sum("component")
    settings = {"tokens": x, "centres": means, "weights": prior.weights, "sigma": sigma, "tau": tau}
    return labelled(result, "scalar-demo", settings, _LONG_NAMES)
