"""The section `tests` of a config. It stands at the top, or under `compare`."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from engine.core.config.documents import Document, leaves
from engine.core.config.stack import Stack, stack_of
from engine.core.errors import quoted, warn

TESTS = "tests"


def split_tests(stack: Stack) -> tuple[Stack, Stack | None]:
    """The config without its tests, and the documents that hold only those, if there are any."""
    parts = [_split(document) for document in stack]
    tests = [each for _, each in parts if each.data.get(TESTS) is not None]
    rest = replace(stack, documents=tuple(each for each, _ in parts))
    return rest, stack_of(*tests) if tests else None


def _split(document: Document) -> tuple[Document, Document]:
    compare = document.data.get("compare")
    if not isinstance(compare, Mapping) or TESTS not in compare:
        return document.without([TESTS]), document.only([TESTS])
    if TESTS in document.data:
        raise document.error(TESTS, "contradicts compare.tests; give only one of them")
    others = {key: value for key, value in compare.items() if key != TESTS}
    rest = replace(document, data={**document.data, "compare": others})
    return rest if others else rest.without(["compare"]), document.section("compare").only([TESTS])


def warn_of_replaced_keys(tests: Stack | None, swept: Collection[str]) -> None:
    """A test comes after the sweep, so one that sets a swept key is the same along it."""
    for document in tests or ():
        named = document.data[TESTS]
        for name, test in named.items() if isinstance(named, Mapping) else ():
            keys = [key for key, _ in leaves(test)] if isinstance(test, Mapping) else []
            for key in swept:
                if any(f"{key}.".startswith(f"{each}.") for each in keys):
                    warn(f"the test {quoted(name)} sets {key}, in place of its swept values")


def as_given(tests: Stack | None) -> dict[str, Any]:
    """The section for a sweep's stored config. An object leaves only its class's name."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else f"<{type(value).__name__}>"

    merged: dict[str, Any] = {}
    for document in tests or ():
        merged = _laid_over(merged, document.data)
    return dict(json.loads(json.dumps(merged, default=plain)))


def _laid_over(earlier: Any, later: Any) -> Any:
    if not isinstance(earlier, Mapping) or not isinstance(later, Mapping):
        return later
    return {**earlier, **{key: _laid_over(earlier.get(key), each) for key, each in later.items()}}
