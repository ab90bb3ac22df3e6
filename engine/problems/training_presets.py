"""What the problems' training presets share."""

from typing import Any, TypeAlias

Settings: TypeAlias = dict[str, Any]
TrainingPresets: TypeAlias = dict[str, tuple[str, Settings]]  # A summary and a config, by name.

# The top-level keys of a training config that no problem's own config has.
TRAINING_KEYS = (
    *("network", "data", "training", "curriculum", "start_from", "device", "tensorboard"),
    "own_data",
)


def on_a_cpu(steps: int, learning_rate: float, weight_decay: float) -> Settings:
    rates = {"learning_rate": learning_rate, "weight_decay": weight_decay, "warmup_steps": 100}
    return {"steps": steps, "optimizer": "muon", **rates, "validate_every": steps // 10}
