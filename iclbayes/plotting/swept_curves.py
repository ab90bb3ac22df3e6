"""Curves of a swept result, with its dimensions spread over colours, line styles and panels."""

import textwrap
from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from iclbayes.plotting.predictors import predictor_styles
from iclbayes.plotting.style import (
    CANVAS,
    COLOURS,
    curve,
    interval,
    legend_entries,
    log_y,
    panels,
    with_uncertainty,
)
from iclbayes.plotting.sweep_labels import (
    MAX_FACETS,
    PREDICTOR_DIMS,
    captions,
    dimension_name,
    evenly_spaced,
    fix_others,
    is_category,
    is_self_explaining,
    note_on_thinning,
    spans_decades,
    value_texts,
    variable_in_words,
)
from iclbayes.plotting.swept_axis import is_scale, label_across

MAX_CURVES = 8
LINE_STYLES = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "v"))  # The dashes and the marker.
_MAX_COLUMNS = 4
_MIN_PANEL_INCHES = 1.45
_Y_LABEL_INCHES = 0.7
_NARROW_INCHES = 5.5  # Below it, a legend beside the panels would leave them too little room.
_INCHES_PER_LETTER = 0.0078  # For each point of the font's size.
_Look = dict[str, Any]


class Layout(NamedTuple):
    """Where each dimension goes. Any other is fixed at one value, which the title gives."""

    across: Hashable
    colour: Hashable | None = None
    line_style: Hashable | None = None
    rows: Hashable | None = None
    columns: tuple[Hashable, ...] = ()
    repeats: tuple[Hashable, ...] = ()  # Each value is drawn alike, as seeds are.
    share_y: bool = False

    def dimensions(self) -> list[Hashable]:
        single = self.across, self.colour, self.line_style, self.rows
        return [dim for dim in (*single, *self.columns, *self.repeats) if dim is not None]


def curves(
    result: xr.Dataset,
    names: Sequence[str],
    layout: Layout,
    predictors: Mapping[str, _Look] | None = None,
) -> Figure:
    """Draw each variable in panels of its own. The title gets notes on what is not shown."""
    result, fixed = fix_others(result, names[0], layout.dimensions())
    result, thinned = _thinned(result, layout)
    by_panel = [dim for dim in (layout.rows, *layout.columns) if dim is not None]
    places = list(product(*(range(result.sizes[dim]) for dim in by_panel), names))
    rows, columns = _shape(len(places), result.sizes.get(layout.rows, 1))
    width = 3.0 if layout.share_y else 3.5
    figure, grid = panels(rows, columns, 2.8 if rows == 1 else 2.0, width, sharey=layout.share_y)
    inches = figure.get_figwidth() / columns
    inches -= _Y_LABEL_INCHES / columns if layout.share_y else _Y_LABEL_INCHES
    looks = _looks(result, layout, predictors)
    for axes, (*indexes, name) in zip(grid.flat, places, strict=False):
        place = dict(zip(by_panel, indexes, strict=True))
        _draw_panel(axes, with_uncertainty(result, name).isel(place), name, layout, looks)
        label_across(axes, result, layout.across, inches)
        axes.set_ylabel(variable_in_words(result, name))
        headings = [captions(result, dim)[index] for dim, index in place.items()]
        axes.set_title(_fitted(headings, inches))
    for axes, (*_, name) in zip(grid.flat, places, strict=False):
        _scale_y(axes, result, name, layout)
        _add_keys(axes, result, layout, looks)
    _tidy(grid, len(places), layout.share_y)
    _legend(figure, grid, result, layout)
    figure.suptitle("; ".join(filter(None, (fixed, *thinned))))
    return figure


def _thinned(result: xr.Dataset, layout: Layout) -> tuple[xr.Dataset, list[str]]:
    notes = []
    limits = {layout.colour: MAX_CURVES, layout.line_style: len(LINE_STYLES)}
    for dim, most in {**limits, layout.rows: MAX_FACETS}.items():
        if dim is not None and dim not in PREDICTOR_DIMS:
            shown = evenly_spaced(result.sizes[dim], most)
            notes.append(note_on_thinning(result, dim, shown))
            result = result.isel({dim: shown})
    return result, notes


def _shape(count: int, rows: int) -> tuple[int, int]:
    """The rows and columns. A row that is too wide for the figure continues on the next."""
    size, columns = CANVAS.get().size, count // rows
    most = min(_MAX_COLUMNS, max(1, int(size[0] / _MIN_PANEL_INCHES))) if size else _MAX_COLUMNS
    if columns > most:
        columns = -(-columns // -(-columns // most))
    return -(-count // columns), columns


def _looks(
    result: xr.Dataset, layout: Layout, predictors: Mapping[str, _Look] | None
) -> list[tuple[dict[Hashable, int], _Look]]:
    """The indexes of each curve of a panel, and its style."""
    colours = _colours(result, layout.colour, predictors)
    line_styles: list[_Look] = [{}]
    if layout.line_style is not None:
        pairs = LINE_STYLES[: result.sizes[layout.line_style]]
        line_styles = [{"ls": dashes, "marker": marker} for dashes, marker in pairs]
    thin = {"lw": 0.8} if layout.repeats else {}
    repeats = np.ndindex(*(result.sizes[dim] for dim in layout.repeats))
    dims = layout.colour, layout.line_style, *layout.repeats
    looks = []
    for (first, colour), (second, line_style), rest in product(
        enumerate(colours), enumerate(line_styles), repeats
    ):
        indexes = dict(zip(dims, (first, second, *rest), strict=True))
        indexes.pop(None, None)
        unlabelled = {"label": None} if second or any(rest) else {}
        looks.append((indexes, colour | line_style | thin | unlabelled))
    return looks


def _colours(
    result: xr.Dataset, dim: Hashable | None, predictors: Mapping[str, _Look] | None
) -> list[_Look]:
    if dim is None:  # A lone predictor still has its colour.
        return [dict(next(iter(predictors.values())))] if predictors else [{"color": COLOURS[0]}]
    if dim in PREDICTOR_DIMS:
        styles = predictors or predictor_styles(result[dim].values)
        return [dict(styles[str(name)]) for name in result[dim].values]
    texts = value_texts(result, dim)
    colours: Any = COLOURS
    if not is_category(result, dim):
        colours = map(tuple, matplotlib.colormaps["viridis"](np.linspace(0, 0.85, len(texts))))
    return [{"color": c, "label": text} for c, text in zip(colours, texts, strict=False)]


def _draw_panel(
    axes: Axes, panel: xr.Dataset, name: str, layout: Layout, looks: Sequence[Any]
) -> None:
    across = layout.across
    is_joined, in_turn = not is_category(panel, across), not is_scale(panel, across)
    # Points of one category stand side by side, so that their error bars can be told apart.
    step = 0 if is_joined or across == layout.colour else min(0.15, 0.7 / len(looks))
    for index, (indexes, look) in enumerate(looks):
        one = panel
        if in_turn:
            shift = step * (index - (len(looks) - 1) / 2)
            one = one.assign_coords({across: np.arange(panel.sizes[across]) + shift})
        one = one.isel({dim: [at] if dim == across else at for dim, at in indexes.items()})
        if across in ("step", "k", "position"):  # A grid pads where its points' values differ.
            one = one.isel({across: one[name].notnull().values}) if across != "position" else one
        if one[name].isnull().all():
            continue
        if is_joined:
            curve(axes, one, name, **look)
        else:
            _points(axes, one, name, look)


def _points(axes: Axes, result: xr.Dataset, name: str, look: _Look) -> None:
    """Draw a one-dimensional variable as points with error bars, and mark the flagged ones."""
    bare = result.drop_vars([name + end for end in ("_stderr", "_low", "_high")], errors="ignore")
    curve(axes, bare, name, **{"marker": "o", **look, "ls": "", "ms": 4.5})
    if ends := interval(result, name):
        places = result[result[name].dims[0]].values
        axes.vlines(places, *(end.values for end in ends), color=look["color"], lw=1.1, zorder=1.9)


def _scale_y(axes: Axes, result: xr.Dataset, name: str, layout: Layout) -> None:
    # On an axis of many decades, an early ascent would look flat.
    ascends = name == "learning_risk" and np.any(result.get("early_ascent", False))
    if result[name].dtype.kind in "iu":  # An axis of counts keeps a place for 0.
        if spans_decades(result[name]):
            axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        else:
            axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    elif spans_decades(result[name]) and not ascends and "weight" not in name:
        log_y(axes, decades=6 if layout.share_y else 12)


def _add_keys(axes: Axes, result: xr.Dataset, layout: Layout, looks: Sequence[Any]) -> None:
    """Add an empty line for each line style, which gives it an entry in any legend."""
    if layout.line_style is None:
        return
    is_joined = not is_category(result, layout.across)
    for text, (dashes, marker) in zip(
        captions(result, layout.line_style), LINE_STYLES, strict=False
    ):
        style = {"ls": dashes if is_joined else "", "marker": marker}
        axes.plot([], [], color="0.45", label=text, gid="key", **style)


def _fitted(parts: Sequence[str], inches: float) -> str:
    """Join a panel's headings, on as many lines as its width needs."""
    letters = max(12, int(inches / (_INCHES_PER_LETTER * matplotlib.rcParams["font.size"])))
    if len(joined := ", ".join(parts)) <= letters:
        return joined
    return "\n".join(part if "$" in part else textwrap.fill(part, letters) for part in parts)


def _tidy(grid: np.ndarray, used: int, share_y: bool) -> None:
    """Hide the spare panels, and leave the labels to the outer ones."""
    for axes in grid.flat[used:]:
        axes.set_visible(False)
    for index, axes in enumerate(grid.flat) if not CANVAS.get().axes else ():
        if index + grid.shape[1] < used:
            axes.set_xlabel("")
            axes.tick_params(labelbottom=False)
        if share_y and index % grid.shape[1]:
            axes.set_ylabel("")


def _legend(figure: Figure, grid: np.ndarray, result: xr.Dataset, layout: Layout) -> None:
    entries = legend_entries(list(grid.flat), figure.axes)
    if layout.colour == layout.across:  # The axis names the colours.
        entries = legend_entries([], figure.axes)
    if not entries:
        return
    heading = None
    if layout.colour is not None and not is_self_explaining(result, layout.colour):
        heading = dimension_name(result, layout.colour)
    for columns in range(len(entries), 0, -1):
        legend = figure.legend(
            entries.values(),
            entries,
            title=heading,
            loc="outside lower center",
            ncols=columns,
            columnspacing=1.2,
        )
        if columns == 1 or legend.get_window_extent().width < 0.97 * figure.bbox.width:
            return
        legend.remove()
