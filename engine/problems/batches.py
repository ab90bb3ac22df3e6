"""Checking what a problem returns: its batches, its documents and its references."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from engine.core.errors import InputError, quoted, warn
from engine.core.io.arrays import to_numpy
from engine.problems.inputs import SUM_TOLERANCE, Inputs, Tokens, Vectors, inputs_of
from engine.problems.predictors import is_ours, named_predictors
from engine.problems.protocol import Arrays, Problem
from engine.problems.recorded import name_of

_ENTRIES_PER_CALL = 2**21
_OPTIONAL_ENTRIES = "truth", "target", "bayes_loss"
LEAST_ENTRIES_PER_LABEL = 16  # A predictor's distribution holds more than a number does.


def checked_batch(
    problem: Problem,
    method: str,
    batch: Any,
    rows: int,
    length: int | None,
    extra: str = "bayes_loss",
) -> Arrays:
    """Check a batch from a problem's method, and convert it to the types that we expect.

    `extra` names the one optional array to keep: "bayes_loss", "target" or "truth".
    """
    place, inputs = f"{name_of(problem)}.{method}", inputs_of(problem)
    if not isinstance(batch, Mapping) or not batch.keys() >= set(inputs.arrays):
        raise InputError(f"{place}: expected a dict with {' and '.join(inputs.arrays)}")
    arrays = {n: _as_array(place, n, batch[n]) for n in (*inputs.arrays, extra) if n in batch}
    last = arrays[inputs.arrays[-1]]
    length = length or (last.shape[1] if last.ndim > 1 else 0)
    _refuse_masks(place, batch, rows, length)
    shapes: dict[str, tuple[int, ...]] = {"x": (rows, length, inputs.size), "bayes_loss": (rows,)}
    if isinstance(inputs, Tokens):
        shapes["target"] = shapes["truth"] = rows, length - 1, inputs.size
        # A truth may also have a row after the last token, as a predictor's answer does.
        if "truth" in arrays and arrays["truth"].shape == (rows, length, inputs.size):
            arrays["truth"] = arrays["truth"][:, :-1]
    for name, array in arrays.items():
        if array.shape != (shape := shapes.get(name, (rows, length))):
            raise InputError(f"{place}: {name} has shape {array.shape}; expected {shape}")
        if name == "tokens":
            arrays[name] = _checked_tokens(problem, place, array).astype(np.int64, copy=False)
            continue
        arrays[name] = array = array.astype(float, copy=False)
        if name != "bayes_loss" and not np.isfinite(array).all():
            raise InputError(f"{place}: {name} holds NaN or infinity")
        if name == extra and array.ndim == 3 and not _are_probabilities(array):
            raise InputError(f"{place}: expected {name} to hold probabilities that sum to 1")
    if isinstance(inputs, Tokens) and "truth" in arrays:
        arrays["truth"] = arrays["truth"] / arrays["truth"].sum(axis=2, keepdims=True)
        if np.isinf(inputs.loss(arrays["truth"], arrays["tokens"][:, 1:])).any():
            raise InputError(
                f"{place}: truth gives the probability 0 to a token that was drawn; its row t "
                "must be the distribution of token t + 1"
            )
    return arrays


def _as_array(place: str, name: str, given: Any) -> np.ndarray:
    try:
        array = np.asarray(to_numpy(given))
        return array.astype(float) if array.dtype.kind not in "iubf" else array
    except (ValueError, TypeError):
        raise InputError(
            f"{place}: expected {name} to be an array of numbers, with sequences of one length"
        ) from None


def _refuse_masks(place: str, batch: Mapping[Any, Any], rows: int, length: int) -> None:
    """We score every position, so padding would count as data."""
    for name in (name for name in batch if "mask" in str(name).lower()):
        mask = _as_array(place, name, batch[name])
        if mask.shape in ((rows, length), (rows, length - 1)) and len(np.unique(mask)) > 1:
            raise InputError(
                f"{place}: has the entry {quoted(name)}, but every position is scored; give "
                "sequences of one length, with no padding"
            )


def warn_of_unused_entries(problem: Problem, method: str, batch: Arrays) -> None:
    """An entry that we never read, such as `lengths` or a misspelt `truth`, was meant to count."""
    known = *inputs_of(problem).arrays, *_OPTIONAL_ENTRIES
    if not is_ours(problem) and (unused := [quoted(name) for name in batch if name not in known]):
        warn(
            f"{name_of(problem)}.{method}: ignores {', '.join(unused)}; a batch's entries are "
            f"{', '.join(known)}"
        )


def _are_probabilities(rows: np.ndarray) -> bool:
    return bool((rows >= 0).all() and (abs(rows.sum(axis=-1) - 1) <= SUM_TOLERANCE).all())


def _checked_tokens(problem: Problem, place: str, tokens: np.ndarray) -> np.ndarray:
    highest = problem.inputs["vocabulary"] - 1
    if tokens.size and (
        tokens.dtype.kind not in "iub" or not 0 <= tokens.min() <= tokens.max() <= highest
    ):
        raise InputError(f"{place}: expected tokens to be integers from 0 to {highest}")
    return tokens


def document_windows(problem: Any, length: int) -> np.ndarray:
    """The problem's documents, cut into rows of `length` tokens."""
    place = f"{name_of(problem)}.training_documents"
    if isinstance(inputs_of(problem), Vectors) or not hasattr(problem, "training_documents"):
        raise InputError(f"{place}: fixed documents need this method, and a problem of tokens")
    ids = np.int16 if problem.inputs["vocabulary"] < 2**15 else np.int32
    parts, total = [np.empty(0, ids)], 0
    for given in problem.training_documents():
        if (document := np.asarray(to_numpy(given))).ndim != 1:
            raise InputError(f"{place}: expected 1-D arrays of token ids, got {quoted(given)}")
        total += len(_checked_tokens(problem, place, document))
        parts.append(document[: len(document) // length * length].astype(ids))
    windows = np.concatenate(parts).reshape(-1, length)
    if 0 < windows.size < total / 2:
        share = 1 - windows.size / total
        warn(f"windows of {length} tokens leave out {share:.0%} of the documents' tokens")
    return windows


def check_draws(problem: Problem, seed: int, size: int, length: int) -> None:
    """Catch the usual mistakes in a problem's seeding, which nothing later would notice."""
    name, last = name_of(problem), inputs_of(problem).arrays[-1]

    def draw(step: int, rows: slice) -> Arrays:
        return problem.training_batch(seed=seed, step=step, size=size, length=length, rows=rows)

    def labels(step: int, rows: slice) -> np.ndarray:
        count = len(range(size)[rows])
        return checked_batch(problem, "training_batch", draw(step, rows), count, length)[last]

    drawn = draw(0, slice(size))
    first = checked_batch(problem, "training_batch", drawn, size, length)[last]
    warn_of_unused_entries(problem, "training_batch", drawn)
    if not np.allclose(labels(0, slice(size - 1, size)), first[-1:]) or not np.allclose(
        labels(0, slice(size)), first
    ):
        raise InputError(
            f"{name}.training_batch: gave other data for the same seed, step and row; seed its "
            "generator with the seed and the step, draw the whole batch, and return its `rows`"
        )
    if first.size < 64:  # So few values could be equal by chance.
        return
    if np.array_equal(labels(1, slice(size)), first):
        warn(f"{name}.training_batch gives the same batch at every step")
    drawn = problem.validation_set(seed=seed, size=size, length=length, context=None)
    held_out = checked_batch(problem, "validation_set", drawn, size, None)
    if np.array_equal(held_out[last], first):
        warn(f"{name}.validation_set repeats a training batch; give it a seed of its own")


def in_parts(inputs: Inputs, batch: Arrays) -> Iterator[Arrays]:
    """Split a batch by rows, so that each part's predictions take only a few megabytes."""
    count, length = batch[inputs.arrays[-1]].shape
    entries = max(inputs.size, LEAST_ENTRIES_PER_LABEL * isinstance(inputs, Vectors))
    size = max(1, _ENTRIES_PER_CALL // (length * entries))
    for start in range(0, count, size):
        yield {name: array[start : start + size] for name, array in batch.items()}


def validation_set(
    problem: Problem, seed: int, size: int, length: int, context: int | None, in_nats: bool = False
) -> Arrays:
    """The problem's validation set, with each sequence's `bayes_loss`.

    For vectors, `in_nats` asks for the log loss, which is NaN if Bayes gives only points.
    """
    drawn = problem.validation_set(seed=seed, size=size, length=length, context=context)
    batch = checked_batch(problem, "validation_set", drawn, size, None)
    if in_nats:
        parts = in_parts(inputs_of(problem), batch)
        batch["bayes_loss"] = np.concatenate([_bayes_log_loss(problem, part) for part in parts])
    elif "bayes_loss" not in batch:
        inputs, bayes = inputs_of(problem), next(iter(references(problem).items()))
        losses = [
            inputs.loss(inputs.predict(*bayes, prompts), observed).mean(axis=1)
            for prompts, observed in map(inputs.split, in_parts(inputs, batch))
        ]
        batch["bayes_loss"] = np.concatenate(losses)
    return batch


def _bayes_log_loss(problem: Problem, batch: Arrays) -> np.ndarray:
    name, bayes = next(iter(references(problem).items()))
    inputs, predictor = Vectors(batch["x"].shape[2]), getattr(bayes, "distribution", bayes)
    _, scores = inputs.answer(name, predictor, batch, None, batch["y"])
    return scores.log_loss.mean(axis=1) if scores else np.full(len(batch["y"]), np.nan)


def references(problem: Problem) -> dict[str, Any]:
    if not isinstance(given := problem.predictors(), Mapping) or not given:
        raise InputError(f"{name_of(problem)}.predictors: expected names and callables")
    for name, predictor in given.items():
        if getattr(predictor, "needs_a_prior", False):
            raise InputError(
                f"predictor {name!r}: give it a prior, or it assumes the tetrahedron's"
            )
    return named_predictors(given, ("model",), lambda *_: False)
