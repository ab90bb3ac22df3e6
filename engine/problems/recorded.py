"""A user's own problem as a config or a run names it. Neither ever holds its code."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from engine.core.config.documents import to_json
from engine.core.config.options import resolved_options
from engine.core.errors import InputError, MismatchError
from engine.core.io.arrays import to_numpy
from engine.problems.own_code import HOW_TO_SUPPLY, OwnCode, Supplied, check_unchanged
from engine.problems.protocol import Problem, check_problem

OWN_SECTION = "problem"


@dataclass(frozen=True, eq=False)
class RecordedProblem:
    """A problem's section, before its code has built it. A run's is enough to load the network.

    The section has a `name`, and `options` unless the problem was passed as an object. A run adds
    `inputs` and `settings`, and beside any options the digest `code`.
    """

    section: Mapping[str, Any]
    sizes: Mapping[str, int] = field(default_factory=dict)  # From an evaluation's config.
    object_code: str | None = None  # The digest of a problem that was passed as an object.

    @property
    def name(self) -> str:
        return str(self.section["name"])

    @property
    def inputs(self) -> Mapping[str, int]:
        return dict(self.section.get("inputs") or self.refuse())

    def settings(self) -> Mapping[str, Any]:
        return dict(self.section["settings"])

    def refuse(self, **_: Any) -> NoReturn:
        remedy = HOW_TO_SUPPLY
        if "options" not in self.section:
            remedy = "from Python, pass it again as problem="
        raise InputError(f"this run was trained on your own problem, {self.name}; {remedy}")

    training_batch = validation_set = predictors = training_documents = refuse

    def built_by(self, code: OwnCode) -> "NamedProblem":
        """`Name(**options)`, from the code as it is now."""
        supplied = code.get("problem", self.name, "name")
        was_an_object = "settings" in self.section and "options" not in self.section
        options = resolved_options(supplied.value, self.section.get("options", {}))
        # A copy, so that the problem cannot change what is recorded of it.
        instance = check_problem(supplied.value(**json.loads(to_json(options))))
        section = own_section(instance) | {"name": self.name}
        if not was_an_object:
            section |= {"options": options, "code": supplied.training_digest}
        elif section["settings"] != self.section["settings"]:
            raise MismatchError("settings", "are not those of its defaults; pass it as problem=")
        return NamedProblem(instance, replace(self, section=section), supplied)

    def restored(self, code: OwnCode, given: Any = None) -> Any:
        """A run's problem, from the code that trained it, or else the one that is `given`."""
        if given is None and not code.is_given:
            self.refuse()
        problem = self.built_by(code) if given is None else given
        if "code" not in self.section or name_of(problem) != self.name:
            return problem
        if not isinstance(problem, NamedProblem):
            self._check_has_my_options(problem)
            section = {**self.section, **own_section(problem)}
            problem = NamedProblem(
                problem, replace(self, section=section), Supplied.of(type(given))
            )
        check_unchanged(self.name, self.section["code"], problem.supplied.training_digest)
        section = {**problem.section, "code": self.section["code"]}
        return replace(problem, record=replace(problem.record, section=section))

    def _check_has_my_options(self, given: Any) -> None:
        """An object does not say which options built it, but its data do."""
        built = type(given)(**json.loads(to_json(self.section["options"])))
        sizes = {"seed": 0, "step": 0, "size": 16, "length": 8, "rows": slice(16)}
        one, other = (each.training_batch(**sizes) for each in (built, given))
        if not all(np.array_equal(to_numpy(one[name]), to_numpy(other[name])) for name in one):
            options = self.section["options"]
            raise InputError(f"problem: draws other data than the run's, with options {options}")


@dataclass(frozen=True, eq=False)
class NamedProblem:
    """A problem that was built from its section. Its members are those of the user's object."""

    instance: Any
    record: RecordedProblem
    supplied: Supplied

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "instance":  # As pickle asks, before it sets any field.
            raise AttributeError(name)
        return getattr(self.instance, name)

    @property
    def section(self) -> Mapping[str, Any]:
        return self.record.section


def name_of(problem: Any) -> str:
    """The name of the user's class, for messages."""
    return problem.record.name if isinstance(problem, NamedProblem) else type(problem).__name__


def own_section(problem: Problem | NamedProblem) -> dict[str, Any]:
    """The problem's section of a run's config, as JSON's own types."""
    if isinstance(problem, RecordedProblem | NamedProblem):
        return dict(problem.section)
    name, settings = name_of(problem), problem.settings()
    try:
        section = {"name": name, "inputs": dict(problem.inputs), "settings": dict(settings)}
        return dict(json.loads(to_json(section)))
    except (AttributeError, TypeError, ValueError) as error:
        expected = "expected a dict of finite numbers, text, lists, arrays and dicts"
        raise InputError(f"{name}.settings: {expected} ({error})") from None


def object_code(problem: Any) -> str | None:
    """The digest for a problem that is passed as an object. A change in it gets only a warning."""
    if isinstance(problem, RecordedProblem):
        return problem.object_code
    if isinstance(problem, NamedProblem):
        return None if "code" in problem.section else problem.supplied.training_digest
    return Supplied.of(type(problem)).training_digest
