"""How a run records a user's own problem, whose code it never stores."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from engine.core.config.documents import to_json
from engine.core.config.schema import checked
from engine.core.config.value_types import Count
from engine.core.errors import InputError
from engine.problems.protocol import Problem, check_problem

OWN_SECTION = "problem"


@dataclass(frozen=True)
class RecordedProblem:
    """What a run directory knows of a user's problem: enough to load its network.

    A run never stores code, so drawing data needs the user's object again.
    """

    name: str
    inputs: Mapping[str, int]
    recorded_settings: Mapping[str, Any]

    def settings(self) -> Mapping[str, Any]:
        return self.recorded_settings

    def refuse(self, **_: Any) -> NoReturn:
        raise InputError(
            f"this run was trained on your own problem, {self.name}; from Python, pass it again "
            "as problem="
        )

    training_batch = validation_set = predictors = training_documents = refuse


def own_section(problem: Problem) -> dict[str, Any]:
    """The problem's section of a run's config, as JSON's own types."""
    name = problem.name if isinstance(problem, RecordedProblem) else type(problem).__name__
    settings = problem.settings()
    try:
        section = {"name": name, "inputs": dict(problem.inputs), "settings": dict(settings)}
        return dict(json.loads(to_json(section)))
    except (AttributeError, TypeError, ValueError) as error:
        expected = "expected a dict of finite numbers, text, lists, arrays and dicts"
        raise InputError(f"{name}.settings: {expected} ({error})") from None


def recorded_problem(section: Any) -> Problem:
    if not isinstance(section, Mapping) or section.keys() != {"name", "inputs", "settings"}:
        raise InputError(f"{OWN_SECTION}: is written by a run; pass your problem from Python")
    inputs = {key: checked("problem.inputs", Count, n) for key, n in section["inputs"].items()}
    return check_problem(RecordedProblem(section["name"], inputs, section["settings"]))
