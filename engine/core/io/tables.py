"""The one reader of delimited text: arrays, prompts and labelled texts. See docs/config.md."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import pandas as pd

from engine.core.config.numbers import parse_number
from engine.core.errors import InputError, quoted
from engine.core.io.frames import MISSING, ROW_NAMES, is_counting
from engine.core.io.paths import PathLike

DELIMITERS = "\t;|,"  # The first wins a tie, since a cell often holds a comma.
TOP_LINES = 200  # These decide the delimiter and the header.
_MARKUP = re.compile(r"sep=.?|```\w*|[-:]{3,}|[,;\s]*")  # Excel's, Markdown's, and empty cells.
# A hash at the start or after a number, but not the heading `#` or a spreadsheet's `#DIV/0!`.
_COMMENT = re.compile(r'(^ *|(?<=\d)[,;]? +(?!.*"))#(?!#*[,;\t|]|N/A|[A-Z/0]+[!?]).*')
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_TITLE = "start a title with '# '"
_Count = Callable[[list[str]], int]


class Row(NamedTuple):
    line: int  # Counted from 1, as a spreadsheet counts its rows.
    cells: list[str]


def find_delimiter(lines: list[str], marks: str, names: _Count, values: _Count) -> str:
    """The mark that shows the most `names` in a line, and then the most `values` below titles."""
    top = [line[:100_000] for line in lines[:TOP_LINES] if not _MARKUP.fullmatch(line.strip())]
    scores = {}
    for mark in marks:
        rows = [next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in top]
        rows = [[cell.strip() for cell in row] for row in rows]
        scores[mark] = max(map(names, rows), default=0), sum(map(values, rows[len(rows) // 2 :]))
    return max(marks, key=scores.__getitem__)


def split_rows(
    path: PathLike, lines: Iterable[str], mark: str, quote: str | None = '"', hint: str = ""
) -> Iterator[Row]:
    """The rows that hold more than markup."""
    reader = csv.reader(lines, delimiter=mark, quotechar=quote, skipinitialspace=True, strict=True)
    line = 1
    try:
        for fields in reader:
            is_markdown = mark == "|" and fields[:1] == fields[-1:] == [""]
            cells = [field.strip() for field in (fields[1:] if is_markdown else fields)]
            if not all(map(_MARKUP.fullmatch, cells)):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        cause = "text follows a closing quote" if "expected after" in str(error) else error
        remedy = f"Close each quoted text, and double any quotes inside it{hint}"
        raise InputError(f"{path}, line {line}: {cause}. {remedy}") from None


def read_cells(path: PathLike, text: str, wanted: re.Pattern[str]) -> tuple[pd.DataFrame, str]:
    """A table of numbers as text, indexed by line, and its delimiter. `wanted` matches headings."""
    typed = text.split("\n")
    lines = [_COMMENT.sub("", line).rstrip(" ") + "\n" for line in typed]
    count_names = partial(_count_names, wanted)
    # Under a lone name there is one column, so a comma is a decimal mark.
    is_one_column = any(wanted.fullmatch(line.strip()) for line in lines[:TOP_LINES])
    delimiters = "\t; " if is_one_column else DELIMITERS + " "
    delimiter = find_delimiter(lines, delimiters, count_names, _count_numbers)
    rows = list(split_rows(path, lines, delimiter))
    for row in rows:
        while not row.cells[-1]:  # A spreadsheet's empty columns.
            row.cells.pop()
    _refuse_hashed_names(path, typed, rows)
    names, rows = _names_and_rows(path, rows, count_names)
    names = names or _commented_header(path, typed, rows[0], count_names)
    if names and _has_unheaded_row_names(names, rows, lines):
        names = ["", *names]
    width = len(names or rows[0].cells)
    for line, cells in rows:
        if len(cells) > width or (len(cells) < width and not names):
            problem = f"has {'more' if len(cells) > width else len(cells)} cells; "
            problem += f"the header has {width}" if names else f"with no header, expected {width}"
            raise InputError(f"{path}, row {line}: {problem}. Avoid decimal commas, and {_TITLE}")
    padded = [cells + [""] * (width - len(cells)) for _, cells in rows]
    return pd.DataFrame(padded, [row.line for row in rows], names or None, object), delimiter


def to_numbers(path: PathLike, table: pd.DataFrame, delimiter: str, limit: float) -> pd.DataFrame:
    """Commas are decimal marks if no cell has a point, and they cannot all be grouping digits."""
    texts = table.to_numpy().ravel()
    may_group = delimiter != ";" and all(_THOUSANDS.fullmatch(t) for t in texts if "," in t)
    has_points = any("." in text for text in texts)
    for (line, name), text in zip(product(table.index, table.columns), texts, strict=True):
        place = f"{path}, row {line}" + (f", column {name}" if isinstance(name, str) else "")
        if not abs(number := _number(text)) <= limit:
            within = "" if math.isnan(number) else f" within ±{limit:g}"
            raise InputError(f"{place}: expected a finite number{within}, got {quoted(text)}")
        if "," in text and (may_group or has_points):
            remedy = "use one decimal mark, the point, and do not group digits"
            raise InputError(f"{place}: {quoted(text)} may be a decimal or a thousand; {remedy}")
    return table.map(_number)


def _names_and_rows(path: PathLike, rows: list[Row], count: _Count) -> tuple[list[str], list[Row]]:
    """The header holds wanted names, or else stands above the numbers, or numbers the columns."""
    # A row that only starts like a number is data too, so that a typo in it is reported.
    data = (row for row in rows if _count_numbers(row.cells) or re.match(r"[-+.]*\d", row.cells[0]))
    if not (first := next(data, None)):
        raise InputError(f"{path}: holds no numbers; it has no rows of data")
    titles, below = rows[: rows.index(first)], rows[rows.index(first) + 1 :]
    named = [row for row in rows[:-1][:TOP_LINES] if count(row.cells)]
    as_wide = [row for row in titles if len(row.cells) == len(first.cells)]
    others = [row for row in reversed(titles) if len(row.cells) > 1]
    if headers := named or as_wide or others:
        line, names = max(headers, key=lambda row: count(row.cells))
        if first.line < line and _count_numbers(first.cells) >= count(names):
            raise InputError(f"{path}, row {first.line}: is above the header; {_TITLE}")
        return names, [row for row in rows if row.line > line]
    names = _column_numbers(first.cells, below)
    return names, below if names else [first, *below]


def _column_numbers(cells: list[str], rows: list[Row]) -> list[str]:
    """The header, if it is like pandas' `,0,1`, a crosstab's `before,2,5` or R's `"1" "2"`."""
    (corner, *names), firsts = cells, [row.cells[0] for row in rows]
    if _is_number(corner) or not any(firsts):
        are_wider = {len(row.cells) for row in rows} == {len(cells) + 1}
        return cells if names and is_counting(cells) and are_wider else []
    is_heading = ROW_NAMES.fullmatch(corner) or all(map(_is_number, firsts))
    are_numbered = is_heading and is_counting([*filter(_is_number, names)])
    return ["", *names] if are_numbered or {*names} == {*firsts} else []


def _commented_header(path: PathLike, typed: list[str], first: Row, count: _Count) -> list[str]:
    """NumPy's savetxt writes the header as a comment, whatever separates the numbers."""
    for line in reversed([*filter(_COMMENT.match, typed[: first.line - 1])]):
        words = re.split(r"[,;|\s]+", text := line.strip("# "))
        is_list = len(words) > 1 and " " not in text and not _count_numbers(words)
        if len(words) == len(first.cells) and (is_list or count(words)):
            return words
        if count(words) > 1:
            raise InputError(f"{path}: {quoted(line)} may be a header; give each column one name")
    return []


def _has_unheaded_row_names(names: list[str], rows: list[Row], lines: list[str]) -> bool:
    """R's write.table starts each row with its name, for which the header has no cell."""
    firsts = [row.cells[0] for row in rows]
    are_quoted = all(lines[row.line - 1].startswith('"') for row in rows)
    are_names = are_quoted or not _count_numbers(firsts) or (is_counting(firsts) and len(names) > 1)
    return are_names and all(len(row.cells) == len(names) + 1 for row in rows)


def _refuse_hashed_names(path: PathLike, typed: list[str], rows: list[Row]) -> None:
    """`#1,0.5,2` is surely a comment only where the other rows start with numbers."""
    hashed = [at for at, line in enumerate(typed, 1) if re.match(r"#\w+[,;\t| ].*\d", line)]
    if hashed and {_is_number(row.cells[0]) for row in rows if _count_numbers(row.cells)} != {True}:
        problem = "may be a comment, or a row. Write '# ', or put the row's name in quotes"
        raise InputError(f"{path}, row {hashed[0]}: {problem}")


def _count_names(wanted: re.Pattern[str], cells: list[str]) -> int:
    """How many cells are wanted names, or 0 unless most are, since a title may mention some."""
    count = sum(bool(wanted.fullmatch(cell)) for cell in cells)
    return count if 2 * count > sum(map(bool, cells)) else 0


def _count_numbers(cells: list[str]) -> int:
    return sum(map(_is_number, cells))


def _is_number(cell: str) -> bool:
    return not math.isnan(_number(cell)) or cell.lower().lstrip("+-") in (*MISSING, "inf")


def _number(cell: str) -> float:
    try:
        return parse_number(re.sub(r"(?<=\d),(?=\d)", ".", cell) if "," in cell else cell)
    except InputError:
        return math.nan
