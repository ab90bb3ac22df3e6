"""What a problem hands to the scoring loop: its test prompts, in batches."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from engine.core.moments import Moments
from engine.problems.batches import in_parts
from engine.problems.inputs import Inputs
from engine.problems.protocol import Arrays
from engine.scoring.design import Design


@dataclass(frozen=True)
class Batch:
    """Some prompts. Every array but those of `prompts` has the axes (row, position, ...)."""

    prompts: Arrays  # All that a predictor may see.
    observed: np.ndarray  # The label or the token that came next, noise included.
    # What else is known about it, by the names that metrics ask for, such as "truth".
    targets: Arrays = field(default_factory=dict)
    # Quantities that belong to no predictor. They are averaged as they are.
    statistics: Arrays = field(default_factory=dict)
    # Predictions that were computed along with the batch, by their predictor's `id`.
    predictions: Mapping[int, np.ndarray] = field(default_factory=dict)


MATCHED = "matched"  # The name of a test's own Bayes predictor.


@dataclass(frozen=True)
class PromptSet:
    """One distribution of test prompts."""

    inputs: Inputs
    positions: np.ndarray  # Those that are scored.
    count: int
    batches: Callable[[int], Iterator[Batch]]  # Takes a number of prompts, up to `count`.
    dim: str = "position"  # The result's name for the positions.
    labels: Mapping[str, str] = field(default_factory=dict)  # Its place among several sets.
    # Describes the inputs, for `infinite_variance_at`. By default the first batch is measured.
    design: Design | None = None
    # Flags that only the problem can foresee. It takes each quantity's moments (..., position)
    # and the index of Bayes among the predictors, and returns flags for some of those quantities.
    foreseen_flags: Callable[[Mapping[str, Moments], int], Arrays] = lambda moments, bayes: {}
    foreseen_for: str = ""  # A predictor that takes the place of Bayes there, if it is scored.
    on_own_prior: bool = True  # Whether they are known to come from the prior that Bayes assumes.


def prompt_set_of(inputs: Inputs, sequences: Arrays) -> PromptSet:
    """The prompts in a checked batch of a problem's own, which may hold their `truth`."""
    observed = inputs.split(sequences)[1]

    def batches(count: int) -> Iterator[Batch]:
        for part in in_parts(inputs, {name: array[:count] for name, array in sequences.items()}):
            targets = {"truth": part["truth"]} if "truth" in part else {}
            yield Batch(*inputs.split(part), targets)

    positions = inputs.first_position + np.arange(observed.shape[1])
    return PromptSet(inputs, positions, len(observed), batches)
