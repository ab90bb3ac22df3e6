"""Resolving a preset, a file and flags into one training config. Nothing here imports torch."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from engine.core.config.documents import Document, Level
from engine.core.config.layers import ConfigLayer, MergeRules, merge, read_layer
from engine.core.config.schema import flattened, validate
from engine.core.config.stack import Stack, StackLike, load_stack, stack_of
from engine.core.errors import InputError, unknown
from engine.core.io.paths import user_path
from engine.problems.inputs import takes_vectors
from engine.problems.protocol import Problem, can_draw_by_row
from engine.problems.recorded import OWN_SECTION, RecordedProblem
from engine.problems.table import ProblemTable
from lightning_models.networks.architectures import ARCHITECTURES, Architecture, find_architecture
from lightning_models.networks.outputs import NOISELESS_SPREAD, OUTPUTS, POINT
from lightning_models.training.config import TrainConfig
from lightning_models.training.settings import TrainSettings

FLAG_KEYS = {
    "accelerator": "device.accelerator",
    "devices": "device.count",
    "threads": "device.threads",
}
_DEFAULTS = flattened(TrainSettings())
_ARCHITECTURE = "network.architecture"
_OPTIONS = "network.options."


def _outdated(earlier: ConfigLayer, later: ConfigLayer) -> Iterator[str]:
    if "curriculum" in later.values:  # It is switched off.
        yield from (key for key in earlier.values if key.startswith("curriculum."))
    if "curriculum" in earlier.values and later.section("curriculum."):
        yield "curriculum"


_RULES = MergeRules([("training.steps", "training.epochs")], _outdated)


def _run_layer(problems: ProblemTable, document: Document) -> ConfigLayer:
    """Check the keys of one document that are not the problem's."""
    others = ["preset", *problems.sections]
    values = dict(
        read_layer(TrainSettings, document.without([*others, "own_data"]), _RULES, others).values
    )
    if preset := document.data.get("preset"):
        values["preset"] = str(preset).strip().lower()
        if values["preset"] not in problems.training_presets:
            raise document.error("preset", _not_for_training(problems, values["preset"]))
    if _ARCHITECTURE in values:
        _check_not_hidden(problems, document, values[_ARCHITECTURE])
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


def _not_for_training(problems: ProblemTable, preset: str) -> str:
    if (owner := problems.owner_of(preset)) is None:
        return unknown("preset", preset, problems.training_presets)
    key = owner.name if owner.flag_keys["preset"] == "preset" else owner.flag_keys["preset"]
    remedy = f"set {key}: {preset}" if len(owner.presets) > 1 else f"use {owner.name}-transformer"
    return f"{preset} names a problem, and not a training preset; to train on it, {remedy}"


def _check_not_hidden(problems: ProblemTable, document: Document, name: str) -> None:
    written = str(document.data["network"]["architecture"]).strip()
    if name in ARCHITECTURES and problems.code.defines(written):
        problem = f"names both our {name} and the {written} in your code; rename yours"
        raise document.error(_ARCHITECTURE, problem)


def _given_run(problems: ProblemTable, stack: Stack) -> ConfigLayer:
    return merge((_run_layer(problems, document) for document in stack), _RULES)


def _run_settings(layer: ConfigLayer) -> TrainSettings:
    run = validate(TrainSettings, Document(layer.without(["preset"]).values))
    if ours := ARCHITECTURES.get(run.network.architecture):
        with layer.errors_with_location("network."):
            ours.check(dict(run.network))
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
    else:
        _check_names_no_problem(problems, stack)

    named = _preset_layer(problems, given.values.get("preset"))
    name = given.values.get(_ARCHITECTURE, named.values.get(_ARCHITECTURE, "transformer"))
    with given.errors_with_location("network."):
        architecture = find_architecture(problems.code, name, given.section(_OPTIONS))
    given, left_out = _without_unused(given, name, architecture)
    with given.errors_with_location("network."):
        options = architecture.resolved_options(given.section(_OPTIONS))
    derived = {_OPTIONS + key: value for key, value in options.items()}
    derived |= {_ARCHITECTURE: name, "network.code": architecture.code}

    default = f"{problems.nearest_to(problem).name}-{architecture.sized_like}"
    # A stored config leaves out the keys that were empty, and a preset must not fill them in.
    preset = None if _is_complete(given) else given.values.get("preset", default)
    base = _suited_to(architecture, _preset_layer(problems, preset))
    merged, unused = _with_output_size(merge([base, given, ConfigLayer(derived)], _RULES))
    run, left_out = _run_settings(merged), left_out | unused
    _check_applies(given, run, problem)
    return TrainConfig(problems, problem, run, stack.get("own_data"), left_out=left_out)


def _check_names_no_problem(problems: ProblemTable, stack: Stack) -> None:
    """A stored config may describe the problem that is passed."""
    for key in problems.sections:
        section = stack.get(key)
        is_stored = key == OWN_SECTION and isinstance(section, Mapping) and "settings" in section
        if section is not None and not is_stored:
            raise stack.error(key, "contradicts the given problem")


def _preset_layer(problems: ProblemTable, name: str | None) -> ConfigLayer:
    settings = problems.training_presets[name][1] if name else {}
    return _run_layer(problems.with_code(None), Document(settings, level=Level.PRESET))


def _suited_to(architecture: Architecture, preset: ConfigLayer) -> ConfigLayer:
    """A preset's sizes were chosen for its own architecture, and suit only those like it."""
    own = ARCHITECTURES[preset.values.get(_ARCHITECTURE, "transformer")]
    if own.sized_like == architecture.sized_like:
        return preset.without(architecture.unused_keys)
    return preset.without(key for key in preset.values if key.startswith("network."))


def _without_unused(
    given: ConfigLayer, name: str, architecture: Architecture
) -> tuple[ConfigLayer, dict[str, str]]:
    """Refuse keys that the architecture does not take, unless a sweep has others that may."""
    is_stored = _is_complete(given)
    hint = ", or is also set by its options" if given.section(_OPTIONS) else ""
    unused = {
        key: f"does not apply to the architecture {name}{hint}"
        for key in architecture.unused_keys
        if given.values.get(key) and not (is_stored and given.values[key] == _DEFAULTS.get(key))
    }
    for option, problem in architecture.unknown_options(given.section(_OPTIONS)).items():
        unused[_OPTIONS + option] = problem
    refusals = {key: str(given.error(key, problem)) for key, problem in unused.items()}
    if refusals and given.level_of(_ARCHITECTURE) != Level.SWEEP:
        raise InputError(next(iter(refusals.values())))
    return given.without(refusals), refusals


def _with_output_size(merged: ConfigLayer) -> tuple[ConfigLayer, dict[str, str]]:
    """Fill in the output's size. Another's is refused, unless a sweep has other outputs."""
    name = merged.values.get("network.output", POINT)
    sizes = {f"network.{each.size_key}": each for each in OUTPUTS.values() if each.size_key}
    own = {key: each.usual_size for key, each in sizes.items() if each is OUTPUTS[name]}
    unused = sizes.keys() & merged.values.keys() - own.keys()
    refusals = {
        key: str(merged.error(key, f"does not apply to the output {name}"))
        for key in sorted(unused)
        if not merged.is_from_preset(key)
    }
    if refusals and merged.level_of("network.output") != Level.SWEEP:
        raise InputError(next(iter(refusals.values())))
    return merge([ConfigLayer(own), merged.without(unused)]), refusals


def _check_applies(given: ConfigLayer, run: TrainSettings, problem: Problem) -> None:
    if run.training.epochs and not hasattr(problem, "training_documents"):
        reason = "is for GINC and other problems with fixed documents; give training.steps"
        raise given.error("training.epochs", reason)
    if run.network.tokens == "paired" and not takes_vectors(problem):
        raise given.error("network.tokens", "is for vectors, and this problem has tokens")
    if run.network.output not in (None, POINT):
        if not takes_vectors(problem):
            raise given.error("network.output", "is for vectors, and this problem has tokens")
        if run.training.target == "noiseless":
            raise given.error("training.target", NOISELESS_SPREAD)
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
        if isinstance(stored.problem, RecordedProblem):
            problem = stored.problem.restored(problems.code, problem)
        problem = stored.problem if problem is None else problem
        settings = {k: v for k, v in settings.items() if k not in problems.sections}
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
    if OWN_SECTION in settings:  # Its own settings are the user's, and may have any keys.
        settings[OWN_SECTION] = {"name": settings[OWN_SECTION]["name"]}
    document = Document(settings, source)
    run = _run_settings(_run_layer(problems.with_code(None), document))
    built_in = problems.problem_of(stack_of(document)).built_in
    problem = built_in.from_record(document.only(built_in.sections), record)
    return TrainConfig(problems, problem, run, document.data.get("own_data"))
