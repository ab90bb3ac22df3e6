"""A prompt as a table of columns x1 ... xd and y, however a spreadsheet or a person saved it."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from engine.errors import InputError, quoted
from engine.io.schema import number
from engine.io.text import read_text
from engine.prompt_arrays import MAX_MAGNITUDE

MAX_MEGABYTES = 32
_MOST_LINES_ABOVE_THE_HEADER = 100
_DELIMITERS = ",;\t| "
_NO_LABEL = {"", "na", "nan", "n/a", "#n/a", "null", "none", "?"}
# A spreadsheet's #N/A or #DIV/0! is no comment, and must be reported.
_COMMENT = re.compile(r"(?<!\S)#(?!N/A|[A-Z/0]+[!?]|##+\s*[,;\t|]).*")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_read_cell = number(-MAX_MAGNITUDE, MAX_MAGNITUDE)


class _Cell(NamedTuple):
    row: int  # The line of the file, which is the row that a spreadsheet shows.
    column: str
    text: str


def read_prompt_table(path: str, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """The inputs (k + 1, d) and the labels (k). Columns with other names are left alone."""
    lines = io.StringIO(read_text(path, MAX_MEGABYTES)).readlines()
    above, delimiter, header = _find_header(path, lines, dim)
    columns = _columns(f"{path}, row {above + 1}", header, dim)
    width, cells = max(index for index, name in enumerate(header) if name) + 1, []
    for row, fields in _rows(path, lines[above + 1 :], delimiter, above + 1):
        if any(fields[width:]):
            hint = "; with decimal commas, separate the columns by semicolons" * (delimiter == ",")
            raise InputError(f"{path}, row {row}: has more cells than the header's {width}{hint}")
        fields += [""] * (width - len(fields))
        cells += [_Cell(row, name, fields[index]) for name, index in columns.items()]
    if not cells:
        raise InputError(f"{path}: has no rows under its header; expected at least the query")
    last = cells.pop()
    values = _numbers(path, cells, delimiter)
    if last.text.lower() not in _NO_LABEL:
        problem = f"holds {quoted(last.text)}; the last row is the query, so leave its y empty"
        raise _error(path, last, problem)
    table = np.array([*values, 0.0]).reshape(-1, dim + 1)
    return table[:, :-1], table[:-1, -1]


def _rows(
    path: str, lines: list[str], delimiter: str, offset: int
) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold anything, with their numbers."""
    reader = csv.reader(
        (_COMMENT.sub("", line) for line in lines), delimiter=delimiter, skipinitialspace=True
    )
    try:
        for fields in reader:
            stripped = [field.strip() for field in fields]
            if any(stripped):
                yield offset + reader.line_num, stripped
    except csv.Error as error:
        raise InputError(f"{path}, row {offset + reader.line_num}: {error}") from None


def _find_header(path: str, lines: list[str], dim: int) -> tuple[int, str, list[str]]:
    """The first line that names every column, outside a comment if there is one."""

    def flaws(header: tuple[int, str, list[str]]) -> tuple[bool, bool]:
        return f"x{dim}" not in header[2], lines[header[0]].lstrip().startswith("#")

    if headers := list(_possible_headers(path, lines)):
        return min(headers, key=flaws)
    raise InputError(f"{path}: found no header; expected a row that names x1 to x{dim} and y")


def _possible_headers(path: str, lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    for index, line in enumerate(lines[:_MOST_LINES_ABOVE_THE_HEADER]):
        for delimiter in _DELIMITERS:
            # NumPy's savetxt starts its header with a hash.
            for _, fields in _rows(path, [line.lstrip("# ")], delimiter, index):
                names = [re.sub(r"[\s_']", "", field).lower() for field in fields]
                names = ["x1" if name == "x" else name for name in names]
                is_prose = delimiter == " " and not all(re.fullmatch(r"x\d+|y|", n) for n in names)
                if "y" in names and {"x0", "x1"} & set(names) and not is_prose:
                    yield index, delimiter, names


def _columns(place: str, header: list[str], dim: int) -> dict[str, int]:
    wanted = [*(f"x{i}" for i in range(1, dim + 1)), "y"]
    found = [name for name in header if re.fullmatch(r"x\d+|y", name)]
    if sorted(found) != sorted(wanted):
        extra = [name for name in found if name not in wanted or found.count(name) > 1]
        missing = [name for name in wanted if name not in found]
        problem = f"column {extra[0]} is one too many" if extra else f"no column {missing[0]}"
        raise InputError(
            f"{place}: {problem}; the prior has {dim} dimensions, so expected x1 to x{dim} and y"
        )
    return {name: header.index(name) for name in wanted}


def _error(path: str, cell: _Cell, problem: str) -> InputError:
    return InputError(f"{path}, row {cell.row}, column {cell.column}: {problem}")


def _numbers(path: str, cells: list[_Cell], delimiter: str) -> list[float]:
    """Commas are decimal marks if no cell has a point, and they cannot all be grouping digits."""
    commas = [cell for cell in cells if "," in cell.text]
    if commas and (pointed := next((cell for cell in cells if "." in cell.text), None)):
        mixed = f"{quoted(commas[0].text)} has a comma, and row {pointed.row} a decimal point"
        raise _error(path, commas[0], f"{mixed}; use one decimal mark, and do not group digits")
    if commas and delimiter != ";" and all(_THOUSANDS.fullmatch(cell.text) for cell in commas):
        problem = "may be a decimal or a thousand; use decimal points, and do not group digits"
        raise _error(path, commas[0], f"{quoted(commas[0].text)} {problem}")
    values = []
    for cell in cells:
        if not cell.text:
            hint = "; only the last row, the query, has no y" * (cell.column == "y")
            raise _error(path, cell, f"is empty; expected a number{hint}")
        try:
            values.append(_read_cell(cell.text.replace(",", ".")))
        except InputError:
            problem = f"expected a finite number within ±{MAX_MAGNITUDE:g}, got {quoted(cell.text)}"
            raise _error(path, cell, problem) from None
    return values
