"""The report of the data behind a paper's figure."""

import xarray as xr

from engine.core.means import notes_on_means
from iclbayes.reports.text import (
    MAX_LINES,
    estimate,
    label,
    note,
    note_clauses,
    print_estimates,
    records,
    with_span,
)


def print_figure(result: xr.Dataset, every_row: bool = False) -> None:
    """A table for each grid of variables that is small enough to read."""
    grids: dict[frozenset[str], list[str]] = {}
    for name, variable in result.items():
        is_value = not str(name).endswith(("_stderr", "_low", "_high", "_unreliable"))
        is_small = every_row or variable.size <= MAX_LINES
        if is_value and is_small and variable.dims and variable.dtype.kind == "f":
            grids.setdefault(frozenset(map(str, variable.dims)), []).append(str(name))
    for names in grids.values():
        dims = list(map(str, result[names[0]].dims))
        rows = (
            [
                *(label(row[dim]) for dim in dims),
                *(with_span(row, n) if f"{n}_low" in row else estimate(row, n) for n in names),
            ]
            for row in records(result, names, *dims)
        )
        print_estimates([*dims, *names], rows)
        print()
    note_clauses(notes_on_means(result, [name for names in grids.values() for name in names]))
    rest = "" if every_row else f" Tables of over {MAX_LINES} rows need --all."
    note(f"'iclbayes plot' draws the figure '{result.attrs.get('figure')}' from this file.{rest}")
