"""One process's part of a run: the module, the data and the Trainer that a config describes."""

import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException

from engine.core.io.arrays import as_floats
from engine.core.progress import progress_bar
from engine.core.resources import threads_in_environment, usable_cores
from engine.core.signals import signal_handlers
from engine.problems.inputs import takes_vectors
from lightning_models.devices.choice import (
    as_current,
    choose_accelerator,
    choose_precision,
    out_of_memory_as_error,
)
from lightning_models.devices.generators import restored_generators
from lightning_models.devices.threads import default_threads
from lightning_models.devices.torch_settings import torch_settings
from lightning_models.distributed.launchers import Launcher
from lightning_models.networks.outputs import borders_for
from lightning_models.runs.checkpoints import SafeCheckpoints
from lightning_models.runs.directory import RunDirectory, initial_network
from lightning_models.runs.warm_start import starting_run
from lightning_models.training.callbacks import ExactResume, RunRecorder, StoppedError
from lightning_models.training.config import TrainConfig
from lightning_models.training.data import ProblemData
from lightning_models.training.modules import RegressionModule, TokenModule

_LABELS_PER_BIN = 1024


def build_data(config: TrainConfig) -> ProblemData:
    fixed = config.run.training.epochs is not None
    curriculum = dict(config.run.curriculum) if config.run.curriculum else None
    options = {**dict(config.run.data), "fixed": fixed, "curriculum": curriculum}
    options["draws"] = config.run.data.draws or "by-batch"
    options["target"] = config.run.training.target or "sampled"
    return ProblemData(config.source_of_batches, **options, seed=config.run.seed)


def total_steps(config: TrainConfig, data: ProblemData) -> int:
    training = config.run.training
    return training.epochs * data.steps_in_an_epoch if training.epochs else training.steps or 0


def build_module(config: TrainConfig, steps: int) -> RegressionModule | TokenModule:
    training = config.run.training
    network = initial_network(config)
    if bins := config.run.network.bins:
        data, size = config.run.data, max(1, _LABELS_PER_BIN * bins // config.run.data.length)
        sizes: dict[str, Any] = {"size": size, "length": data.length, "rows": slice(size)}
        labels = config.source_of_batches.training_batch(seed=config.run.seed, step=0, **sizes)["y"]
        network.get_buffer("borders")[:] = torch.tensor(borders_for(as_floats("y", labels), bins))
    if config.run.device.compile and not config.architecture.is_recurrent:
        network.compile()  # In place, so that the weights keep their names.
    kind = RegressionModule if takes_vectors(config.problem) else TokenModule
    keys = "optimizer", "learning_rate", "weight_decay", "warmup_steps", "schedule"
    return kind(network, steps=steps, **{key: getattr(training, key) for key in keys})


def trainer_options(config: TrainConfig, launcher: Launcher | None = None) -> dict[str, Any]:
    """Trainer options for the config's devices and gradients, with Lightning's output off."""
    device = config.run.device
    count = launcher.ranks_per_node if launcher else device.count
    accelerator = choose_accelerator(device.accelerator, count)
    # A network that is not ours may have weights that a step does not use.
    ddp = "ddp_find_unused_parameters_true" if config.architecture.takes_options else "ddp"
    return {
        "accelerator": accelerator,
        "devices": count,
        "num_nodes": launcher.nodes if launcher else 1,
        "strategy": ddp if launcher or count > 1 else "auto",
        "precision": choose_precision(
            config.run.training.precision, accelerator, config.architecture
        ),
        "accumulate_grad_batches": device.accumulate,
        "gradient_clip_val": config.run.training.clip or None,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
        "num_sanity_val_steps": 0,
    }


def threads_per_process(config: TrainConfig, launcher: Launcher | None = None) -> int:
    """`device.threads` is for all of a machine's ranks, and OMP_NUM_THREADS is for each one."""
    device = config.run.device
    neighbours = launcher.ranks_per_node if launcher else device.count
    if device.threads:
        return max(1, device.threads // neighbours)
    share = launcher.cores if launcher else usable_cores() // neighbours
    return max(1, min(default_threads(), threads_in_environment() or share))


def run_trainer(
    trainer: Trainer, module: LightningModule, data: ProblemData, checkpoint: Path | None = None
) -> None:
    """`trainer.fit`, after which the caller has their generators and their current GPU again."""
    device = trainer.strategy.root_device
    with (
        out_of_memory_as_error("raise device.accumulate"),
        restored_generators([device]),
        as_current(device),
    ):
        trainer.fit(module, data, ckpt_path=checkpoint)


def fit(
    config: TrainConfig,
    data: ProblemData,
    directory: RunDirectory,
    steps: range,
    progress: bool,
    launcher: Launcher | None = None,
) -> None:
    """Take `steps`. A first signal saves and raises KeyboardInterrupt; a second does not save."""
    run = config.run
    total = total_steps(config, data)
    signals: list[float] = []

    def on_signal(number: int, frame: Any) -> None:
        # Signals within a second count as one: a scheduler signals both a rank and its launcher.
        signals.append(time.monotonic())
        if signals[-1] > signals[0] + 1:
            raise StoppedError

    snapshots = {total >> halvings for halvings in range(1, run.training.snapshots + 1)}
    with (
        torch_settings(threads_per_process(config, launcher)),
        signal_handlers(on_signal) as take_signals,
        progress_bar("steps", len(steps), progress) as advance,
    ):
        recorder = RunRecorder(
            directory, config, steps.stop, snapshots, lambda: bool(signals), advance
        )
        trainer = Trainer(
            **trainer_options(config, launcher),
            max_steps=steps.stop,
            val_check_interval=run.training.validate_every * run.device.accumulate,
            check_val_every_n_epoch=None,
            logger=False,
            default_root_dir=directory.folder,
            plugins=[
                SafeCheckpoints(),
                launcher.environment if launcher else LightningEnvironment(),
            ],
            callbacks=[
                ExactResume(run.seed),
                recorder,
                # Lightning's own SIGTERM handler stops between the parts of a step, and exits 0.
                LambdaCallback(on_train_start=take_signals),
            ],
        )
        module = build_module(config, total)
        if run.start_from and not steps.start:
            module.network.load_state_dict(starting_run(config).network.state_dict())
        try:
            run_trainer(trainer, module, data, directory.last.absolute() if steps.start else None)
        except (StoppedError, SIGTERMException):  # The latter if the signal came during set-up.
            raise KeyboardInterrupt from None
        finally:
            recorder.close()
