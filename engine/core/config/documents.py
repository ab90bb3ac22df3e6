"""Settings from one source, such as a file, that can say which line a key came from."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

from engine.core.config.yaml_reader import MAX_DEPTH, parse_yaml
from engine.core.errors import InputError, MismatchError, quoted, warn
from engine.core.io.paths import PathLike, check_not_an_output, user_path
from engine.core.io.text import read_text

MAX_MEGABYTES = 32
_WITH_USERS_NAMES = "tests.", "compare.tests."  # The keys under these may hold dots.


class Level(IntEnum):
    """Where settings come from, in order of precedence."""

    PRESET = 0
    FILE = 1
    SET = 2
    SWEEP = 3
    FLAGS = 4


@dataclass(frozen=True)
class Document:
    """Settings in sections. A dotted key, such as `prior.delta`, is moved into its section."""

    data: Mapping[str, Any]
    source: str = ""
    lines: Mapping[str, int] = field(default_factory=dict)
    level: Level = Level.FILE
    folder: Path = Path()  # Where its relative paths start.
    flag_names: Mapping[str, str] = field(default_factory=dict)  # By the key that each one sets.

    def __post_init__(self) -> None:
        try:
            object.__setattr__(self, "data", in_sections(self.data))
        except MismatchError as error:
            raise self.error(error.key, error.problem) from None

    def error(self, key: str, message: str) -> InputError:
        """An error at a dotted key's line, or at a matrix row's if the message has an index."""
        if self.level == Level.SET:
            return InputError(f"--set {key}: {message}")
        indices = re.search(r"(\[\d+\])+", message)
        known = key + (indices[0] if indices else "")
        while known.endswith("]") and known not in self.lines:
            known = known.rpartition("[")[0]
        while known and known not in self.lines:
            known = known.rpartition(".")[0]
        inside = (line for name, line in self.lines.items() if name.startswith(f"{key}."))
        line = self.lines[known] if known else next(inside, None)
        place = f"{self.source}, line {line}" if line else self.source
        return InputError(": ".join(filter(None, (place, key, message))))

    def only(self, keys: Collection[str]) -> "Document":
        return replace(self, data={k: v for k, v in self.data.items() if k in keys})

    def without(self, keys: Collection[str]) -> "Document":
        return replace(self, data={k: v for k, v in self.data.items() if k not in keys})

    def section(self, name: str, data: Mapping[str, Any] | None = None) -> "Document":
        """A section as a document of its own. For a nested one, pass its `data` too."""
        prefix = f"{name}."
        lines = {k.removeprefix(prefix): n for k, n in self.lines.items() if k.startswith(prefix)}
        return replace(self, data=data or self.data.get(name) or {}, lines=lines)


def in_sections(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Move dotted keys into their sections, at every depth but inside `sweep`."""
    if prefix.count(".") > MAX_DEPTH:
        raise MismatchError(prefix[:-1], f"nested too deeply; the limit is {MAX_DEPTH} levels")
    if prefix in _WITH_USERS_NAMES:
        return {
            name: in_sections(each, f"{prefix}{name}.") if isinstance(each, Mapping) else each
            for name, each in settings.items()
        }
    tree = {key: value for key, value in settings.items() if "." not in str(key)}
    for key, value in settings.items():
        section, dot, rest = str(key).partition(".")
        inner = {} if tree.get(section) is None else tree[section]
        if (
            f"{prefix}{section}." in _WITH_USERS_NAMES
            and "." in rest
            and isinstance(inner, Mapping)
        ):
            name, _, rest = rest.partition(".")
            if isinstance(keys := inner.get(name) or {}, Mapping) and rest not in keys:
                tree[section] = {**inner, name: {**keys, rest: value}}
                continue
            raise MismatchError(prefix + key, f"is also set under {name!r}; give it once")
        is_set = not isinstance(inner, Mapping) or rest in inner
        if not dot or (value is None and is_set):
            continue
        if not isinstance(inner, Mapping) or inner.get(rest) is not None:
            raise MismatchError(
                prefix + key, f"is also set under {prefix + section!r}; give it once"
            )
        tree[section] = {**inner, rest: value}
    for key, value in tree.items():
        if isinstance(value, Mapping) and key != "sweep":  # There, each dotted key is an axis.
            tree[key] = in_sections(value, f"{prefix}{key}.")
    return {
        name: tree[name]
        for name in (k if k in tree else str(k).partition(".")[0] for k in settings)
    }


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, value) for each value that is not a section."""
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def read_document(path: PathLike) -> Document:
    """Read a YAML or JSON file, or a pipe."""
    check_not_an_output(path)
    document = parse_document(read_text(path, MAX_MEGABYTES), os.fspath(path))
    # A pipe, or a file that the shell has opened as /dev/stdin, is in no folder of the user's.
    folder = user_path(path).parent
    is_a_stream = not os.path.isfile(user_path(path)) or str(folder) in ("/dev", "/dev/fd")
    return document if is_a_stream else replace(document, folder=folder)


def parse_document(text: str, source: str) -> Document:
    data, lines = parse_yaml(text, source)
    if data is None:
        warn(f"{source} holds no settings, so the defaults apply")
    elif not isinstance(data, dict):
        raise InputError(f"{source}: expected lines of the form 'key: value', got {quoted(data)}")
    return Document(data or {}, source, lines)


def to_json(settings: Any) -> str:
    """Settings as text that `parse_document` reads back. Arrays become lists."""
    return json.dumps(settings, default=lambda array: array.tolist(), allow_nan=False)
