"""Resolving levels of settings into the prior, the task and the sizes of one run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from engine.io.documents import ConfigLike, Document, load_document
from engine.model import MAX_SCALE, MismatchError, Prior, Task, as_settings
from engine.presets import PRESETS, Geometry
from engine.settings import Level, merged, read_level

DEFAULT_PRESET = "tetrahedron"
DEFAULTS = {
    "prior.delta_mu": 1 / 16,
    "prior.delta_w": 1 / 16,
    "prior.sigma_x": 1.0,
    "prior.sigma_y": 1.0,
    "k": np.arange(128),
    "prompts": 10**6,
    "seed": 0,
    "diagnostics": False,
}
_SIZE_KEYS = ("dim", "components", "seed")
_MOST_STORED_CENTRE_ENTRIES = 250_000  # A preset with more is stored by its name and sizes.


@dataclass(frozen=True, eq=False)
class RiskConfig:
    """A fully resolved risk config. `load_config` makes one."""

    prior: Prior
    task: Task
    k: np.ndarray
    prompts: int
    seed: int
    diagnostics: bool
    preset: Mapping[str, Any]  # The name and sizes that gave the centres, if a preset did.

    @property
    def target(self) -> int:
        return self.task.target_in(self.prior)

    def settings(self) -> dict[str, Any]:
        """The config as keys and values that resolve to this same config, bit for bit."""
        prior = as_settings(self.prior)
        if self.preset and self.prior.mu.size > _MOST_STORED_CENTRE_ENTRIES:
            del prior["mu"], prior["w"]
            prior.update(self.preset)
        return {
            "prior": prior,
            "task": as_settings(self.task),
            "k": k_text(self.k) if len(self.k) > 1 and _is_range(self.k) else self.k,
            "prompts": self.prompts,
            "seed": self.seed,
            "diagnostics": self.diagnostics,
        }


def _is_range(k: np.ndarray) -> bool:
    return bool(k[-1] - k[0] == len(k) - 1)


def k_text(k: np.ndarray) -> str:
    return f"{k[0]}..{k[-1]}" if _is_range(k) else str(k.tolist())


def flag_level(preset: str | None = None, delta: float | str | None = None, **keys: Any) -> Level:
    """The level of a function's arguments or a command's flags."""
    return read_level(Document({"prior": {"preset": preset, "delta": delta}, **keys}))


def config_level(config: ConfigLike | RiskConfig) -> Level:
    settings = config.settings() if isinstance(config, RiskConfig) else config
    return read_level(load_document(settings))


def load_config(config: ConfigLike | RiskConfig = None, **flags: Any) -> RiskConfig:
    """Resolve a config file or mapping. `flags` are the keyword arguments of `risk`.

    >>> load_config(preset="basis", delta="1/4").prior.sigma_w
    0.5
    """
    return resolve(merged([config_level(config), flag_level(**flags)]))


def resolve(given: Level) -> RiskConfig:
    level, preset = _with_preset(given)
    prior, values = _prior(level), level.values
    for key in ("task.mu", "task.w"):
        if key not in values:
            raise level.error(key, "is missing; a prior with its own centres has no default task")
    with _placed(level, "task."):
        task = Task(**_section(level, "task."))
        task = replace(task, target=task.target_in(prior))
    return RiskConfig(
        prior, task, values["k"], values["prompts"], values["seed"], values["diagnostics"], preset
    )


@contextmanager
def _placed(level: Level, prefix: str) -> Iterator[None]:
    try:
        yield
    except MismatchError as error:
        raise level.error(prefix + error.key, error.problem) from None


def _section(level: Level, prefix: str) -> dict[str, Any]:
    values = level.values
    return {key.removeprefix(prefix): values[key] for key in values if key.startswith(prefix)}


@lru_cache(maxsize=2)
def _geometry(preset: str, **sizes: int) -> Geometry:
    return PRESETS[preset].geometry(**sizes)


def _with_preset(given: Level) -> tuple[Level, dict[str, Any]]:
    """Put the defaults and the preset under the given settings."""
    own = _section(given, "prior.")
    below, recipe = [Level(DEFAULTS, {})], {}
    if "mu" not in own and "w" not in own:
        name = own.get("preset", DEFAULT_PRESET)
        preset = PRESETS[name]
        recipe = {"preset": name, **{key: own.get(key, size) for key, size in preset.sizes.items()}}
        with _placed(given, "prior."):
            geometry = _geometry(**recipe)
        centres = dict(zip(("prior.mu", "prior.w", "task.mu", "task.w"), geometry, strict=True))
        below.append(Level({**centres, **preset.settings}, {}))
    elif "mu" not in own or "w" not in own:
        missing = "prior.w" if "mu" in own else "prior.mu"
        raise given.error(missing, "is missing; give both mu and w, or a preset")
    rest = {key: value for key, value in given.values.items() if key != "prior.preset"}
    level = merged([*below, Level(rest, given.origins)])
    components, dim = level.values["prior.mu"].shape
    for key, actual in zip(_SIZE_KEYS, (dim, components, None), strict=True):
        if key not in recipe and own.get(key, actual) != actual:
            takers = ", ".join(name for name in PRESETS if key in PRESETS[name].sizes)
            owner = f"the {recipe['preset']} preset" if recipe else "mu and w"
            raise given.error(f"prior.{key}", f"contradicts {owner}; it is for: {takers}")
    return level, recipe


def _prior(level: Level) -> Prior:
    values = {k: v for k, v in _section(level, "prior.").items() if k not in _SIZE_KEYS}
    for part, scale in (("mu", "sigma_x"), ("w", "sigma_y")):
        if f"delta_{part}" in values:
            sigma = values[f"sigma_{part}"] = values.pop(f"delta_{part}") ** 0.5 * values[scale]
            if sigma > MAX_SCALE:
                problem = f"makes sigma_{part} {sigma:g}; the limit is {MAX_SCALE:g}"
                raise level.error(f"prior.delta_{part}", problem)
    with _placed(level, "prior."):
        return Prior(**values)
