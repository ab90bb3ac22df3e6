"""Any HMM or mixture of HMMs, as a problem to evaluate and to train on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from engine.core.config.documents import Document
from engine.core.config.layers import ConfigLayer, MergeRules
from engine.core.errors import MismatchError
from engine.core.probabilities import check_sums
from engine.core.seeds import SeedLike
from engine.problems.protocol import Arrays
from engine.problems.token_predictors import ChunkedPredictor, checked_ids
from engine.scoring.sampled_problem import SampledProblem, built_in
from engine.sequences.predictors import simpler_counts
from engine.sequences.training_presets import for_a_cpu
from hmm_ginc.any_hmm.model import HmmMixture
from hmm_ginc.any_hmm.settings import HmmConfig
from hmm_ginc.any_hmm.user_arrays import AXES, is_from_hmmlearn, with_plain_arrays

_MESS3 = {"x": 0.05, "a": 0.85}
_MAX_SYMBOLS_FOR_BIGRAMS = 4096


def _outdated(earlier: ConfigLayer, later: ConfigLayer) -> Iterator[str]:
    if later.section("hmm.").keys() >= AXES.keys():  # It is another model altogether.
        yield from (f"hmm.{key}" for key in (*_MESS3, "weights"))


class HmmProblem(SampledProblem):
    """Each sequence comes from one member, chosen by the weights."""

    name, schema, rules = "hmm", HmmConfig, MergeRules(outdated=_outdated)
    why_not_exchangeable = "each hidden state depends on the one before it"

    def __init__(self, weights: Any = None, **given: Any) -> None:
        self.section = given if given.keys() & AXES.keys() else _MESS3 | given
        start, transitions, emissions = _tables(self.section)
        if weights is not None:
            self.section = {**self.section, "weights": weights}
        self.model = HmmMixture(start, transitions, emissions, _weights(weights, len(start)))
        self.inputs = {"vocabulary": self.model.symbols}

    @classmethod
    def with_arrays(cls, document: Document) -> Document:
        return with_plain_arrays(document)

    def draw_rows(self, seed: SeedLike, rows: range, length: int) -> Arrays:
        return self.model.draw(seed, rows, length)

    def predictors(self) -> dict[str, ChunkedPredictor]:
        symbols = self.model.symbols
        orders = 1 + (symbols <= _MAX_SYMBOLS_FOR_BIGRAMS)
        return {"bayes": self.model, **simpler_counts(symbols, orders, 1.0)}

    def beliefs(self, batch: Arrays) -> Arrays:
        """The posterior of the member, if there are several; and of the latest token's state."""
        ids = np.atleast_2d(checked_ids(batch["tokens"], self.model.symbols))
        states = self.model.posterior(ids, self.model.log_start).states
        members = {"member": states.sum(axis=3)} if states.shape[2] > 1 else {}
        return {**members, "state": states.reshape(*ids.shape, -1)}


def _tables(section: Any) -> list[np.ndarray]:
    """The start, the transitions and the emissions, each with the members first."""
    if section.keys() == _MESS3.keys():
        stays, own = np.eye(3), section["a"]
        transitions = stays * (1 - 2 * section["x"]) + (1 - stays) * section["x"]
        emissions = stays * own + (1 - stays) * (1 - own) / 2
        return [np.full((1, 3), 1 / 3), transitions[None], emissions[None]]
    for key in (key for key in AXES if key not in section):
        raise MismatchError(key, "is missing; give start, transitions and emissions together")
    for key in (key for key in _MESS3 if key in section):
        raise MismatchError(key, "is for Mess3, and contradicts your own arrays")
    states, symbols = section["transitions"].shape[-1], section["emissions"].shape[-1]
    by_member = (section[key] for key, axes in AXES.items() if section[key].ndim > len(axes))
    members = max(map(len, by_member), default=1)
    shapes = {"start": (states,), "transitions": (states, states), "emissions": (states, symbols)}
    tables = []
    for key, shape in shapes.items():
        if (table := section[key]).shape not in (shape, (members, *shape)):
            expected = f"{shape}, or {(members, *shape)} with the members first"
            raise MismatchError(key, f"has shape {table.shape}; expected {expected}")
        check_sums(key, table)
        table = table / table.sum(axis=-1, keepdims=True)
        tables.append(np.broadcast_to(table, (members, *shape)).copy())
    if symbols < 2:
        raise MismatchError("emissions", "has one symbol; expected at least 2")
    return tables


def _weights(given: np.ndarray | None, members: int) -> np.ndarray:
    weights = np.ones(members) if given is None else given
    if len(weights) != members:
        raise MismatchError("weights", f"has {len(weights)} entries, for {members} members")
    if not weights.any():
        raise MismatchError("weights", "are all 0")
    return np.asarray(weights / weights.sum())


_ROW = built_in(
    HmmProblem,
    "vocabulary",
    {"mess3": ("Shai et al.: an HMM whose beliefs form a fractal", {"hmm": _MESS3})},
    for_a_cpu("hmm", _MESS3, "Mess3", 16),
)
HMM = _ROW._replace(
    recognises=lambda source, presets: isinstance(source, HmmProblem) or is_from_hmmlearn(source),
    load=lambda source, preset: _ROW.load(
        {"hmm": source} if is_from_hmmlearn(source) else source, preset
    ),
)
