"""The one reader of delimited text: arrays, prompts and labelled texts. See docs/tables.md."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice, product
from typing import Any, NamedTuple

from engine.core.config.numbers import parse_number
from engine.core.errors import InputError, quoted
from engine.core.io.frames import is_counting
from engine.core.io.paths import PathLike

_DELIMITERS = "\t;|, "  # In order of preference, since a cell often holds a comma or a space.
_TOP_LINES = 200  # The header and the delimiter are sought among these.
# A spreadsheet's #N/A, #DIV/0! or #### is not a comment, and must be reported.
_COMMENT = re.compile(r"(?<!\S)#(?!N/A|[A-Z/0]+[!?]|##+\s*(?:[,;\t|]|$))")
_MARKUP = re.compile(r"sep=.?|```\w*|[-:]{3,}|[,;\s]*")  # Excel's, Markdown's, and empty cells.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_QUOTES = (
    ". Close each quoted text, and double any quotes inside it. If the quotes are part of the "
    "texts, pass --no-quoting (quoting=False)"
)


class Row(NamedTuple):
    line: int  # Counted from 1, as a spreadsheet counts its rows.
    cells: list[str]
    comment: str = ""  # The whole line, if it starts with a hash.


def split_table(
    path: PathLike,
    lines: Iterator[str],
    count_names: Callable[[list[str]], int],
    has_texts: bool = False,
    quoting: bool = True,
) -> tuple[str, Row | None, Iterator[Row]]:
    """The delimiter, the header, and all the rows, including titles, comments and the header.

    The header is the line with the highest `count_names`, if that is not 0. In a table that
    `has_texts`, a hash starts no comment and spaces separate no columns.
    """
    style: Any = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    reader = partial(csv.reader, skipinitialspace=True, quoting=style)
    tidy = list[str] if has_texts else _up_to_comment

    def split(line: str, delimiter: str) -> list[str]:
        text = line if has_texts else line.lstrip("# ").partition(" # ")[0]
        return [cell.strip() for cell in next(reader([text[:100_000]], delimiter=delimiter), [])]

    def comment(line: str) -> str:
        return line.strip() if not has_texts and _COMMENT.match(line.lstrip()) else ""

    top = list(islice(lines, _TOP_LINES))
    headers: list[tuple[Any, str, Row | None]] = []
    delimiters = _DELIMITERS.rstrip(" ") if has_texts else _DELIMITERS
    for (at, line), each in product(enumerate(top, 1), delimiters):
        if count := count_names(cells := split(line, each)):
            # A comment or a sentence may mention the columns too, so those rank lower.
            rank = -count, bool(comment(line)), len(cells) * (each == " "), len(headers)
            headers.append((rank, each, Row(at, cells, comment(line))))
    _, delimiter, header = min(headers, default=(0, ",", None))
    start = header.line if header else 0
    if not header or header.comment:
        sample = [each.strip() for each in top[start:] if not _MARKUP.fullmatch(each.strip())]
        sample = [each for each in sample if not comment(each)] or sample
        sample = sample[(len(sample) - 1) // 2 :]  # Titles are in the upper half.
        splits = {each: sum(len(split(line, each)) > 1 for line in sample) for each in delimiters}
        common = [each for each in delimiters if 2 * splits[each] >= max(len(sample), 1)]
        delimiter = max(common, key=lambda each: (each != " ", splits[each]), default=delimiter)
    taken: list[str] = []  # The lines of one row, which are several if a quoted cell spans them.

    def body() -> Iterator[str]:
        for line in chain(top[start:], lines):
            taken.append(line)
            # A comment's odd quote must not open a cell that runs on into the next lines.
            yield line.replace('"', "") if comment(line) and line.count('"') % 2 else line

    def rows() -> Iterator[Row]:
        for at, line in enumerate(top[:start], 1):
            yield Row(at, tidy(split(line, delimiter)), comment(line))
        at = start + 1
        try:
            for cells in reader(body(), delimiter=delimiter, strict=has_texts):
                tabs = {each.count("\t") for each in taken}
                if len(taken) > 1 and delimiter == "\t" and tabs == {len(cells) - 1}:
                    raise csv.Error("a quoted text spans lines that could each be a row")
                yield Row(at, tidy([cell.strip() for cell in cells]), comment(taken[0]))
                at += len(taken)
                taken.clear()
        except csv.Error as error:
            cause = re.sub(r"(?s)'.' expected after .*", "text follows a closing quote", str(error))
            raise InputError(f"{path}, line {at}: {cause}{_QUOTES * has_texts}") from None

    return delimiter, header, (row for row in rows() if not all(map(_MARKUP.fullmatch, row.cells)))


def _up_to_comment(cells: list[str]) -> list[str]:
    """Drop a comment and empty cells from the end. A hash in a name before numbers is text."""
    for at, cell in enumerate(cells):
        if "#" in cell and (found := _COMMENT.search(cell)):
            before = cell[: found.start()].strip()
            may_end = cell.startswith("# ") or not any(map(is_number, cells[at + 1 :]))
            if (
                is_number(before)
                or (at and cell == "#")
                or (may_end and any(map(is_number, cells[:at])))
            ):
                cells = [*cells[:at], before]
                break
    while cells and not cells[-1]:
        cells.pop()
    return cells


def without_comments(path: PathLike, rows: list[Row], has_row_names: bool) -> list[Row]:
    """A line such as `#1,0.5,2` is data, and not a comment, if no other line holds numbers."""
    plain = [row for row in rows if not row.comment]
    hashed = [r for r in rows if re.match(r"#\w", r.comment) and any(map(is_number, r.cells[1:]))]
    if hashed and not any(is_number(cell) for row in plain for cell in row.cells):
        return sorted(plain + hashed)
    if hashed and has_row_names:
        raise InputError(
            f"{path}, row {hashed[0].line}: may be a comment, or a row whose name starts with '#'. "
            "Put a space after a comment's '#', or put the name in quotes"
        )
    return plain


def _number(cell: str) -> float:
    try:
        return parse_number(cell.replace(",", "."))
    except InputError:
        return math.nan


def is_number(cell: str) -> bool:
    return not math.isnan(_number(cell)) or cell.lower().lstrip("+-") in ("nan", "inf", "na")


def with_row_names(names: list[str], rows: list[Row], any_integers: bool = False) -> list[str]:
    """R's write.table starts each row with its name, for which the header has no cell."""
    firsts = [row.cells[0] for row in rows]
    are_numbered = is_counting(firsts) or (any_integers and all(map(str.isdecimal, firsts)))
    if any(len(row.cells) != len(names) + 1 for row in rows):
        return names
    return ["", *names] if are_numbered or not any(map(is_number, firsts)) else names


def read_numbers(
    path: PathLike, delimiter: str, cells: list[tuple[int, str, str]], limit: float = 1e300
) -> list[float]:
    """The numbers in cells, each given as its row, its column's name and its text."""
    commas = [text for *_, text in cells if "," in text]
    doubt = ""
    if commas and any("." in text for *_, text in cells):
        doubt = "has a comma, and others a point; use one decimal mark, and do not group digits"
    elif delimiter != ";" and all(map(_THOUSANDS.fullmatch, commas)):
        doubt = "may be a decimal or a thousand; use decimal points, and do not group digits"
    numbers = [_number(text) for *_, text in cells]
    for (line, column, text), number in zip(cells, numbers, strict=True):
        if not abs(number) <= limit:
            within = f" within ±{limit:g}" * math.isfinite(number)
            problem = f"expected a finite number{within}, got {quoted(text)}"
        elif doubt and "," in text:
            problem = f"{quoted(text)} {doubt}"
        else:
            continue
        raise InputError(f"{path}, row {line}{column and ', column '}{column}: {problem}")
    return numbers
