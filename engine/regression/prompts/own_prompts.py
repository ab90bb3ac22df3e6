"""Prompts that users bring, as arrays or from a callable, for evaluation and for training."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from engine.core.errors import InputError, quoted, warn
from engine.core.io.arrays import as_floats
from engine.core.seeds import TRAINING, VALIDATION, SeedLike, generator
from engine.problems.protocol import Arrays, Problem
from engine.regression.prompts.prompt_arrays import (
    aligned_labels,
    check_magnitudes,
    check_prompt_arrays,
)
from engine.regression.prompts.samplers import Prompts

DrawPrompts: TypeAlias = Callable[..., Any]  # Takes (rng, prompts, length).
PromptData: TypeAlias = Prompts | tuple[Any, Any] | DrawPrompts

_UNKNOWN: Any = None
_PROMPTS_SIGNED = 4096
_MAX_BATCHES_SIGNED = 512


def checked_prompts(data: Any, dim: int) -> Prompts:
    """The arrays that evaluation needs. A retrieval target that is not known is NaN."""
    if not isinstance(data, tuple | list) or not (isinstance(data, Prompts) or len(data) == 2):
        expected = "expected Prompts or a pair (x, y), or a callable that returns one of them"
        raise InputError(f"data: {expected}; got {quoted(data)}")
    given = check_prompt_arrays(*data[:2])
    if given.is_single:
        raise InputError(f"data: x has shape {given.x.shape[1:]}; expected (prompts, length, d)")
    if (found := given.x.shape[2]) != dim:
        raise InputError(
            f"data: x has {found} dimensions, and the prior that Bayes assumes has {dim}; give a "
            f"config such as {{'prior': {{'preset': 'gaussian', 'dim': {found}}}}}"
        )
    x, shape = given.x, given.x.shape[:2]
    y = _checked("y", aligned_labels(*data[:2]), shape)
    query, learning, retrieval = data[2:5] if isinstance(data, Prompts) else (None, None, None)
    query = x if query is None else _checked("query", query, x.shape)
    if np.array_equal(query, x):
        query = x
    elif learning is None:
        raise InputError("data: queries of their own need a learning_target")
    learning = y if learning is None else _checked("learning_target", learning, shape)
    if retrieval is None or np.isnan(as_floats("data: retrieval_target", retrieval)).all():
        retrieval = np.broadcast_to(np.nan, shape)
    else:
        retrieval = _checked("retrieval_target", retrieval, shape)
    w = data.w if isinstance(data, Prompts) and query is not x else _UNKNOWN
    w = as_floats("data: w", w) if np.shape(w) == x.shape[::2] else _UNKNOWN
    return Prompts(x, y, query, learning, retrieval, _UNKNOWN, w, _UNKNOWN)


def _checked(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    if (array := as_floats(f"data: {name}", values)).shape != shape:
        raise InputError(f"data: {name} has shape {array.shape}; expected {shape}")
    check_magnitudes(f"data: {name}", array)
    return array


def cut(prompts: Prompts, rows: slice, length: int) -> Prompts:
    x, y, query, *targets = (array[rows, :length] for array in prompts[:5])
    query = x if prompts.query is prompts.x else query
    w = _UNKNOWN if prompts.w is None else prompts.w[rows]
    return Prompts(x, y, query, targets[0], targets[1], _UNKNOWN, w, _UNKNOWN)


def draw(
    function: DrawPrompts, dim: int, seed: SeedLike, count: int, length: int, **more: int
) -> Prompts:
    arguments = generator(seed), count, length
    try:
        inspect.signature(function).bind(*arguments, **more)
    except TypeError as error:
        names = ", ".join(["rng", "prompts", "length", *more])
        remedy = "; or set curriculum.first_dim to the prior's dimension" if more else ""
        if "dims" in str(error) and not more:
            remedy = "; give it a default, for the steps that use every coordinate"
        raise InputError(f"data: expected a callable of ({names}): {error}{remedy}") from None
    prompts = checked_prompts(function(*arguments, **more), dim)
    if prompts.y.shape != (count, length):
        asked = f"was asked for {count} prompts of length {length}"
        raise InputError(f"data: {asked}, and returned x of shape {prompts.x.shape}")
    return prompts


def watched_for_repeats(batches: Iterator[Prompts]) -> Iterator[Prompts]:
    yield (first := next(batches))
    for index, batch in enumerate(batches):
        rows = min(len(batch.x), 16)
        if not index and all(np.array_equal(batch[i][:rows], first[i][:rows]) for i in (0, 1)):
            warn("data repeats its prompts in each batch, so the errors are too small; use its rng")
        yield batch


def short_signature(function: Any, dim: int, length: int) -> str:
    """Check that a callable can be trained on, and return the checksums of 16 of its prompts."""
    if not callable(function):
        raise InputError(
            "data: training needs a callable (rng, prompts, length), for fresh batches"
        )

    def sums(seed: int = 0) -> str:
        drawn = draw(function, dim, seed, 16, length)
        if drawn.query is not drawn.x:
            raise InputError("data: has queries of its own, and training asks only about x")
        return " ".join(f"{_weighted_sum(array, 1):.4e}" for array in (drawn.x, drawn.y))

    if (signature := sums()) != sums():
        raise InputError("data: gave other prompts for the same rng; draw everything from that rng")
    if signature == sums(1):
        warn("data ignores its rng, so every training step gets the same prompts")
    return signature


def full_signature(
    function: DrawPrompts, dim: int, length: int, batch_size: int, validation_size: int
) -> str:
    """Checksums of the inputs, labels and targets, by which a run recognises its callable.

    They cover thousands of prompts, in the batch sizes that the run itself asks for. They are
    rounded, so that another machine's arithmetic gives the same text.
    """
    batches = min(math.ceil(_PROMPTS_SIGNED / batch_size), _MAX_BATCHES_SIGNED)
    sums = np.zeros(3)
    for index, count in enumerate([validation_size, *[batch_size] * batches]):
        drawn = draw(function, dim, index, count, length)
        sums += [_weighted_sum(a, (1, index)) for a in (drawn.x, drawn.y, drawn.learning_target)]
    return " ".join(f"{each:.4e}" for each in sums)


def _weighted_sum(array: np.ndarray, seed: SeedLike) -> float:
    return float(array.ravel() @ generator(seed).normal(size=array.size))


@dataclass(frozen=True)
class OwnPrompts:
    """A regression problem whose sequences come from a callable. Bayes keeps its prior."""

    problem: Problem
    function: DrawPrompts

    @property
    def inputs(self) -> Mapping[str, int]:
        return self.problem.inputs

    def settings(self) -> Mapping[str, Any]:
        return self.problem.settings()

    def training_batch(
        self,
        *,
        seed: int,
        step: int,
        size: int,
        length: int,
        rows: slice,
        dims: int | None = None,
        noiseless: bool = False,
    ) -> Arrays:
        narrowed = {} if dims is None else {"dims": dims}
        key = seed, TRAINING, step
        drawn = draw(self.function, self.inputs["dim"], key, size, length, **narrowed)
        if noiseless and drawn.learning_target is drawn.y:
            raise InputError("training.target: noiseless needs Prompts with a learning_target")
        target = {"target": drawn.learning_target[rows]} if noiseless else {}
        return {"x": drawn.x[rows], "y": drawn.y[rows], **target}

    def validation_set(self, *, seed: int, size: int, length: int, context: int | None) -> Arrays:
        drawn = draw(self.function, self.inputs["dim"], (seed, VALIDATION, 0), size, length)
        return {"x": drawn.x, "y": drawn.y}

    def predictors(self) -> Mapping[str, Callable[..., Any]]:
        return self.problem.predictors()


def with_own_prompts(
    problem: Problem, function: DrawPrompts, sizes: Mapping[str, Any], stored: str | None
) -> tuple[Problem, str]:
    """The problem with its sequences from a user's callable, and that callable's signature.

    `sizes` is a training config's `data`, and `stored` the signature of any run to be resumed.
    """
    dim, length = problem.inputs["dim"], sizes["length"]
    signature = short_signature(function, dim, length)
    if signature != stored:  # The second release's runs have only the short one.
        counts = sizes["batch_size"], sizes["validation_size"]
        signature = full_signature(function, dim, length, *counts)
    return OwnPrompts(problem, function), signature
