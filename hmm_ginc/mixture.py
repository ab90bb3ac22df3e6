"""Weighted hypotheses about a sequence, and their exact posterior."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from engine.core.resources import check_memory, ordered_map, stop_flag
from engine.simd.lanes import OCTET, aligned_zeros
from hmm_ginc.kernels.forward import GROUP, Carried, Chains, PackedSequences, forward
from hmm_ginc.model import GincModel

_TOKENS_PER_CHUNK = 2**17
_LIKELIHOODS_PER_CHUNK = 2**20
_TOKENS_WORTH_A_THREAD = 2**11
_BITS_BETWEEN_RESCALINGS = 600  # The most that a probability may shrink before it is rescaled.


class Inference(NamedTuple):
    """One row for each reported prefix. An impossible prefix has logs of -inf, and zeros."""

    log_likelihood: np.ndarray  # (prefixes,): under the whole mixture.
    concept_log_likelihood: np.ndarray  # (prefixes, concepts)
    concept_posterior: np.ndarray  # (prefixes, concepts)
    next_token: np.ndarray  # (prefixes, tokens), or no columns if it was not asked for.
    # The posteriors of the state that emitted the latest token, or no columns if they were not
    # asked for. They are 0 where no state has emitted a token.
    entity_posterior: np.ndarray
    property_posterior: np.ndarray
    log_forward: np.ndarray  # By sequence, as in `FilterState`, if one was given.


class FilterState(NamedTuple):
    """What the filter needs of each sequence's earlier tokens."""

    # (sequence, hypothesis, 1 + emitters): the log probability of the tokens; and then that of the
    # tokens and each state that emits the latest one.
    log_forward: np.ndarray
    last_token: np.ndarray
    tokens_seen: np.ndarray


def start_at_property(model: GincModel, properties: np.ndarray) -> np.ndarray:
    """Start distributions (..., states) with a uniform entity and these properties."""
    return (
        np.asarray(np.arange(model.states) % model.properties == properties[..., None])
        / model.entities
    )


class Mixture:
    """Equally likely hypotheses: each concept, with each of its `starts` (concepts, n, states).

    Transitions are mixed with `eps` of the uniform distribution. With an `example_length`, the
    chain restarts after each example and its delimiter.
    """

    def __init__(
        self,
        model: GincModel,
        starts: np.ndarray | None = None,
        eps: float = 0.0,
        example_length: int = 0,
    ) -> None:
        self.model = model
        self._eps = eps
        first, count, self._states = _layout(model)
        self._max_states_per_token = int(count.max()) + GROUP
        self._moves: dict[tuple[int, ...], np.ndarray] = {}
        check_memory(24 * model.entities * len(self._states), f"{model.states:,} hidden states")
        is_real = self._states >= 0
        entity, property_ = np.divmod(self._states * is_real, model.properties)
        indices = [index.astype(np.uint64) for index in (first, count, entity, property_)]
        entity_moves = (1 - eps) * model.entity_transition[:, entity] * is_real
        self._first_fields = *indices, np.ascontiguousarray(entity_moves)
        self._period = example_length + 1 if example_length else 0
        probabilities = model.entity_transition, model.property_transition, eps / model.states or 1
        self._bits_per_step = sum(map(_bits_of_least_likely, probabilities))
        self.set_starts(model.start[:, None] if starts is None else starts)

    def set_starts(self, starts: np.ndarray) -> None:
        """Replace the hypotheses' start distributions, keeping the tables of their transitions."""
        model = self.model
        is_real = self._states >= 0
        self.starts_per_concept = starts.shape[1]
        self.hypotheses = model.concepts * self.starts_per_concept
        blocks = [
            np.divmod(
                np.arange(first, min(first + OCTET, self.hypotheses)), self.starts_per_concept
            )
            for first in range(0, self.hypotheses, OCTET)
        ]
        # Blocks with the same concepts in their lanes share one table of transitions.
        tables = {tuple(concepts) for concepts, _ in blocks} - self._moves.keys()
        entries = len(tables) * model.properties**2 + len(blocks) * len(self._states)
        check_memory(8 * OCTET * entries, f"exact inference over {self.hypotheses:,} hypotheses")
        for key in tables:
            self._moves[key] = _in_lanes(model.property_transition[list(key)].transpose(1, 2, 0))
        bits = self._bits_per_step + max(map(_bits_of_least_likely, starts))
        safe_steps = max(1, int(_BITS_BETWEEN_RESCALINGS / (bits + 1)))
        last_fields = self._eps / model.states * is_real, self._period, safe_steps
        self._blocks = []
        for concepts, choices in blocks:
            start = _in_lanes((starts[concepts, choices][:, self._states] * is_real).T)
            moves = self._moves[tuple(concepts)]
            self._blocks.append(Chains._make([*self._first_fields, moves, start, *last_fields]))

    @classmethod
    def prompt_aware(cls, model: GincModel, example_length: int) -> "Mixture":
        """The prompts' own distribution: examples restart, from an unknown start property."""
        check_memory(18 * model.properties * model.states, "the prompt_aware predictor")
        starts = start_at_property(model, np.arange(1, model.properties))
        return cls(
            model, np.broadcast_to(starts, (model.concepts, *starts.shape)), 0.0, example_length
        )

    def initial_state(self, sequences: int) -> FilterState:
        logs = np.full((sequences, self.hypotheses, 1 + self._max_states_per_token), -np.inf)
        logs[..., 0] = 0
        return FilterState(logs, np.full(sequences, -1), np.zeros(sequences, np.int64))

    def infer(
        self,
        sequences: np.ndarray | Sequence[np.ndarray],
        *,
        every_position: bool = False,
        next_token: bool = True,
        states: bool = False,
        threads: int = 1,
        after: FilterState | None = None,
    ) -> Inference:
        """The posterior after each sequence of valid token ids, or after each of its prefixes."""

        def infer(rows: slice, stop: np.ndarray) -> Inference:
            earlier = after and FilterState(*(each[rows] for each in after))
            return self._infer(every_position, next_token, states, sequences[rows], earlier, stop)

        # A short sequence costs little time, but as much memory as a long one.
        least_cost = _TOKENS_PER_CHUNK * self.hypotheses // _LIKELIHOODS_PER_CHUNK
        costs = [max(len(sequence) + 1, least_cost) for sequence in sequences]
        if sum(costs) * self.hypotheses <= _TOKENS_WORTH_A_THREAD:
            return infer(slice(None), stop_flag())
        ends = np.cumsum(costs) // _TOKENS_PER_CHUNK
        cuts = [0, *(np.flatnonzero(np.diff(ends)) + 1), len(sequences)]
        with ordered_map(infer, (slice(*ends) for ends in pairwise(cuts)), threads) as parts:
            return Inference(*map(np.concatenate, zip(*parts, strict=True)))

    def _infer(
        self,
        every_position: bool,
        next_token: bool,
        states: bool,
        chunk: np.ndarray | Sequence[np.ndarray],
        after: FilterState | None,
        stop: np.ndarray,
    ) -> Inference:
        bounds = np.cumsum([0, *map(len, chunk)])
        tokens = chunk.ravel() if isinstance(chunk, np.ndarray) else np.concatenate(chunk)
        sequences = PackedSequences(
            np.require(tokens, np.int64, ["C", "W"]), bounds, every_position
        )
        prefixes = len(chunk) + (len(tokens) if every_position else 0)
        mantissas, exponents, weights = aligned_zeros(3, len(self._blocks), prefixes, OCTET)
        scratch = aligned_zeros(2, self._max_states_per_token, OCTET)

        carried, offsets = self._carried(after)

        def run(*distributions: np.ndarray) -> None:
            blocks = zip(self._blocks, carried, mantissas, exponents, weights, strict=True)
            for chains, *arrays in blocks:
                forward(chains, sequences, *arrays, *distributions, scratch, stop)

        def by_concept(values: np.ndarray) -> np.ndarray:
            flat = values.transpose(1, 0, 2).reshape(prefixes, -1)[:, : self.hypotheses]
            return flat.reshape(prefixes, self.model.concepts, self.starts_per_concept)

        unwanted = np.zeros((0, 0))
        run(unwanted, unwanted)
        with np.errstate(divide="ignore"):
            scales, log_forward = np.log(2) * exponents, np.empty(0)
            if after:
                reports = np.diff(bounds) + 1 if every_position else np.ones(len(chunk), int)
                scales += np.repeat(offsets, reports, axis=1)
                masses = np.log([each.after for each in carried])
                masses += scales[:, reports.cumsum() - 1, None]
                by_hypothesis = masses.transpose(1, 0, 3, 2).reshape(
                    len(chunk), -1, masses.shape[2]
                )
                log_forward = by_hypothesis[:, : self.hypotheses]
            logs = np.log(mantissas) + scales
        by_concepts = _log_sum_exp(by_concept(logs))
        total = _log_sum_exp(by_concepts)
        normaliser = np.where(np.isfinite(total), total, 0)[:, None]
        distributions = np.zeros((prefixes, self.model.vocabulary if next_token else 0))
        entities = self.model.entities
        marginals = np.zeros((prefixes, entities + self.model.properties if states else 0))
        if next_token or states:
            np.divide(np.exp(logs - normaliser), mantissas, out=weights, where=mantissas > 0)
            run(distributions if next_token else unwanted, marginals if states else unwanted)
        return Inference(
            total - np.log(self.hypotheses),
            by_concepts - np.log(self.starts_per_concept),
            np.exp(by_concepts - normaliser),
            distributions,
            marginals[:, :entities],
            marginals[:, entities:],
            log_forward,
        )

    def _carried(self, state: FilterState | None) -> tuple[list[Carried], np.ndarray]:
        """For each block, masses that total 1; and the logs (block, sequence, lane) taken out."""
        state = state or self.initial_state(0)
        count, _, size = state.log_forward.shape
        padded = np.full((count, len(self._blocks) * OCTET, size), -np.inf)
        padded[:, : self.hypotheses] = state.log_forward
        logs = padded.reshape(count, len(self._blocks), OCTET, size).transpose(1, 0, 3, 2)
        before, after = aligned_zeros(2, *logs.shape)
        before[...] = np.exp(logs - np.where(logs[:, :, :1] > -np.inf, logs[:, :, :1], 0))
        phases = state.tokens_seen % self._period if self._period else state.tokens_seen.copy()
        last = np.where(phases > 0, state.last_token, -1)
        return [Carried(*each, last, phases) for each in zip(before, after, strict=True)], logs[
            :, :, 0
        ]


def _layout(model: GincModel) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each token's first slot and number of states, and the state in each slot (-1 for padding)."""
    tokens = model.memory.ravel()
    count = np.bincount(tokens, minlength=model.vocabulary)
    room = -(-count // GROUP) * GROUP
    first = room.cumsum() - room
    order = np.argsort(tokens, kind="stable")
    state = np.full(room.sum(), -1)
    state[np.arange(len(tokens)) + (first - (count.cumsum() - count))[tokens[order]]] = order
    return first, count, state


def _bits_of_least_likely(probabilities: np.ndarray | float) -> float:
    return float(-np.log2(np.min(probabilities, where=np.greater(probabilities, 0), initial=1)))


def _in_lanes(values: np.ndarray) -> np.ndarray:
    lanes = aligned_zeros(*values.shape[:-1], OCTET)
    lanes[..., : values.shape[-1]] = values
    return lanes


def _log_sum_exp(logs: np.ndarray) -> np.ndarray:
    return np.asarray(np.logaddexp.reduce(logs, axis=-1))
