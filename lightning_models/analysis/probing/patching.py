"""Patching: does a layer's state carry the concept to the prediction?

We pair each prompt with a *donor* that has the same ending, but a different most likely concept
under Bayes. One layer's state at the last token is copied from the donor. The effect is how far the
prediction then moves along the line from Bayes's prediction for the prompt (0) to Bayes's for the
donor (1).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from engine.problems.batches import in_parts, references
from engine.problems.inputs import inputs_of
from engine.problems.protocol import Arrays
from engine.scoring.read_outs import ReadOut, ratio_with_interval, resampling_counts
from lightning_models.analysis.probing.layers import Layers, rows_of
from lightning_models.analysis.probing.sequences import ProbeSequences

_MAX_PAIRS = 256
MIN_PAIRS = 10


class Pairs(NamedTuple):
    prompts: Arrays
    donors: Arrays
    shift: np.ndarray  # (pairs, tokens or 1): Bayes's prediction for the donor, minus the prompt's.
    counts: np.ndarray  # How often each pair is in each bootstrap sample.


def matched_pairs(sequences: ProbeSequences) -> Pairs | None:
    """Pairs that differ in the likeliest concept, and as little as possible in all else.

    Token prompts share the last token, and the likeliest value of every other belief, such as
    GINC's entity and property. Vector prompts share the query. No sequence is used twice.
    """
    concepts, *others = (belief[:, -1].argmax(axis=1) for belief in sequences.beliefs.values())
    batch = sequences.batch
    endings = (
        zip(batch["tokens"][:, -1], *others, strict=True)
        if "tokens" in batch
        else [()] * len(concepts)
    )
    waiting: dict[tuple[int, ...], list[int]] = {}
    found = []
    # Go backwards, so that the held-out sequences are paired first.
    for row, ending in reversed(list(enumerate(endings))):
        alike = waiting.setdefault(ending, [])
        if alike and concepts[alike[-1]] != concepts[row]:
            found.append((row, alike.pop()))
        else:
            alike.append(row)
    if len(found) < MIN_PAIRS:
        return None
    prompts, donors = (rows_of(batch, rows) for rows in np.transpose(found[:_MAX_PAIRS]))
    if "x" in batch:
        donors["x"][:, -1] = prompts["x"][:, -1]
    shift = _bayes(sequences, donors) - _bayes(sequences, prompts)
    return Pairs(prompts, donors, shift, resampling_counts(len(shift), sequences.rng))


def _bayes(sequences: ProbeSequences, batch: Arrays) -> np.ndarray:
    inputs = inputs_of(sequences.problem)
    bayes = next(iter(references(sequences.problem).items()))
    parts = (inputs.predict(*bayes, part)[:, -1] for part in in_parts(inputs, batch))
    return np.concatenate([part.reshape(len(part), -1) for part in parts])


def patch_effects(
    layers: Layers,
    read_outs: dict[str, ReadOut],
    pairs: Pairs,
    sequences: ProbeSequences,
    advance: Callable[[int], None],
) -> np.ndarray:
    """Return the effects of patching, by (statistic, patch, layer).

    The statistics are the mean and the two ends of its interval. The patches are the whole state,
    and only the part of it that the probe reads.
    """
    moves = []
    for rows in sequences.parts(range(len(pairs.shift))):
        prompts, donors = rows_of(pairs.prompts, rows), rows_of(pairs.donors, rows)
        own, donated = (
            {name: state[:, -1] for name, state in layers.states(each).items()}
            for each in (prompts, donors)
        )
        probed = {
            name: own[name] + (donated[name] - own[name]) @ read.weights @ read.pattern
            for name, read in read_outs.items()
        }
        before = layers.last_prediction(prompts, {})
        after = [
            [layers.last_prediction(prompts, {name: state}) for name, state in states.items()]
            for states in ({name: donated[name] for name in read_outs}, probed)
        ]
        moves.append(np.einsum("klps,ps->pkl", np.array(after) - before, pairs.shift[rows]))
        advance(len(rows) * len(read_outs))
    along = np.concatenate(moves)
    flat = along.reshape(len(along), -1)
    full = np.broadcast_to(np.square(pairs.shift).sum(axis=1, keepdims=True), flat.shape)
    return ratio_with_interval(flat, full, pairs.counts).reshape(3, *along.shape[1:])
