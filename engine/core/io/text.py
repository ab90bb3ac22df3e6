"""Reading text files in the encodings that editors and spreadsheets use."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from engine.core.errors import InputError
from engine.core.io.paths import PathLike, user_path

NOT_TEXT = "holds binary data, as a spreadsheet, archive or netCDF file does; expected a text file"

# What editors and web pages slip into text: odd spaces, invisible marks, minus signs, curly quotes.
_PLAIN = str.maketrans(
    "\u00a0\u2009\u202f\u3000\u2212\u2013\u201c\u201d\u2018\u2019",
    "    --\"\"''",
    "\ufeff\u200b\u200e\u200f\x1a",
)


def plain(text: str) -> str:
    """Replace typographic spaces, minus signs and quotes with ASCII, and drop invisible marks."""
    return text if text.isascii() and "\x1a" not in text else text.translate(_PLAIN)


@contextmanager
def open_text(path: PathLike) -> Iterator[TextIO]:
    """Open a file or a pipe with any line ends, as UTF-8, UTF-16 or UTF-32.

    Bytes of older code pages become U+FFFD, which is harmless in a comment or a title and is
    reported anywhere else.
    """
    try:
        with open(user_path(path), "rb") as raw:
            yield io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)), errors="replace")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def read_text(path: PathLike, megabytes: int) -> str:
    """A whole text file, which is refused if it is longer than the limit."""
    with open_text(path) as stream:
        text = stream.read(megabytes * 10**6 + 1)
    if len(text) > megabytes * 10**6:
        raise InputError(f"{path}: too large; the limit is {megabytes} MB")
    if "\x00" in text:
        raise InputError(f"{path}: {NOT_TEXT}")
    return plain(text)
