"""The keys of a config for Markov chains, or for urns."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field, PlainValidator

from engine.core.config.schema import Section
from engine.core.config.value_types import Array, Choice, Integer, Number, Seed
from engine.core.errors import InputError, quoted
from engine.core.io.arrays import in_axis_order, to_numpy
from engine.core.io.frames import with_names_as_index
from engine.core.probabilities import check_state_names

MAX_STATES = 256
MAX_COLOURS = 65_536
MAX_MEMBERS = 2**20

Members = Annotated[Integer, Field(ge=1, le=MAX_MEMBERS)]
Alpha = Annotated[Number, Field(ge=0.01, le=1e6)]
Length = Annotated[Integer, Field(ge=1, le=10**6)]
Prompts = Annotated[Integer, Field(ge=2, le=10**9)]


@dataclass(frozen=True)
class _Probabilities(Array):
    """Marks rows of probabilities. A data frame, or each in a list, may have row names."""

    def read(self, value: Any) -> Any:
        return super().read(self._without_names(value))

    def _without_names(self, value: Any) -> Any:
        if isinstance(value, list | tuple) and value and isinstance(value[0], pd.DataFrame):
            return [self._without_names(item) for item in value]
        if isinstance(value, xr.DataArray):
            value = in_axis_order(value)
            if self.axes == 3 and value.ndim > 1 and value.size:
                names = [value.get_index(dim) for dim in value.dims[-2:]]
                check_state_names(pd.DataFrame(index=names[0], columns=names[1]))
        if isinstance(value, pd.DataFrame):
            value = with_names_as_index(value)
            if self.axes == 3 and value.size:
                check_state_names(value)
        return value


def _weights(value: Any) -> Any:
    if not isinstance(value, str):
        return Array(1, 0, 1e100).read(value)
    if (name := value.strip().lower()) not in ("equal", "random"):
        raise InputError(f"expected 'equal', 'random' or a list of numbers, got {quoted(value)}")
    return name


def _start(value: Any) -> Any:
    rows = to_numpy(value)
    is_nested = isinstance(rows, list | np.ndarray) and len(rows) and np.ndim(rows[0]) > 0
    return _Probabilities(2 if is_nested else 1, 0, 1).read(value)


Weights = Annotated[Any, PlainValidator(_weights)]


class MarkovSettings(Section):
    states: Integer = Field(default=10, ge=2, le=MAX_STATES, description="States of each chain")
    chains: Members = Field(default=64, description="Chains in the pool")
    alpha: Alpha = Field(
        default=1.0, description="The Dirichlet behind drawn rows, new chains and `inference`"
    )
    seed: Seed = Field(default=0, description="Draws the pool")
    transitions: Annotated[np.ndarray, _Probabilities(3, 0, 1)] | None = Field(
        default=None,
        description="Your own chains in place of drawn ones: a list of (from, to) matrices",
    )
    weights: Weights = Field(
        default=None,
        description="Numbers, `equal` or `random`. If left out, random, or equal for your own",
    )
    start: Annotated[Any, PlainValidator(_start)] = Field(
        default=None,
        description="The first state's distribution, or one for each chain. Stationary if left out",
    )


class UrnSettings(Section):
    colours: Integer = Field(default=8, ge=2, le=MAX_COLOURS, description="Colours in each urn")
    urns: Members = Field(default=64, description="Urns in the pool")
    alpha: Alpha = Field(
        default=1.0, description="The Dirichlet behind drawn urns, new urns and `inference`"
    )
    seed: Seed = Field(default=0, description="Draws the pool")
    probabilities: Annotated[np.ndarray, _Probabilities(2, 0, 1)] | None = Field(
        default=None, description="Your own urns, one per row, in place of drawn ones"
    )
    weights: Weights = Field(
        default=None, description="Numbers, `equal` or `random`. Equal if left out"
    )


class MarkovConfig(Section):
    preset: Choice[Literal["markov"]] = Field(default="markov", description="The only preset")
    markov: MarkovSettings = Field(default=MarkovSettings(), description="The pool")
    length: Length = Field(default=512, description="Tokens in a prompt")
    prompts: Prompts = Field(default=2000, description="Prompts of the pool, and of new members")
    seed: Seed = Field(default=0, description="Draws the prompts")


class UrnConfig(Section):
    preset: Choice[Literal["urns"]] = Field(default="urns", description="The only preset")
    urns: UrnSettings = Field(default=UrnSettings(), description="The pool")
    length: Length = Field(default=128, description="Tokens in a prompt")
    prompts: Prompts = Field(default=2000, description="Prompts of the pool, and of new members")
    seed: Seed = Field(default=0, description="Draws the prompts")
