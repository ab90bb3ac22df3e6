"""A run, a network or a language model, as the subject of the tests of coherence."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from engine.core.io.score_file import ScoreFile
from engine.problems.inputs import takes_vectors
from engine.problems.table import ProblemTable
from lightning_models.analysis.language.saved_scores import SavedScores
from lightning_models.analysis.sources import open_source, problem_for_a_run
from lightning_models.devices.choice import device_record
from lightning_models.devices.torch_settings import torch_settings
from lightning_models.networks.adapters import regression_predictor, token_predictor_of


class Opened(NamedTuple):
    predictor: Any
    problem: Any
    longest: int | None  # The most pairs or tokens that it can be shown, or was trained on.
    settings: Mapping[str, Any]
    attributes: Mapping[str, Any]
    saved: ScoreFile | None = None  # A language model's scores.
    identity: Any = None  # A language model's weights and wording.


@contextmanager
def open_subject(
    problems: ProblemTable,
    given: Any,
    problem: Any,
    ids: Mapping[str, Any],
    accelerator: str,
    threads: Any,
    scores: Path | None,
) -> Iterator[Opened]:
    with torch_settings(threads):
        source = open_source(problems, given, problem, ids, False, accelerator)
        if source.config:
            source = replace(source, problem=problem_for_a_run(problems, source, problem))
        network: Any = source.network
        as_predictor = regression_predictor if takes_vectors(source.problem) else token_predictor_of
        opened = Opened(
            as_predictor(network),
            source.problem,
            source.longest,
            {"network": source.settings(problems)["network"]},
            {"step": source.step, **device_record(network)},
        )
        if scores is None or not hasattr(network, "wording"):
            yield opened
            return
        saved, plain = SavedScores(scores, network.model), network.score
        network.score = lambda wanted: saved.scores(plain, wanted)
        try:
            yield opened._replace(saved=saved, identity=[saved.model, network.wording])
        finally:
            network.score = plain
