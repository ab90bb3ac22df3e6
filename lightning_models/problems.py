"""The table of our own problems, and how a run records any problem. Nothing here imports torch."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from engine.core.config.documents import to_json
from engine.core.config.schema import checked
from engine.core.config.value_types import Count
from engine.core.errors import InputError, quoted
from engine.pools.problem import MARKOV, URN
from engine.problems.protocol import BuiltInProblem, Problem
from engine.regression.problem import REGRESSION
from engine.regression.prompts.own_prompts import (
    DrawPrompts,
    OwnPrompts,
    full_signature,
    short_signature,
)
from hmm_ginc.problem import GINC
from lightning_models.settings import DataSettings

BUILT_IN = (REGRESSION, GINC, MARKOV, URN)  # The first is the default.
PRESETS = {name: preset for each in BUILT_IN for name, preset in each.training_presets.items()}
# By kind of inputs: the problem whose CPU presets give a user's problem its network and training.
SIZED_LIKE = {"dim": REGRESSION, "vocabulary": GINC}
OWN_SECTION = "problem"


def built_in_of(problem: Problem) -> BuiltInProblem | None:
    """The problem's entry in `BUILT_IN`. A subclass has none, since no config could recreate it."""
    return next((each for each in BUILT_IN if type(problem) is each.problem_class), None)


def check_problem(problem: Any) -> Problem:
    members = "inputs", "settings", "training_batch", "validation_set", "predictors"
    if missing := [name for name in members if not hasattr(problem, name)]:
        raise InputError(f"problem: {quoted(problem)} lacks {', '.join(missing)}")
    if isinstance(problem, type):
        raise InputError(f"problem: expected an instance, such as {problem.__name__}()")
    inputs = problem.inputs
    if not isinstance(inputs, Mapping) or list(inputs) not in (["dim"], ["vocabulary"]):
        expected = "expected {'dim': d} or {'vocabulary': n}"
        raise InputError(f"problem.inputs: {expected}, got {quoted(inputs)}")
    checked("problem.inputs", Count, *inputs.values())
    return problem


def can_draw_by_row(problem: Problem) -> bool:
    return "by_row" in inspect.signature(problem.training_batch).parameters


def with_own_prompts(
    problem: Problem, function: DrawPrompts, sizes: DataSettings, stored: str | None
) -> tuple[Problem, str]:
    """The problem with its sequences from a user's callable, and that callable's signature."""
    if built_in_of(problem) is not REGRESSION:
        raise InputError("data: is for regression; another problem draws its own sequences")
    dim = problem.inputs["dim"]
    signature = short_signature(function, dim, sizes.length)
    if signature != stored:  # The second release's runs have only the short one.
        counts = sizes.batch_size, sizes.validation_size
        signature = full_signature(function, dim, sizes.length, *counts)
    return OwnPrompts(problem, function), signature


def problem_sections(problem: Problem) -> dict[str, Any]:
    """The problem's part of a run's config, as JSON's own types."""
    if built_in := built_in_of(problem):
        return dict(json.loads(to_json(built_in.to_sections(problem))))
    name = problem.name if isinstance(problem, RecordedProblem) else type(problem).__name__
    settings = problem.settings()
    try:
        section = {"name": name, "inputs": dict(problem.inputs), "settings": dict(settings)}
        return {OWN_SECTION: json.loads(to_json(section))}
    except (AttributeError, TypeError, ValueError) as error:
        expected = "expected a dict of finite numbers, text, lists, arrays and dicts"
        raise InputError(f"{name}.settings: {expected} ({error})") from None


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
