"""The keys of a risk config, and how a later level of settings replaces an earlier one."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from engine import model
from engine.errors import InputError, quoted
from engine.io.documents import Document
from engine.io.schema import (
    Section,
    choice,
    flattened,
    integer,
    integer_set,
    number,
    read_by,
    read_seed,
    switch,
    validate,
)
from engine.presets import PRESETS

MAX_K = 10**12
MAX_PROMPTS = 10**12

read_k = integer_set(0, MAX_K)
read_prompts = integer(2, MAX_PROMPTS)

Ratio = Annotated[float | None, read_by(number(0, model.MAX_SCALE**2))]
Spread = Annotated[float | None, read_by(model.read_spread)]
Scale = Annotated[float | None, read_by(model.read_scale)]
Vector = Annotated[np.ndarray | None, read_by(model.read_vector)]
Centres = Annotated[np.ndarray | None, read_by(model.read_centres)]
Seed = Annotated[int | None, read_by(read_seed)]
Switch = Annotated[bool | None, read_by(switch)]


class PriorSettings(Section):
    preset: Annotated[str | None, read_by(choice("preset", PRESETS))] = None
    dim: Annotated[int | None, read_by(integer(1, model.MAX_DIM))] = None
    components: Annotated[int | None, read_by(integer(1, model.MAX_COMPONENTS))] = None
    seed: Seed = None
    mu: Centres = None
    w: Centres = None
    weights: Annotated[np.ndarray | None, read_by(model.read_weights)] = None
    delta: Ratio = None
    delta_mu: Ratio = None
    delta_w: Ratio = None
    sigma_mu: Spread = None
    sigma_w: Spread = None
    sigma_x: Scale = None
    sigma_y: Scale = None


def _as_section(value: Any) -> Any:
    return model.as_settings(value) if isinstance(value, model.Prior | model.Task) else value


def _own_or_section(value: Any) -> Any:
    if isinstance(value, str) and value.strip().lower() != "own":
        raise InputError(f"expected 'own', or a prior's keys under it, got {quoted(value)}")
    return {} if isinstance(value, str) else _as_section(value)


class TaskSettings(Section):
    mu: Vector = None
    w: Vector = None
    tau_x: Scale = None
    label_noise: Spread = None
    target: Annotated[int | None, read_by(model.read_component)] = None
    prior: Annotated[PriorSettings | None, BeforeValidator(_own_or_section)] = None
    labels: Annotated[str | None, read_by(model.read_labels)] = None
    label_bias: Annotated[float | None, read_by(model.read_offset)] = None
    query_shift: Annotated[float | np.ndarray | None, read_by(model.read_shift)] = None
    query_tau_x: Scale = None


class RiskSettings(Section):
    prior: Annotated[PriorSettings | None, BeforeValidator(_as_section)] = None
    task: Annotated[TaskSettings | None, BeforeValidator(_as_section)] = None
    k: Annotated[np.ndarray | None, read_by(read_k)] = None
    prompts: Annotated[int | None, read_by(read_prompts)] = None
    precision: Annotated[float | None, read_by(number(1e-9, 1))] = None
    max_prompts: Annotated[int | None, read_by(read_prompts)] = None
    seed: Seed = None
    diagnostics: Switch = None
    bounds: Switch = None


# Keys that spell the same setting: they conflict at one level and replace each other across two.
_PRIOR_RIVALS = [
    ("preset", "mu"),
    ("preset", "w"),
    ("delta", "delta_mu"),
    ("delta", "delta_w"),
    ("delta", "sigma_mu"),
    ("delta", "sigma_w"),
    ("delta_mu", "sigma_mu"),
    ("delta_w", "sigma_w"),
]
_PRIORS = ("prior.", "task.prior.")
_RIVALS = [
    *((prior + first, prior + second) for prior in _PRIORS for first, second in _PRIOR_RIVALS),
    *(("task.prior", f"task.{key}") for key in ("mu", "w", "target")),
    ("prompts", "precision"),
]


@dataclass(frozen=True)
class Level:
    """Checked settings by dotted key, and the document that each came from."""

    values: Mapping[str, Any]
    origins: Mapping[str, Document]

    def error(self, key: str, message: str) -> InputError:
        """An error placed at the key, or failing that in the first source that has a name."""
        named = (document for document in self.origins.values() if document.source)
        return (self.origins.get(key) or next(named, Document({}))).error(key, message)

    @contextmanager
    def placing(self, prefix: str) -> Iterator[None]:
        """Give a mismatch among a section's values its file and line."""
        try:
            yield
        except model.MismatchError as error:
            raise self.error(prefix + error.key, error.problem) from None

    def section(self, prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in self.values.items() if k.startswith(prefix)}


def read_level(document: Document) -> Level:
    """Check one source of settings. A `Prior` or a `Task` may stand for its section."""
    if "sweep" in document.data:
        raise document.error("sweep", "only 'iclbayes sweep' runs a grid; use that, or remove this")
    settings = validate(RiskSettings, document)
    draws_tasks = settings.task and settings.task.prior
    return checked_level(
        flattened(settings) | ({"task.prior": "own"} if draws_tasks else {}), document
    )


def checked_level(values: dict[str, Any], document: Document) -> Level:
    """Refuse two spellings of one setting, and split `delta` so that a half can be replaced."""
    if any(key.startswith("task.prior.") for key in values):
        values["task.prior"] = "own"  # Which those keys then change.
    for first, second in _RIVALS:
        if first in values and second in values:
            raise document.error(second, f"contradicts {first}; give only one of them")
    for prior in _PRIORS:
        if (delta := values.pop(prior + "delta", None)) is not None:
            values[prior + "delta_mu"] = values[prior + "delta_w"] = delta
    return Level(values, dict.fromkeys(values, document))


def merged(levels: Iterable[Level]) -> Level:
    """Lay each level over the ones before it."""
    values: dict[str, Any] = {}
    origins: dict[str, Document] = {}
    for level in levels:
        for prior in _PRIORS:
            old, new = values.get(prior + "preset"), level.values.get(prior + "preset")
            if new and (prior + "mu" in values or old not in (None, new)):
                # These described the centres being replaced.
                for key in {"weights", "dim", "components", "seed"} - PRESETS[new].sizes.keys():
                    values.pop(prior + key, None)
        if "prompts" in level.values:
            values.pop("max_prompts", None)
        for first, second in _RIVALS:
            if first in level.values:
                values.pop(second, None)
            elif second in level.values:
                values.pop(first, None)
        values.update(level.values)
        origins.update(level.origins)
    return Level(values, origins)


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys as the sections of a config."""
    tree: dict[str, Any] = {}
    for key in sorted(values, key=lambda key: key != "task.prior"):
        *sections, name = key.split(".")
        branch = tree
        for section in sections:
            if not isinstance(branch.get(section), dict):
                branch[section] = {}
            branch = branch[section]
        branch[name] = values[key]
    return tree
