"""Few-shot tasks: their examples, and the text that a model reads. Nothing here imports torch."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from engine.core.errors import InputError, quoted

_FIELD = re.compile(r"\{(input|label)\}")


class Examples(NamedTuple):
    """A query, followed by its examples. Labels are indices into the task's `labels`."""

    inputs: list[str]
    true: np.ndarray  # What the model knows from pretraining, and may retrieve.
    shown: np.ndarray  # What the prompt teaches.


@dataclass(frozen=True)
class Format:
    """A prompt is the prefix, each example and its separator, then the query up to its label."""

    prefix: str
    template: str
    separator: str

    def __post_init__(self) -> None:
        for name, text in vars(self).items():
            if not isinstance(text, str):
                raise InputError(f"{name}: expected text, got {quoted(text)}")
        if _FIELD.findall(self.template) != ["input", "label"]:
            raise InputError(
                "template: expected {input} and then {label}, once each, "
                f"got {quoted(self.template)}"
            )
        if not self.after_label:
            raise InputError("separator: is empty, so nothing would mark the end of a label")

    @property
    def after_label(self) -> str:
        return self.template.partition("{label}")[2] + self.separator

    def prompt(self, examples: Sequence[tuple[str, str]], query: str) -> str:
        # Joined from pieces, so that braces in users' text stay text.
        before, _, between, *_ = _FIELD.split(self.template)
        lines = (before + text + between + label + self.after_label for text, label in examples)
        return self.prefix + "".join(lines) + before + query + between


class Endings(NamedTuple):
    texts: list[str]  # By label.
    next_example: str  # If `texts` end in the separator: the start of a following example.


class Task(NamedTuple):
    labels: list[str]
    format: Format
    most_examples: int
    # Draws a given number of examples. From the same seed, a longer draw extends a shorter one.
    draw: Callable[[np.random.Generator, int], Examples]

    def prompts(self, examples: Examples, labels: np.ndarray, counts: Sequence[int]) -> list[str]:
        query, *inputs = examples.inputs
        pairs = [(text, self.labels[at]) for text, at in zip(inputs, labels[1:], strict=True)]
        return [self.format.prompt(pairs[:k], query) for k in counts]

    @property
    def next_example(self) -> str:
        return self.format.template.partition("{input}")[0] + "a"

    def endings(self) -> Endings:
        return endings_of(self.labels, self.format.after_label, self.next_example)


def endings_of(labels: list[str], after_label: str, next_example: str) -> Endings:
    """Return the text to score for each label.

    A label that is a prefix of another would always beat it, so then we score the separator too.
    """
    if not _one_begins_another(labels):
        return Endings(labels, "")
    ended = [label + after_label for label in labels]
    if _one_begins_another(ended):
        raise InputError("separator: also occurs inside a label, so it cannot mark the end of one")
    return Endings(ended, next_example)


def _one_begins_another(texts: list[str]) -> bool:
    ordered = sorted(texts)
    return any(map(str.startswith, ordered[1:], ordered))


def _successor(rng: np.random.Generator, count: int) -> Examples:
    numbers = rng.permutation(np.arange(10, 98))[:count]
    return Examples([str(a) for a in numbers], numbers + 1 - 10, numbers + 2 - 10)


def _biased_addition(rng: np.random.Generator, count: int) -> Examples:
    a, b = np.add(np.divmod(rng.permutation(90 * 90)[:count], 90), 10)
    return Examples([f"{i}(?){j}" for i, j in zip(a, b, strict=True)], a + b - 20, a + b + 1 - 20)


BUILT_IN = {
    "successor": Task(
        [str(n) for n in range(10, 100)], Format("\n", "{input} -> {label}", "\n"), 87, _successor
    ),
    "biased-addition": Task(
        [str(n) for n in range(20, 200)],
        Format(
            "Each line has two whole numbers and a result. Complete the last line.\n",
            "{input}={label}",
            "\n",
        ),
        90 * 90 - 1,
        _biased_addition,
    ),
}


def labelled_task(texts: Sequence[str], given: Sequence[str], kind: str) -> Task:
    """A user's examples, shown with their "true" labels, or with "random" or "flipped" ones."""
    labels = sorted(set(given))
    places = {label: index for index, label in enumerate(labels)}
    true = np.array([places[label] for label in given])
    identities = np.unique(np.array(texts, object), return_inverse=True)[1]
    draw = partial(_from_rows, texts, identities, true, len(labels), kind)
    usual = Format("", "Input: {input}\nLabel: {label}", "\n\n")
    return Task(labels, usual, len(texts) - int(np.bincount(identities).max()), draw)


def _from_rows(
    texts: Sequence[str],
    identities: np.ndarray,
    labels: np.ndarray,
    classes: int,
    kind: str,
    rng: np.random.Generator,
    count: int,
) -> Examples:
    order = rng.permutation(len(texts))
    query, others = order[0], order[1:]
    # A repeat of the query among the examples would give its answer away.
    rows = np.r_[query, np.compress(identities[others] != identities[query], others)][:count]
    true = labels[rows]
    shown = {
        "true": true,
        "flipped": (true + 1) % classes,
        "random": rng.integers(classes, size=count),
    }
    return Examples([texts[row] for row in rows], true, shown[kind])
