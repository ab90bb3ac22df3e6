"""The forward algorithm for eight hypotheses at once, one in each lane.

Emissions are deterministic, so only the few states that emit the latest token carry mass, and a
step visits only pairs of those. Masses are rescaled now and then by powers of two, which is exact
and needs neither a division nor a logarithm.
"""

from typing import NamedTuple

import numpy as np

from engine.simd.jit import inlined, kernel
from engine.simd.lanes import (
    LaneArray,
    Lanes,
    bits_to_floats,
    float_bits,
    is_set,
    lane_sum,
    octet,
    octet_array,
)

_EXPONENT_BITS = 0x7FF << 52
_TWO_TO_52_BITS = 0x433 << 52
_ZERO = np.uint64(0)


GROUP = 4  # States filled in one pass. Most tokens need one, so few branches are mispredicted.


class Chains(NamedTuple):
    """The HMMs' tables, with states sorted by token and padded to whole groups for each token.

    The index arrays are unsigned, so that Numba skips its check for negative indices.
    """

    first: np.ndarray  # By token: its first state.
    emitters: np.ndarray  # By token: the number of states that emit it, without the padding.
    entity: np.ndarray
    property: np.ndarray
    entity_transition: np.ndarray  # (from, state), times 1 - eps.
    property_transition: np.ndarray  # (from, to, lane)
    start: np.ndarray  # (state, lane)
    leak: np.ndarray  # By state: eps / states, the probability added to every transition.
    period: int  # If not 0, the chain restarts this often, after a forced delimiter.
    safe_steps: int  # Steps between rescalings.


class PackedSequences(NamedTuple):
    """Token sequences of any lengths, concatenated into one array."""

    tokens: np.ndarray
    bounds: np.ndarray  # Sequence i is tokens[bounds[i] : bounds[i + 1]].
    every_position: bool  # Report each of the length + 1 prefixes, or only the whole.


class Carried(NamedTuple):
    """Each sequence's state before its tokens, and after. With no rows, they start afresh."""

    # (sequence, 1 + emitters, lane): the total mass, and that of each state of the latest token.
    before: np.ndarray
    after: np.ndarray
    last_tokens: np.ndarray  # Before them, or -1 if no state emitted one.
    phases: np.ndarray  # The tokens since the chain last started.


class _Mass(NamedTuple):
    """The joint probability of the tokens so far and each state that emits the latest one.

    Those states are `first` to `first + states - 1`.
    """

    by_state: LaneArray
    first: np.uint64
    states: np.uint64
    total: Lanes


@inlined
def _arriving(chains: Chains, mass: _Mass, phase: int, state: np.uint64) -> tuple[Lanes, ...]:
    """The mass that reaches each state of a group at the next step."""
    s0, s1, s2, s3 = state, state + np.uint64(1), state + np.uint64(2), state + np.uint64(3)
    if phase == 0:
        start = octet_array(chains.start)
        total = mass.total
        return total * start[s0], total * start[s1], total * start[s2], total * start[s3]
    leak = chains.leak
    property_of = chains.property
    moves = octet_array(chains.property_transition)
    a = b = c = d = octet(0.0)
    for i in range(mass.states):
        source = mass.first + np.uint64(i)
        source_mass = mass.by_state[i]
        entity = chains.entity_transition[chains.entity[source]]
        row = property_of[source] * np.uint64(len(chains.property_transition))
        a += entity[s0] * moves[row + property_of[s0]] * source_mass
        b += entity[s1] * moves[row + property_of[s1]] * source_mass
        c += entity[s2] * moves[row + property_of[s2]] * source_mass
        d += entity[s3] * moves[row + property_of[s3]] * source_mass
    if leak[0]:
        total = mass.total
        return (
            a + leak[s0] * total,
            b + leak[s1] * total,
            c + leak[s2] * total,
            d + leak[s3] * total,
        )
    return a, b, c, d


@inlined
def _add_next_token_distribution(
    chains: Chains, mass: _Mass, phase: int, weights: Lanes, next_token: np.ndarray
) -> None:
    if phase == chains.period - 1:
        next_token[0] += lane_sum(weights * mass.total)
        return
    for token in range(len(next_token)):
        for i in range(0, np.int64(chains.emitters[token]), GROUP):
            a, b, c, d = _arriving(chains, mass, phase, chains.first[token] + np.uint64(i))
            next_token[token] += lane_sum(weights * ((a + b) + (c + d)))


@inlined
def _add_state_distribution(
    chains: Chains, mass: _Mass, weights: Lanes, marginals: np.ndarray
) -> None:
    entities = np.uint64(len(chains.entity_transition))
    for i in range(mass.states):
        state = mass.first + np.uint64(i)
        probability = lane_sum(weights * mass.by_state[i])
        marginals[chains.entity[state]] += probability
        marginals[entities + chains.property[state]] += probability


@kernel
def forward(
    chains: Chains,
    sequences: PackedSequences,
    carried: Carried,
    mantissas: np.ndarray,
    exponents: np.ndarray,
    weights: np.ndarray,
    next_token: np.ndarray,
    marginals: np.ndarray,
    scratch: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Write each reported prefix's likelihood, mantissa x 2^exponent, as (prefixes, lane).

    If `next_token` (prefixes, tokens) has rows, add the lanes' next-token distributions to each,
    weighted by `weights` times their mantissas. Likewise add the distributions of the latest
    token's entity and property to any `marginals` (prefixes, entities + properties). `scratch`
    holds two octets per state of one token.
    """
    out_mantissas = octet_array(mantissas)
    out_exponents = octet_array(exponents)
    current, following = octet_array(scratch[0]), octet_array(scratch[1])
    report = 0
    for sequence in range(len(sequences.bounds) - 1):
        position, end = sequences.bounds[sequence], sequences.bounds[sequence + 1]
        mass = _Mass(current, _ZERO, _ZERO, octet(1.0))
        exponent = octet(0.0)
        phase = 0
        if len(carried.before):
            kept, last = octet_array(carried.before[sequence]), carried.last_tokens[sequence]
            first, count = (
                (chains.first[last], chains.emitters[last]) if last >= 0 else (_ZERO, _ZERO)
            )
            for i in range(np.int64(count)):
                current[i] = kept[1 + i]
            mass, phase = _Mass(current, first, count, kept[0]), carried.phases[sequence]
        steps_since_rescaling = 0
        while not is_set(stop):
            if sequences.every_position or position == end:
                out_mantissas[report] = mass.total
                out_exponents[report] = exponent
                if len(next_token):
                    _add_next_token_distribution(
                        chains, mass, phase, octet_array(weights)[report], next_token[report]
                    )
                if len(marginals):
                    _add_state_distribution(
                        chains, mass, octet_array(weights)[report], marginals[report]
                    )
                report += 1
                if position == end:
                    break
            token = np.uint64(sequences.tokens[np.uint64(position)])
            position += 1
            if phase == chains.period - 1:
                mass = _Mass(current, _ZERO, _ZERO, mass.total * (1.0 if token == 0 else 0.0))
                phase = 0
                continue

            first = chains.first[token]
            count = chains.emitters[token]
            total = octet(0.0)
            for i in range(0, np.int64(count), GROUP):
                a, b, c, d = _arriving(chains, mass, phase, first + np.uint64(i))
                following[i], following[i + 1], following[i + 2], following[i + 3] = a, b, c, d
                total += (a + b) + (c + d)
            current, following = following, current
            steps_since_rescaling += 1
            if steps_since_rescaling == chains.safe_steps:
                power = float_bits(total) & _EXPONENT_BITS
                scale = bits_to_floats((0x7FE << 52) - power)
                steps_since_rescaling = 0
                exponent += bits_to_floats((power >> 52) | _TWO_TO_52_BITS) - (2.0**52 + 1023)
                total *= scale
                for i in range(np.int64(count)):
                    current[i] *= scale
            mass = _Mass(current, first, count, total)
            phase += 1
        if len(carried.after):
            kept = octet_array(carried.after[sequence])
            kept[0] = mass.total
            for i in range(np.int64(mass.states)):
                kept[1 + i] = mass.by_state[i]
