"""The errors that users are meant to see."""

import difflib
import reprlib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names its place and what was expected."""


class MissingExtraError(InputError, ImportError):
    """The work needs optional packages. The message says what to install."""


class RunError(RuntimeError):
    """Valid work that could not be finished, such as a write to a full disk."""


def quoted(value: object) -> str:
    """A user's value for a message: escaped, and cut short if long."""
    return reprlib.repr(value)


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that a name is unknown, and suggest the nearest known one or else list them."""
    choices = list(known)
    spellings = {choice.rpartition(".")[2]: choice for choice in reversed(choices)}
    spellings.update({choice: choice for choice in choices})
    near = difflib.get_close_matches(str(name)[:80].lower(), spellings, n=1)
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    advice = f"did you mean {spellings[near[0]]!r}?" if near else f"expected one of {listed}"
    return f"unknown {kind} {quoted(name)}; {advice}"
