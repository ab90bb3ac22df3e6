"""Starting a new run from another's weights."""

import hashlib
from dataclasses import replace

from engine.core.config.layers import overridden
from engine.core.errors import InputError
from lightning_models.runs.directory import Run, RunDirectory, load_run
from lightning_models.training.config import TrainConfig, first_difference


def with_start_pinned(wanted: TrainConfig, resumed: TrainConfig | None) -> TrainConfig:
    """The config with the step and the checksum of its starting weights.

    A run that has begun keeps its own, whatever has become of the run that it started from.
    """
    start, known = wanted.run.start_from, resumed and resumed.run.start_from
    if start is None:
        return wanted
    if known and all(value in (None, getattr(known, key)) for key, value in start):
        return replace(wanted, run=wanted.run.model_copy(update={"start_from": known}))
    source = starting_run(wanted)
    pinned = {"run": start.run, "step": source.step, "checksum": _checksum(source)}
    return replace(wanted, run=overridden(wanted.run, {"start_from": pinned}))


def starting_run(config: TrainConfig) -> Run:
    start = config.run.start_from
    assert start is not None
    try:
        is_a_snapshot = start.step in RunDirectory(start.run).snapshot_steps()
        source = load_run(config.problems, start.run, start.step if is_a_snapshot else None)
        if start.step not in (None, source.step):
            load_run(config.problems, start.run, start.step)  # Its error lists the steps.
    except InputError as error:
        raise InputError(f"start_from: {error}") from None
    ours, theirs = _shape(config), _shape(source.config)
    if key := first_difference(ours, theirs):
        raise InputError(
            f"start_from: {key} is {theirs.get(key)} in {start.run}, and {ours.get(key)} here"
        )
    if start.checksum not in (None, _checksum(source)):
        raise InputError(f"start_from.checksum: is not that of the weights in {start.run}")
    return source


def _shape(config: TrainConfig) -> dict[str, object]:
    """All that gives the weights their meaning."""
    network = config.run.network
    shape = {f"network.{key}": value for key, value in network if key not in ("dropout", "code")}
    shape["network.tokens"] = network.tokens or "interleaved"
    if config.context and network.positions != "rotary":
        shape["data.length"] = config.run.data.length
    return shape | {f"the problem's {key}": size for key, size in config.problem.inputs.items()}


def _checksum(run: Run) -> str:
    digest = hashlib.sha256()
    for weights in run.network.state_dict().values():
        digest.update(weights.numpy().tobytes())
    return f"sha256:{digest.hexdigest()[:16]}"
