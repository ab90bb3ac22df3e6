"""How a later layer of a risk config's settings replaces an earlier one."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from engine.core.config.documents import Document
from engine.core.config.layers import ConfigLayer, MergeRules, checked_layer, merge
from engine.core.config.schema import flattened, validate
from engine.core.config.stack import Stack
from engine.regression.config.array_keys import with_prior_arrays
from engine.regression.config.presets import PRESETS
from engine.regression.config.settings import RiskSettings
from engine.regression.model import Prior, Task, given_settings
from engine.regression.prompts.shifts import KEYS_SET_BY

FLAG_KEYS = {"preset": "prior.preset", "delta": "prior.delta", "shift": "task.shift"}
_PRIORS = ("prior.", "task.prior.")
_PRIOR_ALTERNATIVES = [
    ("preset", "mu"),
    ("preset", "w"),
    ("delta", "delta_mu"),
    ("delta", "delta_w"),
    ("delta", "sigma_mu"),
    ("delta", "sigma_w"),
    ("delta_mu", "sigma_mu"),
    ("delta_w", "sigma_w"),
    ("delta", "w_covariance"),
    ("delta_w", "w_covariance"),
    ("sigma_w", "w_covariance"),
    ("sigma_x", "x_covariance"),
]
SPREAD_KEYS = ("delta_mu", "sigma_mu", "delta_w", "sigma_w", "w_covariance")
_KEYS_OF_THE_CENTRES = {"weights", "dim", "components", "seed", "sparsity", "ridge_sigma_w"}


def _sizes_lent_to_the_tasks(earlier: ConfigLayer, later: ConfigLayer) -> set[str]:
    """The prior's sizes that a preset under `task.prior` takes, and has no value of its own for."""
    name = earlier.values.get("task.prior.preset")
    if not name or later.values.keys() & {"task.prior", "task.mu", "task.w", "task.target"}:
        return set()
    own = {"dim", *earlier.section("task.prior.")}  # Tasks always follow the prior's dimension.
    return {f"prior.{key}" for key in PRESETS[name].sizes if key not in own}


def _outdated(earlier: ConfigLayer, later: ConfigLayer) -> set[str]:
    return set(_overtaken(earlier, later)) - _sizes_lent_to_the_tasks(earlier, later)


def _overtaken(earlier: ConfigLayer, later: ConfigLayer) -> Iterator[str]:
    for prior in _PRIORS:
        old, new = earlier.values.get(prior + "preset"), later.values.get(prior + "preset")
        if new and (prior + "mu" in earlier.values or old not in (None, new)):
            yield from (prior + key for key in _KEYS_OF_THE_CENTRES - set(PRESETS[new].sizes))
        elif prior + "mu" in later.values and prior + "w" in later.values:
            yield from (prior + key for key in _KEYS_OF_THE_CENTRES)
        else:
            continue
        if np.ndim(earlier.values.get(prior + "w_covariance", 0)) == 3:  # One for each centre.
            yield prior + "w_covariance"
        if new and PRESETS[new].is_benchmark:
            yield from filter(earlier.is_from_preset, (prior + key for key in SPREAD_KEYS))
        if prior == "task.prior." and new and _writes_out_task_prior(earlier.values):
            yield from (key for key in earlier.values if key.startswith(prior))
        if prior == "prior.":  # A preset's task was chosen for the centres that are now replaced.
            yield from filter(earlier.is_from_preset, ("task.mu", "task.w", "task.target"))
    if later.values.keys() & {"task.mu", "task.w", "task.target"}:
        yield from (key for key in earlier.values if key.startswith("task.prior."))
    yield from (f"task.{key}" for key in KEYS_SET_BY.get(later.values.get("task.shift", ""), ()))
    if "prompts" in later.values:
        yield from ("max_prompts", "tolerance")


RISK_RULES = MergeRules(
    [
        *((prior + one, prior + other) for prior in _PRIORS for one, other in _PRIOR_ALTERNATIVES),
        *(("task.prior", f"task.{key}") for key in ("mu", "w", "target")),
        ("task.tau_x", "task.x_covariance"),
        ("prompts", "precision"),
    ],
    _outdated,
)


def _as_sections(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with each `Prior` or `Task` replaced by the keys that were given to it."""
    sections = dict(settings)
    for name, value in settings.items():
        if isinstance(value, Prior | Task):
            sections[name] = given_settings(value)
        elif name == "task" and isinstance(value, Mapping):
            sections[name] = _as_sections(value)
    return sections


def read_risk_stack(stack: Stack) -> ConfigLayer:
    """Check and merge all that the user gave."""
    return merge(map(read_risk_layer, stack), RISK_RULES)


def read_risk_layer(document: Document) -> ConfigLayer:
    """Check one source of settings. A `Prior` or a `Task` may stand for its section."""
    if "sweep" in document.data:
        raise document.error("sweep", "only 'iclbayes sweep' runs a grid; use that, or remove this")
    settings = validate(
        RiskSettings, with_prior_arrays(replace(document, data=_as_sections(document.data)))
    )
    values = flattened(settings, only_given=True)
    if settings.task.prior:
        values["task.prior"] = "own"
    layer = risk_layer(values, document)
    if isinstance(document.data.get("task"), Task):
        return replace(layer, whole_sections=("task",))
    if "task.prior" in values and not layer.section("task.prior."):
        return replace(layer, whole_sections=("task.prior",))
    return layer


def risk_layer(values: Mapping[str, Any], document: Document) -> ConfigLayer:
    """A layer of checked values. `delta` is split, so that either part can be overridden alone."""
    values = dict(values)
    if any(key.startswith("task.prior.") for key in values):
        values["task.prior"] = "own"  # Those keys then override the predictor's prior.
    checked_layer(values, document, RISK_RULES)
    if "task.prior.ridge_sigma_w" in values and not _writes_out_task_prior(values):
        problem = (
            "has no effect, since ridge assumes the predictor's prior; give prior.ridge_sigma_w"
        )
        raise document.error("task.prior.ridge_sigma_w", problem)
    for prior in _PRIORS:
        if (delta := values.pop(prior + "delta", None)) is not None:
            values[prior + "delta_mu"] = values[prior + "delta_w"] = delta
    return ConfigLayer(values, dict.fromkeys(values, document))


def _writes_out_task_prior(values: Mapping[str, Any]) -> bool:
    """Whether every scale of `task.prior` is given, as it is by a `Prior` or a stored config."""
    keys = {key.removeprefix("task.prior.") for key in values}
    return {"sigma_mu", "sigma_y"} <= keys and not keys.isdisjoint({"sigma_x", "x_covariance"})
