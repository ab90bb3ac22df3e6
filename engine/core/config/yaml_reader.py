"""YAML text as lists, dicts and strings, with the line of every key.

Scalars stay text, for the schema to read. YAML's own guesses would turn 010 into 8 and 1:30 into
90, and leave 1e6 a string. Tags are refused, so no code can run.
"""

from collections.abc import Iterator
from typing import Any

import yaml
from yaml.composer import Composer

from engine.core.errors import InputError, quoted
from engine.core.io.text import NOT_TEXT

MAX_DEPTH = 8
MAX_VALUES = 1_500_000  # Counted after aliases are expanded.
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Unquoted(str):
    """Text that stood without quotes. Where no schema gives its type, it may be a number."""


class _Loader(_SafeLoader):
    """Composes nodes in Python, so that the limits are checked before they are exceeded."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    check_node = Composer.check_node
    compose_document = Composer.compose_document
    compose_mapping_node = Composer.compose_mapping_node
    compose_scalar_node = Composer.compose_scalar_node
    compose_sequence_node = Composer.compose_sequence_node

    def __init__(self, text: str, source: str) -> None:
        super().__init__(text)
        self.source = source
        self.anchors: dict[str, yaml.Node] = {}
        self.anchor_sizes: dict[str, int] = {}
        self.depth = self.value_count = 0

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return text if node.style else Unquoted(text)

    def error(self, place: Any, message: str) -> InputError:
        return InputError(f"{self.source}, line {place.start_mark.line + 1}: {message}")

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        count_before = self.value_count
        is_alias = isinstance(event, yaml.AliasEvent)
        if is_alias and event.anchor not in self.anchor_sizes:
            raise self.error(event, f"*{event.anchor} refers to no finished anchor")
        if not is_alias and event.tag:
            raise self.error(event, f"tags such as {quoted(event.tag)} are not read; remove it")
        if self.depth > MAX_DEPTH:
            raise self.error(event, f"nested too deeply; the limit is {MAX_DEPTH} levels")
        self.value_count += self.anchor_sizes[event.anchor] if is_alias else 1
        if self.value_count > MAX_VALUES:
            limit = f"the limit is {MAX_VALUES:,} values, with aliases expanded"
            raise self.error(event, f"too large; {limit}")
        if not is_alias:  # YAML lets an anchor be set again, and PyYAML does not.
            self.anchors.pop(event.anchor, None)
            self.anchor_sizes.pop(event.anchor, None)
        self.depth += 1
        node = Composer.compose_node(self, parent, index)
        self.depth -= 1
        if event.anchor:
            self.anchor_sizes[event.anchor] = self.value_count - count_before
        if isinstance(node, yaml.MappingNode) and not is_alias:
            self._check_keys(node)
        return node

    def _check_keys(self, mapping: yaml.MappingNode) -> None:
        lines: dict[str, int] = {}
        for key, _ in mapping.value:
            if not isinstance(key, yaml.ScalarNode) or key.tag.endswith(":null"):
                raise self.error(key, "expected a name as a key")
            if key.value in lines:
                first = f"it is first set on line {lines[key.value]}"
                raise self.error(key, f"repeated key {quoted(key.value)}; {first}")
            lines[key.value] = key.start_mark.line + 1

    def only_document(self) -> tuple[Any, dict[str, int]]:
        data = None
        lines = {}
        while self.check_node():
            node = self.compose_document()
            if (found := self.construct_document(node)) is None:
                continue
            if data is not None:
                raise self.error(node, "a second document starts here; expected one")
            data = found
            lines = dict(_lines(node, "", 0))
        return data, lines


def _lines(node: Any, path: str, depth: int) -> Iterator[tuple[str, int]]:
    """The line of each dotted key, and of each row of a matrix, such as `prior.mu[2]`."""
    if depth > MAX_DEPTH:  # Aliases can nest more deeply than the text does.
        raise RecursionError
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            name = f"{path}.{key.value}" if path else key.value
            yield name, key.start_mark.line + 1
            yield from _lines(value, name, depth + 1)
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            if not isinstance(item, yaml.ScalarNode):
                yield f"{path}[{index}]", item.start_mark.line + 1
                yield from _lines(item, f"{path}[{index}]", depth + 1)


def parse_yaml(text: str, source: str) -> tuple[Any, dict[str, int]]:
    """The data of YAML or JSON text, and the lines of its keys. `source` names it in errors."""
    if text.count(",") > MAX_VALUES:
        raise InputError(f"{source}: too large; the limit is {MAX_VALUES:,} values")
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented by tabs.
    try:
        return _Loader(text, source).only_document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        problem = f"not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            problem += f" ({error.context} from line {error.context_mark.line + 1})"
        if "\t" in "".join(text.split("\n")[line : line + 1]):
            problem += "; indent with spaces, not tabs"
        raise InputError(f"{source}, line {line + 1}: {problem}") from None
    except yaml.reader.ReaderError as error:
        raise InputError(f"{source}: {NOT_TEXT} ({error.reason})") from None
    except RecursionError:
        raise InputError(f"{source}: nested too deeply; the limit is {MAX_DEPTH} levels") from None
