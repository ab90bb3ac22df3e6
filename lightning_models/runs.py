"""A run directory: its config, its checkpoints, and the network that they make."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from engine.config import RiskConfig
from engine.errors import InputError
from engine.io.documents import Document
from engine.io.files import replacing
from engine.io.results import check_format
from engine.io.schema import checked
from engine.io.text import PathLike
from engine.version import __version__
from lightning_models.config import TrainConfig, load_train_config
from lightning_models.networks import LSTM, Transformer
from lightning_models.settings import read_accelerator

FORMAT_VERSION = 1
METRICS = ("step", "learning_rate", "train_loss", "val_loss", "val_bayes_loss", "val_gap")


def choose_accelerator(wanted: str, count: int = 1) -> str:
    present = {
        "cuda": torch.cuda.device_count(),
        "mps": int(torch.backends.mps.is_available()),
        "cpu": count,
    }
    if (name := checked("accelerator", read_accelerator, wanted)) == "auto":
        name = next(name for name, number in present.items() if number)
    if present[name] < count:
        raise InputError(
            f"device: asked for {count} of {name}, and this machine has {present[name]}"
        )
    return name


def build_network(config: TrainConfig) -> nn.Module:
    problem, sizes = config.problem, dict(config.run.network)
    ends: dict[str, Any] = (
        {"dim": problem.prior.dim}
        if isinstance(problem, RiskConfig)
        else {"vocabulary": problem.model.vocabulary}
    )
    if sizes.pop("architecture") == "lstm":
        return LSTM(**ends, **{key: sizes[key] for key in sizes.keys() - {"heads", "positions"}})
    del sizes["embedding"]
    return Transformer(**ends, **sizes, context=config.context or 0)


def save_tensors(contents: dict[str, Any], path: Path) -> None:
    with replacing(path) as draft, open(draft, "wb") as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:  # How torch's archive writer reports a full disk.
            raise OSError("is the disk full?") from error


def load_tensors(path: Path) -> dict[str, Any]:
    """Read a checkpoint without running any code from it."""
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # The unpickler raises whatever the damage leads it to.
        raise InputError(
            f"{path}: not a checkpoint, or a damaged one ({type(error).__name__})"
        ) from None
    if not isinstance(contents, dict) or not {"state_dict", "global_step"} <= contents.keys():
        raise InputError(f"{path}: not a checkpoint of an iclbayes run")
    return contents


class RunDirectory:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self.record, self.metrics = self.folder / "run.json", self.folder / "metrics.csv"
        self.last = self.folder / "checkpoints" / "last.ckpt"

    def snapshot(self, step: int) -> Path:
        return self.last.with_name(f"step-{step}.pt")

    def snapshot_steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)\.pt", path.name) for path in self.last.parent.glob("*"))
        return sorted(int(name[1]) for name in names if name)

    def read_metrics(self) -> list[list[float]]:
        """The rows that are whole. The file is a record only, so damage to it stops nothing."""
        rows = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else []:
            with suppress(ValueError):
                rows.append([float(cell) for cell in line.split(b",")])
        return [row for row in rows if len(row) == len(METRICS)]

    def write_metrics(self, rows: list[list[float]]) -> None:
        lines = (",".join([f"{step:.0f}", *(f"{v:.7g}" for v in rest)]) for step, *rest in rows)
        with replacing(self.metrics) as draft:
            draft.write_text("\n".join([",".join(METRICS), *lines, ""]))

    def write_config(self, config: TrainConfig) -> None:
        record = {
            "format_version": FORMAT_VERSION,
            "iclbayes_version": __version__,
            "ginc_folder": config.ginc_folder,
            "config": config.settings(),
        }
        self.last.parent.mkdir(exist_ok=True)
        with replacing(self.record) as draft:
            draft.write_text(json.dumps(record, indent=1))

    def read_config(self) -> TrainConfig:
        try:
            record = json.loads(self.record.read_bytes())
            found, settings = record["format_version"], dict(record.get("config", {}))
        except FileNotFoundError:
            raise InputError(f"{self.folder}: not a run directory; it has no run.json") from None
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(
                f"{self.record}: not a run's record, or a damaged one ({error})"
            ) from None
        check_format(self.record, found, FORMAT_VERSION)
        config = load_train_config(Document(settings, str(self.record)), complete=True)
        return replace(config, ginc_folder=record.get("ginc_folder"))


@dataclass(frozen=True)
class Run:
    """A trained network in evaluation mode, with its step and its config."""

    network: nn.Module
    step: int
    config: TrainConfig


def load_run(folder: PathLike, step: int | None = None, *, accelerator: str = "cpu") -> Run:
    """The network of a run's last checkpoint, or of its snapshot at `step`."""
    directory = RunDirectory(folder)
    config, steps = directory.read_config(), directory.snapshot_steps()
    if step is not None and step not in steps:
        raise InputError(f"step: {folder} has no snapshot at {step}; it has {steps}")
    if step is None and not directory.last.exists():
        raise InputError(f"{folder}: has no checkpoint yet; train it further")
    path = directory.last if step is None else directory.snapshot(step)
    saved = load_tensors(path)
    with torch.device(
        "meta"
    ):  # Neither the time to initialise, nor draws from the user's generator.
        network = build_network(config)
    try:
        weights = {
            name.removeprefix("network."): value for name, value in saved["state_dict"].items()
        }
        network.load_state_dict(weights, assign=True)
    except RuntimeError:
        raise InputError(f"{path}: does not fit the network that run.json describes") from None
    return Run(
        network.to(choose_accelerator(accelerator)).eval(), int(saved["global_step"]), config
    )
