"""Checking configs and arguments with pydantic, with errors that name the file, line and key."""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, wraps
from typing import Any, Literal, ParamSpec, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from pydantic.fields import FieldInfo

from engine.core.config.documents import Document
from engine.core.config.value_types import parts_of, range_of
from engine.core.errors import InputError, quoted, unknown

Schema = TypeVar("Schema", bound="Section")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Section(BaseModel):
    """A group of keys. Unknown ones are refused, and an empty one counts as omitted.

    A field is the one declaration of its key: its type, range, default and description.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            raise InputError(f"expected keys such as {next(iter(cls.model_fields))!r} under it")
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


@cache
def declared_keys(schema: type[Section]) -> dict[str, FieldInfo]:
    """Every key of a schema by its dotted name, sections included."""
    keys = {}
    for name, field in schema.model_fields.items():
        keys[name] = field
        for part in parts_of(field):
            if isinstance(part, type) and issubclass(part, Section):
                keys |= {f"{name}.{key}": inner for key, inner in declared_keys(part).items()}
    return keys


def choices_of(annotation: Any) -> list[str]:
    literals = (part for part in parts_of(annotation) if get_origin(part) is Literal)
    return [name for literal in literals for name in get_args(literal)]


def flattened(section: Section, prefix: str = "", only_given: bool = False) -> dict[str, Any]:
    """The values that are not None, by dotted key. `only_given` leaves out the defaults too."""
    values = {}
    for name, value in section:
        if only_given and name not in section.model_fields_set:
            continue
        if isinstance(value, Section):
            values.update(flattened(value, f"{prefix}{name}.", only_given))
        elif isinstance(value, dict):  # An open section, whose values may be None.
            values.update({f"{prefix}{name}.{key}": each for key, each in value.items()})
        elif value is not None:
            values[prefix + name] = value
    return values


def _explanation(error: Any, name: str, annotation: Any) -> str:
    """One of pydantic's errors, as a sentence that says all that is allowed."""
    if error["type"] in ("greater_than_equal", "less_than_equal"):
        return f"expected a value from {range_of(annotation)}, got {error['input']}"
    if error["type"] == "literal_error":
        return unknown(name.rpartition(".")[2], error["input"], choices_of(annotation))
    if error["type"].startswith("bool"):
        return f"expected true or false, got {quoted(error['input'])}"
    return str(error.get("ctx", {}).get("error", error["msg"].lower()))


def validate(schema: type[Schema], document: Document, other_keys: Iterable[str] = ()) -> Schema:
    """Check a document, and raise its first problem with the file, line and key."""
    try:
        return schema.model_validate(document.data)
    except ValidationError as failure:
        error = failure.errors()[0]
    key = ".".join(map(str, error["loc"]))
    keys = declared_keys(schema)
    if error["type"] == "extra_forbidden":
        raise document.error(key, unknown("key", key, [*keys, *other_keys]))
    raise document.error(key, _explanation(error, key, keys.get(key)))


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def checked(name: str, annotation: Any, value: object) -> Any:
    """Check and convert one value, as a config key of that type would be."""
    try:
        return _adapter(annotation).validate_python(value)
    except ValidationError as failure:
        raise InputError(f"{name}: {_explanation(failure.errors()[0], name, annotation)}") from None


def check_arguments(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Like pydantic's `validate_call`, but only for `Annotated` parameters, and with our errors.

    The others, such as users' arrays and callables, are passed on untouched.
    """
    signature = inspect.signature(function)
    annotations = {
        name: parameter.annotation
        for name, parameter in signature.parameters.items()
        if any(hasattr(part, "__metadata__") for part in parts_of(parameter.annotation))
    }

    @wraps(function)
    def checking(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        given = signature.bind(*args, **kwargs)
        for name, value in given.arguments.items():
            if name in annotations:
                given.arguments[name] = checked(name, annotations[name], value)
        return function(*given.args, **given.kwargs)

    return checking


def check_fields(instance: Any, schema: type[Section], but: Collection[str] = ()) -> None:
    """Check and convert a frozen dataclass's fields, as the config keys of the same names."""
    given = {}
    for field in dataclasses.fields(instance):
        if field.name in but:
            continue
        value = getattr(instance, field.name)
        if value is None and field.default is not None:
            raise InputError(f"{field.name}: is missing")
        if value is not None and field.repr:
            given[field.name] = value
    vars(instance).update(flattened(validate(schema, Document(given)), only_given=True))
