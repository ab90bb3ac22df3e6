"""The test distributions that `tests` names, each resolved into a problem that gives prompts."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from engine.core.config.documents import Document, leaves, read_document
from engine.core.config.stack import Stack, preset_named, stack_of, without_key
from engine.core.errors import InputError, quoted, unknown, warn
from engine.core.io.paths import is_folder, user_path
from engine.problems.built_in import BuiltInProblem
from engine.problems.own_code import Supplied
from engine.problems.protocol import Problem
from engine.problems.recorded import OWN_SECTION, NamedProblem, name_of
from engine.problems.table import ProblemTable
from engine.problems.tests_section import TESTS, split_tests

_SIZES = (
    "k",
    "length",
    "prompts",
    "prompts.count",
    "seed",
    "precision",
    "tolerance",
    "max_prompts",
)
_NOT_ABOUT_PROMPTS = (
    *_SIZES,
    "ginc.seed",
    "ginc.prompts.count",
    "predictors",
    "diagnostics",
    "bounds",
)
_SHARED = "is the same for every test, so it belongs outside them"


class NamedTests(NamedTuple):
    problems: Mapping[str, Problem]
    sections: Mapping[str, Mapping[str, Any]]  # Each one's resolved config.
    are_changes: bool  # Whether all are changes to the config, which can then store them.

    @property
    def identity(self) -> list[Any]:
        """What a result depends on."""
        return [[name, self.sections[name], _code_of(each)] for name, each in self.problems.items()]


def _code_of(problem: Any) -> str:
    if isinstance(problem, NamedProblem):
        return problem.supplied.digest
    return Supplied.of(type(problem)).digest


def given_tests(argument: Any, in_config: Stack | None = None) -> Stack | None:
    """The argument `tests`, which is a mapping or a file, or else those of the config."""
    if argument is None:
        return in_config
    if isinstance(argument, Mapping):
        return stack_of(Document({TESTS: argument}))
    if not isinstance(argument, str | os.PathLike):
        raise InputError(f"tests: expected names and tests, or their file; got {quoted(argument)}")
    others, tests = split_tests(stack_of(read_document(argument)))
    if tests is None:
        raise InputError(f"{argument}: has no 'tests' section")
    if others.file.data:
        unused = ", ".join(others.file.data)
        warn(f"{argument}: only its tests are read, and not {unused}")
    return tests


def resolve_tests(problems: ProblemTable, problem: Problem, given: Stack) -> NamedTests:
    found, are_changes = {}, True
    for name, (document, value) in _by_name(given).items():
        try:
            test, is_a_change = _resolved(problems, problem, document, value)
            if dict(test.inputs) != dict(problem.inputs):
                inputs = f"{dict(test.inputs)}, and the problem has {dict(problem.inputs)}"
                raise InputError(f"has the inputs {inputs}")
        except InputError as error:
            raise InputError(f"the test {quoted(name)}: {error}") from None
        found[name], are_changes = test, are_changes and is_a_change
    sections = {name: _without_sizes(problems.sections_of(test)) for name, test in found.items()}
    return NamedTests(found, sections, are_changes)


def _without_sizes(sections: dict[str, Any]) -> dict[str, Any]:
    for key in _NOT_ABOUT_PROMPTS:
        sections = without_key(sections, key) or sections
    return sections


def _by_name(given: Stack) -> dict[str, tuple[Document, Any]]:
    """Each test's source, and its layers of settings, or else whatever names its problem."""
    found: dict[str, tuple[Document, Any]] = {}
    for document in given:
        tests = document.data[TESTS]
        if not isinstance(tests, Mapping) or not tests:
            example = "{new: {task: {prior: {preset: gaussian}}}}"
            raise document.error(TESTS, f"expected names and tests, such as {example}")
        for name, value in tests.items():
            if not isinstance(name, str) or not name.strip():
                raise document.error(TESTS, f"expected text for a name, got {quoted(name)}")
            if isinstance(value, Mapping | None):
                earlier = found.get(name, (None, None))[1]
                layer = document.section(f"{TESTS}.{name}", value or {})
                if earlier is not None and not isinstance(earlier, Stack):
                    raise document.error(f"{TESTS}.{name}", "names a problem, so it has no keys")
                value = earlier.then(layer) if earlier else stack_of(layer)
            found[str(name)] = document, value
    return found


def _resolved(
    problems: ProblemTable, problem: Problem, source: Document, test: Any
) -> tuple[Problem, bool]:
    """The test's problem, and whether it was given as a change to the config."""
    if isinstance(test, str | os.PathLike) and not preset_named(test, problems.preset_names):
        path = source.folder / user_path(test)
        if not path.exists():
            raise InputError(
                f"no such file, and an {unknown('preset', test, problems.preset_names)}"
            )
        test = path if is_folder(path) else _file_without_sizes(read_document(path))
    if not isinstance(test, Stack):
        return problems.load(test), False
    for document in test:
        for key in (key for key, _ in leaves(document.data) if key in _NOT_ABOUT_PROMPTS):
            raise document.error(key, _SHARED)
    if not test.keys():
        return problem, True
    built_in = problems.built_in_of(problem)
    if _is_another_problem(problems, built_in, problem, test):
        return problems.load(test), False
    if built_in is None:
        raise InputError(f"a {name_of(problem)} has no config to change; give another instance")
    return problems.changed(built_in, problem, test), True


def _file_without_sizes(file: Document) -> Stack:
    """A file may be a whole evaluation's config."""
    unused = [key for key, _ in leaves(file.data) if key in _NOT_ABOUT_PROMPTS]
    if unused:
        warn(f"{file.source}: as a test, it leaves out {', '.join(unused)}")
    kept = {key: value for key, value in leaves(file.data) if key not in unused}
    return stack_of(replace(file, data=kept))


def _is_another_problem(
    problems: ProblemTable, built_in: BuiltInProblem | None, problem: Problem, test: Stack
) -> bool:
    own = {*built_in.sections, *built_in.schema.model_fields} if built_in else set()
    if test.keys() & (problems.sections.keys() - own):
        return True
    if (preset := test.get("preset")) and (built_in is None or preset not in built_in.presets):
        return True
    section = test.get(OWN_SECTION)
    name = section.get("name") if isinstance(section, Mapping) else None
    return name is not None and name != name_of(problem)
