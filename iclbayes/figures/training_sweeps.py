"""What the figures that train share: their sweeps, and how they describe their size."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import xarray as xr

from engine.core.config.schema import flattened
from engine.core.config.stack import load_stack
from engine.core.errors import RunError
from engine.core.resources import thread_count
from engine.sweeps.differences import ALSO_DIFFER
from engine.sweeps.experiments import run_experiments
from iclbayes.figures import Options
from iclbayes.sweeps import load_experiments
from iclbayes.training_configs import load_train_config


def swept(options: Options, config: Mapping[str, Any]) -> xr.Dataset:
    """A sweep of training. All of a folder's figures keep their runs together, and share them."""
    steps = options.steps or config.get("training.steps")
    if steps:
        config = {**config, "training.steps": steps, "training.validate_every": max(1, steps // 5)}
    grid = load_experiments("train", load_stack(config), {})
    threads = thread_count(options.threads)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ALSO_DIFFER)  # The figures choose those presets.
        result = run_experiments(grid, options.runs, None, None, threads, True)
    if result["diverged"].any():
        raise RunError(f"a run of this figure diverged; see {options.runs}")
    return result


def sized_like(preset: str) -> dict[str, Any]:
    """A preset's network, data and training, as keys that replace those of any other."""
    config = load_train_config(preset=preset)
    unused = config.architecture.unused_keys
    return {key: value for key, value in flattened(config.run).items() if key not in unused}


def record(options: Options) -> dict[str, Any]:
    return {key: getattr(options, key) for key in ("paper_size", "steps", "prompts")}


def describe_size(result: xr.Dataset) -> str:
    config = json.loads(result.attrs["config"])
    size = "the paper's networks" if config["paper_size"] else "small networks, briefly trained"
    return f"{size} for {config['steps']} steps" if config["steps"] else size
