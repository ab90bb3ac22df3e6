"""The means that a run estimates, and their conversion to a result's variables."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from engine.core.moments import MAX_RELATIVE_ERROR, Moments
from engine.regression.config.resolve import RiskConfig
from engine.regression.kernels.quantities import BY_COMPONENT, BY_K, RISKS
from engine.regression.risk.plans import allowed_error
from engine.regression.risk.reliability import unreliable
from engine.regression.theory.report import theory_arrays
from engine.scoring.flags import never_seen


class Estimate(NamedTuple):
    mean: np.ndarray  # (k, quantity)
    stderr: np.ndarray
    unreliable: np.ndarray  # (k, risk)
    prompts: np.ndarray  # (k,)

    @classmethod
    def plain(cls, config: RiskConfig, moments: Moments) -> "Estimate":
        prompts = np.full(len(config.k), moments.size, np.int64)
        return cls(moments.mean, moments.stderr, unreliable(config, moments), prompts)


def result_arrays(
    config: RiskConfig, estimate: Estimate
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return a run's variables, and for each one that holds NaN, the reason."""
    columns: dict[str, int | slice] = {name: BY_K.index(name) for name in RISKS}
    if config.diagnostics:
        size = config.prior.components
        columns.update({name: index for index, name in enumerate(BY_K)})
        for index, name in enumerate(BY_COMPONENT):
            columns[name] = slice(len(BY_K) + index * size, len(BY_K) + (index + 1) * size)
    arrays = {}
    for name, column in columns.items():
        arrays[name] = estimate.mean[:, column]
        arrays[f"{name}_stderr"] = estimate.stderr[:, column]
    for index, name in enumerate(RISKS):
        arrays[f"{name}_unreliable"] = estimate.unreliable[:, index]
    arrays["prompts"] = estimate.prompts
    if config.precision is not None:
        mean, stderr = estimate.mean[:, : len(RISKS)], estimate.stderr[:, : len(RISKS)]
        is_precise = (stderr <= allowed_error(config, mean)) & ~estimate.unreliable
        arrays["precision_reached"] = is_precise.all(axis=1)
    theory, reasons = theory_arrays(config) if config.bounds else ({}, {})
    return arrays | diagnostic_flags(arrays) | theory, reasons


def diagnostic_flags(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Flags for the diagnostics that rare prompts can dominate, from a run's other variables.

    The kernels do not track their largest values, so we flag a large relative error.
    """
    if "posterior_weight" not in arrays:
        return {}
    weight = arrays["posterior_weight"]
    rare = np.minimum(weight, 1 - weight)  # A weight near 1 is 1 minus a mean of rare events.
    is_rough = arrays["posterior_weight_stderr"] > MAX_RELATIVE_ERROR * rare
    flags = {"posterior_weight_unreliable": (is_rough | never_seen(rare)) & (weight.shape[1] > 1)}
    for mode in ("learning", "retrieval"):
        name = f"{mode}_w_error"
        is_rough = arrays[f"{name}_stderr"] > MAX_RELATIVE_ERROR * arrays[name]
        flags[f"{name}_unreliable"] = is_rough | arrays[f"{mode}_risk_unreliable"]
    return flags
