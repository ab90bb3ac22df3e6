"""The experiments that a sweep runs point by point: `evaluate` and `train`."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import xarray as xr
from pydantic.fields import FieldInfo

from engine.core.config.documents import Document, leaves
from engine.core.config.schema import declared_keys
from engine.core.config.stack import Stack
from engine.core.config.value_types import Choice, as_list
from engine.problems.built_in import BuiltInProblem
from engine.problems.chosen_predictors import ChosenPredictors, choose_predictors, names_in
from engine.problems.named_tests import NamedTests, resolve_tests
from engine.problems.own_code import CodeLike
from engine.problems.table import Identified, ProblemTable
from engine.problems.tests_section import as_given, split_tests, warn_of_replaced_keys
from engine.sweeps.experiments import Experiment, ExperimentGrid, load_experiment_grid
from iclbayes.evaluation import evaluate_problem
from iclbayes.installation import require_training
from iclbayes.problems import PROBLEMS

_PROMPTS_TIMED = 4, 64, 1024
_SECONDS_TIMED = 0.2


@dataclass(frozen=True)
class Evaluation:
    problem: Any
    predictors: ChosenPredictors
    tests: NamedTests | None
    run_identity = None
    left_out: ClassVar[Mapping[str, str]] = {}
    training_settings: ClassVar[Mapping[str, Any]] = {}

    @property
    def identity(self) -> Mapping[str, Any]:
        tests = {"tests": self.tests.identity} if self.tests else {}
        return {"evaluation": self.settings, "predictors": self.predictors.identity, **tests}

    @property
    def settings(self) -> Mapping[str, Any]:
        built_in = PROBLEMS.built_in_of(self.problem)
        assert built_in is not None
        return built_in.evaluation_settings(self.problem)

    def is_trained(self, folder: Path) -> bool:
        return True

    def run(self, folder: Path, threads: int, progress: bool, **sizes: Any) -> xr.Dataset:
        return evaluate_problem(
            self.problem, self.predictors, self.tests, threads, progress, **sizes
        )

    def cost(self, folder: Path, threads: int) -> tuple[float, float]:
        size = self.run(folder, threads, False, prompts=2).nbytes  # This also compiles.
        for prompts in _PROMPTS_TIMED:
            start = time.perf_counter()
            self.run(folder, threads, False, prompts=prompts)
            if (seconds := time.perf_counter() - start) > _SECONDS_TIMED:
                break
        settings = dict(leaves(self.settings))
        total = settings["prompts.count" if "prompts.count" in settings else "prompts"]
        return seconds * max(1, total / prompts), size


def experiment_grid(
    run: str, stack: Stack, flags: Mapping[str, Any], code: CodeLike = None
) -> ExperimentGrid:
    problems = PROBLEMS.with_code(code)
    experiment = _training(problems) if run == "train" else _evaluation(problems, stack)
    grid = load_experiment_grid(experiment, stack, flags)
    warn_of_replaced_keys(split_tests(stack)[1], grid.names)
    return grid


def _training(problems: ProblemTable) -> Experiment:
    require_training("a sweep of train")
    from iclbayes.training_configs import KEYS
    from lightning_models.training.settings import SweptComparison
    from lightning_models.training.sweeping import given_sweep_settings, resolve_training

    keys = {
        k: f for k, f in KEYS.items() if f.annotation and not k.startswith(("device", "tensor"))
    }
    presets: Any = Choice[Literal[*PROBLEMS.training_presets]]  # type: ignore[misc, valid-type]
    keys |= declared_keys(SweptComparison) | {"preset": FieldInfo.from_annotation(presets)}
    for built_in in PROBLEMS:
        keys |= _training_keys(built_in)
    flags = {"k": "compare.k", "prompts": "compare.prompts", "seed": "seed"}
    resolve, given = partial(resolve_training, problems), partial(given_sweep_settings, problems)
    return Experiment("train", keys, resolve, given, flags)


def _training_keys(built_in: BuiltInProblem) -> dict[str, FieldInfo]:
    """A problem's sections are either parts of its own config, or hold the whole of it."""
    own = declared_keys(built_in.schema)
    keys: dict[str, FieldInfo] = {}
    for section in built_in.sections:
        if section in own:
            keys |= {key: field for key, field in own.items() if key.split(".")[0] == section}
        else:
            keys[section] = FieldInfo.from_annotation(built_in.schema)
            keys |= {f"{section}.{key}": field for key, field in own.items()}
    return keys


def _evaluation(problems: ProblemTable, stack: Stack) -> Experiment:
    built_in = _swept_problem(stack)
    flags = {n: key for n, key in built_in.flag_keys.items() if n in ("k", "prompts", "seed")}

    def resolve(point: Stack) -> Evaluation:
        problem = problems.load_identified(Identified(built_in, point, False), None)
        chosen = choose_predictors(problems.code, names_in(point))
        chosen.options_for(built_in.evaluate, problem)
        named = split_tests(point)[1]
        return Evaluation(
            problem, chosen, resolve_tests(problems, problem, named) if named else None
        )

    def given(stack: Stack) -> dict[str, Any]:
        stack, tests = split_tests(stack)
        names = {"predictors": names_in(stack)} if stack.get("predictors") else {}
        return built_in.read(stack.without(["predictors"])).as_config() | names | as_given(tests)

    return Experiment("evaluate", declared_keys(built_in.schema), resolve, given, flags)


def _swept_problem(stack: Stack) -> BuiltInProblem:
    """Infer the problem from the config's keys, including swept keys."""
    named: dict[str, Any] = {}
    for section in (each.data.get("sweep") for each in stack):
        for path, values in leaves(section) if isinstance(section, Mapping) else ():
            for key in (path, path.partition(".")[2]):  # The second, in case it is under a group.
                if any(key.partition(".")[0] in each.schema.model_fields for each in PROBLEMS):
                    named[key] = next(iter(as_list(values)), None) if key == "preset" else None
                    break
    found = PROBLEMS.problem_of(stack.without(["sweep", "run"]).then(Document(named)))
    if found.is_for_training:
        raise stack.error("run", "evaluate takes a problem's own config, and this is training's")
    return found.built_in
