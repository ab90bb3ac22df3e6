"""Telling a data frame's numbers from its row names, for files and Python's frames alike."""

import re

import pandas as pd

from engine.core.errors import InputError, quoted

MISSING = "na", "<na>", "nan", "n/a", "#n/a", "null", "none", "missing", "?"
COORDINATE = re.compile(r"\s*(x|mu|w)[\s_]*(\d{1,9})\s*", re.IGNORECASE)
WEIGHT = re.compile(r"weights?|pi", re.IGNORECASE)
_THINGS = "component|cluster|chain|state|from|urn"
ROW_NAMES = re.compile(rf"(?i)|#|unnamed: 0[.\d]*|level_\d|index|id|name|row(_0)?|{_THINGS}")
_NAME = re.compile(rf"(?i)(?!({'|'.join(MISSING[:-1])}|inf|true|false)$)[^\W\d][^(]*|#\d+|")
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|all|mean|average):?")


def is_counting(cells: list[str]) -> bool:
    """Whether the cells are 0, 1, 2, ... or 1, 2, 3, ..., as pandas and R number things."""
    return any(cells == [*map(str, range(first, first + len(cells)))] for first in (0, 1))


def with_names_as_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Move out the columns of text, and the leading ones with a heading such as `index`."""
    indexes = [frame.index]
    kept: list[int] = []
    for at, (heading, column) in enumerate(frame.items()):
        is_index = not kept and ROW_NAMES.fullmatch(str(heading)) and heading not in indexes[-1]
        is_text = all(_NAME.fullmatch(str(cell)) for cell in column)
        is_text = is_text and (any(column) or not isinstance(heading, str) or not heading)
        if is_index or (is_text and not COORDINATE.fullmatch(str(heading))):
            indexes.append(pd.Index(column))
        else:
            kept.append(at)
    for index in indexes if len(frame) > 1 else ():
        name = str(index[-1])
        if _TOTAL.fullmatch(name) or (not name and all(index[:-1])):
            raise InputError(
                f"the last row, named {quoted(name)}, may be a total; remove or rename it"
            )
    return frame.iloc[:, kept].set_axis(indexes[-1])


def doubt_about_columns(frame: pd.DataFrame, in_a_file: bool = False) -> str:
    """Why a column may not be a coordinate, or "". Only integers can pass for row numbers."""
    if frame.shape[1] < 2 or any(COORDINATE.fullmatch(str(heading)) for heading in frame):
        return ""
    whole = [all(str(cell).isdecimal() for cell in column) for _, column in frame.items()]
    for at, (heading, column) in enumerate(frame.items()):
        is_named, cells = isinstance(heading, str), [*map(str, column)] if whole[at] else []
        rising = sorted(set(cells), key=float)
        may_number = is_counting(cells) and len(cells) > 1 and at == 0 and in_a_file
        if cells and sum(whole) == 1 and (is_named or (at == 0 and in_a_file)):  # Among decimals.
            may_number |= is_counting(rising) and len(rising) == len(cells) and cells != ["1"]
            may_number |= is_named and at == 0 and len(cells) > 2 and cells == rising
        if (
            may_number
            or (cells and ROW_NAMES.fullmatch(str(heading)))
            or _TOTAL.fullmatch(str(heading))
        ):
            which = f"the column {quoted(heading)}" if is_named else "the first column"
            what = "row numbers" if cells else "a total"
            return f"{which} may be {what}, or data. Remove it, or name the columns of data"
    return ""
