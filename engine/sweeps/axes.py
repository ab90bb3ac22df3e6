"""The `sweep` section of a config: its axes, and the swept values at each of its points."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from engine.core.config.documents import Document, Level, leaves
from engine.core.config.numbers import parse_number
from engine.core.config.schema import checked
from engine.core.config.stack import Stack
from engine.core.config.value_types import MAX_LIST_LENGTH, Integer, IntegerSet, as_list
from engine.core.errors import InputError, quoted, unknown

_AxisLength = Annotated[Integer, Field(ge=1, le=MAX_LIST_LENGTH)]
# With a dimension of such a name, `result.sel(tolerance=0.1)` would silently select nothing.
_ARGUMENTS_OF_SEL = "tolerance", "method", "drop", "indexers"
_SPACING = re.compile(r"\s*(linspace|geomspace)\((.*),(.*),(.*)\)\s*")


@dataclass(frozen=True)
class Axis:
    """One dimension. Its keys move together; a lone key has no `group`."""

    values: Mapping[str, list[Any]]
    group: str | None = None

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))


class SweptKeys(NamedTuple):
    """What one kind of config lets a sweep vary."""

    scalars: Collection[str]
    others: Collection[str]  # Sections, arrays and keys that must be the same at every point.
    read: Callable[[str, Any], Any]  # Checks one value of a key.
    is_reserved: Callable[[str], bool]  # Whether a group of keys may not have this name.
    open_sections: Collection[str] = ()  # Any key directly under one of these can be swept.


@dataclass(frozen=True)
class Axes:
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def names(self) -> dict[str, str]:
        """Each swept key's coordinate: its last part, or on a clash the whole key."""
        ends = {key: key.rpartition(".")[2] for axis in self.axes for key in axis.values}
        uses = Counter(ends.values())
        uses.update(_ARGUMENTS_OF_SEL)
        names = {key: end if uses[end] == 1 else key.replace(".", "_") for key, end in ends.items()}
        return {key: f"swept_{n}" if n in _ARGUMENTS_OF_SEL else n for key, n in names.items()}

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.group or self.names[next(iter(axis.values))] for axis in self.axes)

    def __len__(self) -> int:
        return math.prod(self.shape)

    def point(self, index: int) -> dict[str, Any]:
        """The swept values of a point, counted with the last axis fastest."""
        places = zip(self.axes, np.unravel_index(index, self.shape), strict=True)
        return {key: values[at] for axis, at in places for key, values in axis.values.items()}

    def values(self) -> dict[str, dict[str, list[Any]]]:
        return {dim: dict(axis.values) for dim, axis in zip(self.dims, self.axes, strict=True)}

    def section(self) -> dict[str, Any]:
        """The `sweep` section that gives these axes."""
        parts = ({axis.group: axis.values} if axis.group else axis.values for axis in self.axes)
        return {key: values for part in parts for key, values in part.items()}

    def coordinates(self) -> tuple[dict[str, Any], dict[str, str]]:
        """A result's coordinates, and their long names."""
        coordinates, long_names = {}, {}
        for axis, dim in zip(self.axes, self.dims, strict=True):
            if axis.group:
                coordinates[dim] = dim, np.arange(len(axis))
                long_names[dim] = "position among " + ", ".join(axis.values)
            for key, values in axis.values.items():
                is_huge = any(isinstance(value, int) and value >= 2**63 for value in values)
                coordinates[self.names[key]] = dim, np.array(values, np.uint64 if is_huge else None)
                long_names[self.names[key]] = key
        return coordinates, long_names


def read_axes(
    stack: Stack, keys: SweptKeys, flag_replacing: Callable[[str, Any], str | None]
) -> tuple[tuple[Axis, ...], Document]:
    """The axes, and an empty document for their points, which places each key at its line.

    A flag comes after the sweep, so it takes a swept key out of the grid. `flag_replacing` names
    the flag that replaces a key with this value, if there is one.
    """
    document = _with_changed_axes(stack)
    typed = [
        path
        for each in stack
        if each.level == Level.SET
        for path, _ in leaves(each.only(["sweep"]).data)
    ]
    section = document.data.get("sweep")
    if not isinstance(section, Mapping):
        raise document.error("sweep", "expected lists under it, such as 'prior.delta: [1/16, 1]'")
    axes, places = [], {}
    for group, entries in _groups(document, section, keys):
        columns = {}
        for key, (place, values) in entries.items():
            if key in places:
                raise document.error(place, f"sweeps {key} a second time")
            places[key], columns[key] = place, _read_values(document, place, key, values, keys)
        if len({len(values) for values in columns.values()}) != 1:
            problem = "these keys move together, so expected lists of one length"
            raise document.error(f"sweep.{group}", problem)
        if len(set(zip(*columns.values(), strict=True))) < len(Axis(columns)):
            raise document.error(place, "holds a value twice; expected distinct values")
        for key in list(columns):
            if flag := flag_replacing(key, columns[key][0]):
                if places[key] in typed:
                    raise InputError(f"--set {places[key]}: --{flag.replace('_', '-')} sets it too")
                del columns[key]
        if columns:
            axes.append(Axis(columns, group))
    lines = {key: document.lines[at] for key, at in places.items() if at in document.lines}
    return tuple(axes), replace(document, data={}, lines=lines, level=Level.SWEEP)


def _with_changed_axes(stack: Stack) -> Document:
    """The config's own document, with any values that `--set sweep.KEY` gives."""
    document = stack.file
    for change in list(stack)[1:]:
        if (given := change.data.get("sweep")) is None:
            continue
        section = document.data.get("sweep") or {}
        if not isinstance(given, Mapping) or not isinstance(section, Mapping):
            raise change.error("sweep", "expected lists under it, such as 'sweep.seed=[0, 1]'")
        for path, values in given.items():
            section = _with_axis(section, path, values)
        # The file's lines no longer say where the changed values came from.
        changed = tuple(f"sweep.{path}" for path in given)
        lines = {key: n for key, n in document.lines.items() if not key.startswith(changed)}
        document = replace(document, data={"sweep": section}, lines=lines)
    return document


def _with_axis(section: Mapping[str, Any], path: str, values: Any) -> dict[str, Any]:
    """Replace a key's values where they stand, whether its path is dotted, nested or grouped."""
    name, _, rest = path.partition(".")
    if isinstance(inner := section.get(name), Mapping) and path not in section.keys() - {name}:
        changes = {rest: values} if rest else values
        if isinstance(changes, Mapping):
            for key, each in changes.items():
                inner = _with_axis(inner, key, each)
            return {**section, name: inner}
    return {**section, path: values}


def check_size(document: Document, grid: Axes, limit: int) -> None:
    if len(grid) > limit:
        raise document.error("sweep", f"has {len(grid):,} points; the limit is {limit:,}")


def _groups(
    document: Document, section: Mapping[str, Any], keys: SweptKeys
) -> Iterator[tuple[str | None, dict[str, tuple[str, Any]]]]:
    """Each axis: its group's name, if any, and its keys with their places and raw values."""
    for key, values in _dotted(section, keys):
        if not isinstance(values, Mapping):
            yield None, {key: (f"sweep.{key}", values)}
        elif key.isidentifier() and key.isascii() and not keys.is_reserved(key) and values:
            yield key, {name: (f"sweep.{key}.{name}", raw) for name, raw in _dotted(values, keys)}
        else:
            problem = "expected a list, or keys that move together under a new name such as 'size'"
            raise document.error(f"sweep.{key}", problem)


def _dotted(
    section: Mapping[str, Any], keys: SweptKeys, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """Let `prior: {delta: ...}` mean `prior.delta`, as it does elsewhere in a config."""
    for name, values in section.items():
        if (key := f"{prefix}{name}") in keys.others and isinstance(values, Mapping):
            yield from _dotted(values, keys, f"{key}.")
        else:
            yield key, values


def _read_values(document: Document, place: str, key: str, raw: Any, keys: SweptKeys) -> list[Any]:
    if key in keys.others or "tests" in key.split(".")[:2]:
        raise document.error(place, "cannot be swept; set it outside the sweep")
    if key not in keys.scalars and key.rpartition(".")[0] not in keys.open_sections:
        raise document.error(place, unknown("key", key, keys.scalars))
    values = []
    try:
        for item in _expanded(raw):
            value = None if item is None else keys.read(key, item)
            if value is None or isinstance(value, np.ndarray | list | dict):
                raise InputError(f"expected a number or a name, got {quoted(item)}")
            values.append(value)
    except InputError as error:
        raise document.error(place, str(error).removeprefix(f"{key}: ")) from None
    if not values:
        raise document.error(place, "is empty; expected at least one value")
    return values


def _expanded(raw: Any) -> list[Any]:
    """A list as it is, or the values of `0..9`, `linspace(a, b, n)` or `geomspace(a, b, n)`."""
    if not isinstance(raw, str):
        return [] if raw is None else as_list(raw)
    if len(raw) < 200 and (match := _SPACING.fullmatch(raw)):
        first, last = parse_number(match[2]), parse_number(match[3])
        count = checked("count", _AxisLength, match[4])
        if match[1] == "geomspace" and min(first, last) <= 0:
            raise InputError("geomspace needs positive ends")
        # Rounded, so that a finer grid meets the same points and reuses them.
        return [float(f"{value:.12g}") for value in getattr(np, match[1])(first, last, count)]
    return list(IntegerSet(0, 2**63 - 2).read(raw).tolist()) if ".." in raw else [raw]
