"""How long a config's optimiser steps take on this machine."""

import time
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment

from lightning_models.devices.torch_settings import torch_settings
from lightning_models.distributed.launchers import without_launcher_variables
from lightning_models.training.config import TrainConfig
from lightning_models.training.fit import build_data, build_module, run_trainer, trainer_options

_MAX_WARM_UP = 5


class Clock(Callback):
    """Times the batches after a warm-up, and stops the Trainer once they have taken `seconds`."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.starts: list[float] = []
        self.ends: list[float] = []
        self._warm = 0  # The batches of the warm-up, once it is over.

    @property
    def per_batch(self) -> float:
        return (self.ends[-1] - self.ends[self._warm - 1]) / (len(self.ends) - self._warm)

    @property
    def waiting(self) -> float:
        """The share of the time between one batch's end and the next one's start."""
        gaps = sum(self.starts[self._warm :]) - sum(self.ends[self._warm - 1 : -1])
        return gaps / (self.ends[-1] - self.ends[self._warm - 1])

    def on_train_batch_start(self, *_: Any) -> None:
        self.starts.append(time.perf_counter())

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.device.type != "cpu":
            torch.accelerator.synchronize()
        self.ends.append(now := time.perf_counter())
        if self._warm:
            trainer.should_stop = now > self.ends[self._warm - 1] + self.seconds
        elif len(self.ends) == _MAX_WARM_UP or now > self.ends[0] + self.seconds:
            self._warm = len(self.ends)


def time_steps(config: TrainConfig, seconds: float) -> Clock:
    """Train a new network on one device for about this long after a warm-up, writing nothing."""
    config, clock = config.on_device(count=1), Clock(seconds)
    with torch_settings(config.run.device.threads), without_launcher_variables():
        trainer = Trainer(
            **trainer_options(config),
            max_epochs=1,
            limit_val_batches=0,
            logger=False,
            plugins=[LightningEnvironment()],
            callbacks=[clock],
        )
        run_trainer(trainer, build_module(config, 10**6), build_data(config))
    return clock
