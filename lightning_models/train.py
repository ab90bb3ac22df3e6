"""Training into a run directory, from the start or from where it stopped."""

import importlib.util
from dataclasses import replace

import numpy as np
import torch
import xarray as xr

from engine.errors import InputError
from engine.io.documents import ConfigLike
from engine.io.files import is_vacant, locked, make_folder
from engine.io.results import labelled
from engine.io.schema import checked
from engine.io.text import PathLike
from engine.progress import LOG
from engine.resources import check_memory
from lightning_models.config import TrainConfig, load_train_config
from lightning_models.data import check_split
from lightning_models.fit import build_data, fit, total_steps
from lightning_models.ranks import launch
from lightning_models.runs import METRICS, RunDirectory, build_network, choose_accelerator, load_run
from lightning_models.settings import read_steps

_LONG_NAMES = {
    "step": "optimiser steps",
    "learning_rate": "learning rate",
    "train_loss": "mean training loss since the previous row",
    "val_loss": "validation loss",
    "val_bayes_loss": "the Bayes predictor's loss on the same sequences",
    "val_gap": "validation loss less that of Bayes",
}


def train(
    config: ConfigLike,
    folder: PathLike,
    *,
    preset: str | None = None,
    max_steps: int | str | None = None,
    accelerator: str | None = None,
    devices: int | str | None = None,
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Train, or resume, the run in `folder`, and return its metrics by step.

    `max_steps` stops early, on the unchanged schedule. With no config and no preset, an existing
    run goes on with its own. `accelerator`, `devices` and `threads` replace the device settings.
    """
    directory = RunDirectory(folder)
    stored = directory.read_config() if directory.record.exists() else None
    if stored and config is None and preset is None:
        wanted = stored
    else:
        wanted = load_train_config(config, preset)
    wanted = wanted.on_device(accelerator=accelerator, count=devices, threads=threads)
    limit = None if max_steps is None else checked("max_steps", read_steps, max_steps)
    _check_can_run(wanted)
    if stored is None and not is_vacant(directory.folder, ignoring=("lock", "checkpoints")):
        raise InputError(f"{folder}: is not empty, and holds no run; choose a new directory")
    if stored and not wanted.ginc_folder and not wanted.first_difference(stored):
        wanted = replace(wanted, ginc_folder=stored.ginc_folder)
    data = build_data(wanted)
    total = total_steps(wanted, data)
    with locked(make_folder(folder), "another process is training this run"):
        if not directory.last.exists():  # Nothing to resume, so the config may still change.
            for step in directory.snapshot_steps():
                directory.snapshot(step).unlink()
        elif key := wanted.first_difference(directory.read_config()):
            raise InputError(f"{folder}: holds a run with another {key}; choose a new directory")
        steps = range(
            load_run(folder).step if directory.last.exists() else 0, min(total, limit or total)
        )
        if steps.start:
            LOG.info("%s is at step %d of %d.", folder, steps.start, total)
        if steps:
            directory.write_config(wanted)
            if wanted.run.device.count > 1:
                launch(directory, wanted.run.device.count, steps, progress)
            else:
                fit(wanted, data, directory, steps, progress)
    return _metrics(directory, wanted)


def _check_can_run(config: TrainConfig) -> None:
    run = config.run
    choose_accelerator(run.device.accelerator, run.device.count)
    check_split(
        run.data.batch_size, run.data.validation_size, run.device.count, run.device.accumulate
    )
    if run.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError("tensorboard: that package is missing; pip install tensorboard")
    with torch.device("meta"):
        weights = sum(weight.numel() for weight in build_network(config).parameters())
    check_memory(16 * weights, f"a network of {weights:,} weights")


def _metrics(directory: RunDirectory, config: TrainConfig) -> xr.Dataset:
    steps, *columns = np.array(directory.read_metrics(), float).reshape(-1, len(METRICS)).T
    variables = {name: ("step", column) for name, column in zip(METRICS[1:], columns, strict=True)}
    result = xr.Dataset(variables, {"step": steps.astype(np.int64)})
    return labelled(result, "training", config.settings(), _LONG_NAMES)
