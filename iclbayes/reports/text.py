"""The pieces of a report: tables, notes, and numbers with their errors and flags."""

import itertools
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import xarray as xr

MAX_LINES = 40
_FLAG = "*"


def note(text: str) -> None:
    """Print a message to standard error, apart from the results."""
    print(text, file=sys.stderr, flush=True)


def note_clauses(clauses: Iterable[str]) -> None:
    for clause in clauses:
        note(f"{clause[0].upper()}{clause[1:]}.")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True)))


def print_estimates(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table that holds `estimate`s, and the meaning of their flag if any has it."""
    print_table(header, table := list(rows))
    if any("±" in cell and cell.endswith(_FLAG) for row in table for cell in row):
        note(f"{_FLAG} A few rare prompts dominate this mean, so its standard error is too small.")


def first_rows(rows: Iterable[Sequence[str]], count: int, every_row: bool) -> Iterator[Any]:
    """As many of `count` rows as fit on a screen, and a note if that is not all."""
    yield from itertools.islice(rows, None if every_row else MAX_LINES)
    if count > MAX_LINES and not every_row:
        note(f"These are the first {MAX_LINES} of {count:,} rows; --all prints every one.")


def label(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def estimate(values: "xr.Dataset | Mapping[str, Any]", name: str, digits: str = "#.5g") -> str:
    """One number with its standard error, and then its flag or a space."""
    value, error = float(values[name]), float(values.get(f"{name}_stderr", math.nan))
    if not math.isfinite(value):
        return "- " if math.isnan(value) else f"{value} "
    error_digits = digits if digits.endswith("f") else ".2g"
    margin = "" if math.isnan(error) else f" ± {error:{error_digits}}"
    flag = _FLAG if values.get(f"{name}_unreliable", False) == 1 else " "
    return f"{value:{digits if value or digits.endswith('f') else 'g'}}{margin}{flag}"


def with_span(values: "xr.Dataset | Mapping[str, Any]", name: str, digits: str = ".3f") -> str:
    value, low, high = (float(values[name + end]) for end in ("", "_low", "_high"))
    return f"{value:{digits}} ({low:{digits}} to {high:{digits}})"


def records(result: "xr.Dataset", names: Iterable[str], *first: str) -> list[dict[Any, Any]]:
    """A row for each point of these variables' grid: its labels, values, errors and flags.

    The dimensions `first` vary slowest, if the variables have them.
    """
    endings = "", "_stderr", "_low", "_high", "_unreliable"
    part = result[
        [name + end for name in names for end in endings if not end or name + end in result]
    ]
    if not part.dims:
        return [{name: value.values.item() for name, value in part.variables.items()}]
    order = [dim for dim in dict.fromkeys((*first, *part.dims)) if dim in part.dims]
    return list(part.to_dataframe(order).reset_index().to_dict("records"))
