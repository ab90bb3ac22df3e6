"""The errors that users are meant to see."""

import difflib
import reprlib
import sys
import warnings
from collections.abc import Iterable

_MIN_SIMILARITY = 0.72
_MAX_LISTED = 40
_OUR_PACKAGES = ("engine", "hmm_ginc", "lightning_models", "iclbayes")


class InputError(ValueError):
    """Raised for bad input. The message says where the problem is and what was expected."""


class MissingExtraError(InputError, ImportError):
    """The work needs optional packages. The message says what to install."""


class BusyError(InputError):
    """Another process holds a folder's lock, and will release it when it ends."""


class MismatchError(InputError):
    """Values that do not fit together. The key lets a config's reader add the file and line."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


class InputWarning(UserWarning):
    """Issued for input that can be used, but is probably not what was meant."""


class RunError(RuntimeError):
    """Raised when valid work could not be finished, such as a write to a full disk."""


class DivergedError(RunError):
    """A run's loss grew without bound. Running it again would end the same way."""


def quoted(value: object) -> str:
    """A user's value for a message: escaped, and cut short if long."""
    return reprlib.repr(value)


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that a name is unknown. Suggest a known one if it is close, and otherwise list them.

    Dotted keys are compared by their last parts, since a shared section makes any two look alike.
    """
    section, _, ending = str(name)[:80].lower().rpartition(".")
    choices = list(known)
    siblings = [choice for choice in choices if choice.rpartition(".")[0].lower() == section]
    by_ending = {
        choice.rpartition(".")[2].lower(): choice for choice in reversed(siblings + choices)
    }
    if close := difflib.get_close_matches(ending, by_ending, n=1, cutoff=_MIN_SIMILARITY):
        return f"unknown {kind} {quoted(name)}; did you mean {by_ending[close[0]]!r}?"
    listed = siblings or choices
    more = ", ..." if len(listed) > _MAX_LISTED else ""
    return f"unknown {kind} {quoted(name)}; expected one of {', '.join(listed[:_MAX_LISTED])}{more}"


def warn(message: str) -> None:
    """Warn that a result may not be what the user meant, pointing at the user's calling line.

    Python normally hides repeated warnings. Each of ours concerns a different result, so all show.
    """
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OUR_PACKAGES:
        frame = frame.f_back
    warnings.warn_explicit(message, InputWarning, frame.f_code.co_filename, frame.f_lineno)
