"""Training's tokens a second, and the share of its time spent waiting for data, on any device.

Usage: python -m benchmarks.training [PRESET ...]
"""

import sys

import torch

from benchmarks.harness import describe_machine, row, table
from iclbayes.cli.shared import keep_freed_memory
from iclbayes.problems import PROBLEMS
from iclbayes.training_configs import load_train_config
from lightning_models.training.config import TrainConfig
from lightning_models.training.timing import Clock, time_steps

CPU_PRESETS = [name for name in PROBLEMS.training_presets if not name.startswith("paper-")]
SECONDS, ROUNDS = 2, 2


def tokens_per_sequence(config: TrainConfig) -> int:
    length = config.run.data.length
    if "dim" not in config.problem.inputs:
        return length - 1
    return length if config.run.network.tokens == "paired" else 2 * length - 1


def report(preset: str, config: TrainConfig, clock: Clock) -> None:
    rate = config.run.data.batch_size * tokens_per_sequence(config) / clock.per_batch
    minutes = (config.run.training.steps or 0) * clock.per_batch / 60
    row(f"`{preset}`", f"{rate:,.0f}", f"{clock.waiting:.1%}", f"{minutes:.1f} min")


if __name__ == "__main__":
    describe_machine()
    keep_freed_memory()
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name())
    table("Preset", "Tokens/s", "Waiting for data", "The whole preset at that rate")
    configs = {name: load_train_config(preset=name) for name in sys.argv[1:] or CPU_PRESETS}
    rounds = [[time_steps(each, SECONDS) for each in configs.values()] for _ in range(ROUNDS)]
    for (name, config), *clocks in zip(configs.items(), *rounds, strict=True):
        report(name, config, min(clocks, key=lambda clock: clock.per_batch))
