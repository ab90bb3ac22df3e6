"""Resolving a preset, a file and flags into one training config. Nothing here imports torch."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from engine.config import RiskConfig
from engine.config import resolve as resolve_risk
from engine.errors import InputError
from engine.io.documents import ConfigLike, Document, load_document, to_json
from engine.io.schema import checked, choice, flattened, validate
from engine.settings import Level, merged, nested, read_level
from hmm_ginc.config import GincConfig, load_ginc
from hmm_ginc.config import resolve as resolve_ginc
from lightning_models.presets import PRESETS
from lightning_models.settings import TrainSettings, check_heads

_REGRESSION_KEYS = ("prior", "task")
_PROBLEM_KEYS = ("preset", "ginc", *_REGRESSION_KEYS)
_NOT_COUNTED = ("device.", "tensorboard")


@dataclass(frozen=True, eq=False)
class TrainConfig:
    """A resolved training config."""

    problem: RiskConfig | GincConfig
    ginc_folder: str | None  # Where the dataset's files are, if it was given as a folder.
    run: TrainSettings

    @property
    def context(self) -> int | None:
        """The most tokens that the network takes."""
        if self.run.network.architecture == "lstm":
            return None
        length = self.run.data.length
        return 2 * length - 1 if isinstance(self.problem, RiskConfig) else length - 1

    def settings(self) -> dict[str, Any]:
        """Plain keys and values that resolve to this same config."""
        problem = self.problem.settings()
        if isinstance(self.problem, RiskConfig):
            problem = {key: problem[key] for key in _REGRESSION_KEYS}
        else:
            problem = {"ginc": problem}
        return dict(json.loads(to_json(problem | nested(flattened(self.run)))))

    def first_difference(self, other: "TrainConfig") -> str | None:
        """A key that makes the two different runs. The device and the logger do not."""
        ours, theirs = _leaves(self.settings()), _leaves(other.settings())
        keys = (key for key in ours | theirs if not key.startswith(_NOT_COUNTED))
        return next((key for key in keys if ours.get(key) != theirs.get(key)), None)

    def on_device(self, **device: Any) -> "TrainConfig":
        """The config with the device settings that are not None replaced."""
        changes = validate(TrainSettings, Document({"device": device})).device
        chosen = self.run.device.model_copy(update=flattened(changes, only_given=True))
        return replace(self, run=self.run.model_copy(update={"device": chosen}))


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    leaves = {}
    for key, value in tree.items():
        leaves.update(
            _leaves(value, f"{prefix}{key}.")
            if isinstance(value, Mapping)
            else {prefix + key: value}
        )
    return leaves


def load_train_config(
    config: ConfigLike | Document = None, preset: str | None = None, complete: bool = False
) -> TrainConfig:
    """Without a preset, a config starts from the CPU preset of its problem and architecture.

    A `complete` one, such as a run's own, takes nothing from a preset, which may have changed.
    """
    document = config if isinstance(config, Document) else load_document(config)
    rest = {key: value for key, value in document.data.items() if key not in _PROBLEM_KEYS}
    given = flattened(
        validate(TrainSettings, replace(document, data=rest), _PROBLEM_KEYS), only_given=True
    )
    kind = "ginc" if "ginc" in document.data else "regression"
    name = (
        preset
        or document.data.get("preset")
        or f"{kind}-{given.get('network.architecture', 'transformer')}"
    )
    base = PRESETS[checked("preset", choice("preset", PRESETS), name)][1]
    below = {
        k: v for k, v in _leaves(base).items() if not (complete or k.startswith(_PROBLEM_KEYS))
    }
    if "network.architecture" in given and given["network.architecture"] != below.get(
        "network.architecture", "transformer"
    ):
        below = {k: v for k, v in below.items() if not k.startswith("network.")}
    if {"training.steps", "training.epochs"} <= given.keys():
        raise document.error("training.epochs", "contradicts training.steps; give only one of them")
    if {"training.steps", "training.epochs"} & given.keys():
        below = {k: v for k, v in below.items() if k not in ("training.steps", "training.epochs")}
    run = validate(TrainSettings, Document(nested(below | given)))
    level = Level(given, dict.fromkeys(given, document))
    is_lstm = run.network.architecture == "lstm"
    for key in (
        ("network.heads", "network.positions", "device.compile")
        if is_lstm
        else ("network.embedding",)
    ):
        if given.get(key) and not complete:
            raise level.error(key, f"does not apply to the architecture {run.network.architecture}")
    if not is_lstm:
        with level.placing("network."):
            check_heads(run.network.width, run.network.heads, run.network.positions)
    foreign = _REGRESSION_KEYS if "ginc" in base else ("ginc",)
    if section := next((key for key in foreign if document.data.get(key) is not None), None):
        raise document.error(
            section, f"contradicts the preset {name}, which is for the other problem"
        )
    if "ginc" in base:
        return TrainConfig(*_ginc(base["ginc"], document), run)
    if run.training.epochs:
        raise level.error(
            "training.epochs", "is for GINC; regression streams, so give training.steps"
        )
    sections = (
        replace(d, data={k: d.data.get(k) for k in _REGRESSION_KEYS})
        for d in (Document(base), document)
    )
    return TrainConfig(resolve_risk(merged(map(read_level, sections))), None, run)


def _ginc(base: Mapping[str, Any], document: Document) -> tuple[GincConfig, str | None]:
    """`ginc` is a dataset's folder, a GINC preset's name, or a GINC config."""
    own = document.data.get("ginc") or {}
    if isinstance(own, str | os.PathLike):
        beside = os.path.join(os.path.dirname(document.source), own)
        if folder := next(filter(os.path.isdir, (beside, own)), None):
            return load_ginc(folder), os.path.abspath(folder)
        try:
            return load_ginc(preset=os.fspath(own)), None
        except InputError as error:
            raise document.error("ginc", f"is no folder, and as a {error}") from None
    if not isinstance(own, Mapping):
        return load_ginc(own), None
    lines = {k.removeprefix("ginc."): n for k, n in document.lines.items() if k.startswith("ginc.")}
    if isinstance(model := own.get("model") or {}, Mapping) and "memory" not in model:
        own = {**own, "model": {**base.get("model", {}), **model}}
    return resolve_ginc(Document(own, document.source, lines)), None
