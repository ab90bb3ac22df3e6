"""Resolving a preset, a file and flags into one training config. Nothing here imports torch."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field

from engine.core.config.documents import Document, Level, in_sections, leaves
from engine.core.config.layers import ConfigLayer, MergeRules, merge, overridden, read_layer
from engine.core.config.schema import checked, declared_keys, flattened, validate
from engine.core.config.stack import Stack, StackLike, load_stack, stack_of
from engine.core.config.value_types import Choice, Count
from engine.core.errors import InputError, unknown
from engine.core.io.paths import user_path
from engine.problems.batches import takes_vectors
from engine.problems.protocol import BuiltInProblem, Problem
from lightning_models.problems import (
    BUILT_IN,
    OWN_SECTION,
    PRESETS,
    SIZED_LIKE,
    RecordedProblem,
    built_in_of,
    can_draw_by_row,
    check_problem,
    problem_sections,
    with_own_prompts,
)
from lightning_models.settings import TrainSettings, check_heads

PresetName = Choice[Literal[*PRESETS]]  # type: ignore[valid-type]

# The keys of a training config that `TrainSettings` does not read.
_PROBLEM_KEYS: dict[str, Any] = {
    "preset": Field(description="The settings to start from"),
    **{key: Field(description=text) for each in BUILT_IN for key, text in each.sections.items()},
}
KEYS = _PROBLEM_KEYS | declared_keys(TrainSettings)
FLAG_KEYS = {
    "accelerator": "device.accelerator",
    "devices": "device.count",
    "threads": "device.threads",
}
# A stored config describes what the user passed from Python under these keys.
_OWN_KEYS = OWN_SECTION, "own_data"
_DEFAULTS = flattened(TrainSettings())
_MAY_CHANGE = ("device.", "tensorboard", "start_from.run", "start_from.step")
# Runs from before these keys existed lack them.
_AS_FIRST_RELEASED = (("training.target", "sampled"), ("data.draws", "by-batch"))
UNUSED_KEYS = {
    "lstm": ("network.heads", "network.positions", "device.compile"),
    "transformer": ("network.embedding",),
}


@dataclass(frozen=True, eq=False)
class TrainConfig:
    """A resolved training config."""

    problem: Problem
    run: TrainSettings
    own_data: str | None = None  # The signature of a user's callable, which draws the sequences.
    own_source: Problem | None = None  # The problem with that callable. A run cannot store it.

    def with_data(self, function: Callable[..., Any], stored: str | None = None) -> "TrainConfig":
        """`stored` is the signature of the run that this config may resume."""
        source, signature = with_own_prompts(self.problem, function, self.run.data, stored)
        return replace(self, own_data=signature, own_source=source)

    @property
    def source_of_batches(self) -> Problem:
        if self.own_data and not self.own_source:
            raise InputError(
                "this run trains on your own prompts; from Python, pass them again as data="
            )
        return self.own_source or self.problem

    @property
    def context(self) -> int | None:
        """The most tokens that the network takes."""
        if self.run.network.architecture == "lstm":
            return None
        length = self.run.data.length
        return 2 * length - 1 if takes_vectors(self.problem) else length - 1

    @property
    def ginc_folder(self) -> str | None:
        """Where the dataset's files are, if it was given as a folder."""
        return self.record().get("ginc_folder")

    def settings(self) -> dict[str, Any]:
        """Plain keys and values that resolve to this same config."""
        own_data = {"own_data": self.own_data} if self.own_data else {}
        return problem_sections(self.problem) | own_data | in_sections(flattened(self.run))

    def record(self) -> dict[str, Any]:
        """What a run keeps of its problem besides the settings."""
        built_in = built_in_of(self.problem)
        return dict(built_in.to_record(self.problem)) if built_in else {}

    def fingerprint(self) -> dict[str, Any]:
        """The settings that identify the run, by dotted key, with digests in place of arrays."""
        return {
            key: _digest(value) if isinstance(value, list) else value
            for key, value in leaves(self.settings())
            if not key.startswith(_MAY_CHANGE) and (key, value) not in _AS_FIRST_RELEASED
        }

    def first_difference(self, other: "TrainConfig") -> str | None:
        """The first key that differs between two configs, ignoring the device and the logger."""
        return first_difference(self.fingerprint(), other.fingerprint())

    def on_device(self, **device: Any) -> "TrainConfig":
        """The config with the device settings that are not None replaced."""
        return replace(self, run=overridden(self.run, {"device": device}))


def first_difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    return next((key for key in {**one, **other} if one.get(key) != other.get(key)), None)


def _digest(values: list[Any]) -> str:
    return "sha256:" + hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def _outdated(earlier: ConfigLayer, later: ConfigLayer) -> Iterator[str]:
    # A preset's sizes were chosen for its own architecture.
    old = earlier.values.get("network.architecture", "transformer")
    if later.values.get("network.architecture", old) != old:
        sizes = (key for key in earlier.values if key.startswith("network."))
        yield from filter(earlier.is_from_preset, sizes)
    if "curriculum" in later.values:  # It is switched off.
        yield from (key for key in earlier.values if key.startswith("curriculum."))
    if "curriculum" in earlier.values and later.section("curriculum."):
        yield "curriculum"


_RULES = MergeRules([("training.steps", "training.epochs")], _outdated)


def _run_layer(document: Document) -> ConfigLayer:
    """Check the keys of one document that are not the problem's."""
    own = document.without([*_PROBLEM_KEYS, *_OWN_KEYS])
    values = dict(read_layer(TrainSettings, own, _RULES, _PROBLEM_KEYS).values)
    if preset := document.data.get("preset"):
        values["preset"] = str(preset).strip().lower()
        if values["preset"] not in PRESETS:
            raise document.error("preset", unknown("preset", preset, PRESETS))
    if start := values.get("start_from.run"):
        values["start_from.run"] = os.path.abspath(document.folder / user_path(start))
    # A switch or a path in place of a section replaces the whole section.
    whole = [
        name
        for name in ("curriculum", "start_from")
        if not isinstance(document.data.get(name), Mapping | None)
    ]
    if "curriculum" in whole and "curriculum.every" not in values:
        values["curriculum"] = False
    return ConfigLayer(values, dict.fromkeys(values, document), tuple(whole))


def _given_run(stack: Stack) -> ConfigLayer:
    return merge(map(_run_layer, stack), _RULES)


def _run_settings(layer: ConfigLayer) -> TrainSettings:
    run = validate(TrainSettings, Document(layer.without(["preset"]).values))
    if run.network.architecture == "transformer":
        with layer.errors_with_location("network."):
            check_heads(run.network.width, run.network.heads, run.network.positions)
    if run.start_from and not run.start_from.run:
        raise layer.error("start_from.run", "is missing; name the run to start from")
    return run


def _named_in(keys: Collection[str]) -> BuiltInProblem:
    """The problem whose sections are among a config's keys, or else the default."""
    named = (each for each in BUILT_IN[::-1] if not each.sections.keys().isdisjoint(keys))
    return next(named, BUILT_IN[0])


def _is_complete(given: ConfigLayer) -> bool:
    """Whether a config writes out every setting, as a stored one does."""
    has_length = "training.steps" in given.values or "training.epochs" in given.values
    return has_length and "preset" not in given.values and given.values.keys() >= _DEFAULTS.keys()


def _preset_name(stack: Stack, given: ConfigLayer, problem: Problem | None) -> str:
    """The preset that is named, or else the CPU preset for the problem and the architecture."""
    if problem is None:
        built_in = _named_in(stack.keys())
    else:
        built_in = built_in_of(problem) or SIZED_LIKE[next(iter(check_problem(problem).inputs))]
    architecture = given.values.get("network.architecture", "transformer")
    return str(given.values.get("preset", f"{built_in.name}-{architecture}"))


def load_train_config(
    config: StackLike = None, preset: str | None = None, problem: Problem | None = None
) -> TrainConfig:
    """Without a preset, a config starts from the CPU preset of its problem and architecture.

    A `problem` replaces the preset's, and then the config may not name one.
    """
    stack = load_stack(config, PRESETS).with_flags({}, preset=preset)
    given = _given_run(stack)
    if problem is None and (own := stack.get(OWN_SECTION)) is not None:
        problem = _recorded_problem(own, stack)
    name = _preset_name(stack, given, problem)
    built_in = _named_in(PRESETS[name][1])
    # A stored config leaves out the keys that were empty, and a preset must not fill them in.
    is_complete = _is_complete(given)
    base = Document({} if is_complete else PRESETS[name][1], level=Level.PRESET)

    run = _run_settings(merge([_run_layer(base), given], _RULES))
    for key in UNUSED_KEYS[run.network.architecture]:
        if given.values.get(key) and not (is_complete and given.values[key] == _DEFAULTS.get(key)):
            raise given.error(key, f"does not apply to the architecture {run.network.architecture}")

    allowed = {"preset", *(built_in.sections if problem is None else ())}
    for key in _PROBLEM_KEYS:
        if key not in allowed and stack.get(key) is not None:
            other = f"the preset {name}, which is for another problem"
            raise stack.error(key, f"contradicts {'the given problem' if problem else other}")
    if problem is None:
        sections = built_in.sections
        problem = built_in.from_sections(base.only(sections), stack.only(sections))
    _check_applies(given, run, problem)
    return TrainConfig(problem, run, stack.get("own_data"))


def _check_applies(given: ConfigLayer, run: TrainSettings, problem: Problem) -> None:
    if run.training.epochs and not hasattr(problem, "training_documents"):
        reason = "is for GINC and other problems with fixed documents; give training.steps"
        raise given.error("training.epochs", reason)
    is_changed = given.level_of("data.draws") > Level.FILE or not _is_complete(given)
    if run.data.draws == "by-batch" and is_changed and not can_draw_by_row(problem):
        reason = "is for regression, since other problems draw their rows in one way; remove it"
        raise given.error("data.draws", reason)


def _recorded_problem(section: Any, stack: Stack) -> Problem:
    if not isinstance(section, Mapping) or section.keys() != {"name", "inputs", "settings"}:
        raise stack.error(OWN_SECTION, "is written by a run; pass your problem from Python")
    inputs = {key: checked("problem.inputs", Count, n) for key, n in section["inputs"].items()}
    return check_problem(RecordedProblem(section["name"], inputs, section["settings"]))


def changed_train_config(
    stored: TrainConfig, changes: Stack, problem: Problem | None
) -> TrainConfig:
    """A run's config under `--set` and flags. It keeps the run's problem if that is unchanged."""
    settings = stored.settings()
    if changes.keys().isdisjoint(_PROBLEM_KEYS):
        problem = stored.problem if problem is None else problem
        settings = {k: v for k, v in settings.items() if k not in (*_PROBLEM_KEYS, OWN_SECTION)}
    changed = load_train_config(stack_of(Document(settings), *changes), problem=problem)
    if problem is None and not changed.first_difference(stored):
        return replace(changed, problem=stored.problem)
    return changed


def given_train_settings(stack: Stack) -> dict[str, Any]:
    """All that the user gave as one config, with arrays in place of their files."""
    settings = _given_run(stack).as_config()
    for built_in in BUILT_IN:
        if not built_in.sections.keys().isdisjoint(stack.keys()):
            settings |= built_in.read_sections(stack.only(built_in.sections)).as_config()
    return settings


def restore_train_config(record: Mapping[str, Any], source: str) -> TrainConfig:
    """A run's stored config. It takes nothing from a preset, which may have changed since."""
    settings = dict(record["config"])
    own = settings.pop(OWN_SECTION, None)  # Its settings are the user's, and may have dotted keys.
    document = Document(settings, source)
    run = _run_settings(_run_layer(document))
    if own is not None:
        return TrainConfig(_recorded_problem(own, stack_of(document)), run)
    built_in = _named_in(document.data)
    problem = built_in.from_record(document.only(built_in.sections), record)
    return TrainConfig(problem, run, document.data.get("own_data"))
