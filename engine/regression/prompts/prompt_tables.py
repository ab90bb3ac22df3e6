"""A prompt from a table of columns x1 ... xd and y."""

import io
import re

import numpy as np

from engine.core.errors import InputError, quoted
from engine.core.io import tables
from engine.core.io.frames import MISSING
from engine.core.io.text import read_text
from engine.regression.prompts.prompt_arrays import MAX_MAGNITUDE

MAX_MEGABYTES = 32


def read_prompt_table(path: str, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """The inputs (k + 1, d) and the labels (k). Columns with other names are left alone."""
    wanted = [*(f"x{i}" for i in range(1, dim + 1)), "y"]
    lines = io.StringIO(read_text(path, MAX_MEGABYTES))
    delimiter, header, others = tables.split_table(
        path, lines, lambda cells: len({*map(_name, cells)} & {*wanted})
    )
    if not header:
        raise InputError(f"{path}: found no header; expected a row that names x1 to x{dim} and y")
    names = ",".join(map(_name, header.cells)).rstrip(",").split(",")
    found = [name for name in names if re.fullmatch(r"x\d+|y", name)]
    if sorted(found) != sorted(wanted):
        extra = [name for name in found if name not in wanted or found.count(name) > 1]
        missing = [name for name in wanted if name not in found]
        problem = f"column {extra[0]} is one too many" if extra else f"no column {missing[0]}"
        expected = f"the prior has {dim} dimensions, so expected x1 to x{dim} and y"
        raise InputError(f"{path}, row {header.line}: {problem}; {expected}")
    rows = [row for row in others if row.line > header.line]
    rows = tables.without_comments(path, rows, has_row_names=names[0] not in wanted)
    if not rows:
        raise InputError(f"{path}: has no rows under its header; expected at least the query")
    # Decimal commas between commas also add a cell to each row, and it starts with an integer.
    names = tables.with_row_names(names, rows, any_integers=delimiter != ",")
    places = {name: names.index(name) for name in wanted}
    cells = []
    for line, texts, _ in rows:
        if len(texts) > len(names):
            hint = "; with decimal commas, separate the columns by semicolons"
            problem = f"has more cells than the header's {len(names)}"
            raise InputError(f"{path}, row {line}: {problem}{hint * (delimiter == ',')}")
        cells += [(line, name, texts[at] if at < len(texts) else "") for name, at in places.items()]
    query_line, _, query_label = cells.pop()
    for line, name, text in cells:
        if not text:
            hint = "; only the last row, the query, has no y" if name == "y" else ""
            raise InputError(
                f"{path}, row {line}, column {name}: is empty; expected a number{hint}"
            )
    values = np.reshape(
        [*tables.read_numbers(path, delimiter, cells, MAX_MAGNITUDE), 0.0], (-1, dim + 1)
    )
    if query_label.lower() not in ("", *MISSING):
        problem = f"holds {quoted(query_label)}; the last row is the query, so leave its y empty"
        raise InputError(f"{path}, row {query_line}, column y: {problem}")
    return values[:, :-1], values[:-1, -1]


def _name(cell: str) -> str:
    name = re.sub(r"\s#.*|[\s_',]", "", cell).lower()
    return "x1" if name == "x" else name
