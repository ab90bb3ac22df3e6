"""Naming and calling the predictors that users pass."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from engine.core.errors import InputError, quoted
from engine.problems.recorded import NamedProblem


def named_predictors(
    predictors: Any, reserved: tuple[str, ...], is_built_in: Callable[[str, Any], bool]
) -> dict[str, Any]:
    """Return users' callables by name. A single callable is named `model`.

    The caller adds predictors under the `reserved` names. One that is passed under such a name
    must be the built-in predictor itself, according to `is_built_in`, and is left out.
    """
    named = dict(predictors) if isinstance(predictors, Mapping) else {"model": predictors}
    for name, predictor in named.items():
        if not isinstance(name, str) or not callable(predictor):
            raise InputError(f"predictors: expected names and callables, got {quoted(predictor)}")
        if name in reserved and not is_built_in(name, predictor):
            raise InputError(f"predictors: the name {name!r} is taken; choose another")
    return {name: predictor for name, predictor in named.items() if name not in reserved}


def with_others(references: Mapping[str, Any], others: Mapping[str, Any]) -> dict[str, Any]:
    """A comparison's references, and then the user's own predictors."""
    return {**references, **named_predictors(others, ("model", *references), lambda *_: False)}


def call_predictor(name: str, predictor: Any, adapter: str, *arrays: np.ndarray) -> Any:
    """A predictor's answer. `adapter` is the function that wraps a bare network."""
    try:
        # Copies, so that a predictor that writes to its arguments cannot harm the next.
        return predictor(*(array.copy() for array in arrays))
    except (TypeError, AttributeError) as error:
        if not hasattr(predictor, "named_parameters"):
            raise
        remedy = f"pass iclbayes.{adapter}(network), which gives it tensors"
        raise InputError(f"predictor {name!r}: is a torch module; {remedy} ({error})") from error


def is_ours(given: Any) -> bool:
    """Whether a NumPy predictor or a problem is our own. A user's wrapper or subclass is not."""
    given = given.instance if isinstance(given, NamedProblem) else given
    module = getattr(given, "__globals__", {}).get("__name__") or type(given).__module__
    return bool(module.startswith(("engine.", "hmm_ginc.")))
