"""Training and comparing, as the experiment at one point of a sweep."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xarray as xr

from engine.core.config.documents import to_json
from engine.core.config.layers import ConfigLayer, MergeRules, merge, read_layer
from engine.core.config.schema import flattened
from engine.core.config.stack import Stack
from engine.core.errors import BusyError, InputError
from engine.core.progress import LOG
from engine.problems.chosen_predictors import ChosenPredictors, choose_predictors
from engine.problems.named_tests import NamedTests, resolve_tests
from engine.problems.protocol import applicable_options
from engine.problems.recorded import NamedProblem
from engine.problems.table import ProblemTable
from engine.problems.tests_section import as_given, split_tests
from engine.scoring.across_tests import check_goes_with_tests
from lightning_models.analysis.comparison import Comparison, comparison_of
from lightning_models.devices.choice import choose_accelerator, claim_gpus
from lightning_models.runs.checkpoints import load_tensors
from lightning_models.runs.directory import RunDirectory, count_parameters, empty_network
from lightning_models.runs.warm_start import with_start_pinned
from lightning_models.training.config import TrainConfig
from lightning_models.training.fit import build_data, total_steps
from lightning_models.training.loading import given_train_settings, load_train_config
from lightning_models.training.settings import SweptComparison
from lightning_models.training.timing import time_steps
from lightning_models.training.train import check_can_run, train_resolved, with_draws

_COMPARISON_KEYS = tuple(SweptComparison.model_fields)
_COMPARED_KEYS = "network.architecture", "network.output", "training.", "data."
_SECONDS_TIMED = 0.5
_SECONDS_BETWEEN_TRIES = 2
_seconds_per_step: dict[str, float] = {}  # By the sizes that it depends on.


@dataclass(frozen=True)
class Training:
    config: TrainConfig
    options: Mapping[str, Any]  # Of `compare`.
    predictors: ChosenPredictors
    tests: NamedTests | None
    steps: int
    documents: Mapping[str, Any]  # The checksum of any fixed documents.

    @property
    def run_identity(self) -> Mapping[str, Any]:
        return self.config.fingerprint()

    @property
    def identity(self) -> Mapping[str, Any]:
        options = {"checkpoints": True, **self.options}
        problem = self.config.problem
        code = problem.supplied.digest if isinstance(problem, NamedProblem) else None
        scoring: dict[str, Any] = {
            "compare": options,
            "predictors": self.predictors.identity,
            "code": code,
        }
        scoring |= {"tests": self.tests.identity} if self.tests else {}
        return {"run": self.run_identity, "documents": self.documents, **scoring}

    @property
    def left_out(self) -> Mapping[str, str]:
        return self.config.left_out

    @property
    def training_settings(self) -> Mapping[str, Any]:
        settings = flattened(self.config.run).items()
        return {key: value for key, value in settings if key.startswith(_COMPARED_KEYS)}

    def is_trained(self, folder: Path) -> bool:
        try:
            return bool(load_tensors(RunDirectory(folder).last)["global_step"] >= self.steps)
        except InputError:
            return False

    def run(self, folder: Path, threads: int, progress: bool) -> xr.Dataset:
        claim_gpus(self.config.run.device.count)
        config = self._on(threads)
        device = config.run.device
        LOG.info("training %s", folder)
        while True:
            try:
                train_resolved(config, RunDirectory(folder), None, progress)
                break
            except BusyError:  # By a point that shares it, or by a worker of a killed sweep.
                time.sleep(_SECONDS_BETWEEN_TRIES)
        options = dict(self.options)
        comparison = Comparison(
            config.problems,
            options,
            self.predictors,
            tests=self.tests,
            checkpoints=options.pop("checkpoints", True),
            accelerator=device.accelerator,
            threads=device.threads,
            progress=progress,
        )
        return comparison.of_one(folder)

    def cost(self, folder: Path, threads: int) -> tuple[float, float]:
        config, last = self._on(threads), RunDirectory(folder).last
        run = config.run
        sizes = to_json(
            [
                *(dict(each) for each in (run.network, run.data, run.device)),
                run.training.optimizer,
                dict(config.problem.inputs),
            ]
        )
        if sizes not in _seconds_per_step:
            _seconds_per_step[sizes] = _time_a_step(config)
        done = load_tensors(last)["global_step"] if last.exists() else 0
        weights = count_parameters(empty_network(config))
        seconds = (self.steps - done) * _seconds_per_step[sizes]
        return seconds, 4 * weights * (3 + run.training.snapshots)

    def _on(self, threads: int) -> TrainConfig:
        given = self.config.run.device.threads
        return self.config.on_device(threads=given or threads, ignore_launcher=True)


def _time_a_step(config: TrainConfig) -> float:
    """A step's seconds, or NaN if this machine lacks the device, as a login node does."""
    run = config.run
    try:
        choose_accelerator(run.device.accelerator)
    except InputError:
        return math.nan
    whole = replace(config, run=run.model_copy(update={"curriculum": None}))
    return run.device.accumulate / run.device.count * time_steps(whole, _SECONDS_TIMED).per_batch


def _comparison_layer(stack: Stack) -> ConfigLayer:
    rules = MergeRules([("compare.predictors", "predictors")])
    layers = (read_layer(SweptComparison, each, rules) for each in stack.only(_COMPARISON_KEYS))
    return merge(layers, rules)


def given_sweep_settings(problems: ProblemTable, stack: Stack) -> dict[str, Any]:
    stack, tests = split_tests(stack)
    settings = given_train_settings(problems, stack.without(_COMPARISON_KEYS))
    settings |= _comparison_layer(stack).as_config()
    return settings | ({"compare": settings.get("compare", {}) | as_given(tests)} if tests else {})


def resolve_training(problems: ProblemTable, stack: Stack) -> Training:
    """Check a point's config, its data and its comparison's options, before anything trains."""
    stack, given = split_tests(stack)
    config = load_train_config(problems, stack.without(_COMPARISON_KEYS))
    config = with_start_pinned(with_draws(config, None), None)
    comparison = _comparison_layer(stack)
    options = comparison.section("compare.")
    names = options.pop("predictors", comparison.values.get("predictors"))
    predictors = choose_predictors(problems.code, names)
    tests = resolve_tests(problems, config.problem, given) if given else None
    if tests:
        check_goes_with_tests(options, predictors.own)
    function = comparison_of(config.problem, tests)
    predictors.options_for(function, config.problem)
    applicable_options(function, **{**options, "checkpoints": None})
    length = config.run.data.length
    for key, last in (("k", max(options.get("k", [0]))), ("length", options.get("length", 0))):
        if config.context and last >= length:
            raise comparison.error(
                f"compare.{key}", f"expected at most {length - 1}, for this network"
            )
    # The workers may have GPUs that this machine lacks.
    check_can_run(config.on_device(accelerator="cpu"), config.run.device.count)
    data = build_data(config)
    steps = total_steps(config, data)
    return Training(config, options, predictors, tests, steps, data.state_dict())
