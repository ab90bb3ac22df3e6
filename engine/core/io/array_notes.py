"""Telling the user what was read from a file, so that a misread table shows."""

import os
from collections.abc import Iterable
from functools import cache
from typing import Any

from engine.core.progress import LOG


def counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def note_reading(key: str, files: Iterable[Any], what: str) -> None:
    """Log, say, "prior: read 3 centres in 2 dimensions from w.csv"."""
    names = " and ".join(dict.fromkeys(map(os.fspath, files)))
    _log_once(f"{key}: read {what} from {names}")


@cache  # A command resolves its config several times, and a sweep does for each point.
def _log_once(message: str) -> None:
    LOG.info("%s", message)
