"""Resolving a config, a preset or a dataset's folder into one GINC dataset's definition."""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, cast

import numpy as np
import xarray as xr

from engine.core.config.documents import Document, Level, read_document
from engine.core.config.layers import ConfigLayer, merge, read_layer
from engine.core.config.schema import checked, flattened
from engine.core.config.stack import ChangedConfig, ConfigLike, Stack, load_stack, stack_of
from engine.core.config.value_types import Seed
from engine.core.errors import InputError, warn
from engine.core.io.paths import PathLike, is_folder, user_path
from engine.core.io.results import labelled, load_result
from engine.core.resources import check_memory
from hmm_ginc.model import GincModel, draw_model, uniform_tokens
from hmm_ginc.settings import (
    PRESETS,
    DocumentSettings,
    GincSettings,
    ModelSettings,
    PromptSettings,
)

PARAMETERS_FILE = "parameters.nc"
FIXED_DATASET = "is a finished dataset, whose keys cannot change; give its config instead"
_PUBLISHED_PARAMETERS = "parameters.json"
_MATRICES = {
    "memory": (("entity", "property"), "token that the state emits"),
    "entity_transition": (("entity", "next_entity"), "entity transition probability"),
    "property_transition": (
        ("concept", "property", "next_property"),
        "property transition probability",
    ),
    "start": (("concept", "state"), "probability of the first state"),
}


@dataclass(frozen=True, eq=False)
class GincConfig:
    """The full definition of a GINC dataset. Use `load_ginc` to make one.

    Attributes
    ----------
    model : GincModel
        The mixture of HMMs, with its held-out concepts last.
    held_out : int
        The number of concepts that no document comes from.
    documents : DocumentSettings
        The config's `documents` section: the number and length of the documents in each split.
    prompts : PromptSettings
        The config's `prompts` section: the grid of test prompts.
    seed : int
        The seed of the documents and the prompts.
    recipe : mapping
        The settings that generated the model. It is empty if the matrices were given.
    """

    model: GincModel
    held_out: int
    documents: DocumentSettings
    prompts: PromptSettings
    seed: int
    recipe: Mapping[str, Any]

    def __post_init__(self) -> None:
        # After `dataclasses.replace`, the recipe may describe another model than this one.
        is_drawn = vars(self.model).get("_recipe") == self.recipe
        if not (is_drawn and self.recipe["held_out_concepts"] == self.held_out):
            vars(self)["recipe"] = {}

    @cached_property
    def pretraining(self) -> GincModel:
        """The distribution of the documents, as a `GincModel`."""
        if self.documents.random_tokens:
            return uniform_tokens(self.model.vocabulary)
        return self.model.subset(range(self.documents.concepts or self.seen_concepts))

    @property
    def seen_concepts(self) -> int:
        """The number of concepts that are not held out."""
        return self.model.concepts - self.held_out

    def prompt_concepts(self, kind: str) -> range:
        """Return the concepts that one kind of prompt is drawn from.

        Parameters
        ----------
        kind : {"seen", "unseen", "ood"}
            The kind of prompt, as in `ginc_prompts`.

        Returns
        -------
        range
            Indices into the concepts of `model`.
        """
        if kind == "seen":
            return range(self.prompts.concepts or self.seen_concepts)
        if not self.held_out:
            raise InputError(
                f"kind: {kind} prompts need held-out concepts, and this model has none"
            )
        return range(self.seen_concepts, self.model.concepts)

    def settings(self) -> dict[str, Any]:
        """Return the config as a nested dict that `load_ginc` resolves to the same config."""
        return {
            "model": self.recipe
            or {**_as_settings(self.model), "held_out_concepts": self.held_out},
            "documents": flattened(self.documents),
            "prompts": flattened(self.prompts),
            "seed": self.seed,
        }

    def parameters(self) -> xr.Dataset:
        """Return the model's matrices and the config as a dataset, as in `parameters.nc`."""
        arrays = {name: (dims, getattr(self.model, name)) for name, (dims, _) in _MATRICES.items()}
        result = xr.Dataset(arrays, {"token": list(self.model.token_names)})
        result["held_out"] = "concept", np.arange(self.model.concepts) >= self.seen_concepts
        names = {name: text for name, (_, text) in _MATRICES.items()}
        names |= {"token": "token's name", "held_out": "no document comes from the concept"}
        return labelled(result, "ginc-parameters", self.settings(), names)


GincLike: TypeAlias = GincConfig | GincModel | ConfigLike


def _as_settings(model: GincModel) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in fields(model)}


def is_dataset(source: Any, presets: Collection[str] = PRESETS) -> bool:
    """Whether `source` is a dataset's folder. One named like a preset must hold parameters."""
    if not is_folder(source):
        return False
    files = (user_path(source) / name for name in (PARAMETERS_FILE, _PUBLISHED_PARAMETERS))
    return os.fspath(source) not in presets or any(path.exists() for path in files)


def load_ginc(
    source: GincLike = None, *, preset: str | None = None, seed: int | str | None = None
) -> GincConfig:
    """Resolve the definition of a GINC dataset, filling in its preset and every default.

    Parameters
    ----------
    source : GincConfig, GincModel, str, path or mapping, optional
        A GINC config or its file, a model, a dataset's folder, or a preset's name. The default is
        the preset "published".
    preset : str, optional
        The preset to start from. It cannot be combined with a folder or a `GincConfig`.
    seed : int, optional
        Replaces the dataset's seed for documents and prompts. It does not change the model.

    Returns
    -------
    GincConfig
        The model, and the settings of its documents and prompts.

    Examples
    --------
    >>> load_ginc({"model": {"concepts": 7}}).pretraining.concepts
    7
    """
    if isinstance(source, ChangedConfig) and is_dataset(source.config):
        raise InputError(f"--set: {source.config} {FIXED_DATASET}")
    if is_dataset(source):
        source = _from_folder(user_path(cast(PathLike, source)))
    if isinstance(source, GincConfig):
        if preset is not None:
            raise InputError("preset: contradicts the dataset that was given")
        config = source
    else:
        settings = {"model": source} if isinstance(source, GincModel) else source
        config = resolve(load_stack(settings, PRESETS).with_flags({}, preset=preset, seed=seed))
    return config if seed is None else replace(config, seed=checked("seed", Seed, seed))


def _outdated(earlier: ConfigLayer, later: ConfigLayer) -> Iterable[str]:
    """Return the earlier keys to drop: all of them, if the later layer gives a whole model.

    The preset `published` gives a whole model, and so do a user's own matrices.
    """
    if later.values.get("preset") == "published" or "model.memory" in later.values:
        return earlier.values
    return ()


def read_ginc_stack(stack: Stack) -> ConfigLayer:
    """Check and merge all that the user gave. A `GincModel` may replace the `model` section."""

    def read(document: Document) -> ConfigLayer:
        if isinstance(own := document.data.get("model"), GincModel):
            document = replace(document, data={**document.data, "model": _as_settings(own)})
        return read_layer(GincSettings, document)

    return merge(map(read, stack))


def resolve(stack: Stack, defaults: Document | None = None) -> GincConfig:
    """Merge `defaults` (such as a training preset's), the preset and the stack, in order."""
    given = read_ginc_stack(stack)
    preset = given.values.get("preset", "published")
    named = ConfigLayer(PRESETS[preset][1])
    for key, value in named.values.items():
        if given.level_of("preset") > Level.FILE and given.values.get(key, value) != value:
            warn(f"the config's {key} replaces the {value} of the preset {preset}")
    below = read_layer(GincSettings, defaults or Document({}))
    layer = merge([below.without(_outdated(below, given)), named, given])
    model, held_out, recipe = _model(layer)
    for key in ("documents.concepts", "prompts.concepts"):
        if layer.values.get(key, 1) > model.concepts - held_out:
            raise layer.error(key, f"expected at most the model's {model.concepts - held_out}")
    documents = DocumentSettings(**layer.section("documents."))
    prompts = PromptSettings(**layer.section("prompts."))
    return GincConfig(model, held_out, documents, prompts, layer.values.get("seed", 0), recipe)


def _model(layer: ConfigLayer) -> tuple[GincModel, int, dict[str, Any]]:
    own = layer.section("model.")
    if not own.keys() & _MATRICES.keys():
        recipe: dict[str, Any] = flattened(ModelSettings()) | own
        sizes = recipe.copy()
        held_out = sizes.pop("held_out_concepts")
        sizes["concepts"] += held_out
        entries = (
            sizes["concepts"] * sizes["properties"] * (sizes["properties"] + sizes["entities"])
        )
        check_memory(80 * entries, "this model")
        model = draw_model(**sizes)
        vars(model)["_recipe"] = recipe
        return model, held_out, recipe
    for key in ("memory", "entity_transition", "property_transition"):
        if key not in own:
            raise layer.error(f"model.{key}", "is missing; your own model needs all three matrices")
    held_out = own.pop("held_out_concepts", 0)
    with layer.errors_with_location("model."):
        model = GincModel(**{key: own.pop(key, None) for key in (*_MATRICES, "vocabulary")})
    if held_out >= model.concepts:
        raise layer.error(
            "model.held_out_concepts", f"expected fewer than the {model.concepts} given"
        )
    actual = {
        "entities": model.entities,
        "properties": model.properties,
        "concepts": model.concepts - held_out,
    }
    for key, value in own.items():
        if actual.get(key) != value:
            raise layer.error(f"model.{key}", "contradicts the matrices that are given")
    return model, held_out, {}


def _from_folder(folder: Path) -> GincConfig:
    if not (folder / PARAMETERS_FILE).exists():
        if not (folder / _PUBLISHED_PARAMETERS).exists():
            raise InputError(
                f"{folder}: not a complete GINC dataset; it has no {PARAMETERS_FILE}. For Xie et "
                "al.'s own files, give the preset 'published' as the dataset: it has their matrices"
            )
        # In the published matrices, the second half of the concepts is held out.
        matrices = read_document(folder / _PUBLISHED_PARAMETERS)
        held_out = len(matrices.data.get("property_transition") or ()) // 2
        settings = {"model": {"held_out_concepts": held_out, **matrices.data}}
        lines = {f"model.{key}": line for key, line in matrices.lines.items()}
        return resolve(stack_of(Document(settings, matrices.source, lines)))
    stored = load_result(folder / PARAMETERS_FILE, kind="ginc-parameters")
    settings = json.loads(stored.attrs["config"])
    # Use the stored matrices, since a later NumPy might draw different ones from the recipe.
    own: dict[str, Any] = {name: stored[name].values for name in _MATRICES}
    own |= {"vocabulary": stored.sizes["token"], "held_out_concepts": stored.held_out.values.sum()}
    config = resolve(stack_of(Document({**settings, "model": own}, str(folder / PARAMETERS_FILE))))
    if "memory" in settings["model"]:
        return config
    vars(config.model)["_recipe"] = settings["model"]
    return replace(config, recipe=settings["model"])
