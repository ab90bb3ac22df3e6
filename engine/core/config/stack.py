"""All that a user gave for one config: its file, and the changes that are laid over it."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from engine.core.config.documents import Document, Level, leaves, read_document
from engine.core.errors import InputError, quoted, unknown
from engine.core.io.paths import PathLike, user_path

ConfigLike: TypeAlias = PathLike | Mapping[str, Any] | None

MADE_WITH = "made_with"  # The section of a stored config for what a config cannot hold.


class ChangedConfig(NamedTuple):
    """A config with the values of `--set`, by dotted key. A value of None removes its key."""

    config: ConfigLike
    changes: Mapping[str, Any]


@dataclass(frozen=True)
class Stack:
    """Documents in order of precedence, with the config's own first. Each becomes one layer."""

    documents: tuple[Document, ...]
    made_with: Mapping[str, Any] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Document]:
        return iter(self.documents)

    @property
    def file(self) -> Document:
        return self.documents[0]

    def then(self, *changes: Document) -> "Stack":
        return replace(self, documents=(*self.documents, *changes))

    def with_flags(self, keys: Mapping[str, str], **flags: Any) -> "Stack":
        return self.then(flag_document(keys, **flags))

    def each(self, change: Callable[[Document], Document]) -> "Stack":
        return replace(self, documents=tuple(map(change, self)))

    def only(self, keys: Collection[str]) -> "Stack":
        return self.each(lambda document: document.only(keys))

    def without(self, keys: Collection[str]) -> "Stack":
        return self.each(lambda document: document.without(keys))

    def keys(self) -> set[str]:
        """The top-level keys of every document, and the dotted keys of their values."""
        dotted = {key for document in self for key, _ in leaves(document.data)}
        return dotted.union(*(document.data for document in self))

    def get(self, name: str) -> Any:
        """The last value that is given for a top-level key."""
        return self._last_with(name).data.get(name)

    def error(self, key: str, message: str) -> InputError:
        return self._last_with(key.partition(".")[0]).error(key, message)

    def _last_with(self, name: str) -> Document:
        giving = [document for document in self if document.data.get(name) is not None]
        return giving[-1] if giving else self.file


StackLike: TypeAlias = ConfigLike | ChangedConfig | Stack


def stack_of(*documents: Document) -> Stack:
    return Stack(documents)


def flag_document(keys: Mapping[str, str], **flags: Any) -> Document:
    """A function's arguments, or a command's flags. `keys` names the config key of each one."""
    given = {name: value for name, value in flags.items() if value is not None}
    return Document(
        {keys.get(name, name): value for name, value in given.items()},
        level=Level.FLAGS,
        flag_names={keys.get(name, name): name for name in given},
    )


def preset_named(config: Any, presets: Collection[str]) -> str | None:
    """The preset that is given in place of a file, if no file has that name."""
    name = config.config if isinstance(config, ChangedConfig) else config
    name = os.fspath(name) if isinstance(name, os.PathLike) else name
    return name if isinstance(name, str) and name in presets and not os.path.isfile(name) else None


def load_stack(
    config: StackLike, presets: Collection[str] = (), preset_key: str = "preset"
) -> Stack:
    """Read a file, once. A mapping is taken as it is, and None as no settings.

    Where no file has the name, it may be one of the `presets`.
    """
    if isinstance(config, Stack):
        return config
    if isinstance(config, ChangedConfig):
        return _with_changes(load_stack(config.config, presets, preset_key), config.changes)
    if name := preset_named(config, presets):
        return stack_of(Document({preset_key: name}))
    if config is None or isinstance(config, Mapping):
        document = Document(config or {})
    elif not isinstance(config, str | os.PathLike):
        raise InputError(f"config: expected a path or a mapping, got {quoted(config)}")
    else:
        name = os.fspath(config)
        if presets and re.fullmatch(r"[\w-]+", name) and not os.path.exists(user_path(config)):
            raise InputError(f"{name}: no such file, and an {unknown('preset', name, presets)}")
        document = read_document(config)
    if not isinstance(made_with := document.data.get(MADE_WITH) or {}, Mapping):
        raise document.error(MADE_WITH, "is written by iclbayes; remove it")
    return Stack((document.without([MADE_WITH]),), made_with)


def _with_changes(stack: Stack, changes: Mapping[str, Any]) -> Stack:
    file = stack.file
    values: dict[str, Any] = {}
    for key, value in _dotted(changes):
        if key in values:
            raise InputError(f"--set {key}: is given twice")
        if value is not None:
            values[key] = value
        elif key == MADE_WITH and stack.made_with:
            stack = replace(stack, made_with={})
        elif (data := without_key(file.data, key)) is not None:
            file = replace(file, data=data)
        else:
            raise InputError(f"--set {key}: has no value, and the config has no such key to remove")
    # A name that stands for a section, as in `start_from=RUN`, goes before that section's keys.
    names = {k: v for k, v in values.items() if any(each.startswith(f"{k}.") for each in values)}
    others = {k: v for k, v in values.items() if k not in names}
    later = (Document(each, level=Level.SET, folder=file.folder) for each in (names, others))
    return replace(stack, documents=(file, *later))


def _dotted(changes: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """As `leaves`, but an empty section is a value, and a sweep's groups of keys stay whole."""
    for name, value in changes.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and value and not key.startswith("sweep."):
            yield from _dotted(value, f"{key}.")
        else:
            yield key, value


def without_key(section: Mapping[str, Any], key: str) -> dict[str, Any] | None:
    """The section without a dotted key, or None if it has no such key."""
    if key in section:
        return {name: value for name, value in section.items() if name != key}
    name, _, rest = key.partition(".")
    inner = section.get(name)
    if isinstance(inner, Mapping) and (smaller := without_key(inner, rest)) is not None:
        return {**section, name: smaller}
    return None
