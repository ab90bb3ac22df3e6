"""A config's `options`: the arguments of a user's class, checked against its signature."""

import inspect
import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainValidator

from engine.core.config.documents import to_json
from engine.core.config.numbers import parse_integer, parse_number
from engine.core.config.schema import checked
from engine.core.config.value_types import Switch
from engine.core.config.yaml_reader import Unquoted
from engine.core.errors import InputError, MismatchError, quoted, unknown

_INTEGER = re.compile(r"[-+]?(0|[1-9][\d_]*)")
_DECIMAL = r"[-+]?(\d+\.\d*|\.\d+|0|[1-9]\d*)([eE][-+]?\d+)?"
_NUMBER = re.compile(rf"{_DECIMAL}(/{_DECIMAL})?")
_READERS: dict[str, Callable[[Any], Any]] = {
    "int": parse_integer,
    "float": parse_number,
    "bool": lambda value: checked("it", Switch, value),
}


@dataclass(frozen=True)
class OpenSection:
    """Marks a section whose keys are the user's."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return PlainValidator(self.read).__get_pydantic_core_schema__(Any, handler)

    def read(self, value: object) -> dict[str, Any]:
        if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
            raise InputError(
                f"expected names and values, such as {{kernel: 3}}; got {quoted(value)}"
            )
        return {name: plain_value(each) for name, each in value.items()}


Options = Annotated[dict[str, Any], OpenSection()]


def plain_value(value: Any) -> Any:
    """A value as JSON's own types. Text that YAML did not quote may be a number or a switch."""
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) for name in value):
            raise InputError(f"expected a mapping whose keys are text, got {quoted(value)}")
        return {str(name): plain_value(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(each) for each in value]
    if isinstance(value, Unquoted):
        if value.lower() in ("true", "false"):
            return value.lower() == "true"
        if _NUMBER.fullmatch(value) or _INTEGER.fullmatch(value):
            return parse_integer(value) if _INTEGER.fullmatch(value) else parse_number(value)
    try:
        return json.loads(to_json(value))
    except (AttributeError, TypeError, ValueError):
        expected = "expected finite numbers, text, switches and lists of them"
        raise InputError(f"{expected}, got {quoted(value)}") from None


def parameters_of(function: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], bool]:
    """The parameters that can be passed by name, and whether it takes any other name too."""
    parameters = inspect.signature(function).parameters.values()
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return {each.name: each for each in named}, any(p.kind == p.VAR_KEYWORD for p in parameters)


def unknown_options(
    function: Callable[..., Any], given: Collection[str], supplied: Collection[str] = ()
) -> dict[str, str]:
    """A message for each option that the function does not take, or that we supply ourselves."""
    parameters, takes_any = parameters_of(function)
    known = [name for name in parameters if name not in supplied]
    found = {}
    for name in given:
        if name in supplied:
            found[name] = "is set from the problem and the data, so it cannot be an option"
        elif name not in known and not takes_any:
            found[name] = unknown("option", name, known) if known else "this class takes no options"
    return found


def resolved_options(
    function: Callable[..., Any], given: Mapping[str, Any], supplied: Collection[str] = ()
) -> dict[str, Any]:
    """The options with the types that the signature asks for, and with its simple defaults."""
    for name, problem in unknown_options(function, given, supplied).items():
        raise MismatchError(f"options.{name}", problem)
    options = dict(given)
    for name, parameter in parameters_of(function)[0].items():
        if name in given:
            try:
                options[name] = _as_type_of(parameter, given[name])
            except InputError as error:
                raise MismatchError(f"options.{name}", str(error).removeprefix("it: ")) from None
        elif name not in supplied and parameter.default is parameter.empty:
            raise MismatchError(f"options.{name}", "is missing, and has no default")
        elif name not in supplied and _is_simple(parameter.default):
            options[name] = parameter.default
    return dict(sorted(options.items()))


def _is_simple(value: Any) -> bool:
    return type(value) in (bool, int, str) or (type(value) is float and abs(value) < float("inf"))


def _as_type_of(parameter: inspect.Parameter, value: Any) -> Any:
    """Convert a value by the parameter's annotation, or without one by its default."""
    annotation = getattr(parameter.annotation, "__name__", str(parameter.annotation))
    kind = annotation.removesuffix(" | None")
    if value is None:
        return None
    if kind in _READERS:
        return _READERS[kind](value)
    if kind == "str" and not isinstance(value, str):
        raise InputError(f"expected text, got {quoted(value)}; put it in quotes")
    default = parameter.default
    if parameter.annotation is not parameter.empty:
        return value
    if type(default) is float and isinstance(value, str | int):
        return parse_number(value)
    if type(default) is bool and isinstance(value, str):
        return _READERS["bool"](value)
    is_whole = type(default) is int and isinstance(value, float) and value.is_integer()
    return int(value) if is_whole else value
