"""GINC as a problem to train on."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from engine.core.config.documents import Document, read_document
from engine.core.config.layers import ConfigLayer
from engine.core.config.stack import Stack, stack_of
from engine.core.errors import unknown
from engine.core.io.paths import user_path
from engine.core.seeds import TRAINING, generator
from engine.problems.built_in import BuiltInProblem, as_subclass
from engine.problems.protocol import Arrays
from hmm_ginc.baselines import Bigram, MixturePredictor, bayes_losses
from hmm_ginc.comparison import compare_ginc
from hmm_ginc.config import (
    FIXED_DATASET,
    GincConfig,
    is_dataset,
    load_ginc,
    read_ginc_stack,
    resolve,
)
from hmm_ginc.evaluate import evaluate_as_a_problem
from hmm_ginc.inference import DEFAULT_EPS
from hmm_ginc.mixture import Mixture
from hmm_ginc.model import GincModel
from hmm_ginc.sampling import ginc_documents
from hmm_ginc.settings import PRESETS, GincSettings
from hmm_ginc.tokens import Tokenizer
from hmm_ginc.training_presets import TRAINING_PRESETS
from hmm_ginc.validation import validation_documents


class GincProblem(GincConfig):
    """Training draws fresh documents, or with `training.epochs` uses the dataset's own."""

    why_not_exchangeable = "each hidden state depends on the one before it"

    folder: str | None = None  # The dataset's folder, if it was loaded from one.

    @property
    def inputs(self) -> dict[str, int]:
        return {"vocabulary": self.model.vocabulary}

    @property
    def evaluation_prompts(self) -> int:
        return self.prompts.count

    def training_batch(
        self, *, seed: int, step: int, size: int, length: int, rows: slice
    ) -> Arrays:
        wanted = range(step * size, (step + 1) * size)[rows]
        key = int(generator((seed, TRAINING)).integers(2**63))
        first, count = min(wanted), max(wanted) - min(wanted) + 1
        drawn = ginc_documents(self, count, length, first=first, seed=key, threads=1)
        return {"tokens": drawn.tokens[:: wanted.step]}

    def validation_set(self, *, seed: int, size: int, length: int, context: int | None) -> Arrays:
        tokens = validation_documents(self, size, context)
        return {"tokens": tokens, "bayes_loss": bayes_losses(Mixture(self.pretraining), tokens)}

    def predictors(self) -> dict[str, Callable[..., np.ndarray]]:
        return {
            "strict": MixturePredictor(self.pretraining),
            "smoothed": MixturePredictor(self.pretraining, DEFAULT_EPS),
            "bigram": Bigram(self),
        }

    def beliefs(self, batch: Arrays) -> Arrays:
        tokens = batch["tokens"]
        found = Mixture(self.pretraining).infer(
            tokens, every_position=True, next_token=False, states=True
        )
        return {
            name: getattr(found, f"{name}_posterior").reshape(len(tokens), tokens.shape[1] + 1, -1)[
                :, 1:
            ]
            for name in ("concept", "entity", "property")
        }

    def training_documents(self) -> Iterator[np.ndarray]:
        if self.folder:
            yield from Tokenizer(self.model).read(Path(self.folder, "train.json"))
            return
        for index in range(self.documents.train):
            yield ginc_documents(self, 1, self.documents.train_length, first=index).tokens[0]

    def takes_test(self, test: Any) -> bool:
        return isinstance(test, GincConfig)

    compare = compare_ginc


def _problem(config: GincConfig, folder: str | None = None) -> GincProblem:
    problem = as_subclass(config, GincProblem)
    if folder:
        vars(problem)["folder"] = folder
    return problem


def load_ginc_problem(source: Any, preset: str | None = None) -> GincProblem:
    folder = os.path.abspath(user_path(source)) if is_dataset(source) else None
    return _problem(load_ginc(source, preset=preset), folder)


def _section(stack: Stack) -> Stack | GincConfig | str:
    """A training config's `ginc` as a config of its own, or else as a dataset or its folder.

    Each document gives keys, or replaces the section by a file, a preset's name or a dataset.
    """
    section: Stack | GincConfig | str = stack_of(stack.file.only(()))
    for document in stack:
        own = document.data.get("ginc")
        if isinstance(own, Mapping) and isinstance(section, Stack):
            section = section.then(document.section("ginc"))
        elif isinstance(own, Mapping):
            raise document.error("ginc", FIXED_DATASET)
        elif own:
            section = _named_section(own, document)
    return section


def _named_section(own: Any, document: Document) -> Stack | GincConfig | str:
    if isinstance(own, GincModel):
        return stack_of(Document({"model": own}))
    if not isinstance(own, str | os.PathLike):
        return load_ginc(own)
    name = os.fspath(own).strip().lower()
    for path in (document.folder / user_path(own), user_path(own)):
        if is_dataset(path, [os.fspath(path)] if name in PRESETS else []):
            return os.path.abspath(path)
        if os.path.exists(path) and not os.path.isdir(path):
            return stack_of(read_document(path))
    if name not in PRESETS:
        problem = f"is not a folder or a file, and is an {unknown('preset', own, PRESETS)}"
        raise document.error("ginc", problem)
    return stack_of(replace(document, data={"preset": name}))


def _read_sections(stack: Stack) -> ConfigLayer:
    section = _section(stack)
    if isinstance(section, Stack):
        return ConfigLayer({"ginc": read_ginc_stack(section).as_config()})
    return ConfigLayer({"ginc": section if isinstance(section, str) else section.settings()})


def _from_sections(preset: Document, stack: Stack) -> GincProblem:
    if isinstance(section := _section(stack), Stack):
        return _problem(resolve(section, preset.section("ginc")))
    return load_ginc_problem(section)


def _changed(problem: GincProblem, changes: Stack) -> GincProblem:
    """The changes are under `ginc`, as in a training config, or else are that section's keys."""
    sections = changes.each(
        lambda each: each if "ginc" in each.data else replace(each, data={"ginc": each.data})
    )
    for document in sections:
        for key in document.data.keys() - {"ginc"}:
            raise document.error(key, "belongs under ginc, with the test's other keys")
    return _from_sections(Document({"ginc": problem.settings()}), sections)


GINC = BuiltInProblem(
    name="ginc",
    inputs="vocabulary",
    problem_class=GincProblem,
    load=load_ginc_problem,
    recognises=lambda source, presets: (
        isinstance(source, GincConfig | GincModel) or is_dataset(source, presets)
    ),
    evaluate=evaluate_as_a_problem,
    evaluation_settings=GincProblem.settings,
    command="ginc generate",
    schema=GincSettings,
    read=read_ginc_stack,
    flag_keys={"preset": "preset", "prompts": "prompts.count", "seed": "seed"},
    presets={name: summary for name, (summary, _) in PRESETS.items()},
    preset_settings=lambda name: load_ginc(preset=name).settings(),
    training_presets=TRAINING_PRESETS,
    sections={
        "ginc": "GINC: a GINC config or its file, a GINC preset's name, or a dataset's folder"
    },
    read_sections=_read_sections,
    from_sections=_from_sections,
    to_sections=lambda problem: {"ginc": problem.settings()},
    changed=_changed,
    to_record=lambda problem: {"ginc_folder": problem.folder},
    from_record=lambda sections, record: _problem(
        resolve(stack_of(sections.section("ginc"))), record.get("ginc_folder")
    ),
)
