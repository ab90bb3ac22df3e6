"""Every result of the theory for one config, with NaN and a reason where one does not apply."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from engine.core.io.results import labelled
from engine.regression.config.resolve import RiskConfig, RiskConfigLike, load_config
from engine.regression.prompts.shifts import NOT_GAUSSIAN
from engine.regression.theory import draft_forms, guarantees, limits
from engine.regression.theory.conditions import NotApplicableError, require, true_label_weights
from engine.regression.variables import COORDINATE_NAMES, by_k

_CAUTION = "the draft's form, not a guarantee"
THEORY_NAMES = {
    **COORDINATE_NAMES,
    "learning_bound": "upper bound on the task-learning risk",
    "retrieval_bound": "upper bound on the task-retrieval risk",
    "zero_shot_bound": "upper bound on the task-retrieval risk with labels of 0",
    "theorem3_form": f"leading term of Theorem 3's learning bound: {_CAUTION}",
    "theorem4_form": f"Theorem 4's U-shaped retrieval bound: {_CAUTION}",
    "lemma5_form": f"Lemma 5's U-shaped zero-shot bound: {_CAUTION}",
    "margin_mu": "Assumption 5's d_mu^2",
    "margin_w": "Assumption 5's d_w^2",
    "margin_u": "Assumption 5's u_w^2",
    "learning_limit": "limit of the task-learning risk as k grows",
    "retrieval_limit": "limit of the task-retrieval risk as k grows",
    "learning_asymptote": "leading term of the task-learning risk as k grows",
    "limit_weight": "limit of the posterior weight as k grows",
}


def bounds(config: RiskConfigLike = None, **flags: Any) -> xr.Dataset:
    """Compute upper bounds on both risks, and their limits at large k, without sampling.

    Parameters
    ----------
    config : str, path, mapping or RiskConfig, optional
        As in `risk`.
    **flags : optional
        `preset`, `delta` and `k`, as in `risk`.

    Returns
    -------
    xarray.Dataset
        `learning_bound` and `retrieval_bound` with dimension (k,), `learning_limit` and
        `retrieval_limit`, and the other variables of docs/theory.md. One that does not apply holds
        NaN, and says why in its attribute `reason`.

    Examples
    --------
    >>> round(bounds(k=1024).retrieval_limit.item(), 6)
    0.254663
    >>> bounds({"task": {"label_noise": 1}}).learning_bound.reason
    'it needs noiseless labels'
    """
    resolved = load_config(config, **flags)
    result = by_k(resolved, *theory_arrays(resolved))
    return labelled(result, "bounds", resolved.settings(), THEORY_NAMES)


def theory_arrays(config: RiskConfig) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return the theory's variables, and for each one that holds NaN, the reason."""
    general = cache(lambda: guarantees.risk_bounds(config))
    zero_shot = cache(lambda: guarantees.zero_shot_bound(config))

    def learning_bound() -> np.ndarray:
        true_label_weights(config.task)
        return general().learning

    def retrieval_bound() -> np.ndarray:
        with suppress(NotApplicableError):
            return np.minimum(zero_shot(), general().retrieval)
        return general().retrieval

    curve = config.k.shape
    formulas: dict[str, tuple[tuple[int, ...], Callable[[], Any]]] = {
        "learning_bound": (curve, learning_bound),
        "retrieval_bound": (curve, retrieval_bound),
        "zero_shot_bound": (curve, zero_shot),
        "theorem3_form": (curve, lambda: draft_forms.theorem3_form(config)),
        "theorem4_form": (curve, lambda: draft_forms.theorem4_form(config)),
        "lemma5_form": (curve, lambda: draft_forms.lemma5_form(config)),
        "margin_mu": ((), lambda: draft_forms.margins(config).mu),
        "margin_w": ((), lambda: draft_forms.margins(config).w),
        "margin_u": ((), lambda: draft_forms.margins(config).u),
        "learning_limit": ((), lambda: limits.risk_limits(config)[0]),
        "retrieval_limit": ((), lambda: limits.risk_limits(config)[1]),
        "learning_asymptote": (curve, lambda: limits.learning_asymptote(config)),
        "limit_weight": ((config.prior.components,), lambda: limits.limit_weight(config)),
    }
    arrays, reasons = {}, {}
    for name, (shape, formula) in formulas.items():
        try:
            require(config.is_isotropic, "it needs isotropic spreads, and this has a covariance")
            require(config.task.shift not in NOT_GAUSSIAN, "it needs Gaussian prompts")
            arrays[name] = np.asarray(formula(), float)
            if np.isnan(arrays[name]).any():
                reasons[name] = "some k lie outside the region where it is claimed"
        except NotApplicableError as error:
            arrays[name], reasons[name] = np.full(shape, np.nan), str(error)
    return arrays, reasons
