"""Resolving a preset, a file and flags into one training config. Nothing here imports torch."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from engine.core.config.documents import Document, Level, in_sections, leaves
from engine.core.config.layers import ConfigLayer, MergeRules, merge, overridden, read_layer
from engine.core.config.schema import flattened, validate
from engine.core.config.stack import Stack, StackLike, load_stack, stack_of
from engine.core.errors import InputError, unknown
from engine.core.io.paths import user_path
from engine.problems.inputs import inputs_of
from engine.problems.protocol import Problem, can_draw_by_row
from engine.problems.recorded import OWN_SECTION, recorded_problem
from engine.problems.table import ProblemTable
from lightning_models.networks.architectures import ARCHITECTURES, Architecture
from lightning_models.training.settings import TrainSettings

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


@dataclass(frozen=True, eq=False)
class TrainConfig:
    """A resolved training config."""

    problems: ProblemTable  # It describes the problem, and opens any run that this one starts from.
    problem: Problem
    run: TrainSettings
    own_data: str | None = None  # The signature of a user's callable, which draws the sequences.
    own_source: Problem | None = None  # The problem with that callable. A run cannot store it.

    def with_data(self, function: Callable[..., Any], stored: str | None = None) -> "TrainConfig":
        """`stored` is the signature of the run that this config may resume."""
        built_in = self.problems.built_in_of(self.problem)
        if not (built_in and built_in.with_own_data):
            raise InputError("data: is for regression; another problem draws its own sequences")
        sizes = dict(self.run.data)
        source, signature = built_in.with_own_data(self.problem, function, sizes, stored)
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
        if not self.architecture.has_context:
            return None
        return inputs_of(self.problem).context_for(self.run.data.length)

    @property
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.run.network.architecture]

    @property
    def ginc_folder(self) -> str | None:
        """Where the dataset's files are, if it was given as a folder."""
        return self.record().get("ginc_folder")

    def settings(self) -> dict[str, Any]:
        """Plain keys and values that resolve to this same config."""
        own_data = {"own_data": self.own_data} if self.own_data else {}
        return self.problems.sections_of(self.problem) | own_data | in_sections(flattened(self.run))

    def record(self) -> dict[str, Any]:
        """What a run keeps of its problem besides the settings."""
        built_in = self.problems.built_in_of(self.problem)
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
    old = ARCHITECTURES[earlier.values.get("network.architecture", "transformer")]
    new = ARCHITECTURES.get(later.values.get("network.architecture", ""), old)
    # A preset's sizes were chosen for its own architecture, and suit only those that are like it.
    sizes = [key for key in earlier.values if key.startswith("network.")]
    unsuited = sizes if new.sized_like != old.sized_like else new.unused_keys
    yield from filter(earlier.is_from_preset, unsuited)
    if "curriculum" in later.values:  # It is switched off.
        yield from (key for key in earlier.values if key.startswith("curriculum."))
    if "curriculum" in earlier.values and later.section("curriculum."):
        yield "curriculum"


_RULES = MergeRules([("training.steps", "training.epochs")], _outdated)


def _run_layer(problems: ProblemTable, document: Document) -> ConfigLayer:
    """Check the keys of one document that are not the problem's."""
    others = ["preset", *problems.sections]
    values = dict(
        read_layer(TrainSettings, document.without([*others, *_OWN_KEYS]), _RULES, others).values
    )
    if preset := document.data.get("preset"):
        values["preset"] = str(preset).strip().lower()
        if values["preset"] not in problems.training_presets:
            raise document.error("preset", unknown("preset", preset, problems.training_presets))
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


def _given_run(problems: ProblemTable, stack: Stack) -> ConfigLayer:
    return merge((_run_layer(problems, document) for document in stack), _RULES)


def _run_settings(layer: ConfigLayer) -> TrainSettings:
    run = validate(TrainSettings, Document(layer.without(["preset"]).values))
    with layer.errors_with_location("network."):
        ARCHITECTURES[run.network.architecture].check(dict(run.network))
    if run.start_from and not run.start_from.run:
        raise layer.error("start_from.run", "is missing; name the run to start from")
    return run


def _is_complete(given: ConfigLayer) -> bool:
    """Whether a config writes out every setting, as a stored one does."""
    has_length = "training.steps" in given.values or "training.epochs" in given.values
    return has_length and "preset" not in given.values and given.values.keys() >= _DEFAULTS.keys()


def load_train_config(
    problems: ProblemTable,
    config: StackLike = None,
    preset: str | None = None,
    problem: Problem | None = None,
) -> TrainConfig:
    """Without a preset, a config starts from the CPU preset of its problem and architecture.

    A `problem` replaces the preset's, and then the config may not name one.
    """
    stack = load_stack(config, problems.training_presets).with_flags({}, preset=preset)
    given = _given_run(problems, stack)
    if problem is None:
        problem = problems.training_problem(stack)
    elif named := [key for key in problems.sections if stack.get(key) is not None]:
        raise stack.error(named[0], "contradicts the given problem")

    like = ARCHITECTURES[given.values.get("network.architecture", "transformer")].sized_like
    name = given.values.get("preset", f"{problems.nearest_to(problem).name}-{like}")
    # A stored config leaves out the keys that were empty, and a preset must not fill them in.
    is_complete = _is_complete(given)
    base = Document({} if is_complete else problems.training_presets[name][1], level=Level.PRESET)
    run = _run_settings(merge([_run_layer(problems, base), given], _RULES))
    for key in ARCHITECTURES[run.network.architecture].unused_keys:
        if given.values.get(key) and not (is_complete and given.values[key] == _DEFAULTS.get(key)):
            raise given.error(key, f"does not apply to the architecture {run.network.architecture}")
    _check_applies(given, run, problem)
    return TrainConfig(problems, problem, run, stack.get("own_data"))


def _check_applies(given: ConfigLayer, run: TrainSettings, problem: Problem) -> None:
    if run.training.epochs and not hasattr(problem, "training_documents"):
        reason = "is for GINC and other problems with fixed documents; give training.steps"
        raise given.error("training.epochs", reason)
    is_changed = given.level_of("data.draws") > Level.FILE or not _is_complete(given)
    if run.data.draws == "by-batch" and is_changed and not can_draw_by_row(problem):
        reason = "is for regression, since other problems draw their rows in one way; remove it"
        raise given.error("data.draws", reason)


def changed_train_config(
    stored: TrainConfig, changes: Stack, problem: Problem | None
) -> TrainConfig:
    """A run's config under `--set` and flags. It keeps the run's problem if that is unchanged."""
    settings, problems = stored.settings(), stored.problems
    if changes.keys().isdisjoint(problems.sections):
        problem = stored.problem if problem is None else problem
        settings = {k: v for k, v in settings.items() if k not in (*problems.sections, OWN_SECTION)}
    changed = load_train_config(problems, stack_of(Document(settings), *changes), problem=problem)
    if problem is None and not changed.first_difference(stored):
        return replace(changed, problem=stored.problem)
    return changed


def given_train_settings(problems: ProblemTable, stack: Stack) -> dict[str, Any]:
    """All that the user gave as one config, with arrays in place of their files."""
    return {**_given_run(problems, stack).as_config(), **problems.given_sections(stack)}


def restore_train_config(
    problems: ProblemTable, record: Mapping[str, Any], source: str
) -> TrainConfig:
    """A run's stored config. It takes nothing from a preset, which may have changed since."""
    settings = dict(record["config"])
    own = settings.pop(OWN_SECTION, None)  # Its settings are the user's, and may have dotted keys.
    document = Document(settings, source)
    run = _run_settings(_run_layer(problems, document))
    if own is not None:
        return TrainConfig(problems, recorded_problem(own), run)
    built_in = problems.problem_of(stack_of(document)).built_in
    problem = built_in.from_record(document.only(built_in.sections), record)
    return TrainConfig(problems, problem, run, document.data.get("own_data"))
