"""Where a grid's dimensions go in its plot."""

from collections.abc import Hashable, Sequence

import xarray as xr

from iclbayes.plotting.sweep_labels import (
    MAX_FACETS,
    PREDICTOR_DIMS,
    full_key,
    is_category,
    keys_of,
)
from iclbayes.plotting.swept_curves import LINE_STYLES, Layout

# A variable that has one of these is a curve already, and the first that it has goes across.
_ALONG = "k", "position", "step"
_MAX_CURVES_IN_TWO_STYLES = 4


def layout_of(
    result: xr.Dataset, name: str, swept: Sequence[str], seeds: Sequence[str], has_rows: bool
) -> Layout | None:
    """A swept key goes across, predictors get colours and tests get panels. A number gets None."""
    dims = [dim for dim in (*swept, *result[name].dims) if dim in result[name].dims]
    left: list[Hashable] = list(dict.fromkeys(dims))

    def take(*wanted: Hashable) -> Hashable | None:
        dim = next((each for each in wanted if each in left), None)
        if dim is not None:
            left.remove(dim)
        return dim

    keys = [dim for dim in swept if dim in left and dim not in seeds]
    tests = [dim for dim in keys if is_test(result, dim)]
    numbers = [dim for dim in keys if not is_category(result, dim)]
    others = [dim for dim in keys if dim not in tests]
    across = take(*_ALONG, *numbers, *others, *tests, "n_examples", *seeds, *PREDICTOR_DIMS, *left)
    if across is None:
        return None
    by_panel = "test", *tests, "pool", "example_length"
    columns: list[Hashable] = [dim for dim in by_panel if take(dim)]
    repeats = tuple(dim for dim in seeds if dim in left and (keys or "predictor" in left))
    left[:] = [dim for dim in left if dim not in repeats]
    colour = across if across in PREDICTOR_DIMS else take(*PREDICTOR_DIMS, *left)
    rows: Hashable | None = columns.pop(0) if len(columns) > 1 and has_rows and not left else None
    line_style = None
    few = [dim for dim in left if result.sizes[dim] <= len(LINE_STYLES)]
    few.sort(key=lambda dim: (not is_category(result, dim), result.sizes[dim]))
    if few:
        count = result.sizes[few[0]] * result.sizes.get(colour, 1)
        is_clear = is_category(result, few[0]) and count <= _MAX_CURVES_IN_TWO_STYLES
        if is_clear or len(left) > 1 or not has_rows:
            line_style = take(few[0])
    if has_rows and rows is None:
        rows = take(*left)
    if rows is not None and not columns and result.sizes[rows] <= MAX_FACETS:
        rows, columns = None, [rows]
    return Layout(across, colour, line_style, rows, tuple(columns), repeats, share_y=True)


def is_test(result: xr.Dataset, dim: Hashable) -> bool:
    """Whether a swept dimension names kinds of prompts, as `task.shift` does."""
    keys = (full_key(result, key).removeprefix("compare.") for key in keys_of(result, dim))
    return is_category(result, dim) and all(key.startswith("task.") for key in keys)
