"""A run directory: its config, its checkpoints, and the network that they make."""

import copy
import itertools
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import TypeAdapter
from torch import nn

from engine.core.config.documents import to_json
from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Integer
from engine.core.errors import InputError, quoted, warn
from engine.core.io.files import atomic_write
from engine.core.io.paths import PathLike, user_path
from engine.core.io.results import check_format
from engine.core.signals import deferred_signals
from engine.problems.own_code import CodeLike
from engine.problems.table import ProblemTable
from engine.version import __version__
from lightning_models.devices.choice import choose_accelerator, out_of_memory_as_error
from lightning_models.devices.generators import restored_generators, seed_generators
from lightning_models.runs.checkpoints import load_tensors
from lightning_models.runs.metrics import Rows, read_metrics
from lightning_models.training.config import TrainConfig, first_difference
from lightning_models.training.loading import restore_train_config

FORMAT_VERSION = 1
# A checkpoint's keys for the config that trained it, and for the metrics so far.
FINGERPRINT = "iclbayes_fingerprint"
ROWS = "iclbayes_metrics"


def build_network(config: TrainConfig) -> nn.Module:
    settings, inputs = config.run.network, dict(config.problem.inputs)
    if "dim" in inputs:
        inputs["dim"] = config.layout.width(inputs["dim"])
    keys, width = copy.deepcopy(dict(settings)), config.output_width
    network = config.architecture.build(inputs, keys, config.context, width)
    if not isinstance(network, nn.Module):
        raise InputError(
            f"network: {settings.architecture} gave {quoted(network)}, not a torch module"
        )
    if settings.tokens:
        vars(network)["token_layout"] = settings.tokens
    if settings.output:
        vars(network)["output_kind"] = settings.output
    if settings.bins:  # A run replaces these by quantiles of its labels.
        network.register_buffer("borders", torch.linspace(-1, 1, settings.bins + 1))
    if not hasattr(network, "context"):
        vars(network)["context"] = config.context
    return network


def empty_network(config: TrainConfig) -> nn.Module:
    """A network whose weights are to be counted or replaced. It leaves the generators alone."""
    if config.architecture.takes_options:  # It may have tensors that no checkpoint holds.
        with restored_generators():
            return initial_network(config)
    with torch.device("meta"):  # There, initialising takes no time.
        return build_network(config)


def count_parameters(network: nn.Module) -> int:
    return sum(weight.numel() for weight in network.parameters())


def initial_network(config: TrainConfig) -> nn.Module:
    """The network as its run starts it. This reseeds the CPU's generator."""
    seed_generators(config.run.seed)
    with torch.device("cpu"):
        return build_network(config)


class Stage(NamedTuple):
    """What a run was trained on, from a step until the next stage."""

    from_step: int
    device: str
    precision: str
    processes: int
    threads: int  # Of each process.


class RunDirectory:
    def __init__(self, folder: PathLike) -> None:
        self.folder = user_path(folder)
        self.record = self.folder / "run.json"
        self.metrics = self.folder / "metrics.csv"
        self.last = self.folder / "checkpoints" / "last.ckpt"

    def snapshot(self, step: int) -> Path:
        return self.last.with_name(f"step-{step}.pt")

    def snapshot_steps(self) -> list[int]:
        names = (
            re.fullmatch(r"step-([1-9]\d*|0)\.pt", path.name) for path in self.last.parent.glob("*")
        )
        return sorted(int(name[1]) for name in names if name)

    def rows_at(self, checkpoint: dict[str, Any]) -> Rows:
        """The metrics up to a checkpoint. The first release kept them in the CSV file alone."""
        if (rows := checkpoint.get(ROWS)) is None:
            rows = read_metrics(self.metrics)
        return [row for row in rows if row[0] <= checkpoint["global_step"]]

    def write_config(self, config: TrainConfig) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "iclbayes_version": __version__,
            "config": config.settings(),
            **json.loads(to_json(config.record())),
        }
        self.last.parent.mkdir(exist_ok=True)
        self._write_record(record, self.stages() if self.last.exists() else [])

    def stages(self) -> list[Stage]:
        """The earliest releases recorded none, so the first may begin after step 0."""
        if not self.record.exists():
            return []
        with self._reading_the_record() as record:
            return TypeAdapter(list[Stage]).validate_python(record.get("stages", []))

    def add_stage(self, stage: Stage) -> None:
        """Stages that began at or after this one's step left no checkpoint, and are dropped."""
        stages = [each for each in self.stages() if each.from_step < stage.from_step]
        if stages and stages[-1].precision != stage.precision:
            warn(
                f"training.precision: auto was {stages[-1].precision} until step "
                f"{stage.from_step:,}, and is {stage.precision} on this device"
            )
        if not stages or stages[-1]._replace(from_step=stage.from_step) != stage:
            stages.append(stage)
        self._write_record(json.loads(self.record.read_bytes()), stages)

    def device_record(self) -> dict[str, str]:
        """The `device` and the `precision` that trained the run, as a result's attributes."""
        stages = self.stages()
        return {key: _history(stages, key) for key in ("device", "precision") if stages}

    def _write_record(self, record: dict[str, Any], stages: list[Stage]) -> None:
        record = record | {"stages": [each._asdict() for each in stages]}
        with atomic_write(self.record) as draft:
            draft.write_text(json.dumps(record, indent=1))

    def read_config(self, problems: ProblemTable) -> TrainConfig:
        with self._reading_the_record() as record:
            return restore_train_config(problems, record, str(self.record))

    @contextmanager
    def _reading_the_record(self) -> Iterator[dict[str, Any]]:
        try:
            record = json.loads(self.record.read_bytes())
            check_format(self.record, record["format_version"], FORMAT_VERSION)
            yield record
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError(f"{self.folder}: not a run directory; it has no run.json") from None
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"{self.record}: not a run's record, or a damaged one ({reason})"
            ) from None

    def read_checkpoint(self, path: Path, config: TrainConfig) -> dict[str, Any]:
        """A checkpoint or a snapshot, which must have been trained as `config` says."""
        saved = load_tensors(path)
        recorded = config.fingerprint()
        trained = saved.get(FINGERPRINT)
        if trained is None:  # The first release's checkpoints know their optimiser's settings.
            known = {f"training.{k}": v for k, v in saved.get("hyper_parameters", {}).items()}
            trained = {key: known.get(key, value) for key, value in recorded.items()}
        if key := first_difference(recorded, trained):
            raise InputError(
                f"{self.record}: {key} is {quoted(recorded.get(key))}, but {path.name} was trained "
                f"with {quoted(trained.get(key))}. Undo the edit; another config needs a new "
                "directory"
            )
        return saved

    def check_same_run(self, stored: TrainConfig, wanted: TrainConfig, remedy: str) -> None:
        if key := wanted.first_difference(stored):
            what = "data= callable, or none" if key == "own_data" else key
            if key.endswith(".code"):
                what = f"version of the code of its {key.removesuffix('.code')}"
            raise InputError(f"{self.folder}: holds a run with another {what}; {remedy}")
        before, now = (each.record().get("problem_code") for each in (stored, wanted))
        if before and now and before != now:
            warn(f"{self.folder}: the code of its problem is not that which it was trained with")

    @deferred_signals()
    def set_aside(self) -> Path:
        """Move the record and the snapshots into a run directory of their own, inside this one."""
        names = (self.folder / f"unfinished-{number}" for number in itertools.count(1))
        aside = RunDirectory(next(name for name in names if not name.exists()))
        aside.last.parent.mkdir(parents=True)
        shutil.copy(self.record, aside.record)
        for step in self.snapshot_steps():
            self.snapshot(step).rename(aside.snapshot(step))
        return aside.folder


def _history(stages: list[Stage], key: str) -> str:
    """Such as "float32", or "bf16 from step 0, float32 from step 500"."""
    changes = [next(same) for _, same in itertools.groupby(stages, lambda s: getattr(s, key))]
    if changes[-1].from_step == 0:
        return str(getattr(changes[0], key))
    return ", ".join(f"{getattr(each, key)} from step {each.from_step}" for each in changes)


@dataclass(frozen=True)
class Run:
    """A trained network, as `load_run` returns it.

    Attributes
    ----------
    network : torch.nn.Module
        The network, in evaluation mode.
    step : int
        The number of optimiser steps that it was trained for.
    config : TrainConfig
        The run's resolved config: `config.problem`, and the other settings in `config.run`.
    """

    network: nn.Module
    step: int
    config: TrainConfig


@check_arguments
def load_run(
    problems: ProblemTable,
    folder: PathLike,
    step: Integer | None = None,
    *,
    code: CodeLike = None,
    accelerator: str = "cpu",
) -> Run:
    """Load a trained network from a run directory.

    Parameters
    ----------
    folder : str or path
        A run directory written by `train`.
    step : int, optional
        The step of a saved snapshot. The default is the last checkpoint.
    code : str, path, module or mapping, optional
        Supplies the network's class, if it is your own. See docs/own-code.md.
    accelerator : {"cpu", "auto", "cuda", "mps"}, default "cpu"
        The device to put the network on. "auto" is CUDA if available, or else the CPU.

    Returns
    -------
    Run
        The network in evaluation mode, with its step and its config.
    """
    directory = RunDirectory(folder)
    config = directory.read_config(problems if code is None else problems.with_code(code))
    steps = directory.snapshot_steps()
    if step is None and not directory.last.exists():
        raise InputError(f"{folder}: has no checkpoint yet; train it further")
    path = directory.snapshot(step) if step is not None and step in steps else directory.last
    saved = directory.read_checkpoint(path, config) if path.exists() else {}
    if step not in (None, last := saved.get("global_step")):
        known = steps if last in (None, *steps) else [*steps, last]
        raise InputError(f"step: {folder} has no snapshot at {step}; it has {known}")
    with out_of_memory_as_error():
        network = network_of(saved, config, path).to(choose_accelerator(accelerator))
    return Run(network.eval(), int(saved["global_step"]), config)


def network_of(checkpoint: dict[str, Any], config: TrainConfig, path: Path) -> nn.Module:
    network = empty_network(config)
    weights = {k.removeprefix("network."): v for k, v in checkpoint["state_dict"].items()}
    try:
        network.load_state_dict(weights, assign=not config.architecture.takes_options)
    except RuntimeError:
        raise InputError(f"{path}: does not fit the network that run.json describes") from None
    return network
