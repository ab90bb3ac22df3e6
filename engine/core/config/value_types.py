"""The types of config values and of functions' arguments, for pydantic to check.

Give one a range with `Field`: `Annotated[Integer, Field(ge=1, le=64)]`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, TypeVar, get_args

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from engine.core.config.numbers import parse_integer, parse_number
from engine.core.errors import InputError, quoted
from engine.core.io.arrays import by_coordinate_name, to_numpy
from engine.core.io.text import plain

MAX_LIST_LENGTH = 1_000_000


def _lower_case(name: object) -> object:
    return name.strip().lower() if isinstance(name, str) else name


Names = TypeVar("Names")

# pydantic's own numbers would take True for 1, accept NaN, and not read 1/16.
Number = Annotated[float, BeforeValidator(parse_number)]
Integer = Annotated[int, BeforeValidator(parse_integer)]
Switch = Annotated[bool, BeforeValidator(_lower_case)]
Choice = Annotated[Names, BeforeValidator(_lower_case)]  # As in Choice[Literal["a", "b"]].
Seed = Annotated[Integer, Field(ge=0, le=2**64 - 1)]
Count = Annotated[Integer, Field(ge=1, le=10**12)]


def parts_of(annotation: Any) -> Iterator[Any]:
    """A type, and every type, choice and constraint nested in it."""
    yield annotation
    is_field = isinstance(annotation, FieldInfo)
    for part in [annotation.annotation, *annotation.metadata] if is_field else get_args(annotation):
        yield from parts_of(part)


def range_of(annotation: Any) -> str | None:
    """The range that a type allows, such as "1 to 64"."""
    parts = list(parts_of(annotation))
    ends = [getattr(part, end) for end in ("ge", "le") for part in parts if hasattr(part, end)]
    return " to ".join(map(short_text, ends)) or None


def short_text(number: float) -> str:
    return f"{number:g}" if float(f"{number:g}") == number else str(number)


def as_list(value: object) -> list[Any]:
    """The items of a list, tuple, range or array. Anything else is a list of one."""
    if isinstance(value, range) and len(value[: MAX_LIST_LENGTH + 1]) > MAX_LIST_LENGTH:
        raise InputError(f"too many values; the limit is {MAX_LIST_LENGTH:,}")
    if hasattr(value, "__array__"):
        return list(np.atleast_1d(to_numpy(value)).tolist())
    return list(value) if isinstance(value, list | tuple | range) else [value]


@dataclass(frozen=True)
class NameList:
    """Marks a list of distinct names, which may also be given as text such as "ridge, lasso"."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return PlainValidator(self.read).__get_pydantic_core_schema__(Any, handler)

    def read(self, value: object) -> list[str]:
        names = re.findall(r"[^\s,]+", value) if isinstance(value, str) else as_list(value)
        if not all(isinstance(name, str) for name in names):
            raise InputError(f"expected names, such as ridge,lasso; got {quoted(value)}")
        return list(dict.fromkeys(str(name).strip() for name in names))


@dataclass(frozen=True)
class IntegerSet:
    """Marks an array as sorted, distinct integers, from a list or from text.

    Text may hold numbers, ranges and geometric spacings, as in `0..31,1e9,geomspace(32, 1e6, 9)`.
    """

    ge: int
    le: int

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return PlainValidator(self.read).__get_pydantic_core_schema__(Any, handler)

    def read(self, value: object) -> np.ndarray:
        items = as_list(value)
        if isinstance(value, str):  # Split at the commas that are not inside brackets.
            items = re.split(r",(?![^()]{0,200}\))", plain(value).strip(" [],"))
        items = [each for item in items for each in _with_geomspace(item)]
        spans = []
        count = 0
        for item in items:
            if isinstance(item, str) and re.fullmatch(r"0\d\d", item.strip()):
                raise InputError(
                    f"{quoted(value)} seems to group digits by commas; leave those out"
                )
            if isinstance(item, str) and re.fullmatch(r"\s*\d+\s*(-|:|\.\.\.|…)\s*\d+\s*", item):
                raise InputError(f"write a range as 0..127, got {quoted(item)}")
            ends = item.split("..", 1) if isinstance(item, str) else [item]
            first, last = parse_integer(ends[0]), parse_integer(ends[-1])
            if last < first:
                raise InputError(f"the range {quoted(item)} is empty; put its smaller end first")
            if first < self.ge or last > self.le:
                raise InputError(f"expected a value from {range_of(self)}, got {item}")
            count += last - first + 1
            if count > MAX_LIST_LENGTH:
                raise InputError(f"too many values; the limit is {MAX_LIST_LENGTH:,}")
            spans.append(np.arange(first, last + 1, dtype=np.int64))
        if not spans:
            raise InputError("expected at least one value")
        return np.unique(np.concatenate(spans))


def _with_geomspace(item: Any) -> list[Any]:
    """`geomspace(first, last, count)` as whole numbers, and any other item as it is."""
    if not isinstance(item, str) or "geomspace" not in item:
        return [item]
    match = re.fullmatch(r"\s*geomspace\(([^,]*),([^,]*),([^,]*)\)\s*", item)
    if not match:
        raise InputError(f"expected geomspace(first, last, count), got {quoted(item)}")
    first, last, count = map(parse_integer, match.groups())
    if not 1 <= first <= last or not 2 <= count <= MAX_LIST_LENGTH:
        raise InputError(
            f"geomspace needs 1 <= first <= last, and a count from 2 to {MAX_LIST_LENGTH:,}; got "
            f"{quoted(item)}. To include 0, write 0,geomspace(1, last, count)"
        )
    return list(np.unique(np.geomspace(float(first), float(last), count).round()).tolist())


def integer_set_setting(values: np.ndarray) -> str | list[int]:
    """An `IntegerSet` as a config value: a range if it is contiguous, or else a list."""
    if values[-1] - values[0] == len(values) - 1 > 0:
        return f"{values[0]}..{values[-1]}"
    return list(values.tolist())


@cache
def _nested_lists(depth: int) -> TypeAdapter[Any]:
    annotation: Any = Number
    for _ in range(depth):
        annotation = Annotated[list[annotation], Field(fail_fast=True)]
    return TypeAdapter(annotation)


@dataclass(frozen=True)
class Array:
    """Marks a non-empty, rectangular, read-only array of floats with entries in a range."""

    axes: int
    ge: float
    le: float
    whole: bool = False  # Whether the entries must be integers.
    or_number: bool = False  # Whether a single number is also accepted.
    columns: str | None = None  # With "mu", a data frame's columns mu1, mu2, ... are read by name.

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return PlainValidator(self.read).__get_pydantic_core_schema__(Any, handler)

    def read(self, value: Any) -> Any:
        value = to_numpy(by_coordinate_name(value, self.columns) if self.columns else value)
        if self.or_number and not isinstance(value, list) and np.ndim(value) == 0:
            return self._in_range(np.array(parse_number(value))).item()
        if not (isinstance(value, np.ndarray) and value.dtype.kind in "fiu"):
            value = self._nested_numbers(value)
        try:
            values = np.array(value, dtype=np.float64, order="C")
        except ValueError:
            raise InputError("its rows differ in length; expected equal lengths") from None
        if values.ndim != self.axes or not values.size:
            raise InputError(
                f"expected a non-empty array of {self.axes} axes, got shape {values.shape}"
            )
        self._in_range(values)
        if self.whole and (values % 1).any():
            raise InputError(f"expected whole numbers, got {values[values % 1 != 0][0]}")
        values.flags.writeable = False
        return values.astype(np.int64) if self.whole else values

    def _nested_numbers(self, value: Any) -> Any:
        try:
            return _nested_lists(self.axes).validate_python(value)
        except ValidationError as failure:
            error = failure.errors()[0]
        place = "".join(f"[{index}]" for index in error["loc"])
        if error["type"] == "value_error":
            raise InputError(f"entry {place}: {error['ctx']['error']}")
        wanted = "a list of " + "lists of " * (self.axes - len(error["loc"]) - 1) + "numbers"
        where = f" at {place}" if place else ""
        raise InputError(f"expected {wanted}{where}, got {quoted(error['input'])}")

    def _in_range(self, values: np.ndarray) -> np.ndarray:
        outside = ~((values >= self.ge) & (values <= self.le))
        if outside.any():
            index = np.unravel_index(outside.argmax(), values.shape)
            entry = "entry " + "".join(f"[{i}]" for i in index) if index else "it"
            raise InputError(f"{entry} is {values[index]}; expected {range_of(self)}")
        return values
