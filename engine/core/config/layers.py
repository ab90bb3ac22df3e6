"""The one way that settings combine: a later layer replaces keys of the earlier ones.

Layers hold what a user or a preset gave, and never a value derived from other settings. Derived
values are computed once, after the merge, so they cannot go stale.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from engine.core.config.documents import Document, Level, in_sections, leaves
from engine.core.config.schema import Schema, Section, flattened, validate
from engine.core.errors import InputError, MismatchError


@dataclass(frozen=True)
class ConfigLayer:
    """Checked settings by dotted key, and the document that each came from."""

    values: Mapping[str, Any]
    origins: Mapping[str, Document] = field(default_factory=dict)
    whole_sections: tuple[str, ...] = ()  # Sections that replace earlier layers' entirely.

    def error(self, key: str, message: str) -> InputError:
        """An error that names the key's source, or else the first source that has a name."""
        named = (document for document in self.origins.values() if document.source)
        return (self.origins.get(key) or next(named, Document({}))).error(key, message)

    def as_config(self) -> dict[str, Any]:
        """The values in sections. A name that stands for a section gives way to its keys."""
        return in_sections(
            {
                key: value
                for key, value in self.values.items()
                if not any(other.startswith(f"{key}.") for other in self.values)
            }
        )

    @contextmanager
    def errors_with_location(self, prefix: str) -> Iterator[None]:
        """Add the file and line to any `MismatchError` raised inside the block."""
        try:
            yield
        except MismatchError as error:
            raise self.error(prefix + error.key, error.problem) from None

    def section(self, prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): v for k, v in self.values.items() if k.startswith(prefix)}

    def without(self, keys: Iterable[str]) -> "ConfigLayer":
        dropped = set(keys)
        return ConfigLayer({k: v for k, v in self.values.items() if k not in dropped}, self.origins)

    def level_of(self, key: str) -> Level:
        return self.origins[key].level if key in self.origins else Level.FILE

    def is_from_preset(self, key: str) -> bool:
        return self.level_of(key) == Level.PRESET


@dataclass(frozen=True)
class MergeRules:
    """How the keys of one kind of config depend on each other."""

    # Pairs of keys for one setting. They conflict within a layer; across layers the later wins.
    alternatives: Sequence[tuple[str, str]] = ()
    # Returns the keys of an earlier layer that a later layer makes obsolete.
    outdated: Callable[[ConfigLayer, ConfigLayer], Iterable[str]] = lambda earlier, later: ()


NO_RULES = MergeRules()


def checked_layer(values: Mapping[str, Any], document: Document, rules: MergeRules) -> ConfigLayer:
    """A layer of values from one document, in which no setting may be given twice."""
    for first, second in rules.alternatives:
        if first in values and second in values:
            raise document.error(second, f"contradicts {first}; give only one of them")
    return ConfigLayer(values, dict.fromkeys(values, document))


def read_layer(
    schema: type[Section],
    document: Document,
    rules: MergeRules = NO_RULES,
    other_keys: Iterable[str] = (),
) -> ConfigLayer:
    """Check a document against a schema, and keep only the keys that it sets."""
    given = flattened(validate(schema, document, other_keys), only_given=True)
    return checked_layer(given, document, rules)


def merge(layers: Iterable[ConfigLayer], rules: MergeRules = NO_RULES) -> ConfigLayer:
    """Merge layers, with each one overriding those before it.

    A value from `--set` is never dropped. A sweep or a flag that would replace it is refused.
    """
    merged = ConfigLayer({})
    for layer in layers:
        replaced = dict(_replaced(merged, layer, rules))
        typed = {key for key in merged.values if merged.level_of(key) == Level.SET}
        for key in sorted(typed & replaced.keys()):
            if layer.level_of(replaced[key]) > Level.SET:
                raise merged.error(key, _conflict(replaced[key], layer.origins[replaced[key]]))
        outdated = set(rules.outdated(merged, layer)) - typed
        kept = merged.without(outdated | replaced.keys() - layer.values.keys())
        merged = ConfigLayer({**kept.values, **layer.values}, {**kept.origins, **layer.origins})
    return merged


def _replaced(
    earlier: ConfigLayer, later: ConfigLayer, rules: MergeRules
) -> Iterator[tuple[str, str]]:
    """Yield each key that the later layer replaces, with the key that replaces it."""
    for section in later.whole_sections:
        yield from ((key, section) for key in earlier.values if key.startswith(f"{section}."))
    for first, second in rules.alternatives:
        if first in later.values:
            yield second, first
        elif second in later.values:
            yield first, second
    yield from ((key, key) for key in later.values)


def _conflict(key: str, later: Document) -> str:
    # The merge may have split the user's key, as it splits `delta` into `delta_mu` and `delta_w`.
    given = next((each for each, _ in leaves(later.data) if key.startswith(each)), key)
    if later.level == Level.SWEEP:
        return f"is swept; change its values with --set sweep.{given}=[...]"
    return f"--{later.flag_names.get(given, given).replace('_', '-')} sets it too"


def overridden(settings: Schema, changes: Mapping[str, Any]) -> Schema:
    """Checked settings with some keys replaced. A change of None replaces nothing."""
    schema = type(settings)
    layers = ConfigLayer(flattened(settings)), read_layer(schema, Document(changes))
    return schema.model_validate(in_sections(merge(layers).values))
