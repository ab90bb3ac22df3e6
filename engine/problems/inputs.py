"""The two kinds of input, vectors and tokens. Whatever differs between them is here.

*Prompts* are the arrays that a predictor may see: `x` and `y`, or `tokens`. Vector prompts may also
hold `query`, where the query at position k is not the next example's x.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeAlias

import numpy as np

from engine.core.config.schema import checked
from engine.core.config.value_types import Count
from engine.core.errors import InputError, warn
from engine.core.io.arrays import as_floats
from engine.distributions.base import LabelScores, Scorable
from engine.distributions.foreign import as_distribution
from engine.problems.causality import first_leak
from engine.problems.kernels.divergence import kl_divergences
from engine.problems.predictors import call_predictor, is_ours
from engine.problems.protocol import Arrays, Problem

SUM_TOLERANCE = 0.02  # Enough for a softmax in bf16.


@dataclass(frozen=True)
class Vectors:
    """Pairs (x, y). The prediction at position k is of a label, and has seen k pairs."""

    size: int  # The dimension of x.
    first_position: ClassVar[int] = 0
    arrays: ClassVar[tuple[str, ...]] = ("x", "y")
    rounding: ClassVar[float] = 0.0  # A mean distance below this is rounding error.

    def context_for(self, length: int) -> int:
        """The tokens that a network gets from a sequence. Its last label is only a target."""
        return 2 * length - 1

    def length_within(self, context: int) -> int:
        return (context + 1) // 2

    def split(self, batch: Arrays) -> tuple[Arrays, np.ndarray]:
        """A problem's batch as prompts, and the labels (rows, positions) that follow them."""
        return {"x": batch["x"], "y": batch["y"]}, batch["y"]

    def predict(
        self, name: str, predictor: Any, prompts: Arrays, positions: np.ndarray | None = None
    ) -> np.ndarray:
        """Checked labels (rows, positions), or means. The default is every position."""
        return self.answer(name, predictor, prompts, positions)[0]

    def answer(
        self,
        name: str,
        predictor: Any,
        prompts: Arrays,
        positions: np.ndarray | None = None,
        observed: np.ndarray | None = None,
    ) -> tuple[np.ndarray, LabelScores | None]:
        """As `predict`; and if the predictor gives distributions, their scores on `observed`."""
        x, y, query = prompts["x"], prompts["y"], prompts.get("query", prompts["x"])
        ks = np.arange(y.shape[1]) if positions is None else positions
        prefixes = ((np.hstack([x[:, :k], query[:, [k]]]), y[:, : k + 1]) for k in ks)
        answers: Iterable[np.ndarray | Scorable]
        columns = ks
        if is_ours(predictor) and hasattr(predictor, "predict_last"):  # It fits each k anew.
            answers, columns = (predictor.predict_last(*each) for each in prefixes), np.array([-1])
        elif query is x:
            answers = [self.call(name, predictor, x, y)]
        else:  # Such a query cannot serve as the next example, so each k needs its own call.
            answers, columns = (self.call(name, predictor, *p) for p in prefixes), np.array([-1])
        parts = [
            _read(each, columns, None if observed is None else observed[:, i : i + len(columns)])
            for i, each in enumerate(answers)
        ]
        if len({len(part) for part in parts}) > 1:
            raise InputError(f"predictor {name!r}: returned a distribution at only some k")
        found = [np.hstack(each) if len(each) > 1 else each[0] for each in zip(*parts, strict=True)]
        scores = LabelScores(*found) if len(found) > 1 else None
        is_valid = np.isfinite(found[0])
        if scores:
            is_valid &= (scores.log_loss > -np.inf) & np.isfinite(scores.pit + scores.crps)
        if not is_valid.all():
            what = "a distribution that is not finite" if scores else "NaN or infinity"
            first = ks[~is_valid.all(axis=0)][0]
            raise InputError(f"predictor {name!r}: returned {what} at k = {first}")
        return found[0], scores

    def call(
        self, name: str, predictor: Any, x: np.ndarray, y: np.ndarray
    ) -> np.ndarray | Scorable:
        place = f"predictor {name!r}"
        answer = call_predictor(name, predictor, "regression_predictor", x, y)
        found = as_distribution(place, answer, y.shape) or as_floats(place, answer)
        _check_shape(name, found.shape, y.shape)
        return found

    def first_leak(
        self, name: str, predictor: Any, prompts: Arrays, positions: np.ndarray | None = None
    ) -> int | None:
        """A position whose prediction reads its own label or a later pair, if one is found."""
        x, y = prompts["x"], prompts["y"]
        ks = np.arange(y.shape[1]) if positions is None else positions

        def predict(inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
            found = self.call(name, predictor, inputs, labels)
            if not isinstance(found, Scorable):
                return found
            # A distribution may leak through its spread alone.
            return np.stack([found.mean, np.arctan(found._log_prob(y[: len(labels)]))], axis=-1)

        return first_leak(predict, (x, y), (1, 0), ks)

    def loss(self, prediction: np.ndarray, observed: np.ndarray) -> np.ndarray:
        return np.asarray(np.square(prediction - observed))

    def distance(self, best: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return np.asarray(np.square(prediction - best))


@dataclass(frozen=True)
class Tokens:
    """Token ids. The prediction at position t is of the next token, and has seen t tokens."""

    size: int  # The number of distinct tokens.
    first_position: ClassVar[int] = 1
    arrays: ClassVar[tuple[str, ...]] = ("tokens",)
    rounding: ClassVar[float] = 1e-12

    def context_for(self, length: int) -> int:
        """The tokens that a network gets from a sequence. Its last token is only a target."""
        return length - 1

    def length_within(self, context: int) -> int:
        return context + 1

    def split(self, batch: Arrays) -> tuple[Arrays, np.ndarray]:
        """A problem's batch as prompts, and the tokens (rows, positions) that follow them."""
        return {"tokens": batch["tokens"][:, :-1]}, batch["tokens"][:, 1:]

    def predict(
        self, name: str, predictor: Any, prompts: Arrays, positions: np.ndarray | None = None
    ) -> np.ndarray:
        """Checked probabilities (rows, positions, tokens), at every position."""
        tokens = prompts["tokens"]
        shape = *tokens.shape, self.size
        context = context_of(name, predictor)
        if context and tokens.shape[1] > context:
            raise InputError(
                f"length: predictor {name!r} takes up to {context:,} tokens, and these prompts "
                f"have {tokens.shape[1]:,}"
            )
        found = self.call(name, predictor, tokens)
        if is_ours(predictor) and found.shape == shape:
            return found
        return self.checked(name, found, shape)

    def call(self, name: str, predictor: Any, tokens: np.ndarray) -> np.ndarray:
        answer = call_predictor(name, predictor, "token_predictor", tokens)
        return as_floats(f"predictor {name!r}", answer)

    def checked(self, name: str, found: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Rows that sum to 1, or to 0 where the predictor says that the prefix is impossible."""
        if found.ndim > 1 and found.shape[:-1] == shape[:-1] and found.shape != shape:
            padding = f". If the rest is padding, give vocabulary={self.size} (--vocabulary)"
            padding += "; for a language model, give words (--words)"
            raise InputError(
                f"predictor {name!r}: returned shape {found.shape}; expected {shape}. A network's "
                f"vocabulary must be the problem's {self.size} tokens plus its offset"
                + (padding if found.shape[-1] > self.size else "")
            )
        _check_shape(name, found.shape, shape)
        if not np.isfinite(found).all():
            raise InputError(f"predictor {name!r}: returned NaN or infinity")
        sums = np.einsum("...s->...", found)[..., None]
        if (found < 0).any() or ((abs(sums - 1) > SUM_TOLERANCE) & (sums > 0)).any():
            raise InputError(
                f"predictor {name!r}: expected probabilities that sum to 1; softmax any logits"
            )
        return np.asarray(found / np.where(sums > 0, sums, 1))

    def first_leak(
        self, name: str, predictor: Any, prompts: Arrays, positions: np.ndarray | None = None
    ) -> int | None:
        """A position whose prediction reads a later token, if one is found."""
        tokens = prompts["tokens"]
        predict = partial(self.call, name, predictor)
        index = first_leak(predict, (tokens,), (1,), np.arange(tokens.shape[1]))
        return None if index is None else index + self.first_position

    @np.errstate(divide="ignore")
    def loss(self, prediction: np.ndarray, observed: np.ndarray) -> np.ndarray:
        entries = self.size * np.arange(observed.size).reshape(observed.shape) + observed
        return np.asarray(-np.log(prediction.take(entries)))

    def distance(self, best: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        """KL(best, prediction) in nats. It is infinite where either is all zeros."""
        return np.asarray(kl_divergences(best, prediction)[0])


Inputs: TypeAlias = Vectors | Tokens


def inputs_of(problem: Problem) -> Inputs:
    ((kind, size),) = problem.inputs.items()
    return Vectors(int(size)) if kind == "dim" else Tokens(int(size))


def takes_vectors(problem: Problem) -> bool:
    return "dim" in problem.inputs


def context_of(name: str, predictor: Any) -> int | None:
    """A predictor may state the most tokens that it takes, as its attribute `context`."""
    context = getattr(predictor, "context", None)
    return None if context is None else int(checked(f"predictor {name!r}: context", Count, context))


def warn_of_a_leak(
    inputs: Inputs, name: str, predictor: Any, prompts: Arrays, positions: np.ndarray | None = None
) -> bool:
    """Warn, and return True, if a predictor reads entries that should be hidden from it."""
    if is_ours(predictor) or hasattr(predictor, "wording"):  # Our tests check those.
        return False
    if (position := inputs.first_leak(name, predictor, prompts, positions)) is None:
        return False
    place = "k =" if isinstance(inputs, Vectors) else "position"
    warn(
        f"predictor {name!r} is not causal, so its losses are too low to compare with Bayes: its "
        f"prediction at {place} {position} changes with the answer or with what follows it"
    )
    return True


def _read(
    answer: np.ndarray | Scorable, columns: np.ndarray, observed: np.ndarray | None
) -> tuple[np.ndarray, ...]:
    """Some columns of an answer: its means alone, or with `observed` any scores too."""
    if not isinstance(answer, Scorable):
        return (answer.take(columns, axis=1),)
    if observed is None:
        return (answer.mean.take(columns, axis=1),)
    labels = np.zeros(answer.shape)
    labels[:, columns] = observed
    # Seeded by the labels, so that any draws repeat, and differ between batches.
    return answer._scores(labels, columns, np.random.default_rng(zlib.crc32(labels.data)))


def _check_shape(name: str, found: tuple[int, ...], shape: tuple[int, ...]) -> None:
    if found != shape:
        raise InputError(f"predictor {name!r}: returned shape {found}; expected {shape}")
