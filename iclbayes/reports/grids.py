"""The report of a grid: a sweep of `evaluate` or `train`, or a comparison of several runs."""

import numpy as np
import xarray as xr

from engine.core.gather import grid_dimensions, one_point
from engine.core.means import notes_on_means
from iclbayes.reports.scores import progress
from iclbayes.reports.text import estimate, note, note_clauses, print_estimates, records
from iclbayes.result_kinds import kind_of

_IN_HEADINGS = "predictor", "pool"


def print_grid(result: xr.Dataset, every_row: bool = False) -> None:
    """A row for each point, with its headline number for each predictor, or for its network."""
    name, dims = str(kind_of(result).headline), grid_dimensions(result)
    keys = [str(key) for key, labels in result.coords.items() if set(labels.dims) & set(dims)]
    wanted = name, f"{name}_stderr", f"{name}_unreliable", "gap", "in_means", "point_attributes"
    needed = result[[each for each in result if each in (*wanted, "diverged")]]
    rows = []
    for index in np.ndindex(*result["point_attributes"].shape):
        part = needed.isel({dim: [at] for dim, at in zip(dims, index, strict=True)})
        cells = {} if part.get("diverged", False) else _cells(one_point(part), name)
        rows.append(([str(part[key].item()) for key in keys], cells))
    headings = list(dict.fromkeys(heading for _, cells in rows for heading in cells)) or [name]
    table = (
        [*labels, *(cells.get(each, "" if cells else "diverged") for each in headings)]
        for labels, cells in rows
    )
    print_estimates([*keys, *headings], table)
    if any(cells for _, cells in rows):
        note("These are means, ± one standard error. The result holds the curves.")
        note_clauses(notes_on_means(result, [name]))


def _cells(point: xr.Dataset, name: str) -> dict[str, str]:
    """The headline's numbers, after what they refer to, since that may differ between points."""
    cells = {}
    for dim in ("k", "position") if name.startswith("mean_") else ():
        if dim in point.dims:
            counted = point[dim][point["in_means"] == 1] if "in_means" in point else point[dim]
            cells[dim] = f"{counted.values[0]}..{counted.values[-1]}" if counted.size else "-"
    if "step" in point.attrs:  # A comparison.
        cells["step"] = progress(point.attrs)
        point = point.sel(predictor=["model"])
    others = [dim for dim in point[name].dims if dim not in _IN_HEADINGS]
    point = point.isel(dict.fromkeys(others, -1))  # As GINC's longest prompts.
    cells |= {str(dim): str(point[dim].item()) for dim in others}
    for row in records(point, [name], *_IN_HEADINGS):
        labels = ", ".join(row[dim] for dim in _IN_HEADINGS if dim in point[name].dims)
        cells[f"{name}[{labels}] "] = estimate(row, name)
    return cells


def print_divergence(result: xr.Dataset, every_row: bool = False) -> None:
    print(f"This point of a sweep has no numbers: {result.attrs['reason']}")
