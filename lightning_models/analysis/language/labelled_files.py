"""Reading a user's labelled texts from a table or JSON. The texts are kept as they were typed."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TextIO

from engine.core.errors import InputError, quoted, unknown, warn
from engine.core.io.frames import is_counting
from engine.core.io.paths import PathLike, user_path
from engine.core.io.tables import split_table
from engine.core.io.text import NOT_TEXT, open_text

MAX_ROWS = 1_000_000
MAX_LABELS = 1000
_MISSING = "na", "n/a", "#n/a", "<na>", "nan", "null"
_NO_HEADER = "--no-header (header=False)"
Column = str | int  # A name, or a number from 1.
_Rows = Iterator[tuple[str, list[Any]]]  # Each row's place for messages, and its text and label.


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
    texts, labels = [], []
    with open_text(path) as stream:
        rows = _table_rows(path, stream, columns, header, quoting)
        for place, row in _json_rows(path, stream, columns) if is_json else rows:
            text, label = (_as_text(place, *each) for each in zip(columns, row, strict=True))
            texts.append(text)
            labels.append(label)
            if len(texts) > MAX_ROWS:
                raise InputError(f"{path}: too many rows; the limit is {MAX_ROWS:,}")
    found = sorted(set(labels))
    if names and set(names) != set(found):
        raise InputError(f"label_names: expected a name for each of {quoted(found)}, and no others")
    labels = [names.get(label, label) for label in labels]
    _check_labels(path, sorted(set(labels)))
    return texts, labels


def _check_labels(path: PathLike, labels: list[str]) -> None:
    if not 2 <= len(labels) <= MAX_LABELS:
        raise InputError(
            f"{path}: has {len(labels):,} distinct labels; expected 2 to {MAX_LABELS:,}"
        )
    by_meaning: dict[str | float, str] = {}
    for label in labels:
        meaning = float(label) if re.fullmatch(r"[-+]?\d+\.?\d*", label) else label.casefold()
        if (other := by_meaning.setdefault(meaning, label)) != label:
            raise InputError(
                f"{path}: the labels {quoted(other)} and {quoted(label)} are spelled almost alike. "
                "Make them the same, or name them with label_names"
            )
        if meaning in _MISSING:
            warn(f"{path}: {quoted(label)} is read as a label, and not as a missing value")


def _as_text(place: str, column: Column, value: Any) -> str:
    column = f"column {column}" if str(column).isdecimal() else column
    if isinstance(value, list | dict):
        raise InputError(f"{place}: expected {column} to be text or a number, got {quoted(value)}")
    text = "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)
    if not text:
        raise InputError(f"{place}: has no {column}")
    if "\x00" in text:
        raise InputError(f"{place}: {NOT_TEXT}")
    if "\ufffd" in text or text.encode(errors="replace").decode() != text:
        raise InputError(
            f"{place}: has a character that is not valid UTF-8; save the file as UTF-8"
        )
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
            yield place, [record[name] for name in columns]


def _table_rows(
    path: PathLike, stream: TextIO, columns: Sequence[Column], header: bool | None, quoting: bool
) -> _Rows:
    named = {_key(column) for column in columns if not _key(column).isdecimal()}
    if named and header is False:
        raise InputError(f"{path}: with {_NO_HEADER}, give text_column and label_column as numbers")
    delimiter, first, others = split_table(
        path, stream, lambda cells: len(named & {*map(_key, cells)}), True, quoting
    )
    rows = list(islice(others, 2 * MAX_ROWS))
    if not rows:
        return
    first = first or rows[0]
    place = f"{path}, line {first.line}"
    if "\x00" in "".join(first.cells):
        raise InputError(f"{path}: {NOT_TEXT}")
    if header is None and (named or all(column in first.cells for column in columns)):
        header = True
    hint = f". If the file has no header, give both as numbers from 1, and pass {_NO_HEADER}"
    places = _places(place, first.cells if header else [""] * len(first.cells), columns, hint)
    if header is None:
        recurs = any(row.cells[places[1] :][:1] == [first.cells[places[1]]] for row in rows[1:])
        if is_counting(first.cells) or not recurs:
            remedy = f"Pass {_NO_HEADER}, or else give the columns' names or header=True"
            raise InputError(f"{place}: may be a header or an example. {remedy}")
        warn(f"{place}: read as an example, since its label recurs; {_NO_HEADER} confirms that")
    for line, cells, _ in rows:
        place, row = f"{path}, line {line}", [cells[at] if at < len(cells) else "" for at in places]
        if line < first.line:
            if all(row) and not cells[0].startswith("# "):
                raise InputError(f"{place}: may be a title, or an example; start a title with '# '")
        elif header and cells == first.cells:
            if line > first.line:
                raise InputError(f"{place}: repeats the header; remove that line")
        elif any(cells[len(first.cells) :]):
            raise InputError(
                f"{place}: has {len(cells)} fields, and line {first.line} has {len(first.cells)}. "
                f"Put a text that holds {delimiter!r} in double quotes"
            )
        else:
            yield place, row


def _key(column: Column) -> str:
    return str(column).strip().lower()


def _places(place: str, header: list[str], columns: Sequence[Column], hint: str = "") -> list[int]:
    """Where the columns are. Text of digits is a name if a column has it, and else a number."""
    names, places = [*map(_key, header)], []
    for column, option in zip(columns, ("text_column", "label_column"), strict=True):
        key = _key(column)
        if isinstance(column, str) and key in names:
            if names.count(key) > 1:
                raise InputError(f"{place}: has two columns named {quoted(column)}")
            places.append(names.index(key))
        elif not key.isdecimal():
            problem = unknown("column", column, header)
            raise InputError(f"{place}: {problem[:300]}. {option} names another{hint}")
        elif 1 <= float(key) <= len(names):
            places.append(int(key) - 1)
        else:
            raise InputError(
                f"{place}: {option} is {key}; the columns count from 1 to {len(names)}"
            )
    if places[0] == places[1]:
        raise InputError("label_column: is the same as text_column")
    return places
