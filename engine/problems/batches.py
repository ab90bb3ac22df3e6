"""Checking a problem's batches, and scoring predictors on them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.special import rel_entr

from engine.core.errors import InputError, quoted, warn
from engine.core.io.arrays import to_numpy
from engine.problems.predictors import call_predictor, check_vocabulary, named_predictors
from engine.problems.protocol import Arrays, Problem

_ENTRIES_PER_CALL = 2**21
_SUM_TOLERANCE = 0.01  # Enough for a softmax in bf16.


def takes_vectors(problem: Problem) -> bool:
    return "dim" in problem.inputs


def checked_batch(
    problem: Problem,
    method: str,
    batch: Any,
    rows: int,
    length: int | None,
    extra: str = "bayes_loss",
) -> Arrays:
    """Check a batch from a problem's method, and convert it to the types that training expects."""
    place = f"{type(problem).__name__}.{method}"
    names = ("x", "y") if takes_vectors(problem) else ("tokens",)
    if not isinstance(batch, Mapping) or not batch.keys() >= set(names):
        raise InputError(f"{place}: expected a dict with {' and '.join(names)}")
    arrays = {n: np.asarray(to_numpy(batch[n])) for n in (*names, extra) if n in batch}
    last = arrays[names[-1]]
    length = length or (last.shape[1] if last.ndim > 1 else 0)
    shapes = {"x": (rows, length, problem.inputs.get("dim")), "bayes_loss": (rows,)}
    if not takes_vectors(problem):
        shapes["target"] = rows, length - 1, problem.inputs["vocabulary"]
    for name, array in arrays.items():
        if array.shape != (shape := shapes.get(name, (rows, length))):
            raise InputError(f"{place}: {name} has shape {array.shape}; expected {shape}")
        if name != "tokens":
            arrays[name] = array.astype(float, copy=False)
            if name != "bayes_loss" and not np.isfinite(arrays[name]).all():
                raise InputError(f"{place}: {name} holds NaN or infinity")
            if name == "target" and array.ndim == 3 and not _are_probabilities(arrays[name]):
                raise InputError(f"{place}: expected target to hold probabilities that sum to 1")
        else:
            arrays[name] = _checked_tokens(problem, place, array).astype(np.int64, copy=False)
    return arrays


def _are_probabilities(rows: np.ndarray) -> bool:
    return bool((rows >= 0).all() and (abs(rows.sum(axis=-1) - 1) <= _SUM_TOLERANCE).all())


def _checked_tokens(problem: Problem, place: str, tokens: np.ndarray) -> np.ndarray:
    highest = problem.inputs["vocabulary"] - 1
    if tokens.size and (
        tokens.dtype.kind not in "iub" or not 0 <= tokens.min() <= tokens.max() <= highest
    ):
        raise InputError(f"{place}: expected tokens to be integers from 0 to {highest}")
    return tokens


def document_windows(problem: Any, length: int) -> np.ndarray:
    """The problem's documents, cut into rows of `length` tokens."""
    place = f"{type(problem).__name__}.training_documents"
    if takes_vectors(problem) or not hasattr(problem, "training_documents"):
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
    name = type(problem).__name__

    def labels(step: int, rows: slice) -> np.ndarray:
        drawn = problem.training_batch(seed=seed, step=step, size=size, length=length, rows=rows)
        batch = checked_batch(problem, "training_batch", drawn, len(range(size)[rows]), length)
        return batch["y" if takes_vectors(problem) else "tokens"]

    first = labels(0, slice(size))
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
    if np.array_equal(held_out["y" if takes_vectors(problem) else "tokens"], first):
        warn(f"{name}.validation_set repeats a training batch; give it a seed of its own")


def in_parts(problem: Problem, batch: Arrays) -> Iterator[Arrays]:
    """Split a batch by rows, so that each part's predictions take only a few megabytes."""
    count, length = batch["y" if takes_vectors(problem) else "tokens"].shape
    size = max(1, _ENTRIES_PER_CALL // (length * max(problem.inputs.values())))
    for start in range(0, count, size):
        yield {name: array[start : start + size] for name, array in batch.items()}


def predictions(problem: Problem, name: str, predictor: Any, batch: Arrays) -> np.ndarray:
    """Labels (rows, length), or the probabilities (rows, length - 1, tokens) of the next tokens."""
    if takes_vectors(problem):
        found = call_predictor(name, predictor, "regression_predictor", batch["x"], batch["y"])
        return _checked_answer(name, found, batch["y"].shape)
    seen = batch["tokens"][:, :-1]
    found = call_predictor(name, predictor, "token_predictor", seen)
    return checked_probabilities(name, found, (*seen.shape, problem.inputs["vocabulary"]))


def _checked_answer(name: str, found: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if found.shape != shape:
        raise InputError(f"predictor {name!r}: returned shape {found.shape}; expected {shape}")
    if not np.isfinite(found).all():
        raise InputError(f"predictor {name!r}: returned NaN or infinity")
    return found


def checked_probabilities(name: str, found: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Rows that sum to exactly 1, or to 0 where the predictor holds the prefix to be impossible."""
    check_vocabulary(name, found.shape, shape)
    sums = np.einsum("...s->...", _checked_answer(name, found, shape))[..., None]
    if (found < 0).any() or ((abs(sums - 1) > _SUM_TOLERANCE) & (sums > 0)).any():
        raise InputError(
            f"predictor {name!r}: expected probabilities that sum to 1; softmax any logits"
        )
    return np.asarray(found / np.where(sums > 0, sums, 1))


def kl_divergence(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """KL(p, q) in nats over the last axis. It is infinite where either is all zeros."""
    terms = np.einsum("...s->...", rel_entr(p, q))
    return np.where(np.einsum("...s->...", p) > 0, np.maximum(terms, 0), np.inf)


def losses(predicted: np.ndarray, batch: Arrays) -> np.ndarray:
    """Losses (rows, positions): squared errors, or the log loss of each token after the first."""
    if "y" in batch:
        return np.square(predicted - batch["y"])
    with np.errstate(divide="ignore"):
        return -np.log(np.take_along_axis(predicted, batch["tokens"][:, 1:, None], 2)[..., 0])


def validation_set(
    problem: Problem, seed: int, size: int, length: int, context: int | None
) -> Arrays:
    """The problem's validation set, with each sequence's `bayes_loss`."""
    drawn = problem.validation_set(seed=seed, size=size, length=length, context=context)
    batch = checked_batch(problem, "validation_set", drawn, size, None)
    if "bayes_loss" not in batch:
        name, bayes = next(iter(references(problem).items()))
        parts = (losses(predictions(problem, name, bayes, p), p) for p in in_parts(problem, batch))
        batch["bayes_loss"] = np.concatenate([part.mean(axis=1) for part in parts])
    return batch


def references(problem: Problem) -> dict[str, Any]:
    if not isinstance(given := problem.predictors(), Mapping) or not given:
        raise InputError(f"{type(problem).__name__}.predictors: expected names and callables")
    for name, predictor in given.items():
        if getattr(predictor, "needs_a_prior", False):
            raise InputError(
                f"predictor {name!r}: give it a prior, or it assumes the tetrahedron's"
            )
    return named_predictors(given, ("model",), lambda *_: False)
