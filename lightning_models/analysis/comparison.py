"""Networks against their problem's reference predictors, on the same prompts."""

import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.documents import to_json
from engine.core.config.stack import Stack
from engine.core.errors import InputError, quoted, warn
from engine.core.gather import gather
from engine.core.io.paths import real_path
from engine.problems.chosen_predictors import ChosenPredictors
from engine.problems.inputs import Vectors, inputs_of
from engine.problems.named_tests import NamedTests, resolve_tests
from engine.problems.protocol import Problem, Trained, applicable_options, takes_option
from engine.problems.recorded import OWN_SECTION, NamedProblem
from engine.problems.table import ProblemTable
from engine.scoring.across_tests import (
    across_tests,
    check_goes_with_tests,
    needs_common_ground,
    with_sizes_of,
)
from engine.scoring.any_problem import compare_by_position
from lightning_models.analysis.sources import Source, is_run_directory, open_source
from lightning_models.devices.choice import device_record
from lightning_models.devices.torch_settings import torch_settings
from lightning_models.networks.adapters import regression_predictor, token_predictor_of
from lightning_models.runs.directory import Run, RunDirectory, count_parameters

_USUAL_DOCUMENTS = 100


def comparison_of(problem: Problem, tests: NamedTests | None) -> Callable[..., xr.Dataset]:
    common = partial(compare_by_position, problem)
    function = (
        common if needs_common_ground(problem, tests) else getattr(problem, "compare", common)
    )
    if tests and not takes_option(function, "test"):
        raise InputError("tests: this problem's own compare has no argument test")
    return function


@dataclass(frozen=True)
class Comparison:
    """All that `compare` was given, except for the networks."""

    problems: ProblemTable
    options: Mapping[str, Any]  # For the problem's own comparison.
    predictors: ChosenPredictors
    problem: Any = None
    ids: Mapping[str, Any] = field(default_factory=dict)  # An `offset`, `words` and the like.
    tests: Stack | NamedTests | None = None
    checkpoints: bool = True
    accelerator: str = "auto"
    threads: int | str | None = None
    progress: bool = True

    def of_one(self, given: Any) -> xr.Dataset:
        source = self._open(given, self.problem, self.ids)
        if source.config:
            config = replace(source.config, problem=source.own_problem(self.problems, self.problem))
            remedy = "pass the problem that it was trained on"
            RunDirectory(given).check_same_run(source.config, config, remedy)
            source = replace(source, problem=config.problem, config=config)
        return self._score(source, _trained(source))

    def of_runs(self, folders: Sequence[Any]) -> xr.Dataset:
        """Each run on its own problem, along a dimension `run`."""
        if not all(isinstance(each, str | os.PathLike) for each in folders):
            raise InputError(
                "folder: a list holds run directories; give networks as {step: network}, or by "
                "name as networks="
            )
        names = [os.fspath(each) for each in folders]
        if not names or len(set(map(real_path, names))) < len(names):
            raise InputError("folder: expected one or more run directories, each given once")
        ours = [name for name in names if is_run_directory(name, self.problem)]
        kinds = {type(RunDirectory(name).read_config(self.problems).problem): name for name in ours}
        if len(kinds) > 1:
            raise InputError(f"folder: {' and '.join(kinds.values())} are of different problems")
        return _joined("run", "run directory", {name: self.of_one(name) for name in names})

    def of_named(self, networks: Any) -> xr.Dataset:
        """All on one problem and the same prompts, along a dimension `network`."""
        names = list(networks) if isinstance(networks, Mapping) else []
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError(f"networks: expected names and networks, got {quoted(networks)}")
        runs = {n: self._open_run(each) for n, each in networks.items() if _is_a_run(each)}
        for key, value in self.ids.items():
            if value is not None and len(runs) == len(names):
                raise InputError(f"{key}: does not apply to runs, which have the problem's own ids")
        problem = self._shared_problem(runs)
        sources = {name: replace(run, problem=problem) for name, run in runs.items()}
        for name in (name for name in names if name not in runs):
            sources[name] = self._open(networks[name], problem, self.ids)
        each_alone = {name: _trained(sources[name]) for name in names}
        shared = _smallest_sizes(each_alone.values(), problem)
        results = {
            name: _with_own_length(self._score(sources[name], own._replace(**shared)), own.length)
            for name, own in each_alone.items()
        }
        return _joined("network", "the name that you gave the network", results)

    def _open(self, given: Any, problem: Any, ids: Mapping[str, Any]) -> Source:
        return open_source(self.problems, given, problem, ids, self.checkpoints, self.accelerator)

    def _open_run(self, given: Any) -> Source:
        if isinstance(given, Run):
            return Source(
                given.config.problem,
                given.network,
                given.step,
                [],
                lambda _: given.network,
                given.config,
            )
        return self._open(given, None, {})

    def _shared_problem(self, runs: Mapping[str, Source]) -> Any:
        """The problem that was given, or else the one that every run was trained on."""
        if self.problem is None and not runs:
            raise InputError("problem: these networks need theirs, as a config or a preset's name")
        their_own = [run.own_problem(self.problems, self.problem) for run in runs.values()]
        problem = their_own[0] if self.problem is None else self.problem
        for name, run in runs.items():
            if dict(run.problem.inputs) != dict(problem.inputs):
                inputs = f"{dict(run.problem.inputs)}, and the problem has {dict(problem.inputs)}"
                raise InputError(f"networks: {name} takes {inputs}")
            one, other = (self.problems.sections_of(each) for each in (run.problem, problem))
            if self.problem is None and one != other:
                different = f"{next(iter(runs))} and {name} have different problems"
                raise InputError(f"networks: {different}; give one as problem=")
            if _training_part(one) != _training_part(other):
                warn(f"{name} was trained on another problem, for which Bayes predicts otherwise")
        return problem

    def _score(self, source: Source, trained: Trained) -> xr.Dataset:
        run, options = source.config, dict(self.options)
        tests = self.tests
        if isinstance(tests, Stack):
            tests = resolve_tests(self.problems, source.problem, tests)
        if tests:
            check_goes_with_tests(options, self.predictors.own)
        elif run and run.own_data and options.get("data") is None and options.get("task") is None:
            raise InputError(
                "this run was trained on your own prompts; give data= or a task to test it on"
            )
        if isinstance(source.problem, NamedProblem):  # Its config may give sizes too.
            sizes = source.problem.record.sizes
            options |= {key: size for key, size in sizes.items() if options.get(key) is None}
        function = comparison_of(source.problem, tests)
        if needs_common_ground(source.problem, tests) and not run:
            options = with_sizes_of(self.problems, source.problem, options)
        options |= self.predictors.options_for(function, source.problem)
        options = applicable_options(function, **options)
        trained = trained._replace(others=self.predictors.callables)
        with torch_settings(self.threads):
            score = partial(function, trained, **options, progress=self.progress)
            result = across_tests(score, tests)
        for name in trained.others.keys() - set(np.atleast_1d(result.get("predictor", ()))):
            raise InputError(f"predictors: this problem's own compare did not score {name}")
        count = count_parameters(source.network)
        result["parameters"] = (), count, {"long_name": "the network's number of weights"}
        evaluation = json.loads(result.attrs.get("config", "{}"))
        evaluation |= {"predictors": self.predictors.names} if self.predictors.own else {}
        return result.assign_attrs(
            evaluation_config=to_json(evaluation),
            config=to_json(source.settings(self.problems)),
            step=source.step,
            planned_steps=(run and run.run.training.steps) or 0,
            **device_record(source.network),
        )


def _is_a_run(given: Any) -> bool:
    is_a_path = isinstance(given, str | os.PathLike)
    return isinstance(given, Run) or (is_a_path and RunDirectory(given).record.exists())


def _trained(source: Source) -> Trained:
    inputs, context = inputs_of(source.problem), source.longest
    as_predictor: Any = token_predictor_of
    if isinstance(inputs, Vectors):  # A problem counts tokens as the papers lay them out.
        as_predictor, context = regression_predictor, context and inputs.context_for(context)

    last = as_predictor(source.network)

    def snapshots() -> Iterator[tuple[int, Any]]:
        for step, network in source.snapshots():
            yield step, last if network is source.network else as_predictor(network)

    trained = Trained(last, snapshots, None, context, _USUAL_DOCUMENTS)
    if not source.config:
        return trained
    sizes = source.config.run.data
    return trained._replace(length=sizes.length, validation_size=sizes.validation_size)


def _smallest_sizes(networks: Collection[Trained], problem: Problem) -> dict[str, Any]:
    """Sizes that suit every network, and so give them all the same prompts."""
    sizes = {
        name: min(filter(None, (getattr(each, name) for each in networks)), default=None)
        for name in ("length", "context", "validation_size")
    }
    if sizes["length"] and sizes["context"]:
        sizes["length"] = min(sizes["length"], inputs_of(problem).length_within(sizes["context"]))
    return sizes


def _training_part(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Of a problem's sections. A task only tests, and an object has no options or code."""
    own = {key: sections.get(OWN_SECTION, {}).get(key) for key in ("name", "settings")}
    return {**sections, "task": None, OWN_SECTION: own}


def _with_own_length(result: xr.Dataset, length: int | None) -> xr.Dataset:
    """Say what lies beyond this network's own training, and not beyond the shared length."""
    if "beyond_training" in result:
        result["beyond_training"].values = result["k"].values >= (length or np.inf)
    if result.attrs.pop("trained_length", None) and length:
        result.attrs["trained_length"] = length
    return result


def _joined(dim: str, long_name: str, results: Mapping[str, xr.Dataset]) -> xr.Dataset:
    names = list(results)
    labels = xr.Dataset(coords={dim: (dim, names, {"long_name": long_name})})
    return gather(list(results.values()), {dim: len(names)}, labels, {f"{dim}s": names})
