"""A prompt from a table of columns x1 ... xd and y."""

import re

import numpy as np

from engine.core.errors import InputError, quoted
from engine.core.io.frames import MISSING
from engine.core.io.tables import read_cells, to_numbers
from engine.core.io.text import read_text
from engine.regression.prompts.prompt_arrays import MAX_MAGNITUDE

MAX_MEGABYTES = 32
_WANTED = re.compile(r"(?i)x[\s_]*\d*|y")


def read_prompt_table(path: str, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """The inputs (k + 1, d) and the labels (k). Columns with other names are left alone."""
    wanted = [*(f"x{i}" for i in range(1, dim + 1)), "y"]
    table, delimiter = read_cells(path, read_text(path, MAX_MEGABYTES), _WANTED)
    table = table.rename(columns=lambda name: re.sub(r"\s#.*|[\s_']", "", str(name)).lower())
    table = table.rename(columns={"x": "x1"})
    found = [name for name in table if _WANTED.fullmatch(name)]
    problems = [f"column {n} is one too many" for n in found if found.count(n) > wanted.count(n)]
    problems += [f"no column {n}" if found else "no header" for n in wanted if n not in found]
    if problems:
        raise InputError(f"{path}: {problems[0]}; for this prior, expected x1 to x{dim} and y")
    table = table[wanted].copy()
    if (label := table.iat[-1, -1]).lower() not in ("", "none", "missing", "?", *MISSING):
        problem = f"holds {quoted(label)}; the last row is the query, so leave its y empty"
        raise InputError(f"{path}, row {table.index[-1]}, column y: {problem}")
    table.iat[-1, -1] = "0"
    if empty := np.argwhere(table.to_numpy() == "").tolist():
        place = f"{path}, row {table.index[empty[0][0]]}, column {wanted[empty[0][1]]}"
        raise InputError(f"{place}: is empty; only the query's y, in the last row, may be")
    values = to_numbers(path, table, delimiter, MAX_MAGNITUDE).to_numpy(copy=True)
    return values[:, :-1], values[:-1, -1]
