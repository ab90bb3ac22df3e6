"""Training into a run directory, from the start or from where it stopped."""

import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any, cast

import numpy as np
import xarray as xr

from engine.core.config.layers import overridden
from engine.core.config.schema import check_arguments
from engine.core.config.stack import ChangedConfig, ConfigLike, load_stack
from engine.core.errors import InputError, warn
from engine.core.io.files import is_vacant, locked
from engine.core.io.paths import PathLike, check_name_fits, make_folder
from engine.core.io.results import labelled
from engine.core.progress import LOG, kept_if_interrupted
from engine.core.resources import check_memory, thread_limit
from engine.problems.own_code import CodeLike
from engine.problems.protocol import Problem
from engine.problems.recorded import RecordedProblem
from engine.problems.table import ProblemTable
from lightning_models.devices.choice import (
    choose_accelerator,
    choose_precision,
)
from lightning_models.distributed.launchers import (
    Launcher,
    joined,
    lost_ranks_as_errors,
    without_launcher_variables,
)
from lightning_models.distributed.ranks import launch
from lightning_models.runs.checkpoints import load_tensors
from lightning_models.runs.directory import (
    RunDirectory,
    count_parameters,
    empty_network,
    network_of,
)
from lightning_models.runs.metrics import METRICS, Rows, read_metrics
from lightning_models.runs.warm_start import with_start_pinned
from lightning_models.training.config import TrainConfig, first_difference
from lightning_models.training.data import ProblemData, check_split
from lightning_models.training.fit import build_data, fit, total_steps
from lightning_models.training.loading import FLAG_KEYS, changed_train_config, load_train_config
from lightning_models.training.loggers import checked_loggers, logging_to
from lightning_models.training.settings import Steps

_LONG_NAMES = {
    "step": "optimiser steps",
    "learning_rate": "learning rate",
    "train_loss": "mean training loss since the previous row",
    "val_loss": "validation loss",
    "val_bayes_loss": "the Bayes predictor's loss on the same sequences",
    "val_gap": "validation loss minus that of Bayes",
}


@check_arguments
def train(
    problems: ProblemTable,
    config: ConfigLike | Problem,
    folder: PathLike,
    *,
    problem: Problem | None = None,
    code: CodeLike = None,
    data: Callable[..., Any] | None = None,
    preset: str | None = None,
    max_steps: Steps | None = None,
    accelerator: str | None = None,
    devices: int | str | None = None,
    threads: int | str | None = None,
    logger: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """Train a network in a run directory, or resume the run that is there.

    Parameters
    ----------
    config : str, path, mapping, Problem or None
        A training config, its file, or a preset's name. A `Problem` is trained on with the default
        settings. With neither a config nor a preset, an existing run continues with its own.
    folder : str or path
        The run directory. It must be new or empty, or hold a run with the same config.
    problem : Problem, optional
        Your own problem, which replaces the preset's. A run stores its settings but not its code,
        so pass it again to resume. See docs/own-code.md.
    code : str, path, module or mapping, optional
        Supplies the problem and the network that the config names. See docs/own-code.md.
    data : callable, optional
        For regression: draws the sequences in place of the prior. It maps (rng, prompts, length)
        to `Prompts` or a pair (x, y), as in `evaluate`. Pass it again to resume.
    preset : str, optional
        The training preset to start from. The default is the config's, or else the CPU preset for
        its problem and architecture.
    max_steps : int, optional
        Stop at this optimiser step, without changing the learning-rate schedule.
    accelerator : {"auto", "cpu", "cuda", "mps"}, optional
        Replaces the config's `device.accelerator`.
    devices : int, optional
        Replaces `device.count`, the number of devices or CPU processes. More than 1 uses DDP.
        Under torchrun or srun, the launcher sets the number.
    threads : int, optional
        Replaces `device.threads`, the total number of CPU threads.
    logger : pytorch_lightning.loggers.Logger, or a list of them, optional
        Also gets the run's settings, and each row of its metrics.
    progress : bool, default True
        Whether to report progress: a bar on a terminal, or else a log line now and then.

    Returns
    -------
    xarray.Dataset
        `learning_rate`, `train_loss`, `val_loss`, `val_bayes_loss` and `val_gap`, each with
        dimension (step,). Losses are mean squared errors for vectors, and nats per token for
        tokens. Under a launcher, ranks after the first also get the attribute `rank`.
    """
    check_name_fits(folder)
    problems, loggers = problems.with_code(code), checked_loggers(logger)
    directory = RunDirectory(folder)
    stored = directory.read_config(problems) if directory.record.exists() else None
    if problem is None and hasattr(config, "training_batch"):
        problem = cast(Problem, config)
        config = None
    stack = load_stack(cast(ConfigLike, config), problems.training_presets).with_flags(
        FLAG_KEYS, preset=preset, accelerator=accelerator, devices=devices, threads=threads
    )
    has_config = (config.config if isinstance(config, ChangedConfig) else config) is not None
    recorded = stored.problem if stored and directory.last.exists() else None
    if isinstance(recorded, RecordedProblem) and problem is not None:
        problem = recorded.restored(problems.code, problem)
    if stored and not has_config and stack.get("preset") is None:
        wanted = changed_train_config(stored, stack, problem)
    else:
        wanted = _with_stored_problem(load_train_config(problems, stack, problem=problem), stored)
    if data is not None:
        wanted = wanted.with_data(data, stored.own_data if stored else None)
    with kept_if_interrupted(lambda: _saved_so_far(directory)):
        return train_resolved(wanted, directory, max_steps, progress, loggers)


def _saved_so_far(directory: RunDirectory) -> str | None:
    if not directory.last.exists():
        return None
    return f"{directory.folder} is saved at step {load_tensors(directory.last)['global_step']:,}"


def train_resolved(
    wanted: TrainConfig,
    directory: RunDirectory,
    max_steps: int | None,
    progress: bool,
    loggers: Sequence[Any] = (),
) -> xr.Dataset:
    has_begun = directory.last.exists() and directory.record.exists()
    resumed = directory.read_config(wanted.problems) if has_begun else None
    wanted = with_start_pinned(with_draws(wanted, resumed), resumed)
    device = wanted.run.device
    meeting = joined(os.path.realpath(directory.folder), choose_accelerator(device.accelerator))
    with nullcontext() if device.ignore_launcher else meeting as launcher:
        if launcher:
            return _train_as_a_rank(wanted, directory, max_steps, progress, launcher, loggers)
    batches, total = _prepare(wanted, device.count, 1)
    with _locked_steps(wanted, directory, batches, total, max_steps) as steps:
        with without_launcher_variables(), logging_to(loggers, wanted, directory, steps):
            if steps and device.count > 1:
                launch(wanted, directory, steps, progress)
            elif steps:
                fit(wanted, batches, directory, steps, progress)
        return _metrics(_rows(wanted, directory), wanted).assign_attrs(directory.device_record())


def _train_as_a_rank(
    wanted: TrainConfig,
    directory: RunDirectory,
    max_steps: int | None,
    progress: bool,
    launcher: Launcher,
    loggers: Sequence[Any],
) -> xr.Dataset:
    """The first rank holds the lock and writes. The others read only the checkpoint, to resume."""
    first, *others = launcher.together(wanted.fingerprint)
    for key in filter(None, (first_difference(first, other) for other in others)):
        raise InputError(f"{key}: differs between the ranks; give them one config and one disk")
    if wanted.run.device.count not in (1, launcher.ranks_per_node) and launcher.is_first:
        warn(f"the launcher's {launcher.ranks_per_node} ranks per node replace device.count")
    with ExitStack() as stack:
        batches, total = _prepare(wanted, launcher.ranks_per_node, launcher.nodes)
        claim = _locked_steps(wanted, directory, batches, total, max_steps)
        steps = launcher.together(lambda: launcher.is_first and stack.enter_context(claim))[0]
        if steps and steps.start:
            launcher.together(lambda: _check_sees(directory, steps.start))
        if steps:
            own_loggers = loggers if launcher.is_first else ()
            with lost_ranks_as_errors(), logging_to(own_loggers, wanted, directory, steps):
                fit(wanted, batches, directory, steps, progress and launcher.is_first, launcher)
        rows = launcher.together(lambda: launcher.is_first and _rows(wanted, directory))[0]
    metrics = _metrics(rows, wanted)
    if launcher.is_first:
        return metrics.assign_attrs(directory.device_record())
    return metrics.assign_attrs(rank=launcher.environment.global_rank())


def _check_sees(directory: RunDirectory, step: int) -> None:
    if not directory.last.exists() or load_tensors(directory.last)["global_step"] != step:
        raise InputError(f"{directory.last}: differs between the nodes; resume on a shared disk")


def _prepare(wanted: TrainConfig, ranks_per_node: int, nodes: int) -> tuple[ProblemData, int]:
    """The run's data and its number of steps, after every check that needs no lock."""
    check_can_run(wanted, ranks_per_node, nodes)
    batches = build_data(wanted)
    with thread_limit(wanted.run.device.threads):
        return batches, total_steps(wanted, batches)


@contextmanager
def _locked_steps(
    wanted: TrainConfig,
    directory: RunDirectory,
    batches: ProblemData,
    total: int,
    max_steps: int | None,
) -> Iterator[range]:
    """Lock the directory, and yield the steps that are left to take."""
    folder = directory.folder
    if not directory.record.exists() and not is_vacant(folder):
        raise InputError(f"{folder}: is not empty, and holds no run; choose a new directory")
    with locked(make_folder(folder), "another process is training this run"):
        if directory.last.exists():
            start = _step_to_resume(directory, wanted, batches.state_dict())
            LOG.info("%s is at step %d of %d.", folder, start, total)
        else:
            start = 0
            _clear_for_a_new_start(directory)
        if steps := range(start, min(total, max_steps or total)):
            directory.write_config(wanted)
        yield steps


def _rows(wanted: TrainConfig, directory: RunDirectory) -> Rows:
    return directory.rows_at(directory.read_checkpoint(directory.last, wanted))


def _with_stored_problem(wanted: TrainConfig, stored: TrainConfig | None) -> TrainConfig:
    """A run may record more about the same problem than a config gives, such as its folder."""
    has_empty_record = wanted.record() and not any(wanted.record().values())
    if stored and has_empty_record and not wanted.first_difference(stored):
        return replace(wanted, problem=stored.problem)
    return wanted


def with_draws(wanted: TrainConfig, resumed: TrainConfig | None) -> TrainConfig:
    """A resumed run keeps its original `data.draws`."""
    draws = wanted.run.data.draws or (resumed.run.data.draws if resumed else "by-row")
    return replace(wanted, run=overridden(wanted.run, {"data.draws": draws}))


def _step_to_resume(directory: RunDirectory, wanted: TrainConfig, data_state: Any) -> int:
    """The checkpoint's step, if it was trained with this config on these data."""
    stored = directory.read_config(wanted.problems)
    checkpoint = directory.read_checkpoint(directory.last, stored)
    directory.check_same_run(stored, wanted, "choose a new directory")
    if checkpoint.get(ProblemData.__name__, data_state) != data_state:
        raise InputError(
            f"{directory.folder}: was trained on other documents than its dataset now holds; "
            "restore them, or choose a new directory"
        )
    network_of(checkpoint, stored, directory.last)
    return int(checkpoint["global_step"])


def _clear_for_a_new_start(directory: RunDirectory) -> None:
    """With no checkpoint a run starts again, maybe with another config. No snapshot may be lost."""
    if len(read_metrics(directory.metrics)) > 1:  # The first row comes just before a checkpoint.
        raise InputError(
            f"{directory.last}: is missing, so this run cannot go on. Restore it, or choose a new "
            "directory"
        )
    if directory.snapshot_steps():
        LOG.info("Starting again. The earlier snapshots are now in %s.", directory.set_aside())


def check_can_run(config: TrainConfig, ranks_per_node: int, nodes: int = 1) -> None:
    run = config.run
    accelerator = choose_accelerator(run.device.accelerator, ranks_per_node)
    choose_precision(run.training.precision, accelerator, config.architecture)
    check_split(
        run.data.batch_size, run.data.validation_size, ranks_per_node * nodes, run.device.accumulate
    )
    if run.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError("tensorboard: that package is missing; pip install tensorboard")
    weights = count_parameters(empty_network(config))
    check_memory(16 * weights, f"a network of {weights:,} weights")


def _metrics(rows: Rows, config: TrainConfig) -> xr.Dataset:
    steps, *columns = np.array(rows, float).reshape(-1, len(METRICS)).T
    variables = {name: ("step", column) for name, column in zip(METRICS[1:], columns, strict=True)}
    result = xr.Dataset(variables, {"step": steps.astype(np.int64)})
    return labelled(result, "training", config.settings(), _LONG_NAMES)
