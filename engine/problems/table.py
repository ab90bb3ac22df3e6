"""A table of built-in problems: which one a config describes, and how to load it."""

import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from engine.core.config.documents import Document, Level, to_json
from engine.core.config.schema import declared_keys
from engine.core.config.stack import ChangedConfig, Stack, load_stack, preset_named, stack_of
from engine.core.errors import MismatchError, unknown, warn
from engine.problems.built_in import BuiltInProblem
from engine.problems.own_code import CodeLike, OwnCode
from engine.problems.protocol import Problem, check_problem
from engine.problems.recorded import OWN_SECTION, RecordedProblem, own_section
from engine.problems.tests_section import split_tests
from engine.problems.training_presets import TRAINING_KEYS


class Identified(NamedTuple):
    built_in: BuiltInProblem
    config: Any  # A `Stack`, or else the object or the folder that was given.
    is_for_training: bool


class ProblemTable:
    """The first problem is the default. `code` holds what the user has supplied for one call."""

    def __init__(self, *problems: BuiltInProblem) -> None:
        self._problems = problems
        self.code = OwnCode()
        self.training_presets = {n: p for each in self for n, p in each.training_presets.items()}
        self.preset_names = [*(n for each in self for n in each.presets), *self.training_presets]
        self.sections = {key: text for each in self for key, text in each.sections.items()}

    def __iter__(self) -> Iterator[BuiltInProblem]:
        return iter(self._problems)

    def with_code(self, code: CodeLike) -> "ProblemTable":
        table = copy.copy(self)
        table.code = OwnCode(code)
        return table

    def built_in_of(self, problem: Problem) -> BuiltInProblem | None:
        """The problem's entry. A subclass has none, since no config could recreate it."""
        return next((each for each in self if type(problem) is each.problem_class), None)

    def nearest_to(self, problem: Problem) -> BuiltInProblem:
        """The entry whose training presets suit it: its own, or the first with its inputs."""
        own = self.built_in_of(problem)
        alike = (each for each in self if each.inputs in check_problem(problem).inputs)
        return own if own and own.training_presets else next(alike)

    def problem_of(self, stack: Stack, preset: str | None = None) -> Identified:
        """The one rule for a config's problem.

        It is the problem that has the config's preset. Without a preset, it is the last whose
        section the config has, or else the one that declares most of the config's keys.
        """
        if name := str(preset or stack.get("preset") or "").strip().lower():
            if (owner := self.owner_of(name)) is None:
                source = stack_of(Document({})) if preset else stack
                raise source.error("preset", unknown("preset", name, self.preset_names))
            return Identified(owner, stack, name in owner.training_presets)
        keys = stack.keys()
        best = max(self, key=lambda each: len(keys & declared_keys(each.schema).keys()))
        best = [best, *(each for each in self if not keys.isdisjoint(each.sections))][-1]
        only_for_training = {*TRAINING_KEYS, *self.sections} - best.schema.model_fields.keys()
        return Identified(best, stack, not keys.isdisjoint(only_for_training))

    def owner_of(self, preset: str | None) -> BuiltInProblem | None:
        owners = (each for each in self if preset in (*each.presets, *each.training_presets))
        return next(owners, None)

    def identify(self, config: Any, preset: str | None) -> Identified:
        """Read anything that describes one of our problems, and say which it is."""
        inner = config.config if isinstance(config, ChangedConfig) else config
        for candidate in self:
            if candidate.recognises(inner, self.preset_names):
                return Identified(candidate, config, False)
        name = preset_named(config, self.preset_names)
        owner = self.owner_of(name)
        key = owner.flag_keys["preset"] if owner and name in owner.presets else "preset"
        return self.problem_of(load_stack(config, self.preset_names, key), preset or name)

    def load(self, config: Any, preset: str | None = None) -> Problem:
        if hasattr(config, "training_batch") and preset is None:
            return check_problem(config)
        return self.load_identified(self.identify(config, preset), preset)

    def changed(self, built_in: BuiltInProblem, problem: Problem, changes: Stack) -> Any:
        return self._built(built_in.changed(problem, changes), changes)

    def load_identified(self, found: Identified, preset: str | None) -> Any:
        if isinstance(found.config, Stack):
            found = found._replace(config=split_tests(found.config)[0])
        if not found.is_for_training:
            is_a_stack = isinstance(found.config, Stack)
            config = found.config.without(["predictors"]) if is_a_stack else found.config
            return self._built(found.built_in.load(config, preset), config)
        known = ["preset", "seed", "predictors", *TRAINING_KEYS, *self.sections]
        for document in found.config:
            for key in (key for key in document.data if key not in known):
                raise document.error(key, unknown("key", key, known))
        return self.training_problem(found.config, preset)

    def training_problem(self, stack: Stack, preset: str | None = None) -> Problem:
        """The problem in a training config's sections, laid over those of its preset."""
        built_in = self.problem_of(stack, preset).built_in
        name = str(preset or stack.get("preset") or f"{built_in.name}-transformer").strip().lower()
        if stack.get(OWN_SECTION) is not None:  # It replaces the problem of any preset.
            built_in = next(each for each in self if OWN_SECTION in each.sections)
        for key in self.sections.keys() - built_in.sections.keys():
            if stack.get(key) is not None:
                preset_text = f"the preset {name}, which is for another problem"
                other = preset_text if built_in.training_presets else OWN_SECTION
                if built_in.training_presets and not (preset or stack.get("preset")):
                    other = f"the section {built_in.name}, which is for another problem"
                raise stack.error(key, f"contradicts {other}")
        _, settings = built_in.training_presets.get(name, ("", {}))
        base, sections = Document(settings, level=Level.PRESET), built_in.sections
        return self._built(built_in.from_sections(base.only(sections), stack.only(sections)), stack)

    def _built(self, problem: Any, stack: Stack) -> Any:
        """A config only names the user's own problem, and the code builds it."""
        if not isinstance(problem, RecordedProblem):
            return problem
        if "settings" in problem.section and not self.code.is_given:  # A run's stored config.
            problem.refuse()
        try:
            built = problem.built_by(self.code)
        except MismatchError as error:
            raise stack.error(f"{OWN_SECTION}.{error.key}", error.problem) from None
        if problem.section.get("code") not in (None, built.section.get("code")):
            warn(f"this config was stored with other code for {problem.name} than it now has")
        return built

    def sections_of(self, problem: Problem) -> dict[str, Any]:
        """The problem's part of a run's config, as JSON's own types."""
        if built_in := self.built_in_of(problem):
            return dict(json.loads(to_json(built_in.to_sections(problem))))
        return {OWN_SECTION: own_section(problem)}

    def given_sections(self, stack: Stack) -> Mapping[str, Any]:
        """What the user gave in a training config's sections, with arrays in place of files."""
        named = (each for each in self if not stack.keys().isdisjoint(each.sections))
        layers = (each.read_sections(stack.only(each.sections)) for each in named)
        return {key: value for layer in layers for key, value in layer.as_config().items()}
