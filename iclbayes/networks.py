"""The public functions of `lightning_models`, each given our table of problems."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from engine.problems.table import ProblemTable
from iclbayes.problems import PROBLEMS
from lightning_models.analysis.compare import compare as _compare
from lightning_models.analysis.probing.experiment import probe as _probe
from lightning_models.runs.directory import load_run as _load_run
from lightning_models.training.train import train as _train

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _with_our_problems(
    function: Callable[Concatenate[ProblemTable, Arguments], Result],
) -> Callable[Arguments, Result]:
    """The function with its first argument, a table of problems, filled in."""

    @wraps(function)
    def public(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return function(PROBLEMS, *args, **kwargs)

    signature = inspect.signature(function)
    vars(public)["__signature__"] = signature.replace(
        parameters=list(signature.parameters.values())[1:]
    )
    public.__module__ = __name__  # So that pickle finds it here.
    return public


compare = _with_our_problems(_compare)
load_run = _with_our_problems(_load_run)
probe = _with_our_problems(_probe)
train = _with_our_problems(_train)
