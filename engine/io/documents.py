"""Config files as plain data, with the line of every key.

Scalars stay text, for the schema to read. YAML's own guesses would turn 010 into 8 and 1:30 into
90, and leave 1e6 a string. No tag is ever acted on, so no code can run.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import yaml

from engine.errors import InputError, quoted
from engine.io.text import PathLike, read_text
from engine.progress import LOG

ConfigLike: TypeAlias = PathLike | Mapping[str, Any] | None

MAX_MEGABYTES = 32
MAX_DEPTH = 8
MAX_VALUES = 1_500_000  # Counted after aliases are expanded.
_NULLS = {"", "~", "null", "Null", "NULL"}
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass(frozen=True)
class Document:
    """Settings from one source, which can say where each came from."""

    data: Mapping[str, Any]
    source: str = ""
    lines: Mapping[str, int] = field(default_factory=dict)

    def error(self, key: str, message: str) -> InputError:
        """An error about a dotted key. An index in the message, such as [2][0], gives its row."""
        indices = re.search(r"(\[\d+\])+", message)
        known = key + (indices[0] if indices else "")
        while known.endswith("]") and known not in self.lines:
            known = known.rpartition("[")[0]
        while known and known not in self.lines:
            known = known.rpartition(".")[0]
        place = f"{self.source}, line {self.lines[known]}" if known else self.source
        return InputError(": ".join(filter(None, (place, key, message))))


def load_document(config: ConfigLike) -> Document:
    """Read a YAML or JSON file. A mapping is taken as it is, and None as no settings."""
    if config is None or isinstance(config, Mapping):
        return Document(config or {})
    if not isinstance(config, str | os.PathLike):
        raise InputError(f"config: expected a path or a mapping, got {quoted(config)}")
    return parse_document(read_text(config, MAX_MEGABYTES), os.fspath(config))


def parse_document(text: str, source: str) -> Document:
    if text.count(",") > MAX_VALUES:
        raise InputError(f"{source}: too large; the limit is {MAX_VALUES:,} values")
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented by tabs.
    builder = _Builder(text, source)
    try:
        data = builder.document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        problem = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            problem += f" ({error.context} from line {error.context_mark.line + 1})"
        if "\t" in "".join(text.split("\n")[line : line + 1]):
            problem += "; indent with spaces, not tabs"
        raise InputError(f"{source}, line {line + 1}: {problem}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source}: not valid YAML: {error.reason}") from None
    if data is not None and not isinstance(data, dict):
        raise InputError(f"{source}: expected lines of the form 'key: value', got {quoted(data)}")
    if data is None:
        LOG.warning("%s holds no settings, so the defaults apply.", source)
    return Document(data or {}, source, builder.lines)


def to_json(settings: Mapping[str, Any]) -> str:
    """Settings as text that `parse_document` reads back. Arrays become lists."""
    return json.dumps(settings, default=lambda array: array.tolist(), allow_nan=False)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Builder:
    """Builds lists, dicts and strings from the parser's events, within the limits."""

    def __init__(self, text: str, source: str) -> None:
        self.events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self.source = source
        self.lines: dict[str, int] = {}
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.values = 0

    def document(self) -> Any:
        data = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                found = self.node(next(self.events), "", 0)
                if data is not None and found is not None:
                    raise self.error(event, "a second document starts here; expected one")
                data = data if found is None else found
        return data

    def error(self, event: Any, message: str) -> InputError:
        return InputError(f"{self.source}, line {_line(event)}: {message}")

    def node(self, event: Any, path: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise self.error(event, f"nested too deeply; the limit is {MAX_DEPTH} levels")
        before = self.values
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, f"*{event.anchor} refers to no finished anchor")
            value, size = self.anchors[event.anchor]
            self.count(event, size)
            return value
        self.count(event, 1)
        if event.tag:
            raise self.error(event, f"tags such as {quoted(event.tag)} are not read; remove it")
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self.sequence(path, depth)
        else:
            value = self.mapping(path, depth)
        if event.anchor:
            self.anchors[event.anchor] = value, self.values - before
        return value

    def count(self, event: Any, values: int) -> None:
        self.values += values
        if self.values > MAX_VALUES:
            limit = f"the limit is {MAX_VALUES:,} values, with aliases expanded"
            raise self.error(event, f"too large; {limit}")

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def sequence(self, path: str, depth: int) -> list[Any]:
        items: list[Any] = []
        for event in self.children():
            place = path
            if isinstance(event, yaml.SequenceStartEvent):
                self.lines[place := f"{path}[{len(items)}]"] = _line(event)
            items.append(self.node(event, place, depth + 1))
        return items

    def mapping(self, path: str, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for event in self.children():
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, "expected a name as a key")
            key = f"{path}.{event.value}" if path else event.value
            if event.value in entries:
                first = f"it is first set on line {self.lines[key]}"
                raise self.error(event, f"repeated key {quoted(key)}; {first}")
            self.lines[key] = _line(event)
            entries[event.value] = self.node(next(self.events), key, depth + 1)
        return entries
