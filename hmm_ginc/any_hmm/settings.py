"""The keys of a config for any HMM."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainValidator

from engine.core.config.schema import Section
from engine.core.config.value_types import Array, Choice, Number
from engine.core.io.arrays import to_numpy
from engine.scoring.sampled_problem import SampledConfig


def _for_one_or_each(axes: int) -> PlainValidator:
    """Probabilities with so many axes, or with one more in front for the members."""

    def read(value: Any) -> Any:
        first, depth = to_numpy(value), 0
        while isinstance(first, list | np.ndarray) and np.iterable(first) and len(first):
            first, depth = first[0], depth + 1
        return Array(axes + (depth > axes), 0, 1).read(value)

    return PlainValidator(read)


class HmmSettings(Section):
    start: Annotated[Any, _for_one_or_each(1)] = Field(
        default=None, description="The state that emits the first token: (state) or (member, state)"
    )
    transitions: Annotated[Any, _for_one_or_each(2)] = Field(
        default=None, description="(from, to) or (member, from, to)"
    )
    emissions: Annotated[Any, _for_one_or_each(2)] = Field(
        default=None, description="(state, symbol) or (member, state, symbol)"
    )
    weights: Annotated[Any, Array(1, 0, 1e100)] = Field(
        default=None, description="The members' prior weights. Equal if left out"
    )
    x: Annotated[Number, Field(ge=0, le=0.5)] | None = Field(
        default=None, description="Mess3, in place of the arrays: a move to each other state. 0.05"
    )
    a: Annotated[Number, Field(ge=0, le=1)] | None = Field(
        default=None, description="Mess3: the chance that a state emits its own token. 0.85"
    )


class HmmConfig(SampledConfig):
    preset: Choice[Literal["mess3"]] = Field(default="mess3", description="The only preset")
    hmm: HmmSettings = Field(default=HmmSettings(), description="One HMM, or a mixture of them")
