"""The mixture's parameters, and the recipe that draws them."""

import itertools
import string
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from engine.core.config.schema import check_fields
from engine.core.errors import MismatchError
from engine.core.probabilities import check_sums
from engine.core.resources import check_memory
from hmm_ginc.settings import ModelSettings

DELIMITER = 0


@dataclass(frozen=True, eq=False)
class GincModel:
    """The parameters of GINC: a mixture of factorial HMMs, one per concept.

    A hidden state is an (entity, property) pair, with index `entity * properties + property`. All
    concepts share the emissions and the entity chain. Each has its own property chain and start
    distribution.

    Parameters
    ----------
    memory : array_like of int, shape (entities, properties)
        The token that each state emits. The first column must be 0, the delimiter.
    entity_transition : array_like, shape (entities, entities)
        Transition probabilities from row to column. Each row sums to 1.
    property_transition : array_like, shape (concepts, properties, properties)
        Each concept's transition probabilities, likewise.
    start : array_like, shape (concepts, states), optional
        Each concept's distribution of the first state. It is uniform by default.
    vocabulary : int, optional
        The number of tokens, including the delimiter. The default is just enough for `memory`.
    """

    memory: np.ndarray
    entity_transition: np.ndarray
    property_transition: np.ndarray
    start: np.ndarray = None  # type: ignore[assignment]
    vocabulary: int = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        check_fields(self, ModelSettings)
        if self.properties < 2 or self.memory[:, 0].any():
            raise MismatchError(
                "memory", "expected a first column of 0, the delimiter, then others"
            )
        if self.start is None:
            object.__setattr__(
                self, "start", np.full((self.concepts, self.states), 1 / self.states)
            )
        if self.vocabulary is None:
            object.__setattr__(self, "vocabulary", max(2, int(self.memory.max()) + 1))
        if self.memory.max() >= self.vocabulary:
            problem = f"holds token {self.memory.max()}; the vocabulary has {self.vocabulary}"
            raise MismatchError("memory", problem)
        self._check_rows("entity_transition", self.entities, self.entities)
        self._check_rows("property_transition", self.concepts, self.properties, self.properties)
        self._check_rows("start", self.concepts, self.states)

    def _check_rows(self, name: str, *shape: int) -> None:
        rows = getattr(self, name)
        if rows.shape != shape:
            raise MismatchError(name, f"has shape {rows.shape}; expected {shape}")
        sums = rows.sum(axis=-1)
        check_sums(name, rows)
        if np.abs(sums - 1).max() > 1e-12:  # Saved matrices must load back unchanged.
            object.__setattr__(self, name, rows / sums[..., None])

    @property
    def entities(self) -> int:
        """The number of entities."""
        return int(self.memory.shape[0])

    @property
    def properties(self) -> int:
        """The number of properties, including the delimiter's."""
        return int(self.memory.shape[1])

    @property
    def states(self) -> int:
        """The number of hidden states: entities times properties."""
        return int(self.memory.size)

    @property
    def concepts(self) -> int:
        """The number of concepts."""
        return len(self.property_transition)

    @cached_property
    def token_names(self) -> tuple[str, ...]:
        """The tokens' names by id: `/`, `a` to `z`, then pairs and triples of distinct letters."""
        words = (itertools.permutations(string.ascii_lowercase, length) for length in (1, 2, 3))
        names = map("".join, itertools.chain(["/"], *words))
        return tuple(itertools.islice(names, self.vocabulary))

    def subset(self, concepts: range) -> "GincModel":
        """Keep only some of the concepts.

        Parameters
        ----------
        concepts : range
            The indices of the concepts to keep.

        Returns
        -------
        GincModel
            A model with those concepts, renumbered from 0.
        """
        return replace(
            self, property_transition=self.property_transition[concepts], start=self.start[concepts]
        )


def uniform_tokens(vocabulary: int) -> GincModel:
    """Independent uniform tokens, as a model of one concept."""
    check_memory(8 * 4 * vocabulary**2, f"random documents of {vocabulary:,} different tokens")
    transition = np.full((1, vocabulary, vocabulary), 1 / vocabulary)
    return GincModel(np.arange(vocabulary)[None], np.ones((1, 1)), transition)


def draw_model(
    *,
    entities: int,
    properties: int,
    vocabulary: int,
    concepts: int,
    property_temperature: float,
    entity_temperature: float,
    start_temperature: float,
    entity_stickiness: float,
    seed: int,
    entity_seed: int,
) -> GincModel:
    """Draw a model by the published recipe. Reordering the draws would change its matrices."""
    rng = np.random.RandomState(seed)
    starts = []
    transitions = []
    memory = rng.randint(1, vocabulary, (entities, properties))
    memory[:, 0] = DELIMITER
    for _ in range(concepts):
        starts.append(_random_distribution(rng, entities * properties, start_temperature))
        transitions.append(_mixed_permutations(rng, properties, property_temperature))
    moves = _mixed_permutations(np.random.RandomState(entity_seed), entities, entity_temperature)
    sticky = entity_stickiness * np.eye(entities) + (1 - entity_stickiness) * moves
    return GincModel(memory, sticky, np.array(transitions), np.array(starts), vocabulary)


def _random_distribution(rng: np.random.RandomState, size: int, temperature: float) -> np.ndarray:
    logits = (rng.rand(size) - 0.5) / temperature
    weights = np.exp(logits - logits.max())
    return np.asarray(weights / weights.sum())


def _mixed_permutations(rng: np.random.RandomState, size: int, temperature: float) -> np.ndarray:
    matrix = np.zeros((size, size))
    for weight in _random_distribution(rng, size, temperature):
        matrix[np.arange(size), rng.permutation(size)] += weight
    return matrix


def same_model(one: GincModel, other: GincModel) -> bool:
    return all(np.array_equal(getattr(one, f.name), getattr(other, f.name)) for f in fields(one))
