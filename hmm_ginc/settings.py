"""The keys of a GINC config, their defaults and the presets."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from engine.core.config.schema import Section
from engine.core.config.value_types import Array, Choice, Integer, IntegerSet, Number, Seed, Switch

# By name: a summary, and the settings that differ from the defaults.
PRESETS: dict[str, tuple[str, dict[str, Any]]] = {
    "published": ("Xie et al.'s parameters, with 50 tokens", {}),
    "vocabulary-100": ("the same recipe with 100 tokens", {"model.vocabulary": 100}),
    "vocabulary-150": ("the same recipe with 150 tokens", {"model.vocabulary": 150}),
    "one-concept": ("documents from one concept, prompts from all", {"documents.concepts": 1}),
    "one-concept-matched": (
        "documents and prompts from one concept",
        {"documents.concepts": 1, "prompts.concepts": 1},
    ),
    "random-tokens": ("documents of independent uniform tokens", {"documents.random_tokens": True}),
    "fast-entities": ("entities change at every token", {"model.entity_stickiness": 0.0}),
}
MAX_LENGTH = 10**8
MAX_VOCABULARY = 16_277  # The delimiter, then one, two or three distinct letters.
_MAX_PROBABILITY = 1 + 1e-5  # Wide enough for matrices saved as float32.
_MAX_FACTOR = 1024
_MAX_CONCEPTS = 4096
_MAX_EXAMPLE_LENGTH = 1000
_MAX_EXAMPLES = 100_000

PresetName = Choice[Literal[*PRESETS]]  # type: ignore[valid-type]
ExampleLength = Annotated[Integer, Field(ge=2, le=_MAX_EXAMPLE_LENGTH)]
ExampleCount = Annotated[Integer, Field(ge=0, le=_MAX_EXAMPLES)]
PromptCount = Annotated[Integer, Field(ge=1, le=10**9)]
Concepts = Annotated[Integer, Field(ge=1, le=_MAX_CONCEPTS)]
Temperature = Annotated[Number, Field(ge=1e-6, le=1e9)]
RecipeSeed = Annotated[Integer, Field(ge=0, le=2**32 - 1)]
DocumentCount = Annotated[Integer, Field(ge=0, le=10**9)]
Length = Annotated[Integer, Field(ge=1, le=MAX_LENGTH)]
Rows = Annotated[np.ndarray, Array(2, 0, _MAX_PROBABILITY)]


class ModelSettings(Section):
    entities: Integer = Field(default=10, ge=1, le=_MAX_FACTOR, description="Number of entities")
    properties: Integer = Field(
        default=10, ge=2, le=_MAX_FACTOR, description="Number of properties"
    )
    vocabulary: Integer = Field(
        default=50, ge=2, le=MAX_VOCABULARY, description="Number of tokens, with the delimiter"
    )
    concepts: Concepts = Field(default=5, description="Concepts that documents come from")
    held_out_concepts: Integer = Field(
        default=5,
        ge=0,
        le=_MAX_CONCEPTS,
        description="Further concepts, for `unseen` and `ood` prompts",
    )
    property_temperature: Temperature = Field(
        default=0.1, description="Lower makes the transitions between properties more certain"
    )
    entity_temperature: Temperature = Field(default=0.1, description="The same for entities")
    start_temperature: Temperature = Field(default=10.0, description="The same for the first state")
    entity_stickiness: Number = Field(
        default=0.9, ge=0, le=1, description="The identity's weight in the entity matrix"
    )
    seed: RecipeSeed = Field(default=1111, description="Draws the memory and the concepts")
    entity_seed: RecipeSeed = Field(default=1114, description="Draws the entity matrix")
    memory: Annotated[np.ndarray, Array(2, 0, MAX_VOCABULARY - 1, whole=True)] | None = Field(
        default=None, description="Your own model: the token that each (entity, property) emits"
    )
    entity_transition: Rows | None = Field(
        default=None, description="Your own model: (entities, entities), with rows that sum to 1"
    )
    property_transition: Annotated[np.ndarray, Array(3, 0, _MAX_PROBABILITY)] | None = Field(
        default=None, description="Your own model: (concepts, properties, properties), likewise"
    )
    start: Rows | None = Field(
        default=None, description="Your own model: (concepts, states). Uniform if left out"
    )


class DocumentSettings(Section):
    train: DocumentCount = Field(default=1000, description="Number of training documents")
    train_length: Length = Field(default=10_240, description="Tokens in each")
    val: DocumentCount = Field(default=100, description="Number of validation documents")
    val_length: Length = Field(default=1024, description="Tokens in each")
    concepts: Concepts | None = Field(
        default=None, description="Use only this many concepts, the first"
    )
    random_tokens: Switch = Field(
        default=False, description="Use independent, uniform tokens instead"
    )


class PromptSettings(Section):
    example_length: Annotated[np.ndarray, IntegerSet(2, _MAX_EXAMPLE_LENGTH)] = Field(
        default=np.array([3, 5, 8, 10]), description="The grid's numbers of tokens in an example"
    )
    n_examples: Annotated[np.ndarray, IntegerSet(0, _MAX_EXAMPLES)] = Field(
        default=np.array([0, *2 ** np.arange(7)]),
        description="The grid's numbers of examples in a prompt",
    )
    count: PromptCount = Field(default=2500, description="Prompts in each cell of the grid")
    concepts: Concepts | None = Field(
        default=None, description="Use only this many concepts, the first"
    )


class GincSettings(Section):
    preset: PresetName = Field(default="published", description="The settings to start from")
    model: ModelSettings = Field(default=ModelSettings(), description="The mixture of HMMs")
    documents: DocumentSettings = Field(
        default=DocumentSettings(), description="The pretraining data"
    )
    prompts: PromptSettings = Field(default=PromptSettings(), description="The test prompts")
    seed: Seed = Field(default=0, description="Draws the documents and the prompts")
