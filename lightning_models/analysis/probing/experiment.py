"""Probes of a trained network, beside an untrained one and the last few tokens."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
import xarray as xr
from pydantic import Field
from torch import nn

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Integer, Seed
from engine.core.errors import InputError, warn
from engine.core.io.paths import PathLike
from engine.core.io.results import labelled
from engine.core.progress import Bar, progress_bar
from engine.core.resources import check_memory
from engine.problems.inputs import inputs_of, takes_vectors, warn_of_a_leak
from engine.problems.own_code import CodeLike
from engine.problems.table import ProblemTable
from lightning_models.analysis.probing.layers import Layers, rows_of
from lightning_models.analysis.probing.patching import MIN_PAIRS, matched_pairs, patch_effects
from lightning_models.analysis.probing.sequences import ProbeSequences, Scores, recent_features
from lightning_models.analysis.sources import Source, open_source, problem_for_a_run
from lightning_models.devices.choice import device_record, out_of_memory_as_error
from lightning_models.devices.generators import restored_generators, seed_generators
from lightning_models.devices.torch_settings import torch_settings
from lightning_models.networks.adapters import TokenPredictor, regression_predictor
from lightning_models.networks.token_network import ShiftedTokens
from lightning_models.runs.directory import initial_network

_USUAL_TOKENS, _USUAL_PAIRS = 128, 32
_ESTIMATES = {
    "r2": "held-out R² of a linear read-out of the belief",
    "r2_by_position": "r2 of the same read-out, at one position",
    "r2_by_step": "r2 of the snapshot",
    "recent_r2": "r2 from the last few tokens alone",
    "recent_r2_by_position": "recent_r2 at one position",
    "patch_effect": "share of the way to the donor's Bayes prediction, with the donor's state",
    "probe_patch_effect": "patch_effect with only the part of the state that the probe reads",
}
_LONG_NAMES = {
    **_ESTIMATES,
    **{
        f"{name}_{end}": f"{end} end of the 95% interval of {name}"
        for name in _ESTIMATES
        for end in ("low", "high")
    },
    "network": "the trained network, or one with initial weights",
    "target": "what the exact belief is about",
    "layer": "layer",
    "position": "pairs or tokens seen",
    "step": "training step",
    "patch_pairs": "pairs of a prompt and a donor",
}


@check_arguments
def probe(
    problems: ProblemTable,
    network: PathLike | nn.Module | Mapping[int, Any],
    problem: Any = None,
    *,
    code: CodeLike = None,
    layers: str | Sequence[str] | None = None,
    offset: int | str | None = None,
    vocabulary: int | str | None = None,
    length: Annotated[Integer, Field(ge=2, le=10**5)] | None = None,
    prompts: Annotated[Integer, Field(ge=40, le=10**5)] = 1000,
    recent: Annotated[Integer, Field(ge=1, le=64)] = 3,
    seed: Seed = 0,
    checkpoints: bool = True,
    accelerator: str = "auto",
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Read the exact Bayesian beliefs from a network's layers, and patch those layers.

    Parameters
    ----------
    network : str, path, torch.nn.Module or mapping
        A run directory, or any network that `compare` takes.
    problem : Problem, str, path or mapping, optional
        Anything that `load_problem` accepts. It gives the prompts' distribution and the beliefs,
        and not their sizes or seed. A network of your own needs it. For a run, the default is the
        problem that it was trained on.
    code : str, path, module or mapping, optional
        Supplies a run's own problem and network. See docs/own-code.md.
    layers : str or sequence of str, optional
        Names from `named_modules()`, of layers that give (batch, tokens, width). The default is
        the embedding, each block, and what follows them before the read-out.
    offset : int, optional
        For a token network of your own: its id of the problem's token 0, as in `token_predictor`.
    vocabulary : int, optional
        For one whose vocabulary is padded: the problem's number of tokens. Later ids are dropped.
    length : int, optional
        The tokens or pairs in a prompt. The default is 128 tokens or 32 pairs, or fewer if the
        network's context or its training sequences were shorter.
    prompts : int, default 1000
        The number of sequences. The read-outs are fitted on 60%, their penalties are chosen on
        15%, and the scores come from the other 25%.
    recent : int, default 3
        How many of the last tokens or pairs the control `recent_r2` may read.
    seed : int, default 0
        The seed of the prompts and of the bootstrap.
    checkpoints : bool, default True
        Whether to probe the earlier snapshots too.
    accelerator : {"auto", "cpu", "cuda", "mps"}, default "auto"
        Where to run a network that is loaded from files.
    threads : int, optional
        The number of CPU threads. The default is `OMP_NUM_THREADS`, or every available core.
    progress : bool, default True
        Whether to report progress on standard error.

    Returns
    -------
    xarray.Dataset
        `r2` (network, target, layer), `r2_by_position`, `r2_by_step` and the control `recent_r2`;
        `patch_effect` and `probe_patch_effect` (network, layer). Each has a 95% interval from
        `_low` to `_high`. docs/analyses.md explains them.
    """
    problems = problems.with_code(code)
    ids = {"offset": offset, "vocabulary": vocabulary}
    with out_of_memory_as_error():
        source = open_source(problems, network, problem, ids, checkpoints, accelerator)
    if source.config:
        source = replace(source, problem=problem_for_a_run(problems, source, problem))
    length = _length(source, length)
    names = re.split(r"[\s,]+", layers.strip(" ,")) if isinstance(layers, str) else layers
    if names is not None and not len(names):
        raise InputError("layers: expected one or more names")
    with torch_settings(threads), progress_bar("probes", 1, progress) as bar:
        sequences = ProbeSequences(source.problem, prompts, length, seed)
        _check_predictions(source, sequences)
        trained = Layers(source.network, names, sequences.batch)
        result = _probe(source, trained, sequences, recent, seed, bar)
    settings = {"length": length, "prompts": prompts, "recent": recent, "seed": seed}
    config = {
        "network": source.settings(problems)["network"],
        **problems.sections_of(source.problem),
    }
    result.attrs.update(device_record(source.network))
    return labelled(result, "probe", config | {"probe": settings}, _LONG_NAMES)


def _length(source: Source, wanted: int | None) -> int:
    has_vectors = takes_vectors(source.problem)
    limit = source.longest
    if wanted and limit and wanted > limit:
        raise InputError(f"length: is {wanted:,}; this network's context holds up to {limit:,}")
    # A training sequence's last token is only a target.
    trained_on = source.config.run.data.length - (not has_vectors) if source.config else None
    usual = _USUAL_PAIRS if has_vectors else _USUAL_TOKENS
    return wanted or min(filter(None, (usual, limit, trained_on)))


def _check_predictions(source: Source, sequences: ProbeSequences) -> None:
    """Refuse a network that does not fit the problem, and warn of one that looks ahead."""
    trial = rows_of(sequences.batch, slice(16))
    predictor = (TokenPredictor if "tokens" in trial else regression_predictor)(source.network)
    inputs = inputs_of(source.problem)
    inputs.predict("model", predictor, trial)
    warn_of_a_leak(inputs, "model", predictor, trial)


def _probe(
    source: Source, trained: Layers, sequences: ProbeSequences, recent: int, seed: int, bar: Bar
) -> xr.Dataset:
    names = list(trained.widths)
    control = partial(recent_features, source.problem, recent)
    widths = [
        *trained.widths.values(),
        control(rows_of(sequences.batch, slice(1)))["recent"].shape[2],
    ]
    check_memory(
        64 * sum(width**2 for width in widths), f"probes of up to {max(widths):,} features"
    )
    networks = {
        "trained": trained,
        "untrained": Layers(_untrained(source, seed), names, sequences.batch),
    }
    pairs = matched_pairs(sequences)
    patches = len(pairs.shift) if pairs else 0
    bar.expect(sequences.count * (len(source.earlier_steps) + 3) + 2 * patches * len(names))

    scores = [sequences.score(each.states, bar) for each in networks.values()]
    earlier = [
        sequences.score(Layers(source.load(step), names, sequences.batch).states, bar).overall
        for step in source.earlier_steps
    ]
    of_recent = sequences.score(control, bar)
    dims = "network", "target", "layer"
    estimates: dict[str, tuple[tuple[str, ...], Any]] = {
        "r2": (dims, np.stack([each.overall for each in scores], 1)),
        "r2_by_position": ((*dims, "position"), np.stack([s.by_position for s in scores], 1)),
        "r2_by_step": (("step", *dims[1:]), np.stack([*earlier, scores[0].overall], 1)),
        "recent_r2": (("target",), of_recent.overall[:, :, 0]),
        "recent_r2_by_position": (("target", "position"), of_recent.by_position[:, :, 0]),
    }
    concept = next(iter(sequences.beliefs))
    if pairs:
        effects = [
            patch_effects(layers, _read_outs_of(concept, found), pairs, sequences, bar)
            for layers, found in zip(networks.values(), scores, strict=True)
        ]
        for index, name in enumerate(("patch_effect", "probe_patch_effect")):
            estimates[name] = ("network", "layer"), np.stack(effects, 1)[:, :, index]
    elif concept in sequences.targets:
        warn(
            f"fewer than {MIN_PAIRS} prompts have a donor, so nothing is patched; use more prompts"
        )
    variables = {
        name + end: (dims, values[index])
        for name, (dims, values) in estimates.items()
        for index, end in enumerate(("", "_low", "_high"))
    }
    coordinates = {
        "network": list(networks),
        "target": list(sequences.targets),
        "layer": names,
        "position": np.arange(sequences.length) + ("tokens" in sequences.batch),
        "step": [*source.earlier_steps, source.step],
    }
    return xr.Dataset(variables, coordinates).assign(patch_pairs=patches)


def _read_outs_of(target: str, scores: Scores) -> dict[str, Any]:
    return {layer: by_target[target] for layer, by_target in scores.read_outs.items()}


def _untrained(source: Source, seed: int) -> nn.Module:
    """The same architecture with initial weights: for a run, those that its own seed gives."""
    weight = next(source.network.parameters(), torch.empty(0))
    if source.config:
        network = initial_network(source.config).to(weight.device)
        if source.config.run.network.bins:
            network.get_buffer("borders")[:] = source.network.get_buffer("borders")
        return network
    devices = {each.device for each in source.network.parameters()} | {torch.get_default_device()}
    with restored_generators(devices):
        seed_generators(seed, devices)
        return _with_new_weights(source.network, weight)


def _with_new_weights(trained: nn.Module, weight: torch.Tensor) -> nn.Module:
    """A copy that is initialised again. `weight` has the device and the type for it."""
    network = copy.deepcopy(trained)
    if isinstance(network, ShiftedTokens) and hasattr(type(network.model), "config_class"):
        network.model = type(network.model)(network.model.config).to(weight.device, weight.dtype)
        return network
    with torch.no_grad():
        # Shuffling covers the weights whose layers have no rule to start them by.
        for each in network.parameters():
            each.copy_(each.flatten()[torch.randperm(each.numel())].view_as(each))
        for layer in network.modules():
            if callable(reset := getattr(layer, "reset_parameters", None)):
                reset()
    return network
