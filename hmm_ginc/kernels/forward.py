"""The forward algorithm for eight hypotheses at once, one in each lane.

Emissions are deterministic, so only the few states that emit the latest token carry mass, and a
step visits only pairs of those. Masses are rescaled by powers of two, which is exact and needs
neither a division nor a logarithm.
"""

from typing import NamedTuple

import numpy as np

from engine.kernels.jit import inlined, kernel
from engine.kernels.lanes import (
    LaneArray,
    Lanes,
    as_floats,
    as_words,
    is_set,
    lane_sum,
    octet,
    octet_array,
)

_EXPONENT_BITS = 0x7FF << 52
_TWO_TO_52_BITS = 0x433 << 52


class Chains(NamedTuple):
    """States are sorted by their token: token v's are those from `first[v]` to `first[v + 1]`."""

    first: np.ndarray
    entity: np.ndarray
    property: np.ndarray
    entity_transition: np.ndarray  # (to, from), times 1 - eps.
    property_transition: np.ndarray  # (to, from, lane)
    start: np.ndarray  # (state, lane)
    leak: float  # eps / states: the probability added to every transition.
    period: int  # If not 0, the chain restarts this often, after a forced delimiter.


class Sequences(NamedTuple):
    tokens: np.ndarray
    bounds: np.ndarray  # Sequence i is tokens[bounds[i] : bounds[i + 1]].
    every_position: bool  # Report each of the length + 1 prefixes, or only the whole.


class _Mass(NamedTuple):
    """The joint probability of the tokens so far and each state from `low` to `high`, rescaled."""

    by_state: LaneArray
    low: int
    high: int
    total: Lanes


@inlined
def _arriving(chains: Chains, mass: _Mass, phase: int, state: int) -> Lanes:
    """The mass that reaches a state at the next step."""
    if phase == 0:
        return mass.total * octet_array(chains.start)[state]
    moves = octet_array(chains.property_transition)
    entity = np.uint64(chains.entity[state])
    row = chains.property[state] * len(chains.property_transition)
    arriving = chains.leak * mass.total
    for source in range(mass.low, mass.high):
        place = np.uint64(source)  # Unsigned, so that no index is checked for a sign.
        stays = chains.entity_transition[entity, np.uint64(chains.entity[place])]
        arriving += stays * moves[row + chains.property[place]] * mass.by_state[source - mass.low]
    return arriving


@inlined
def _add_next_token_law(
    chains: Chains, mass: _Mass, phase: int, weights: Lanes, law: np.ndarray
) -> None:
    if phase == chains.period - 1:
        law[0] += lane_sum(weights * mass.total)
        return
    for token in range(len(law)):
        arriving = octet(0.0)
        for state in range(chains.first[token], chains.first[token + 1]):
            arriving += _arriving(chains, mass, phase, state)
        law[token] += lane_sum(weights * arriving)


@kernel
def forward(
    chains: Chains,
    sequences: Sequences,
    mantissas: np.ndarray,
    exponents: np.ndarray,
    weights: np.ndarray,
    laws: np.ndarray,
    scratch: np.ndarray,
    stop: np.ndarray,
) -> None:
    """Write each reported prefix's likelihood, mantissa x 2^exponent, as (prefixes, lane).

    If `laws` (prefixes, tokens) has rows, add to each the lanes' next-token laws, weighted by
    `weights` times their mantissas. `scratch` holds two octets for each state of one token.
    """
    out_mantissas, out_exponents = octet_array(mantissas), octet_array(exponents)
    current, following = octet_array(scratch[0]), octet_array(scratch[1])
    report = 0
    for sequence in range(len(sequences.bounds) - 1):
        position, end = sequences.bounds[sequence], sequences.bounds[sequence + 1]
        mass, exponent, phase = _Mass(current, 0, 0, octet(1.0)), octet(0.0), 0
        while not is_set(stop):
            if sequences.every_position or position == end:
                out_mantissas[report], out_exponents[report] = mass.total, exponent
                if len(laws):
                    _add_next_token_law(
                        chains, mass, phase, octet_array(weights)[report], laws[report]
                    )
                report += 1
                if position == end:
                    break
            token = np.uint64(sequences.tokens[np.uint64(position)])
            position += 1
            if phase == chains.period - 1:
                mass, phase = _Mass(current, 0, 0, mass.total * (1.0 if token == 0 else 0.0)), 0
                continue

            # The scale comes from the previous total, so the new masses need no second pass.
            power = as_words(mass.total) & _EXPONENT_BITS
            scale = as_floats((0x7FE << 52) - power)
            exponent += as_floats((power >> 52) | _TWO_TO_52_BITS) - (2.0**52 + 1023)
            low, high, total = chains.first[token], chains.first[token + np.uint64(1)], octet(0.0)
            for state in range(low, high):
                arriving = following[state - low] = scale * _arriving(chains, mass, phase, state)
                total += arriving
            current, following = following, current
            mass, phase = _Mass(current, low, high, total), phase + 1
