"""The keys of a config for each source of sequences."""

from typing import Annotated, Literal

from pydantic import Field

from engine.core.config.schema import Section
from engine.core.config.value_types import Choice, Integer, Number
from engine.scoring.sampled_problem import SampledConfig

_Symbols = Annotated[Integer, Field(ge=2, le=2**16, description="The number of distinct tokens")]
_Alpha = Annotated[Number, Field(ge=0.01, le=1e6, description="The Dirichlet behind each urn")]
_Depth = Annotated[Integer, Field(ge=0, le=25)]


class NgramSettings(Section):
    symbols: _Symbols = 2
    order: _Depth = Field(default=1, description="The tokens in a context. 0 is a fresh urn")
    alpha: _Alpha = 1.0


class ContextTreeSettings(Section):
    symbols: _Symbols = 2
    depth: _Depth = Field(default=5, description="The tokens in the longest context")
    alpha: _Alpha = 0.5


class SwitchingSettings(Section):
    symbols: _Symbols = 2
    hazard: Number = Field(
        default=0.02, ge=0, le=1, description="The chance that a token starts a new segment"
    )
    alpha: _Alpha = 0.5


class NgramConfig(SampledConfig):
    preset: Choice[Literal["ngram", "coin"]] = Field(default="ngram", description="Where to start")
    ngram: NgramSettings = Field(default=NgramSettings(), description="A fresh table of n-grams")


class ContextTreeConfig(SampledConfig):
    preset: Choice[Literal["context_tree"]] = Field(
        default="context_tree", description="The only preset"
    )
    context_tree: ContextTreeSettings = Field(
        default=ContextTreeSettings(), description="A fresh tree of contexts"
    )


class SwitchingConfig(SampledConfig):
    preset: Choice[Literal["switching"]] = Field(default="switching", description="The only preset")
    switching: SwitchingSettings = Field(
        default=SwitchingSettings(), description="Segments that each have a fresh urn"
    )
