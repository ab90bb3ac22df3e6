"""Telling a data frame's numbers from its row names, for files and Python's frames alike."""

import re

import pandas as pd

from engine.core.errors import InputError, quoted

MISSING = "na", "<na>", "nan", "n/a", "#n/a", "null"
COORDINATE = re.compile(r"(?i)\s*(x|mu|w)[\s_]*(\d{1,9})\s*")
WEIGHT = re.compile(r"(?i)weights?|pi")
_THINGS = "component|cluster|chain|state|from|urn"
ROW_NAMES = re.compile(rf"(?i)|#|unnamed: 0[.\d]*|level_\d|index|id|name|row(_0)?|{_THINGS}")
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|all|mean|average):?")
_TEXT = re.compile(r"[^\W\d][^(]*|#\d+")  # Not `np.float64(1)`, which was meant as a number.
_NOT_TEXT = *MISSING, "none", "missing", "inf", "true", "false"


def is_counting(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2, ... or 1, 2, 3, ..., as pandas and R number things."""
    return any(cells == [*map(str, range(first, first + len(cells)))] for first in (0, 1))


def with_names_as_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Move out the columns of text, and the leading ones with a heading such as `index`."""
    indexes = [frame.index]
    kept: list[int] = []
    for at, (heading, column) in enumerate(frame.items()):
        # A chain's first state may be called `from`, and then a row has that name too.
        is_index = not kept and ROW_NAMES.fullmatch(str(heading)) and heading not in indexes[-1]
        if is_index or _is_text(heading, [*map(str, column)]):
            indexes.append(pd.Index(column))
        else:
            kept.append(at)
    for *others, last in indexes if len(frame) > 1 else ():
        if _TOTAL.fullmatch(str(last)) or (str(last) == "" and all(others)):
            raise InputError(f"the last row, named {quoted(str(last))}, may be a total; remove it")
    return frame.iloc[:, kept].set_axis(indexes[-1])


def _is_text(heading: object, cells: list[str]) -> bool:
    is_blank = isinstance(heading, str) and heading and not any(cells)  # Its numbers are missing.
    are_words = all(_TEXT.fullmatch(c) and c.lower() not in _NOT_TEXT for c in cells if c)
    return are_words and not is_blank and not COORDINATE.fullmatch(str(heading))


def doubt_about_columns(frame: pd.DataFrame, in_a_file: bool = False) -> str:
    """Why a column may not be a coordinate, or ""."""
    if frame.shape[1] < 2 or any(COORDINATE.fullmatch(str(heading)) for heading in frame):
        return ""
    integers = [all(str(cell).isdecimal() for cell in column) for _, column in frame.items()]
    for at, (heading, column) in enumerate(frame.items()):
        name, cells = heading if isinstance(heading, str) else "", [*map(str, column)]
        leads_a_file = in_a_file and at == 0
        is_index = leads_a_file and len(cells) > 1 and is_counting(cells)
        if integers[at] and sum(integers) == 1 and (name or leads_a_file):  # Among decimals.
            ordered = sorted(cells, key=float)
            is_shuffled = is_counting(ordered) and cells != ["1"]
            is_filtered = bool(name) and at == 0 and len(set(cells)) > 2 and cells == ordered
            is_index = is_shuffled or is_filtered
        if is_index or (name and ROW_NAMES.fullmatch(name)) or _TOTAL.fullmatch(name):
            which = f"the column {quoted(name)}" if name else "the first column"
            what = "a total" if _TOTAL.fullmatch(name) else "row numbers"
            return f"{which} may be {what}, or data. Remove it, or name the columns of data"
    return ""
