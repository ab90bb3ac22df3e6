"""Built-in problems that are a config section, a sampler and some references, and no more."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
import xarray as xr
from pydantic import Field

from engine.core.config.documents import Document, Level, in_sections, to_json
from engine.core.config.layers import ConfigLayer, MergeRules, merge, read_layer
from engine.core.config.schema import Section, check_arguments, flattened
from engine.core.config.stack import Stack, load_stack, stack_of
from engine.core.config.value_types import Count, Integer, Seed
from engine.core.errors import unknown
from engine.core.resources import check_memory
from engine.core.seeds import TEST, TRAINING, VALIDATION, SeedLike
from engine.problems.batches import LEAST_ENTRIES_PER_LABEL
from engine.problems.built_in import BuiltInProblem
from engine.problems.inputs import Vectors, inputs_of
from engine.problems.protocol import Arrays, Trained
from engine.problems.training_presets import TrainingPresets
from engine.scoring.any_problem import Length, Prompts, compare_by_position, evaluate_by_position
from engine.scoring.prompt_sets import Batch, PromptSet

_SIZES = "length", "prompts", "seed"
_ENTRIES_PER_BATCH = 2**19


class SampledConfig(Section):
    """The keys that every such problem has. A subclass adds `preset` and the problem's section."""

    length: Length = Field(default=32, description="Pairs or tokens in a sequence")
    prompts: Prompts = Field(default=2000, description="Sequences to average")
    seed: Seed = Field(default=0, description="Draws the sequences")


class SampledProblem(ABC):
    """A subclass's `__init__` takes its section's values, and raises `MismatchError` for a key."""

    name: ClassVar[str]  # Of its section.
    schema: ClassVar[type[SampledConfig]]
    rules: ClassVar[MergeRules] = MergeRules()

    inputs: Mapping[str, int]
    section: Mapping[str, Any]  # Settings that give this problem again.
    sizes: Mapping[str, int] = {}  # The length, prompts and seed of its config.
    has_own_length = False

    @abstractmethod
    def draw_rows(self, seed: SeedLike, rows: range, length: int) -> Arrays:
        """These rows of a seed's endless table of sequences, with their `truth`."""

    @abstractmethod
    def predictors(self) -> Mapping[str, Callable[..., Any]]: ...

    @classmethod
    def with_arrays(cls, document: Document) -> Document:
        """The document with arrays in place of whatever stands for them, such as files."""
        return document

    def settings(self) -> dict[str, Any]:
        return {self.name: dict(self.section)}

    def training_batch(
        self, *, seed: int, step: int, size: int, length: int, rows: slice, noiseless: bool = False
    ) -> Arrays:
        batch = self.draw_rows((seed, TRAINING, step), range(size)[rows], length)
        truth = batch.pop("truth")
        return batch | ({"target": truth} if noiseless else {})

    def validation_set(self, *, seed: int, size: int, length: int, context: int | None) -> Arrays:
        return self._drawn((seed, VALIDATION), size, length)

    @check_arguments
    def sample(
        self,
        prompts: Count,
        length: Annotated[Integer, Field(ge=1, le=10**7)],
        *,
        seed: Seed | None = None,
    ) -> Arrays:
        """The sequences that `evaluate` uses: `x` and `y`, or `tokens`; and their `truth`."""
        return self._drawn((self.sizes["seed"] if seed is None else seed, TEST), prompts, length)

    def _drawn(self, seed: SeedLike, count: int, length: int) -> Arrays:
        size = inputs_of(self).size
        check_memory(24 * count * length * (size + 2), f"{count:,} sequences of length {length:,}")
        parts = [self.draw_rows(seed, rows, length) for rows in self._parts(count, length)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _parts(self, count: int, length: int) -> Iterator[range]:
        inputs = inputs_of(self)
        entries = max(inputs.size, LEAST_ENTRIES_PER_LABEL * isinstance(inputs, Vectors))
        size = max(1, _ENTRIES_PER_BATCH // (length * entries))
        return (range(first, min(first + size, count)) for first in range(0, count, size))

    def prompt_set(self, count: int, length: int, seed: int) -> PromptSet:
        """Test prompts that are drawn as they are scored."""
        inputs = inputs_of(self)

        def batches(count: int) -> Iterator[Batch]:
            for rows in self._parts(count, length):
                drawn = self.draw_rows((seed, TEST), rows, length)
                yield Batch(*inputs.split(drawn), {"truth": drawn["truth"]})

        return PromptSet(inputs, np.arange(inputs.first_position, length), count, batches)

    def evaluate(
        self,
        own: Any = None,
        *,
        test: Any = None,
        length: Any = None,
        prompts: Any = None,
        seed: Any = None,
        progress: bool = True,
    ) -> xr.Dataset:
        sizes = self._sizes(length=length, prompts=prompts, seed=seed)
        return self._labelled(
            evaluate_by_position(self, own, test=test, **sizes, progress=progress)
        )

    def compare(
        self,
        trained: Trained,
        *,
        test: Any = None,
        length: Any = None,
        prompts: Any = None,
        seed: Any = None,
        progress: bool = True,
    ) -> xr.Dataset:
        if length is None and (self.has_own_length or not trained.length):
            longest = trained.context and inputs_of(self).length_within(trained.context)
            length = min(self.sizes["length"], longest or self.sizes["length"])
        sizes = self._sizes(prompts=prompts, seed=seed) | {"length": length}
        return self._labelled(
            compare_by_position(self, trained, test=test, **sizes, progress=progress)
        )

    def _sizes(self, **given: Any) -> dict[str, Any]:
        return {**self.sizes, **{name: size for name, size in given.items() if size is not None}}

    def _labelled(self, result: xr.Dataset) -> xr.Dataset:
        used = json.loads(result.attrs["config"])
        config = self.settings() | {name: used[name] for name in _SIZES}
        return result.assign_attrs(config=to_json(config))


def built_in(
    kind: type[SampledProblem],
    inputs: str,
    presets: Mapping[str, tuple[str, Mapping[str, Any]]],
    training_presets: TrainingPresets,
) -> BuiltInProblem:
    """The problem's row of the table. `presets` holds each one's summary and settings."""
    prefix = f"{kind.name}."

    def read(stack: Stack) -> ConfigLayer:
        return merge(map(read_document, stack), kind.rules)

    def read_document(document: Document) -> ConfigLayer:
        if not isinstance(given := document.data.get(kind.name), str):
            return read_layer(kind.schema, kind.with_arrays(document))
        # A preset's name stands for that preset's whole section.
        if (name := given.strip().lower()) not in presets:
            raise document.error(kind.name, unknown("preset", given, presets))
        data = {**document.data, kind.name: preset_layer(name).section(prefix)}
        layer = read_document(replace(document, data=data))
        return ConfigLayer(layer.values, {**layer.origins, kind.name: document}, (kind.name,))

    def preset_layer(name: str | None) -> ConfigLayer:
        settings = presets[name][1] if name else {}
        layer = read_layer(kind.schema, Document(settings, level=Level.PRESET))
        return merge([ConfigLayer(flattened(kind.schema())), layer])

    def from_stack(stack: Stack) -> SampledProblem:
        given = read(stack)
        settings = merge([preset_layer(given.values.get("preset")), given], kind.rules)
        make: Any = kind
        with given.errors_with_location(prefix):
            problem: SampledProblem = make(**settings.section(prefix))
        problem.sizes = {name: settings.values[name] for name in _SIZES}
        problem.has_own_length = "length" in given.values
        return problem

    def load(source: Any, preset: str | None) -> SampledProblem:
        if isinstance(source, kind) and preset is None:
            return source
        return from_stack(load_stack(source, presets).with_flags({}, preset=preset))

    def changed(problem: SampledProblem, changes: Stack) -> SampledProblem:
        kept = {} if changes.get("preset") else problem.settings()
        return from_stack(stack_of(Document(kept), *changes))

    return BuiltInProblem(
        name=kind.name,
        inputs=inputs,
        problem_class=kind,
        load=load,
        recognises=lambda source, presets: isinstance(source, kind),
        evaluate=kind.evaluate,
        evaluation_settings=lambda problem: problem.settings() | dict(problem.sizes),
        command="evaluate",
        schema=kind.schema,
        read=read,
        flag_keys={name: name for name in ("preset", *_SIZES)},
        presets={name: summary for name, (summary, _) in presets.items()},
        preset_settings=lambda name: in_sections(preset_layer(name).without(["preset"]).values),
        training_presets=training_presets,
        sections={kind.name: f"{kind.schema.model_fields[kind.name].description}, as in evaluate"},
        read_sections=read,
        from_sections=lambda preset, stack: from_stack(stack_of(preset, *stack)),
        to_sections=lambda problem: problem.settings(),
        to_record=lambda problem: {},
        from_record=lambda sections, record: from_stack(stack_of(sections)),
        changed=changed,
    )
