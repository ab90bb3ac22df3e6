"""Resolving layers of settings into the prior, the task and the sizes of one run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from engine.core.config.documents import Document, Level, to_json
from engine.core.config.layers import ConfigLayer, merge
from engine.core.config.schema import flattened
from engine.core.config.stack import Stack, StackLike, flag_document, load_stack
from engine.core.config.value_types import integer_set_setting
from engine.core.errors import InputError
from engine.regression.config.merging import (
    FLAG_KEYS,
    RISK_RULES,
    SPREAD_KEYS,
    read_risk_layer,
    read_risk_stack,
    risk_layer,
)
from engine.regression.config.presets import PRESETS, Geometry
from engine.regression.config.settings import MAX_SCALE, RiskSettings
from engine.regression.covariances import mean_variance
from engine.regression.model import Prior, Task, as_settings

DEFAULTS = flattened(RiskSettings())
DEFAULT_PRESET = DEFAULTS["prior.preset"]
SIZE_KEYS = ("dim", "components", "seed", "sparsity")
# These defaults apply only along with a preset that takes them, or with a precision.
_CONDITIONAL = ("prior.preset", *(f"prior.{key}" for key in SIZE_KEYS), "max_prompts")
_DEFAULT_LAYER = risk_layer(
    {k: v for k, v in DEFAULTS.items() if k not in _CONDITIONAL}, Document({})
)
MAX_STORED_CENTRE_ENTRIES = 250_000  # A preset with more is stored by its name and sizes.


@dataclass(frozen=True, eq=False)
class RiskConfig:
    """A risk config with every default filled in. Use `load_config` to make one.

    Attributes
    ----------
    prior : Prior
        The pretraining distribution, which the Bayes predictor assumes.
    task : Task
        The distribution of the test prompts.
    k : ndarray of int, shape (n,)
        The numbers of in-context examples, sorted and distinct.
    prompts : int
        The number of prompts to average. With a `precision`, the most to use at any k.
    precision : float or None
        The relative standard error to reach at each k, if one was asked for.
    seed : int
        The seed of the prompts.
    diagnostics : bool
        Whether `risk` adds posterior weights, Psi and distances.
    bounds : bool
        Whether `risk` adds upper bounds and the limits at large k.
    recipes : mapping
        For "prior" and any "task.prior": the preset and the sizes that generated its centres.
    tolerance : float or None
        With a `precision`, an absolute error that is also enough.
    """

    prior: Prior
    task: Task
    k: np.ndarray
    prompts: int
    precision: float | None
    seed: int
    diagnostics: bool
    bounds: bool
    recipes: Mapping[str, Mapping[str, Any]]
    tolerance: float | None = None
    # The user's own settings, which later changes override. `dataclasses.replace` drops them.
    _given: ConfigLayer | None = field(default=None, init=False, repr=False)

    @property
    def target(self) -> int:
        """The index of the prior component to retrieve; 0 if each prompt draws its own task."""
        return self.task.target_in(self.prior)

    @property
    def is_isotropic(self) -> bool:
        """Whether every spread of the prior and the task is one number."""
        return self.prior.is_isotropic and self.task.is_isotropic

    def settings(self) -> dict[str, Any]:
        """Return the config as a nested dict that `load_config` resolves to an identical one."""
        task = as_settings(self.task)
        if self.task.prior:
            own = self.task.prior is self.prior
            task["prior"] = "own" if own else prior_settings(self.task.prior)
        tolerance = {"tolerance": self.tolerance} if self.tolerance else {}
        sampling = (
            {"precision": self.precision, **tolerance, "max_prompts": self.prompts}
            if self.precision
            else {"prompts": self.prompts}
        )
        return {
            "prior": prior_settings(self.prior),
            "task": task,
            "k": integer_set_setting(np.unique(self.k)),
            **sampling,
            "seed": self.seed,
            "diagnostics": self.diagnostics,
            "bounds": self.bounds,
        }


def prior_settings(prior: Prior) -> dict[str, Any]:
    """The prior as a config's section, in which a large preset is named and not written out."""
    settings, recipe = as_settings(prior), vars(prior).get("_recipe", {})
    generated = ["mu", "w", "w_covariance"] if "sparsity" in recipe else ["mu", "w"]
    if recipe and settings[generated[-1]].size > MAX_STORED_CENTRE_ENTRIES:
        if (prior.weights == 1 / prior.components).all():
            generated.append("weights")
        return {key: value for key, value in settings.items() if key not in generated} | recipe
    return settings


RiskConfigLike: TypeAlias = StackLike | RiskConfig
PriorLike: TypeAlias = Prior | RiskConfigLike


def flag_layer(
    preset: str | None = None, delta: float | str | None = None, **others: Any
) -> ConfigLayer:
    """The layer of a function's arguments or a command's flags."""
    return read_risk_layer(flag_document(FLAG_KEYS, preset=preset, delta=delta, **others))


def load_risk_stack(config: StackLike) -> Stack:
    """A risk config's file or mapping, or the name of a preset."""
    return load_stack(config, PRESETS, FLAG_KEYS["preset"])


def config_layer(config: RiskConfigLike) -> ConfigLayer:
    """A config's settings as a layer. For a resolved config, those that it was resolved from."""
    if not isinstance(config, RiskConfig):
        return read_risk_stack(load_risk_stack(config))
    if config._given is None:
        return _without_derived(config)
    # Keep the resolved number of prompts, or `evaluate` would apply its own default.
    count = {} if config.precision else {"prompts": config.prompts}
    return merge([risk_layer(count, Document({}, level=Level.PRESET)), config._given], RISK_RULES)


def _without_derived(config: RiskConfig) -> ConfigLayer:
    """Guess the user's own settings, by dropping those that the others already imply."""
    layer = read_risk_layer(Document(config.settings()))
    layer = layer.without(f"task.{key}" for key in config.task._filled_in)
    derived = ("target", "tau_x", "label_noise")
    defaults = resolve(layer.without(f"task.{key}" for key in derived)).task
    return layer.without(
        f"task.{key}" for key in derived if getattr(defaults, key) == getattr(config.task, key)
    )


def restore_config(resolved: Document, given: Document | None) -> RiskConfig:
    """A stored prior and task. They keep what the user gave, if that still means the same."""

    def model(config: RiskConfig) -> str:
        settings = config.settings()
        return to_json([settings["prior"], settings["task"]])

    config = replace(resolve(read_risk_layer(resolved)))
    with suppress(InputError):
        again = resolve(read_risk_layer(given)) if given else config
        if model(again) == model(config):
            return again
    return config


def load_config(config: RiskConfigLike = None, **flags: Any) -> RiskConfig:
    """Resolve a risk config, filling in its preset and every default.

    Parameters
    ----------
    config : RiskConfig, str, path or mapping, optional
        A risk config, its YAML or JSON file, or a preset's name. The default is the tetrahedron.
    **flags : dict
        Settings that replace the config's, named as the keyword arguments of `risk`: `preset`,
        `delta`, `k`, `prompts`, `precision`, `tolerance`, `max_prompts`, `seed`, `diagnostics` and
        `bounds`.

    Returns
    -------
    RiskConfig
        The prior, the task and the sampling settings.

    Examples
    --------
    >>> load_config(preset="basis", delta="1/4").prior.sigma_w
    0.5
    """
    return resolve(merge([config_layer(config), flag_layer(**flags)], RISK_RULES))


def load_prior(config: PriorLike = None, **flags: Any) -> Prior:
    """Resolve only the prior of a risk config, which then needs no task.

    Parameters
    ----------
    config : Prior, RiskConfig, str, path or mapping, optional
        A prior, a risk config, its file, or a preset's name. The default is the tetrahedron.
    **flags : dict
        `preset` and `delta`, as in `risk`. They replace the config's settings.

    Returns
    -------
    Prior
        The Gaussian mixture over tasks.
    """
    if isinstance(config, Prior | RiskConfig) and not flags:
        return config if isinstance(config, Prior) else config.prior
    layer = config_layer({"prior": config} if isinstance(config, Prior) else config)
    return _prior(*_with_preset(merge([layer, flag_layer(**flags)], RISK_RULES)))


def resolve(given: ConfigLayer) -> RiskConfig:
    """Fill in the defaults, the preset and every value that follows from others."""
    layer, recipe = _with_preset(given)
    prior = _prior(layer, recipe)
    values = layer.values
    if "prior.delta_w" in values and "prior.sigma_y" not in given.values and prior.sigma_y < 1e-5:
        problem = "is a ratio to the label noise, and this preset has none; give prior.sigma_w"
        raise layer.error("prior.delta_w", problem)
    recipes = {"prior": recipe}
    own = {key: value for key, value in layer.section("task.").items() if "." not in key}
    if "prior" in own:
        own["prior"] = prior
        if layer.section("task.prior."):
            own["prior"], recipes["task.prior"] = _task_prior(given, prior, recipe)
    elif missing := [key for key in ("task.mu", "task.w") if key not in values]:
        problem = "is missing; with your own centres, give task.mu and task.w, or task.prior: own"
        raise layer.error(missing[0], problem)
    with layer.errors_with_location("task."):
        task = Task(**own)._with_target(prior)
    if "max_prompts" in values and "precision" not in values:
        raise layer.error("max_prompts", "caps a precision, and none is given")
    if "tolerance" in values and "precision" not in values:
        raise layer.error("tolerance", "is an alternative to a precision, so give precision too")
    sizes = {key: value for key, value in values.items() if "." not in key}
    sizes.pop("predictors", None)
    max_prompts = sizes.pop("max_prompts", DEFAULTS["max_prompts"])
    sizes = {"precision": None, "prompts": max_prompts, **sizes}
    config = RiskConfig(prior, task, recipes=recipes, **sizes)
    object.__setattr__(config, "_given", given)
    return config


def _task_prior(
    given: ConfigLayer, prior: Prior, prior_recipe: Mapping[str, Any]
) -> tuple[Prior, dict[str, Any]]:
    """The prior that tasks are drawn from: the predictor's, overridden by `task.prior`."""
    inherited, own = (
        ConfigLayer({f"prior.{k}": v for k, v in given.section(section).items()})
        for section in ("prior.", "task.prior.")
    )
    below = {"prior.preset": DEFAULT_PRESET}
    if (preset := PRESETS.get(prior_recipe.get("preset", ""))) and preset.is_benchmark:
        below |= {key: value for key, value in preset.settings.items() if key.startswith("prior.")}
    inherited = merge([ConfigLayer(below), inherited], RISK_RULES).without(["prior.ridge_sigma_w"])
    if (new := PRESETS.get(own.values.get("prior.preset", ""))) and new.is_benchmark:
        # Its tasks are its own, but they are shown in the predictor's dimension and noise.
        kept = inherited.without(f"prior.{key}" for key in SPREAD_KEYS).values
        inherited = ConfigLayer({**kept, "prior.dim": prior.dim, "prior.sigma_y": prior.sigma_y})
    try:
        layer, recipe = _with_preset(merge([inherited, own], RISK_RULES))
        return _prior(layer, recipe), recipe
    except InputError as error:
        key, _, problem = str(error).partition(": ")
        raise (given.error(f"task.{key}", problem) if problem else error) from None


@lru_cache(maxsize=2)
def _geometry(preset: str, **sizes: int) -> Geometry:
    return PRESETS[preset].geometry(**sizes)


def _with_preset(given: ConfigLayer) -> tuple[ConfigLayer, dict[str, Any]]:
    """Merge the defaults, the preset and the given settings, in that order."""
    own = given.section("prior.")
    below = [_DEFAULT_LAYER]
    recipe = {}
    if "mu" not in own and "w" not in own:
        name = own.get("preset", DEFAULT_PRESET)
        preset = PRESETS[name]
        values = {**DEFAULTS, **preset.settings, **given.values}
        recipe = {"preset": name, **{key: values[f"prior.{key}"] for key in preset.sizes}}
        with given.errors_with_location("prior."):
            geometry = _geometry(**recipe)
        below.append(_preset_layer(name, geometry, given))
    elif "mu" not in own or "w" not in own:
        missing = "prior.w" if "mu" in own else "prior.mu"
        raise given.error(missing, "is missing; give both mu and w, or a preset")
    layer = merge([*below, given.without(["prior.preset"])], RISK_RULES)
    components, dim = layer.values["prior.mu"].shape
    for key, actual in zip(SIZE_KEYS, (dim, components, None, None), strict=True):
        if key not in recipe and own.get(key, actual) != actual:
            presets = ", ".join(name for name in PRESETS if key in PRESETS[name].sizes)
            owner = f"the {recipe['preset']} preset" if recipe else "mu and w"
            raise given.error(f"prior.{key}", f"contradicts {owner}; it is for: {presets}")
    return layer, recipe


def _preset_layer(name: str, geometry: Geometry, given: ConfigLayer) -> ConfigLayer:
    preset = PRESETS[name]
    values = {"prior.mu": geometry.mu, "prior.w": geometry.w, **preset.settings}
    if not preset.is_benchmark:
        values |= {"task.mu": geometry.task_mu, "task.w": geometry.task_w}
    elif "task.w" in given.values:
        values["task.mu"] = geometry.task_mu
    if geometry.w_covariance is not None:
        values["prior.w_covariance"] = geometry.w_covariance
        for key in ("prior.delta_w", "prior.sigma_w", "prior.w_covariance"):
            if key in given.values:
                raise given.error(
                    key, f"would replace the covariances that define the {name} preset"
                )
    return ConfigLayer(values)


def _prior(layer: ConfigLayer, recipe: Mapping[str, Any]) -> Prior:
    values = {k: v for k, v in layer.section("prior.").items() if k not in SIZE_KEYS}
    sigma_x = values.get("sigma_x") or abs(mean_variance(values["x_covariance"])) ** 0.5
    for part, scale in (("mu", sigma_x), ("w", values["sigma_y"])):
        if f"delta_{part}" in values:
            sigma = values[f"sigma_{part}"] = values.pop(f"delta_{part}") ** 0.5 * scale
            if sigma > MAX_SCALE:
                problem = f"makes sigma_{part} {sigma:g}; the limit is {MAX_SCALE:g}"
                raise layer.error(f"prior.delta_{part}", problem)
    with layer.errors_with_location("prior."):
        prior = Prior(**values)
    # The recipe is stored on the prior, so that a copy with other centres does not inherit it.
    vars(prior)["_recipe"] = recipe
    return prior
