"""Reading a user's labelled texts from a table or JSON. The texts are kept as they were typed."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, TextIO

from engine.core.errors import InputError, quoted, unknown, warn
from engine.core.io.frames import MISSING
from engine.core.io.paths import PathLike, user_path
from engine.core.io.tables import DELIMITERS, TOP_LINES, Row, find_delimiter, split_rows
from engine.core.io.text import NOT_TEXT, open_text

MAX_ROWS = 1_000_000
MAX_LABELS = 1000
_NO_HEADER = ". Without a header, give both as numbers from 1, and --no-header (header=False)"
_NO_QUOTING = ". If the quotes are part of the texts, pass --no-quoting (quoting=False)"
Column = str | int  # A name, or a number from 1.
_Rows = Iterator[tuple[str, Any, Any]]  # Each row's place for messages, its text and its label.


def read_labelled(
    path: PathLike,
    columns: tuple[Column, Column],
    names: Mapping[str, str],
    *,
    header: bool | None = None,
    quoting: bool = True,
) -> tuple[list[str], list[str]]:
    """The texts and the labels in these columns, with labels renamed by `names`."""
    is_json = user_path(path).suffix.lower() in (".jsonl", ".ndjson", ".json")
    if is_json and (header is not None or not quoting):
        raise InputError(f"{path}: is JSON, to which header and quoting do not apply")
    with open_text(path) as stream:
        table = _table_rows(path, stream, columns, header, quoting)
        rows = list(islice(_json_rows(path, stream, columns) if is_json else table, MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path}: too many rows; the limit is {MAX_ROWS:,}")
    texts = [_as_text(place, columns[0], text) for place, text, _ in rows]
    labels = [_as_text(place, columns[1], label) for place, _, label in rows]
    found = sorted(set(labels))
    if names and set(names) != set(found):
        raise InputError(f"label_names: expected a name for each of {quoted(found)}, and no others")
    labels = [names.get(label, label) for label in labels]
    _check_labels(path, sorted(set(labels)))
    return texts, labels


def _check_labels(path: PathLike, labels: list[str]) -> None:
    if not 2 <= len(labels) <= MAX_LABELS:
        raise InputError(f"{path}: has {len(labels):,} distinct labels; expected 2 to {MAX_LABELS}")
    by_meaning: dict[str | float, str] = {}
    for label in labels:
        meaning = float(label) if re.fullmatch(r"[-+]?\d+\.?\d*", label) else label.casefold()
        if (other := by_meaning.setdefault(meaning, label)) != label:
            problem = f"the labels {quoted(other)} and {quoted(label)} are spelled almost alike"
            raise InputError(f"{path}: {problem}. Make them the same, or use label_names")
        if meaning in MISSING:
            warn(f"{path}: {quoted(label)} is read as a label, and not as a missing value")


def _as_text(place: str, column: Column, value: Any) -> str:
    column = f"column {column}" if str(column).isdecimal() else column
    if isinstance(value, list | dict):
        raise InputError(f"{place}: expected {column} to be text or a number, got {quoted(value)}")
    text = "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)
    if not text:
        raise InputError(f"{place}: has no {column}")
    if re.search(r"[\x00\ufffd\ud800-\udfff]", text):
        raise InputError(f"{place}: has a character that is not text; save the file as UTF-8")
    return text


def _json_rows(path: PathLike, stream: TextIO, columns: Sequence[Column]) -> _Rows:
    expected = "expected one object on each line, or one array of objects"
    for number, line in enumerate(stream, 1):
        if not line.strip():
            continue
        is_array = line.lstrip().startswith("[")
        try:
            found = json.loads(line + stream.read() if is_array else line, strict=False)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: broken JSON ({error}); {expected}") from None
        for index, record in enumerate(found if is_array else [found], 1):
            place = f"{path}, item {index}" if is_array else f"{path}, line {number}"
            if not isinstance(record, dict):
                raise InputError(f"{place}: {expected}")
            keys = list(record)
            # Later objects may order their keys otherwise, so numbers count those of the first.
            columns = [keys[at] for at in _places(place, keys, columns)]
            yield place, record[columns[0]], record[columns[1]]


def _table_rows(
    path: PathLike, stream: TextIO, columns: Sequence[Column], header: bool | None, quoting: bool
) -> _Rows:
    top = list(islice(stream, TOP_LINES))
    if "\x00" in "".join(top):
        raise InputError(f"{path}: {NOT_TEXT}")
    named = {_key(column) for column in columns if not _key(column).isdecimal()}
    mark = find_delimiter(
        top, DELIMITERS, lambda row: len(named & {*map(_key, row)}), lambda row: len(row) > 1
    )
    rows = split_rows(path, chain(top, stream), mark, '"' if quoting else None, _NO_QUOTING)
    top_rows = list(islice(rows, TOP_LINES)) or [Row(1, [])]
    start, first = max(top_rows, key=lambda row: len(named & {*map(_key, row.cells)}))
    if header is None and not named and not all(column in first for column in columns):
        remedy = "pass --header (header=True) or --no-header (header=False)"
        raise InputError(f"{path}, line {start}: may be a header or an example; {remedy}")
    names = [""] * len(first) if header is False else first
    places = _places(f"{path}, line {start}", names, columns, _NO_HEADER)
    for line, cells in chain(top_rows, rows):
        place = f"{path}, line {line}"
        text, label = (cells[at] if at < len(cells) else "" for at in places)
        if line < start and text and label and not cells[0].startswith("# "):
            raise InputError(f"{place}: may be a title, or an example; start a title with '# '")
        if line > start and cells == names:
            raise InputError(f"{place}: repeats the header; remove that line")
        if line > start and any(cells[len(first) :]):
            remedy = f"Put a text that holds {mark!r} in double quotes"
            raise InputError(f"{place}: has {len(cells)} fields; expected {len(first)}. {remedy}")
        if mark == "\t" and any("\t" in cell and "\n" in cell for cell in cells):
            raise InputError(f"{place}: stray quotes may have joined rows{_NO_QUOTING}")
        if line > start or header is False:
            yield place, text, label


def _key(column: Column) -> str:
    return str(column).strip().lower()


def _places(place: str, header: list[str], columns: Sequence[Column], hint: str = "") -> list[int]:
    """Where the columns are. Text of digits is a name if a column has it, and else a number."""
    names, places = [*map(_key, header)], []
    for column, option in zip(columns, ("text_column", "label_column"), strict=True):
        key = _key(column)
        is_name = isinstance(column, str) and key in names
        if is_name and names.count(key) > 1:
            raise InputError(f"{place}: has two columns named {quoted(column)}")
        if not is_name and not key.isdecimal():
            problem = unknown("column", column, header)[:300]
            raise InputError(f"{place}: {problem}. {option} names another{hint}")
        if not is_name and not 1 <= float(key) <= len(names):
            raise InputError(f"{place}: {option} is {key}; the columns are 1 to {len(names)}")
        places.append(names.index(key) if is_name else int(key) - 1)
    if places[0] == places[1]:
        raise InputError("label_column: is the same as text_column")
    return places
