"""An array from a user's table, `.npy` or netCDF file."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from engine.core.errors import InputError, unknown
from engine.core.io import frames, tables
from engine.core.io.frames import COORDINATE, WEIGHT, is_counting
from engine.core.io.netcdf import read_netcdf
from engine.core.io.tables import Row, is_number
from engine.core.io.text import read_text

MAX_MEGABYTES = 256
TABLES = (".csv", ".tsv", ".txt")
ENDINGS = (*TABLES, ".npy", ".nc")
_LEADING_AXES = ("component", "chain", "chains", "urn", "urns", "from")
_OUR_NAME = re.compile(r"(?i)(mu|w|x)[\d_.\[].*|weights?|pi")
_UNSPLIT = re.compile(r"(^|[\t;|,])[-+.]*\d[-+.\deE ]*($|[\t;|,])")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")


def read_npy(path: Path) -> np.ndarray:
    try:
        with open(path, "rb") as file:
            return np.asarray(np.lib.format.read_array(file, allow_pickle=False))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except ValueError as error:
        raise InputError(
            f"{path}: not a .npy file of numbers, or a damaged one ({error})"
        ) from None


def read_variable(path: Path, name: str, is_named: bool) -> np.ndarray:
    """A netCDF variable, with components or members first. A lone one need not be named."""
    dataset = read_netcdf(path)
    names = [str(each) for each in dataset.data_vars]
    if name not in names and (is_named or len(names) != 1):
        remedy = "" if is_named else f". Name one as {path.name}:NAME"
        raise InputError(f"{path}: {unknown('variable', name, names)}{remedy}")
    variable = dataset[name if name in names else names[0]]
    return variable.transpose(*_LEADING_AXES, ..., missing_dims="ignore").values


def read_table(path: Path) -> pd.DataFrame:
    """Rows of numbers. A header names the columns, and a column of row names becomes the index.

    `attrs["doubt"]` says how else the table could be read, or is empty. The caller refuses such a
    table, unless it knows the shape to expect.
    """
    lines = io.StringIO(read_text(path, MAX_MEGABYTES))
    delimiter, _, lines_as_rows = tables.split_table(path, lines, _count_our_names)
    names, rows = _names_and_rows(path, list(lines_as_rows))
    width = len(names or rows[0].cells)
    for line, cells, _ in rows:
        if any("\n" in cell and delimiter in cell for cell in cells):
            raise InputError(f"{path}, row {line}: has a quote that runs on into the next rows")
        if len(cells) > width or (len(cells) < width and not names):
            hint = "; write decimal commas as points" * (delimiter == ",")
            raise InputError(f"{path}, row {line}: has {len(cells)} cells; expected {width}{hint}")
    texts = [[*row.cells, *[""] * (width - len(row.cells))] for row in rows]
    text = frames.with_names_as_index(pd.DataFrame(texts, columns=names or None, dtype=object))
    headings, texts = [*text] if names else [""] * text.shape[1], text.to_numpy().tolist()
    found = [
        (row.line, heading, cell)
        for row, cells in zip(rows, texts, strict=True)
        for heading, cell in zip(headings, cells, strict=True)
    ]
    numbers = np.reshape(tables.read_numbers(path, delimiter, found), text.shape)
    table = pd.DataFrame(numbers, text.index, text.columns if names else None)
    doubt = frames.doubt_about_columns(text, in_a_file=True)
    if not names and len(rows) > 1 and is_counting(texts[0]) and texts[0] != ["1"]:
        doubt = "the first row may be column numbers, or data. Remove it, or add a header of names"
    elif not names and all(_DECIMAL_COMMA.fullmatch(delimiter.join(row)) for row in texts):
        doubt = doubt or (
            "may be two columns, or one with decimal commas. Write the numbers with decimal "
            "points, or add a header of names"
        )
    table.attrs["doubt"] = doubt and f"{path}: {doubt}"
    return table


def _count_our_names(cells: list[str]) -> int:
    return len(cells) * all(COORDINATE.fullmatch(cell) or WEIGHT.fullmatch(cell) for cell in cells)


def _has_numbers(cells: list[str]) -> bool:
    """A row with another delimiter is one cell, and must not be skipped as a title."""
    return any(map(is_number, cells)) or (len(cells) == 1 and bool(_UNSPLIT.search(cells[0])))


def _names_and_rows(path: Path, lines: list[Row]) -> tuple[list[str], list[Row]]:
    """The header's names, if there is one, and the rows of numbers below it."""
    has_text = any(not is_number(row.cells[0]) for row in lines if not row.comment)
    rows = tables.without_comments(path, lines, has_row_names=has_text)
    start = next((at for at, row in enumerate(rows) if _has_numbers(row.cells)), None)
    if start is None:
        raise InputError(f"{path}: holds no numbers")
    titles, (first, *below) = rows[:start], rows[start:]
    width = len(first.cells)
    headers = [row for row in titles if len(row.cells) > 1 or width == 1]
    if below and not headers and (names := _numbered_header(first.cells, below)):
        return names, below
    if headers:
        names = tables.with_row_names(headers[-1].cells, rows[start:])
        # Of two such lines, the lower may be units, or a row whose numbers are all missing.
        has_rival = any(len(row.cells) == len(names) for row in headers[:-1])
        is_unclear = headers[-1] != titles[-1] or (has_rival and not _count_our_names(names))
        if len(names) < width or is_unclear:
            problem = "is neither numbers nor the one line of names; start a title with '# '"
            raise InputError(f"{path}, row {titles[-1].line}: {problem}")
        return names, rows[start:]
    for line, _, comment in reversed([row for row in lines if row.comment and row < first]):
        # NumPy's savetxt writes the header as a comment, whatever separates the numbers.
        names = re.split(r" *[,;\t| ] *", text := comment[1:].strip(" "))
        ours = [match[1] or "" for name in names if (match := _OUR_NAME.fullmatch(name))]
        is_list = 2 * len(ours) > len(names) or (" " not in text and width > 1) or text == "mu w"
        if is_list and len(names) == width and not any(map(is_number, names)):
            return names, rows[start:]
        if {"mu", "w"} <= {*ours} or len(ours) == len(names) > 1:
            problem = f"may be a header, but does not hold one name for each of {width} columns"
            raise InputError(f"{path}, row {line}: {problem}; correct it, or remove it")
    return [], rows[start:]


def _numbered_header(cells: list[str], rows: list[Row]) -> list[str]:
    """The names, if the cells number the columns above a column of row names, as in `,0,1`."""
    if is_counting(cells) and (names := tables.with_row_names(cells, rows)) != cells:
        return names
    corner, *names = (cell.removesuffix(".0") for cell in cells)
    firsts = [row.cells[0].removesuffix(".0") for row in rows]
    numbers = [*filter(is_number, names)]
    counts = is_counting(numbers) and numbers != ["1"] and (not corner or is_number(firsts[0]))
    is_index = corner and frames.ROW_NAMES.fullmatch(corner) and all(map(str.isdecimal, numbers))
    is_header = not is_number(corner) and (counts or is_index or {*names} == {*firsts})
    return ["", *names] if is_header else []
