"""Text files in any common encoding, and numbers in any common spelling."""

import codecs
import io
import math
import numbers
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import TextIO, TypeAlias

from engine.errors import InputError, quoted

PathLike: TypeAlias = str | os.PathLike[str]

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BINARY_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "a gzip archive",
    b"\x89HDF": "a netCDF result",
    b"\x89PNG": "a picture",
}
# What editors and web pages slip into text: odd spaces, invisible marks, minus signs, curly quotes.
_PLAIN = str.maketrans(
    "\u00a0\u2009\u202f\u3000\u2212\u2013\u201c\u201d\u2018\u2019",
    "    --\"\"''",
    "\ufeff\u200b\u200e\u200f\x1a",
)
_DECIMAL = r"[-+]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,4})?"
_NUMBER = re.compile(rf"({_DECIMAL})(?:\s*/\s*({_DECIMAL}))?", re.ASCII)
_LONGEST_NUMBER = 400


def plain(text: str) -> str:
    """The text with typographic stand-ins replaced by the characters that were meant."""
    return text if text.isascii() and "\x1a" not in text else text.translate(_PLAIN)


def _encoding(head: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    if len(head) > 1 and (head[0] == 0) != (head[1] == 0):
        return "utf-16-le" if head[0] else "utf-16-be"
    return "utf-8-sig"


@contextmanager
def open_text(path: PathLike) -> Iterator[TextIO]:
    """Open a file or a pipe with any line ends, as UTF-8, UTF-16 or UTF-32.

    Bytes of older code pages become U+FFFD, which is harmless in a comment or a title and is
    reported anywhere else.
    """
    try:
        with open(path, "rb") as raw:
            head = raw.peek(4)
            for magic, kind in _BINARY_FORMATS.items():
                if head.startswith(magic):
                    raise InputError(f"{path}: this is {kind}; expected a text file")
            yield io.TextIOWrapper(raw, _encoding(head), errors="replace")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None


def read_text(path: PathLike, megabytes: int) -> str:
    """A whole text file, which is refused if it is longer than the limit."""
    with open_text(path) as stream:
        text = stream.read(megabytes * 10**6 + 1)
    if len(text) > megabytes * 10**6:
        raise InputError(f"{path}: too large; the limit is {megabytes} MB")
    if "\x00" in text:
        raise InputError(f"{path}: holds binary data; expected a text file")
    return plain(text)


def _exact(value: object) -> Decimal:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        exact = Decimal(int(value) if isinstance(value, numbers.Integral) else float(value))
        if not exact.is_finite():
            raise InputError(f"expected a finite number, got {value}")
        return exact
    text = plain(value).strip() if isinstance(value, str) else ""
    match = _NUMBER.fullmatch(text) if len(text) <= _LONGEST_NUMBER else None
    if match is None:
        hint = "such as 0.0625, 1/16 or 1e6"
        if re.fullmatch(r"[-+]?[\d.]{1,20}([, ']\d{1,20}){1,9}(\.\d*)?", text):
            hint = "with a decimal point, and no commas or spaces between its digits"
        raise InputError(f"expected a finite number {hint}, got {quoted(value)}")
    if match[2] is None:
        return Decimal(match[1])
    if not Decimal(match[2]):
        raise InputError(f"{quoted(value)} divides by zero")
    return Decimal(match[1]) / Decimal(match[2])


def parse_number(value: object) -> float:
    """A finite float from a number, or from text such as 0.0625, 1/16, 1e6 or 1_000_000."""
    number = float(_exact(value))
    if not math.isfinite(number):
        raise InputError(f"expected a finite number, got {quoted(value)}")
    return number


def parse_integer(value: object) -> int:
    """A whole number in any spelling of `parse_number`, without rounding."""
    exact = _exact(value)
    if exact != exact.to_integral_value() or exact.adjusted() > 30:
        raise InputError(f"expected a whole number of at most 30 digits, got {quoted(value)}")
    return int(exact)
