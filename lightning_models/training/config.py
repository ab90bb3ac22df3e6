"""A resolved training config, and the fingerprint that identifies its run. No torch is imported."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from engine.core.config.documents import in_sections, leaves
from engine.core.config.layers import overridden
from engine.core.config.schema import flattened
from engine.core.errors import InputError, MismatchError
from engine.problems.inputs import Vectors, inputs_of
from engine.problems.own_code import check_unchanged
from engine.problems.protocol import Problem
from engine.problems.recorded import NamedProblem, object_code
from engine.problems.table import ProblemTable
from lightning_models.networks.architectures import Architecture, find_architecture
from lightning_models.networks.layouts import LAYOUTS, Layout
from lightning_models.networks.outputs import OUTPUTS, POINT
from lightning_models.training.settings import TrainSettings

_MAY_CHANGE = ("device.", "tensorboard", "start_from.run", "start_from.step")
# Runs from before these keys existed lack them.
_AS_FIRST_RELEASED = (
    ("training.target", "sampled"),
    ("data.draws", "by-batch"),
    ("network.tokens", "interleaved"),
    ("network.output", POINT),
)


@dataclass(frozen=True, eq=False)
class TrainConfig:
    """A resolved training config."""

    problems: ProblemTable  # It describes the problem, and opens any run that this one starts from.
    problem: Problem
    run: TrainSettings
    own_data: str | None = None  # The signature of a user's callable, which draws the sequences.
    own_source: Problem | None = None  # The problem with that callable. A run cannot store it.
    # In a sweep over architectures: the keys that this one does not take, each with its refusal.
    left_out: Mapping[str, str] = field(default_factory=dict)

    def with_data(self, function: Callable[..., Any], stored: str | None = None) -> "TrainConfig":
        """`stored` is the signature of the run that this config may resume."""
        built_in = self.problems.built_in_of(self.problem)
        if not (built_in and built_in.with_own_data):
            raise InputError("data: is for regression; another problem draws its own sequences")
        sizes = dict(self.run.data)
        source, signature = built_in.with_own_data(self.problem, function, sizes, stored)
        return replace(self, own_data=signature, own_source=source)

    @property
    def source_of_batches(self) -> Problem:
        if self.own_data and not self.own_source:
            raise InputError(
                "this run trains on your own prompts; from Python, pass them again as data="
            )
        return self.own_source or self.problem

    @property
    def context(self) -> int | None:
        """The most tokens that the network takes."""
        if not self.architecture.has_context:
            return None
        inputs = inputs_of(self.problem)
        return (self.layout if isinstance(inputs, Vectors) else inputs).context_for(
            self.run.data.length
        )

    @property
    def layout(self) -> Layout:
        return LAYOUTS[self.run.network.tokens or "interleaved"]

    @property
    def output_width(self) -> int:
        """The numbers that a network of vectors gives for each token."""
        output = OUTPUTS[self.run.network.output or POINT]
        return output.width(dict(self.run.network).get(output.size_key or "", 0))

    @cached_property
    def architecture(self) -> Architecture:
        """A user's class must be the one that the config was resolved with."""
        network = self.run.network
        try:
            found = find_architecture(
                self.problems.code, network.architecture, network.options or {}
            )
        except MismatchError as error:
            raise InputError(f"network.{error}") from None
        check_unchanged(network.architecture, network.code, found.code)
        return found

    @property
    def ginc_folder(self) -> str | None:
        """Where the dataset's files are, if it was given as a folder."""
        return self.record().get("ginc_folder")

    def settings(self) -> dict[str, Any]:
        """Plain keys and values that resolve to this same config."""
        own_data = {"own_data": self.own_data} if self.own_data else {}
        return self.problems.sections_of(self.problem) | own_data | in_sections(flattened(self.run))

    def record(self) -> dict[str, Any]:
        """What a run keeps of its problem besides the settings."""
        built_in = self.problems.built_in_of(self.problem)
        if built_in and not isinstance(self.problem, NamedProblem):
            return dict(built_in.to_record(self.problem))
        code = object_code(self.problem)
        return {"problem_code": code} if code else {}

    def fingerprint(self) -> dict[str, Any]:
        """The settings that identify the run, by dotted key, with digests in place of arrays."""
        return {
            key: _digest(value) if isinstance(value, list) else value
            for key, value in leaves(self.settings())
            if not key.startswith(_MAY_CHANGE) and (key, value) not in _AS_FIRST_RELEASED
        }

    def first_difference(self, other: "TrainConfig") -> str | None:
        """The first key that differs between two configs, ignoring the device and the logger."""
        return first_difference(self.fingerprint(), other.fingerprint())

    def on_device(self, **device: Any) -> "TrainConfig":
        """The config with the device settings that are not None replaced."""
        return replace(self, run=overridden(self.run, {"device": device}))


def first_difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> str | None:
    return next((key for key in {**one, **other} if one.get(key) != other.get(key)), None)


def _digest(values: list[Any]) -> str:
    return "sha256:" + hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]
