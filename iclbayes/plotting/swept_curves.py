"""Curves of a swept result, with its dimensions spread over colours, line styles and panels."""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from iclbayes.plotting.predictors import MATCHED, predictor_styles
from iclbayes.plotting.scales import log_y
from iclbayes.plotting.style import (
    CANVAS,
    COLOURS,
    USERS_COLOURS,
    curve,
    interval,
    legend,
    panel_list,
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
_MAX_BARS = 24
_SHARES = "weight", "accuracy", "posterior", "unexplained"
_CATEGORY_COLOURS = *USERS_COLOURS, "0.4"  # None is that of a built-in predictor.
_MAY_PLUNGE = "bayes", MATCHED, "discrete_mmse"  # Once they know the task, their errors vanish.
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
    places: list[Any] = list(product(*(range(result.sizes[dim]) for dim in by_panel), names))
    columns = _columns(len(places) // result.sizes.get(layout.rows, 1))
    height, width = 2.9 if len(places) == columns else 2.1, 3.0 if layout.share_y else 3.5
    figure, panels = panel_list(
        len(places), columns, height, width, sharey=layout.share_y, may_stack=not layout.share_y
    )
    looks, plunging = _looks(result, layout, predictors), []
    for axes, (*indexes, name) in zip(panels, places, strict=True):
        place = dict(zip(by_panel, indexes, strict=True))
        panel = with_uncertainty(result, name).isel(place)
        plunging += _draw_panel(axes, panel, name, layout, looks)
        label_across(axes, result, layout.across, _inches(axes, layout.share_y))
        axes.set_ylabel(variable_in_words(result, name))
        axes.set_title("; ".join(captions(result, dim)[index] for dim, index in place.items()))
    for axes, (*_, name) in zip(panels, places, strict=True):
        _scale_y(axes, result, name, layout, plunging)
    _add_line_style_keys(panels[: len(CANVAS.get().axes) or 1], result, layout)
    _drop_inner_labels(panels, layout.share_y)
    legend(figure, *panels)
    if figure.legends and (heading := _heading(result, layout)):
        figure.legends[0].set_title(heading, figure.legends[0].prop)
    is_cut = any(map(_cuts_off_points, panels))
    notes = fixed, *thinned, "values near 0 lie below the axis" if is_cut else ""
    figure.suptitle("; ".join(filter(None, notes)))
    return figure


def marks_of(result: xr.Dataset, layout: Layout) -> str:
    """How intervals are drawn. Those of a few seeds are wide, and bands would hide each other."""
    is_wide = "averaged_over" in result.attrs or layout.repeats
    has_room = result.sizes[layout.across] <= _MAX_BARS
    return "bars" if is_category(result, layout.across) or (is_wide and has_room) else "bands"


def _thinned(result: xr.Dataset, layout: Layout) -> tuple[xr.Dataset, list[str]]:
    notes = []
    limits = {layout.colour: MAX_CURVES, layout.line_style: len(LINE_STYLES)}
    for dim, most in {**limits, layout.rows: MAX_FACETS}.items():
        if dim is not None and dim not in PREDICTOR_DIMS:
            shown = evenly_spaced(result.sizes[dim], most)
            notes.append(note_on_thinning(result, dim, shown))
            result = result.isel({dim: shown})
    return result, notes


def _columns(wanted: int) -> int:
    """A row that is too wide for the figure continues on the next."""
    size = CANVAS.get().size
    most = min(_MAX_COLUMNS, max(1, int(size[0] / _MIN_PANEL_INCHES))) if size else _MAX_COLUMNS
    return math.ceil(wanted / math.ceil(wanted / most))


def _inches(axes: Axes, share_y: bool) -> float:
    """About how wide a panel will be, once the figure is laid out."""
    grid, figure = axes.get_gridspec(), axes.figure
    if grid is None:
        return axes.bbox.width / figure.dpi
    labels = _Y_LABEL_INCHES * (1 if share_y else grid.ncols)
    return (figure.bbox.width / figure.dpi - labels) / grid.ncols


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
    colours: Any = _CATEGORY_COLOURS
    if not is_category(result, dim):
        colours = map(tuple, matplotlib.colormaps["viridis"](np.linspace(0, 0.85, len(texts))))
    return [{"color": c, "label": text} for c, text in zip(colours, texts, strict=False)]


def _draw_panel(
    axes: Axes, panel: xr.Dataset, name: str, layout: Layout, looks: Sequence[Any]
) -> list[Line2D]:
    """Return the lines that may plunge towards 0."""
    across, plunging = layout.across, []
    is_joined, has_bars = not is_category(panel, across), marks_of(panel, layout) == "bars"
    # Points of one category stand side by side, so that their error bars can be told apart.
    abreast = len(looks) // (panel.sizes[across] if across == layout.colour else 1)
    step = 0 if is_joined else min(0.15, 0.7 / abreast)
    for index, (indexes, look) in enumerate(looks):
        one = panel
        if not is_scale(panel, across):
            shift = step * (index % abreast - (abreast - 1) / 2)
            one = one.assign_coords({across: np.arange(panel.sizes[across]) + shift})
        one = one.isel({dim: [at] if dim == across else at for dim, at in indexes.items()})
        if one[name].isnull().all():
            continue
        if across in ("step", "k"):  # A grid pads where its points' steps or k differ.
            one = one.dropna(across, subset=[name])
        look = look if is_joined else {"marker": "o", **look, "ls": "", "ms": 4.5}
        line = (_with_bars if has_bars else curve)(axes, one, name, **look)
        if "predictor" in indexes and not name.endswith("model_gap"):
            plunging += [line] * (panel["predictor"].values[indexes["predictor"]] in _MAY_PLUNGE)
    return plunging


def _with_bars(axes: Axes, result: xr.Dataset, name: str, **look: Any) -> Line2D:
    """Draw as `curve` does, but with error bars in place of a band."""
    bare = result.drop_vars([name + end for end in ("_stderr", "_low", "_high")], errors="ignore")
    line = curve(axes, bare, name, **look)
    if ends := interval(result, name):
        places, (low, high) = line.get_xdata(), (end.values for end in ends)
        style: _Look = {"color": look["color"], "alpha": 0.7, "zorder": 1.9}
        axes.vlines(places, low, high, lw=0.8, **style)
        for end in (low, high):
            axes.plot(places, end, ls="", marker="_", ms=4.5, mew=0.8, gid="cap", **style)
    return line


def _scale_y(
    axes: Axes, result: xr.Dataset, name: str, layout: Layout, plunging: Sequence[Line2D]
) -> None:
    values, ends = result[name], interval(result, name)
    # On an axis of many decades, an early ascent would look flat.
    ascends = name == "learning_risk" and np.any(result.get("early_ascent", False))
    if values.dtype.kind in "iu":  # An axis of counts keeps a place for 0.
        if spans_decades(values):
            axes.set_yscale("symlog", linthresh=1, linscale=0.4)
        else:
            axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    elif spans_decades(values) and not ascends and not name.endswith(_SHARES):
        log_y(axes, 6 if layout.share_y else 12, plunging=plunging)
        if ends and ends[1].max() > (top := axes.get_ylim()[1]):  # Room for the upper ends.
            axes.set_ylim(top=min(1.15 * ends[1].max().item(), 3 * top))
    elif values.min() >= 0 > axes.get_ylim()[0]:  # An interval may reach where no value can.
        axes.set_ylim(bottom=-0.04 * axes.get_ylim()[1])


def _cuts_off_points(axes: Axes) -> bool:
    heights = (np.asarray(line.get_ydata()) for line in axes.lines if line.get_gid() is None)
    return axes.get_yscale() == "log" and any((y < axes.get_ylim()[0]).any() for y in heights)


def _add_line_style_keys(panels: Sequence[Axes], result: xr.Dataset, layout: Layout) -> None:
    """Add an empty line for each line style, which gives it an entry in the legend."""
    if layout.line_style is None:
        return
    is_joined, texts = not is_category(result, layout.across), captions(result, layout.line_style)
    for axes, (text, (dashes, marker)) in product(panels, zip(texts, LINE_STYLES, strict=False)):
        style: _Look = {"ls": dashes if is_joined else "", "marker": marker, "gid": "key"}
        axes.add_line(Line2D([], [], color="0.45", label=text, **style))


def _drop_inner_labels(panels: Sequence[Any], share_y: bool) -> None:
    if CANVAS.get().axes:
        return
    columns = panels[0].get_gridspec().ncols
    for index, axes in enumerate(panels):
        if index + columns < len(panels):
            axes.set_xlabel("")
            axes.tick_params(labelbottom=False)
        if share_y and index % columns:
            axes.set_ylabel("")


def _heading(result: xr.Dataset, layout: Layout) -> str:
    """What the legend's colours stand for, unless their labels say it."""
    if layout.colour is None or is_self_explaining(result, layout.colour):
        return ""
    return dimension_name(result, layout.colour)
