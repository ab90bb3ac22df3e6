"""What `compare` and `probe` are given: one of our runs, or any network with its snapshots."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from torch import nn

from engine.core.config.schema import checked
from engine.core.config.value_types import Integer
from engine.core.errors import InputError, quoted, warn
from engine.core.io.paths import PathLike, is_folder, user_path
from engine.problems.inputs import takes_vectors
from engine.problems.protocol import Problem
from engine.problems.recorded import RecordedProblem
from engine.problems.table import ProblemTable
from lightning_models.devices.choice import out_of_memory_as_error
from lightning_models.networks.adapters import check_takes_vectors, in_batches, on_device
from lightning_models.networks.hugging_face import (
    commit_of,
    context_of,
    is_hugging_face,
    trainer_checkpoints,
)
from lightning_models.networks.layouts import layout_of
from lightning_models.networks.token_network import ShiftedTokens, as_logits, token_network
from lightning_models.runs.directory import Run, RunDirectory, count_parameters, load_run
from lightning_models.training.config import TrainConfig

_WORDING = "words", "prefix", "separator", "chat"
_Step = Annotated[Integer, Field(ge=0, le=10**15)]


@dataclass(frozen=True)
class Source:
    """Every network here takes the problem's own vectors or ids."""

    problem: Problem
    network: nn.Module
    step: int
    earlier_steps: list[int]
    load: Callable[[int], nn.Module]  # Takes one of the earlier steps.
    config: TrainConfig | None = None  # Of one of our runs.
    name: str = ""  # Of any other network.

    def snapshots(self) -> Iterator[tuple[int, nn.Module]]:
        """One at a time, since together they may not fit in memory."""
        for step in self.earlier_steps:
            yield step, self.load(step)
        yield self.step, self.network

    @property
    def longest(self) -> int | None:
        """The most pairs, or tokens, that the network can be shown."""
        context = context_of(self.network)
        if context and takes_vectors(self.problem):
            return layout_of(self.network).pairs_within(context)
        return context

    def own_problem(self, problems: ProblemTable, given: Any = None) -> Any:
        """The problem that is given for a run, or else its own, which may need the user's code."""
        if isinstance(self.problem, RecordedProblem):
            return self.problem.restored(problems.code, given)
        return self.problem if given is None else given

    def settings(self, problems: ProblemTable) -> dict[str, Any]:
        if self.config:
            return self.config.settings()
        network = {
            "name": self.name,
            "parameters": count_parameters(self.network),
        }
        if isinstance(self.network, ShiftedTokens):
            network["offset"] = self.network.offset
            if self.network.vocabulary:
                network["vocabulary"] = self.network.vocabulary
            if is_hugging_face(self.network.model) and (commit := commit_of(self.network.model)):
                network["revision"] = commit
        return {**problems.sections_of(self.problem), "network": network}


def is_run_directory(given: Any, problem: Any) -> bool:
    """Without a problem, a path can only be a run's, and `load_run` says what is wrong with it."""
    if not isinstance(given, str | os.PathLike):
        return False
    is_model = (user_path(given) / "config.json").exists() or trainer_checkpoints(given)
    return RunDirectory(given).record.exists() or (problem is None and not is_model)


def open_source(
    problems: ProblemTable,
    given: Any,
    problem: Any,
    ids: Mapping[str, Any],
    checkpoints: Any,
    accelerator: str,
) -> Source:
    """A run keeps its own problem here. `ids` holds any `offset` and `vocabulary`, or a wording."""
    ids = {name: value for name, value in ids.items() if value is not None}
    if checkpoints not in (True, False):
        raise InputError(
            "checkpoints: expected True or False. Give your own as the first argument, in the "
            "form {step: network}"
        )
    if is_run_directory(given, problem):
        for name in ids:
            raise InputError(f"{name}: does not apply to a run, which has the problem's own ids")
        source = _of_a_run(problems, given, accelerator)
    else:
        source = _of_a_network(problems, given, problem, ids, accelerator)
    return source if checkpoints else replace(source, earlier_steps=[])


def _of_a_run(problems: ProblemTable, folder: PathLike, accelerator: str) -> Source:
    run = load_run(problems, folder, accelerator=accelerator)
    return Source(
        run.config.problem,
        run.network,
        run.step,
        [step for step in RunDirectory(folder).snapshot_steps() if step < run.step],
        lambda step: load_run(problems, folder, step, accelerator=accelerator).network,
        run.config,
    )


def _of_a_network(
    problems: ProblemTable, given: Any, config: Any, ids: Mapping[str, Any], accelerator: str
) -> Source:
    by_step = _by_step(given)
    *earlier, last = sorted(by_step)
    if config is None:
        if not isinstance(by_step[last], Run):
            raise InputError(
                "problem: a network of your own needs its problem, as a config or a preset's name"
            )
        config = by_step[last].config.problem
        if isinstance(config, RecordedProblem):
            config = config.restored(problems.code)
    problem = problems.load(config)
    if ids and takes_vectors(problem):
        raise InputError(f"{next(iter(ids))}: applies to tokens, and this problem has vectors")
    size = problem.inputs.get("vocabulary")
    wording = {key: ids[key] for key in _WORDING if key in ids}
    if wording and "words" not in ids:
        raise InputError(f"{next(iter(wording))}: is for a language model, so give words too")
    for key in ids.keys() - wording.keys() if wording else ():
        raise InputError(f"{key}: contradicts words; give only one of them")
    if checked("vocabulary", Integer | None, ids.get("vocabulary", size)) != size:
        raise InputError(f"vocabulary: expected the problem's number of tokens, which is {size}")

    def load(step: int) -> nn.Module:
        given = by_step[step]
        if wording:
            from lightning_models.analysis.language.words import text_predictor

            given = text_predictor(given, **wording, accelerator=accelerator)
        network = on_device(given, accelerator)
        if words := getattr(network, "wording", {}).get("words"):
            if len(words) != size:
                expected = f"one for each of its {size} tokens" if size else "a problem of tokens"
                raise InputError(f"words: there are {len(words)}; expected {expected}")
            if ids and not wording:
                raise InputError(f"{next(iter(ids))}: does not apply to a text predictor")
            return network
        if not takes_vectors(problem):
            return token_network(network, **ids)
        check_takes_vectors(network)
        return network

    network = load(last)
    if hasattr(network, "wording"):
        return Source(problem, network, last, earlier, load, name=vars(network)["wording"]["model"])
    _warn_if_prompts_mix(network, problem)
    name = type(network.model if isinstance(network, ShiftedTokens) else network).__name__
    return Source(problem, network, last, earlier, load, name=name)


def _warn_if_prompts_mix(network: nn.Module, problem: Problem) -> None:
    """A layer that takes the first axis for time runs without complaint, across the prompts."""
    length = min(3, context_of(network) or 3)
    if takes_vectors(problem):
        width = layout_of(network).width(problem.inputs["dim"])
        inputs = np.random.default_rng(0).standard_normal((3, length, width))
    else:
        inputs = np.eye(3, length, dtype=np.int64)
    try:
        with out_of_memory_as_error():
            first, second = (
                in_batches(network, lambda net, rows: as_logits(net(rows)), inputs[rows])[-1]
                for rows in ([0, 2], [1, 2])
            )
    except RuntimeError as error:
        if not takes_vectors(problem):
            raise
        raise InputError(
            f"network: failed on tokens of width {width} ({error}). Check the problem's dimension. "
            'If it takes paired tokens, give it the attribute token_layout = "paired"'
        ) from error
    if np.isfinite(first).all() and np.abs(first - second).max() > 1e-3 * np.abs(first).max():
        warn(
            "the network's answer to a prompt changes with the others in its batch, or at random. "
            "Does a layer need batch_first=True?"
        )


def _by_step(given: Any) -> dict[int, Any]:
    """A network whose step is not known is at step 0."""
    if not isinstance(given, Mapping):
        if not (steps := trainer_checkpoints(given)):
            return {given.step if isinstance(given, Run) else 0: given}
        if (user_path(given) / "config.json").exists():
            warn(
                f"{given}: uses its checkpoints, up to step {max(steps)}, and not the model saved "
                "beside them, whose step is unknown. From Python, give {step: folder}"
            )
        return steps
    by_step = {checked("step", _Step, step): each for step, each in given.items()}
    if not by_step or len(by_step) < len(given):
        raise InputError(
            f"expected one or more networks by distinct steps, got {quoted(list(given))}"
        )
    in_memory = [id(each) for each in by_step.values() if isinstance(each, nn.Module)]
    if len(set(in_memory)) < len(in_memory):
        raise InputError("two steps hold the same network; save a copy.deepcopy of it at each step")
    for each in by_step.values():  # Find a mistyped folder before any work.
        if isinstance(each, os.PathLike) and not is_folder(each):
            raise InputError(f"{each}: no such folder")
    return by_step


def problem_for_a_run(problems: ProblemTable, source: Source, given: Any) -> Any:
    if given is None:
        if source.config and source.config.own_data:
            raise InputError(
                "problem: this run was trained on your own prompts; name one to test it on"
            )
        return source.own_problem(problems)
    problem = problems.load(given)
    if dict(problem.inputs) != dict(source.problem.inputs):
        raise InputError(
            f"problem: has {dict(problem.inputs)}, and the run's network takes "
            f"{dict(source.problem.inputs)}"
        )
    return problem
