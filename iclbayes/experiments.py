"""The experiments that a sweep runs point by point: `evaluate` and `train`."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import xarray as xr
from pydantic.fields import FieldInfo

from engine.core.config.documents import Document, leaves
from engine.core.config.schema import declared_keys
from engine.core.config.stack import Stack
from engine.core.config.value_types import Choice, as_list
from engine.problems.built_in import BuiltInProblem
from engine.sweeps.experiments import Experiment, ExperimentGrid, load_experiment_grid
from iclbayes.evaluation import evaluate_references
from iclbayes.installation import require_training
from iclbayes.problems import PROBLEMS

_PROMPTS_TIMED = 4, 64, 1024
_SECONDS_TIMED = 0.2


@dataclass(frozen=True)
class Evaluation:
    problem: Any
    run_identity = None

    @property
    def identity(self) -> Mapping[str, Any]:
        return {"evaluation": self.problem.evaluation_settings()}

    def is_trained(self, folder: Path) -> bool:
        return True

    def run(self, folder: Path, threads: int, progress: bool, **sizes: Any) -> xr.Dataset:
        return evaluate_references(self.problem, threads=threads, progress=progress, **sizes)

    def cost(self, folder: Path, threads: int) -> tuple[float, float]:
        size = self.run(folder, threads, False, prompts=2).nbytes  # This also compiles.
        for prompts in _PROMPTS_TIMED:
            start = time.perf_counter()
            self.run(folder, threads, False, prompts=prompts)
            if (seconds := time.perf_counter() - start) > _SECONDS_TIMED:
                break
        return seconds * max(1, self.problem.evaluation_prompts / prompts), size


def experiment_grid(run: str, stack: Stack, flags: Mapping[str, Any]) -> ExperimentGrid:
    experiment = _training() if run == "train" else _evaluation(stack)
    return load_experiment_grid(experiment, stack, flags)


def _training() -> Experiment:
    require_training("a sweep of train")
    from iclbayes.training_configs import KEYS
    from lightning_models.training.settings import SweptComparison
    from lightning_models.training.sweeping import given_sweep_settings, resolve_training

    keys = {
        k: f for k, f in KEYS.items() if f.annotation and not k.startswith(("device", "tensor"))
    }
    presets: Any = Choice[Literal[*PROBLEMS.training_presets]]  # type: ignore[misc]
    keys |= declared_keys(SweptComparison) | {"preset": FieldInfo.from_annotation(presets)}
    for built_in in PROBLEMS:
        keys |= _training_keys(built_in)
    flags = {"k": "compare.k", "prompts": "compare.prompts", "seed": "seed"}
    resolve, given = partial(resolve_training, PROBLEMS), partial(given_sweep_settings, PROBLEMS)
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


def _evaluation(stack: Stack) -> Experiment:
    built_in = _swept_problem(stack)
    flags = {n: key for n, key in built_in.flag_keys.items() if n in ("k", "prompts", "seed")}
    return Experiment(
        "evaluate",
        declared_keys(built_in.schema),
        lambda point: Evaluation(built_in.load(point, None)),
        lambda given: built_in.read(given).as_config(),
        flags,
    )


def _swept_problem(stack: Stack) -> BuiltInProblem:
    """Infer the problem from the config's keys, including swept keys."""
    named: dict[str, Any] = {}
    for section in (each.data.get("sweep") for each in stack):
        for path, values in leaves(section) if isinstance(section, Mapping) else ():
            for key in (path, path.partition(".")[2]):  # The second, in case it is under a group.
                if any(key in declared_keys(each.schema) for each in PROBLEMS):
                    named[key] = next(iter(as_list(values)), None) if key == "preset" else None
                    break
    found = PROBLEMS.problem_of(stack.without(["sweep", "run"]).then(Document(named)))
    if found.is_for_training:
        raise stack.error("run", "evaluate takes a problem's own config, and this is training's")
    return found.built_in
