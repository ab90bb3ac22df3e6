"""The predictors that a config or a flag names: references, or the user's own from `--code`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

from engine.core.config.layers import merge, read_layer
from engine.core.config.schema import Section, checked
from engine.core.config.stack import Stack
from engine.core.config.value_types import NameList
from engine.core.errors import InputError, quoted, unknown
from engine.problems.batches import references
from engine.problems.own_code import HOW_TO_SUPPLY, OwnCode, Supplied
from engine.problems.protocol import Problem, takes_option

Names = Annotated[list[str], NameList()]


class _Settings(Section):
    predictors: Names | None = None


class ChosenPredictors(NamedTuple):
    own: Mapping[str, Supplied]
    references: list[str]
    in_code: Sequence[str] = ()  # The names that the code defines, for hints.

    @property
    def names(self) -> list[str]:
        return [*self.own, *self.references]

    @property
    def callables(self) -> dict[str, Any]:
        return {name: each.value for name, each in self.own.items()}

    @property
    def identity(self) -> dict[str, Any]:
        """What a result depends on."""
        return {"names": self.names, "code": [each.digest for each in self.own.values()]}

    def options_for(self, function: Callable[..., Any], problem: Problem) -> dict[str, Any]:
        """A problem that takes `predictors` runs those. Any other runs all of its references."""
        if takes_option(function, "predictors"):
            return {"predictors": self.references or None}
        for name in self.references:
            if name not in (known := references(problem)):
                if self.in_code:
                    raise InputError(
                        f"predictors: {unknown('predictor', name, [*known, *self.in_code])}"
                    )
                raise InputError(
                    f"predictors: {name} does not apply to this problem: it is an "
                    + unknown_predictor(name, known)
                )
        return {}


def names_in(stack: Stack) -> list[str] | None:
    """The value of the key `predictors`, after every change to it."""
    layers = (read_layer(_Settings, document) for document in stack.only(["predictors"]))
    return merge(layers).values.get("predictors")


def choose_predictors(code: OwnCode, given: Any) -> ChosenPredictors:
    """From names, or from Python also from a mapping of names to the predictors themselves."""
    if isinstance(given, Mapping):
        if not all(isinstance(name, str) and callable(each) for name, each in given.items()):
            raise InputError(f"predictors: expected names and callables, got {quoted(given)}")
        return ChosenPredictors({name: Supplied(each, "", "") for name, each in given.items()}, [])
    names = [] if given is None else checked("predictors", Names, given)
    own = {name: code.get("predictor", name, "predictors") for name in names if code.defines(name)}
    for name in (name for name, each in own.items() if isinstance(each.value, type)):
        raise InputError(f"predictors: {name} is a class; name an instance of it, or a function")
    ours = (name.lower().replace("-", "_") for name in names if name not in own)
    return ChosenPredictors(own, list(dict.fromkeys(ours)), code.names)


def unknown_predictor(name: str, known: Collection[str]) -> str:
    return f"{unknown('predictor', name, known)} (for one that you define, {HOW_TO_SUPPLY})"
