"""The one reader of delimited text: arrays, prompts and labelled texts. See docs/tables.md."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from engine.core.config.numbers import parse_number
from engine.core.errors import InputError, quoted
from engine.core.io.paths import PathLike

MISSING = "na", "<na>", "nan", "n/a", "#n/a", "null", "none", "missing", "?"
_DELIMITERS = "\t;|, "  # In order of preference, since a cell often holds a comma or a space.
_TOP_LINES = 200  # The header and the delimiter are sought among these.
# A spreadsheet's #N/A, #DIV/0! or #### is not a comment, and must be reported.
_COMMENT = re.compile(r"(?<!\S)#(?!N/A|[A-Z/0]+[!?]|##+\s*(?:[,;\t|]|$))")
_MARKUP = re.compile(r"sep=.?|```\w*|[-:]{3,}|")  # Excel's hint, and Markdown's fences and rules.
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_QUOTES = (
    "Close each quoted text, and double any quotes inside it. If the quotes are part of the "
    "texts, pass --no-quoting (quoting=False)"
)

CountNames = Callable[[list[str]], int]  # How many of the wanted columns some cells name.


class Row(NamedTuple):
    line: int  # Counted from 1, as a spreadsheet counts its rows.
    cells: list[str]  # Stripped. A row of numbers has no empty ones at its end.
    comment: str = ""  # The whole line, if it starts with a hash.


class Table(NamedTuple):
    path: PathLike
    delimiter: str
    titles: list[Row]  # The lines above the header.
    header: Row | None  # None unless a line names a wanted column.
    rows: Iterator[Row]


def split_table(
    path: PathLike,
    lines: Iterable[str],
    count_names: CountNames,
    *,
    has_texts: bool = False,
    quoting: bool = True,
) -> Table:
    """Find the header and the delimiter. Among texts, hashes and spaces have no special meaning."""
    lines = iter(lines)
    top = list(islice(lines, _TOP_LINES))
    delimiters = _DELIMITERS.rstrip(" ") if has_texts else _DELIMITERS
    comments = ["" if has_texts else _as_comment(line) for line in top]

    def split(line: str, delimiter: str) -> list[str]:
        return _cleaned(next(_reader([line[:100_000]], delimiter, quoting), []), True)

    headers = []
    for at, (line, comment) in enumerate(zip(top, comments, strict=True)):
        for each in delimiters:
            text = line if has_texts else line.lstrip("# ").partition(" # ")[0]
            if count := count_names(cells := split(text, each)):
                # A comment or a sentence may mention the columns too, so those rank lower.
                rank = -count, bool(comment), len(cells) if each == " " else 0, at
                headers.append((rank, each, Row(at + 1, cells, comment)))
    _, delimiter, header = min(headers, key=lambda each: each[0], default=(0, ",", None))
    start = header.line if header else 0
    if not header or header.comment:
        below = [line for line, c in zip(top[start:], comments[start:], strict=True) if not c]
        sample = [line if has_texts else line.partition(" # ")[0] for line in below or top[start:]]
        sample = [line for line in sample if not _MARKUP.fullmatch(line.strip())]
        sample = sample[(len(sample) - 1) // 2 :]  # Titles are in the upper half.
        splits = {each: sum(len(split(line, each)) > 1 for line in sample) for each in delimiters}
        common = [each for each in delimiters if 2 * splits[each] >= max(len(sample), 1)]
        delimiter = max(common, key=lambda each: (each != " ", splits[each]), default=delimiter)
    titles = [Row(at + 1, split(top[at], delimiter), comments[at]) for at in range(start - 1)]
    rows = _rows(path, chain(top[start:], lines), start, delimiter, has_texts, quoting)
    return Table(path, delimiter, [row for row in titles if not _is_markup(row)], header, rows)


def _reader(lines: Iterable[str], delimiter: str, quoting: bool, strict: bool = False):  # type: ignore[no-untyped-def]
    style = csv.QUOTE_MINIMAL if quoting else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=delimiter, skipinitialspace=True, quoting=style, strict=strict
    )


def _rows(
    path: PathLike, lines: Iterable[str], above: int, delimiter: str, has_texts: bool, quoting: bool
) -> Iterator[Row]:
    taken: list[str] = []  # The lines of one row, which are several if a quoted cell spans them.

    def recorded() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            # A comment's odd quote must not open a cell that runs on into the next lines.
            is_odd = not has_texts and line.count('"') % 2 and _as_comment(line)
            yield line.replace('"', "") if is_odd else line

    try:
        for cells in _reader(recorded(), delimiter, quoting, strict=has_texts):
            if len(taken) > 1 and {line.count("\t") for line in taken} == {len(cells) - 1} != {0}:
                raise csv.Error("a quoted text spans lines that could each be a row")
            comment = "" if has_texts else _as_comment(taken[0])
            row = Row(above + 1, _cleaned(cells, has_texts), comment)
            if not _is_markup(row):
                yield row
            above += len(taken)
            taken.clear()
    except csv.Error as error:
        cause = re.sub(r"(?s)'.' expected after .*", "text follows a closing quote", str(error))
        cause = cause.replace("unexpected end of data", "a quote is not closed")
        raise InputError(f"{path}, line {above + 1}: {cause}. {_QUOTES * has_texts}") from None


def _cleaned(cells: list[str], has_texts: bool) -> list[str]:
    cells = [cell.strip() for cell in (cells if has_texts else _uncommented(cells))]
    while cells and not cells[-1] and not has_texts:
        cells.pop()
    return cells


def _is_markup(row: Row) -> bool:
    return all(map(_MARKUP.fullmatch, row.cells))


def _as_comment(line: str) -> str:
    return line.strip() if _COMMENT.match(line.lstrip()) else ""


def _uncommented(cells: list[str]) -> list[str]:
    """The cells up to a comment. A hash in a name that has numbers after it is part of the name."""
    for at, cell in enumerate(cells):
        if "#" in cell and (found := _COMMENT.search(cell)):
            before = cell[: found.start()].strip()
            is_last = not any(map(is_number, cells[at + 1 :]))
            if is_number(before) or (at and (is_last or cell.split()[0] == "#")):
                return [*cells[:at], before]
    return cells


def without_comments(path: PathLike, rows: list[Row], has_row_names: bool) -> list[Row]:
    """Leave out comments. A line such as `#1,0.5,2` is data if no other line holds numbers."""
    plain = [row for row in rows if not row.comment]
    hashed = [
        row for row in rows if re.match(r"#\w", row.comment) and any(map(is_number, row.cells[1:]))
    ]
    if hashed and not any(is_number(cell) for row in plain for cell in row.cells):
        return sorted(plain + hashed)
    if hashed and has_row_names:
        raise InputError(
            f"{path}, row {hashed[0].line}: may be a comment, or a row whose name starts with '#'. "
            "Put a space after a comment's '#', or put the name in quotes"
        )
    return plain


def is_number(cell: str) -> bool:
    try:
        parse_number(cell.replace(",", "."))
    except InputError:
        return cell.lower().lstrip("+-") in ("nan", "inf", "na")
    return True


def is_counting(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2, ... or 1, 2, 3, ..., as pandas and R number things."""
    return any(cells == [*map(str, range(first, first + len(cells)))] for first in (0, 1))


def with_row_names(names: list[str], rows: list[Row], any_integers: bool = False) -> list[str]:
    """R's write.table starts each row with its name, for which the header has no cell."""
    if any(len(row.cells) != len(names) + 1 for row in rows):
        return names
    firsts = [row.cells[0] for row in rows]
    are_numbered = is_counting(firsts) or (any_integers and all(map(str.isdecimal, firsts)))
    return ["", *names] if are_numbered or not any(map(is_number, firsts)) else names


def read_numbers(
    table: Table, cells: list[tuple[int, str, str]], limit: float | None = None
) -> list[float]:
    """The numbers in cells, each given as its row, its column's name and its text.

    Commas are decimal marks if no cell has a point, and they cannot all be grouping digits.
    """

    def error(cell: tuple[int, str, str], problem: str) -> InputError:
        line, column, text = cell
        place = f"{table.path}, row {line}" + (column and f", column {column}")
        return InputError(f"{place}: {problem.format(quoted(text))}")

    if commas := [cell for cell in cells if "," in cell[2]]:
        if pointed := next((line for line, _, text in cells if "." in text), None):
            mixed = f"{{}} has a comma, and row {pointed} a decimal point"
            raise error(commas[0], f"{mixed}; use one decimal mark, and do not group digits")
        if table.delimiter != ";" and all(_THOUSANDS.fullmatch(text) for *_, text in commas):
            remedy = "use decimal points, and do not group digits"
            raise error(commas[0], f"{{}} may be a decimal or a thousand; {remedy}")
    numbers = []
    for cell in cells:
        try:
            numbers.append(parse_number(cell[2].replace(",", ".")))
        except InputError:
            raise error(cell, "expected a finite number, got {}") from None
        if limit and abs(numbers[-1]) > limit:
            raise error(cell, f"expected a number within ±{limit:g}, got {{}}")
    return numbers
