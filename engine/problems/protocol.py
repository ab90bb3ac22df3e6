"""The interface between a problem and training. It uses NumPy only, and not torch."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from engine.core.config.schema import checked
from engine.core.config.value_types import Count
from engine.core.errors import InputError, quoted

Arrays: TypeAlias = dict[str, np.ndarray]


@runtime_checkable
class Problem(Protocol):
    """A distribution of sequences to train on, and the predictors to compare a network with.

    Any object with these members is a problem; it need not inherit from this class.

    A batch of *vectors* holds `x` (rows, length, dim) and `y` (rows, length). Its predictors map
    `(x, y)` to (rows, length), where entry t predicts `y[:, t]` from the pairs before it.

    A batch of *tokens* holds `tokens` (rows, length), which are ids from 0. Its predictors map
    them to probabilities (rows, length, vocabulary), where row t has seen tokens 0 to t.

    Three more methods are optional. `beliefs(batch)` gives the exact posterior quantities that
    `probe` reads out: arrays (rows, length, values) by name, laid out as the predictions are, and
    the first is the posterior over concepts. `training_documents()` yields the 1-D arrays of
    token ids that `training.epochs` passes over. `compare(trained, **options)` replaces the default
    comparison.

    For a curriculum, `training_batch` also takes `dims`: how many of x's coordinates are not 0.
    For `training.target: noiseless` it takes `noiseless`, and then adds `target`: the labels
    without their noise, or the true next-token probabilities (rows, length - 1, vocabulary).
    """

    @property
    def inputs(self) -> Mapping[str, int]:
        """The size of an input, under the key "dim" for vectors or "vocabulary" for tokens."""

    def settings(self) -> Mapping[str, Any]:
        """Everything that defines the problem. A run resumes only if these are unchanged.

        Returns
        -------
        mapping
            Numbers, text, lists, arrays and further mappings, by name.
        """

    def training_batch(
        self, *, seed: int, step: int, size: int, length: int, rows: slice
    ) -> Arrays:
        """Some rows of one step's batch, which must depend on the arguments alone.

        Parameters
        ----------
        seed, step : int
            The run's seed, and the optimiser step from 0.
        size, length : int
            The number of sequences in the whole batch, and their length.
        rows : slice
            The sequences to return. Devices and accumulated parts each ask for their own.

        Returns
        -------
        dict of arrays
            `x` and `y`, or `tokens`.
        """

    def validation_set(self, *, seed: int, size: int, length: int, context: int | None) -> Arrays:
        """Fixed sequences, drawn independently of every training batch.

        Parameters
        ----------
        seed, size, length : int
            As in `training_batch`.
        context : int or None
            The most tokens that the network takes, for a problem that validates on sequences
            longer than `length`. None if there is no limit.

        Returns
        -------
        dict of arrays
            As a batch. It may also hold each sequence's `bayes_loss` (size,), which is otherwise
            that of the first of the `predictors`. With `truth`, predictors are also scored against
            that: the labels without their noise (size, length), or the probabilities (size,
            length - 1, vocabulary) from which each token after the first was drawn.
        """

    def predictors(self) -> Mapping[str, Callable[..., Any]]:
        """The reference predictors.

        Returns
        -------
        mapping of str to callable
            The first is the Bayes-optimal predictor, or the best that is known.
        """


class Trained(NamedTuple):
    """A trained network, as a problem's `compare` sees it."""

    predictor: Any  # The network, as a predictor of the problem's kind.
    checkpoints: Callable[[], Iterator[tuple[int, Any]]]  # Yields (step, predictor) pairs.
    length: int | None  # The length of the training sequences, if the network is a run's.
    context: int | None  # The most tokens that it takes. K pairs make 2K - 1.
    validation_size: int
    others: Mapping[str, Any] = {}  # The user's own predictors, to score beside the references.


def check_problem(problem: Any) -> Problem:
    members = "inputs", "settings", "training_batch", "validation_set", "predictors"
    if missing := [name for name in members if not hasattr(problem, name)]:
        raise InputError(f"problem: {quoted(problem)} lacks {', '.join(missing)}")
    if isinstance(problem, type):
        raise InputError(f"problem: expected an instance, such as {problem.__name__}()")
    inputs = problem.inputs
    if not isinstance(inputs, Mapping) or list(inputs) not in (["dim"], ["vocabulary"]):
        expected = "expected {'dim': d} or {'vocabulary': n}"
        raise InputError(f"problem.inputs: {expected}, got {quoted(inputs)}")
    checked("problem.inputs", Count, *inputs.values())
    return problem


def can_draw_by_row(problem: Problem) -> bool:
    return "by_row" in inspect.signature(problem.training_batch).parameters


def applicable_options(function: Callable[..., Any], **options: Any) -> dict[str, Any]:
    """The options that were given, after checking that a problem's function takes them."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if not takes_option(function, name):
            raise InputError(f"{name}: does not apply to this problem")
    return given


def takes_option(function: Callable[..., Any], name: str) -> bool:
    try:
        inspect.signature(function).bind_partial(**{name: None})
    except TypeError:
        return False
    return True
