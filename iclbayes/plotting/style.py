"""The look that all plots share, and the pieces they are drawn from."""

import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from engine.core.errors import InputError, InputWarning
from engine.core.io.files import atomic_write
from engine.core.io.paths import PathLike, check_writable
from engine.core.moments import Z_95

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure
    from matplotlib.lines import Line2D

# Ours are mostly from Okabe and Ito's palette and Paul Tol's, made for colour-blind readers. The
# two modes keep their colours to themselves, so that a figure can show them beside anything else.
MODES = {"learning": "#0072B2", "retrieval": "#D55E00"}
_OURS = "#AA3377", "#009E73", "#E69F00", "#56B4E9", "#999933", "#8C510A", "#332288", "#EE99AA"
# Users' predictors have colours of their own, so that none of ours ever displaces one.
USERS_COLOURS = "#E6194B", "#4363D8", "#911EB4", "#116622", "#F032E6", "#00B8B8", "#800000"
COLOURS = (*_OURS, "#77CC44", *USERS_COLOURS)
MAX_CATEGORIES = len(_OURS)  # The most components or concepts that a legend names.
_FORMATS = ("png", "pdf", "svg")
_MAX_MARKED_POINTS = 24
_SMALL_FONT_SIZE = 7
# An attribute of a variable that was divided by d, and the gid of a y axis that shows one.
PER_DIMENSION = "per_dimension"
# By the ending of a flag's name: the gid of its marks, their shape, and their label in a legend.
MARKS: dict[str, tuple[str, dict[str, Any], str]] = {
    "_at_end": ("diamond", {"marker": "D", "ms": 5.5}, "may lie outside the range of k"),
    "_unreliable": ("ring", {"marker": "o"}, "dominated by rare prompts"),
    "_undetermined": ("square", {"marker": "s", "ms": 5.5}, "not determined by the predictions"),
}
_STYLE_LOCK = threading.RLock()  # All threads share matplotlib's settings.
_STYLE: dict[Any, Any] = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "figure.titlesize": "medium",
    "font.size": 9,
    "grid.alpha": 0.25,
    "legend.borderpad": 0.1,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.5,
    "legend.fontsize": "small",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3,
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "savefig.dpi": 200,
}


class Canvas(NamedTuple):
    """What the caller of `plot` asked to draw on."""

    axes: Sequence["Axes"] = ()  # `panels` hands these out in place of a figure's first ones.
    size: tuple[float, float | None] | None = None  # Without a height, the panels decide it.
    figure: "Figure | SubFigure | None" = None  # `panels` draws in it, and makes no new one.


_NEW_FIGURE = Canvas()
CANVAS = ContextVar("canvas", default=_NEW_FIGURE)


@contextmanager
def paper_style(*only: str) -> Iterator[None]:
    """Our settings, or only those named, wherever the caller has left matplotlib's default."""
    import matplotlib

    with _STYLE_LOCK:
        current, default = matplotlib.rcParams, matplotlib.rcParamsDefault
        keys: Any = only or _STYLE
        with matplotlib.rc_context({k: _STYLE[k] for k in keys if current[k] == default[k]}):
            yield


def picture_format(path: PathLike) -> str:
    ending = Path(path).suffix.lower().removeprefix(".")
    if ending not in _FORMATS:
        raise InputError(f"{path}: expected a picture's name, ending in .png, .pdf or .svg")
    return ending


def save_figure(figure: "Figure", path: PathLike) -> None:
    ending = picture_format(path)
    check_writable(path)
    with atomic_write(path) as draft:
        figure.savefig(draft, format=ending)


def panels(
    rows: int, columns: int, height: float = 2.8, width: float = 3.5, **options: Any
) -> tuple["Figure", Any]:
    """A figure and its (rows, columns) array of axes. A narrow figure stacks them in that order."""
    figure, axes = panel_list(rows * columns, columns, height, width, **options)
    return figure, axes.reshape(rows, columns)


def panel_list(
    count: int,
    columns: int,
    height: float = 2.8,
    width: float = 3.5,
    sharex: bool = False,
    sharey: Any = False,
    may_stack: bool = True,
    **options: Any,
) -> tuple["Figure", Any]:
    """A figure and a flat array of so many axes, in rows of `columns` if there is room for that."""
    from matplotlib import rcParams

    from iclbayes.plotting.page import PaperFigure, arrange

    canvas = CANVAS.get()
    if 1 < len(canvas.axes) < count:  # More are fine: a result may not need all of its kind's.
        shape = f"{count}" if count % columns else f"{count // columns} x {columns}"
        raise InputError(f"ax: expected one Axes, or one for each of {shape} panels")
    figure: Any = canvas.figure
    size = tuple(figure.bbox.size / figure.dpi) if figure else canvas.size
    chosen = arrange(count, min(columns, count), (width, height), size, may_stack)
    if not chosen.has_room and not figure:
        problem = f"size: leaves too little room for the labels of {count} panels"
        warnings.warn(f"{problem}; enlarge it, or draw the main one with ax=", InputWarning, 2)
    figure = figure or PaperFigure(chosen.size)
    is_stacked = chosen.columns < min(columns, count)
    if not is_stacked:
        options |= {"sharex": sharex, "sharey": sharey}
    rows = -(-count // chosen.columns)
    axes = figure.subplots(rows, chosen.columns, squeeze=False, **options).ravel()
    if chosen.is_cramped and rcParams["font.size"] == _STYLE["font.size"]:
        for each in axes:
            each.tick_params(labelsize=_SMALL_FONT_SIZE)
            each.xaxis.label.set_size(_SMALL_FONT_SIZE)
            each.yaxis.label.set_size(_SMALL_FONT_SIZE)
    for vacant in axes[count:]:
        vacant.set_visible(False)
    for index in range(1, count) if is_stacked else ():  # Each keeps its own tick labels.
        if sharex:
            axes[index].sharex(axes[0])
        if sharey and index != (first := index - index % columns if sharey == "row" else 0):
            axes[index].sharey(axes[first])
    for index, given in enumerate(canvas.axes[:count]):
        axes[index] = given
    return figure, axes[:count]


def is_stacked(grid: Any) -> bool:
    """Whether a narrow figure has set this array of panels in fewer columns."""
    return not CANVAS.get().axes and grid[0, 0].get_gridspec().ncols < grid.shape[1]


def drop_inner_labels(grid: Any, y: bool = False) -> None:
    """Leave the x label to the last row, and the y label too to the first column."""
    for (row, column), axes in (
        () if CANVAS.get().axes or is_stacked(grid) else np.ndenumerate(grid)
    ):
        if row < len(grid) - 1:
            axes.set_xlabel("")
        if y and column:
            axes.set_ylabel("")


def colour_bar(image: Any, beside: Sequence["Axes"], label: str) -> None:
    shown = [axes for axes in beside if axes.figure is beside[0].figure]
    mappable = image if image.axes in shown else shown[0].images[0]
    bar = shown[0].figure.colorbar(mappable, ax=shown)
    bar.set_label(label, size=shown[0].yaxis.label.get_fontsize())
    bar.ax.tick_params(labelsize=shown[0].yaxis.get_major_ticks(1)[0].label1.get_fontsize())


def with_uncertainty(result: xr.Dataset, name: str) -> xr.Dataset:
    """One variable, and whichever errors, spans and flags the result has for it."""
    endings = "", "_stderr", "_low", "_high", "_unreliable", "_at_end"
    return result[[name + end for end in endings if not end or name + end in result]]


def marked_as_divided(variable: xr.DataArray) -> xr.DataArray:
    long_name = f"{variable.attrs.get('long_name', variable.name)} / d"
    return variable.assign_attrs({"long_name": long_name, PER_DIMENSION: 1})


def first_of(result: xr.Dataset, dim: str) -> tuple[xr.Dataset, str]:
    """The first of several prompts or sequences, and words that say so."""
    count = result.sizes.get(dim, 1)
    words = f"the first of {count:,} {dim}s" if count > 1 else ""
    return result.isel({dim: 0}, missing_dims="ignore"), words


def interval(result: xr.Dataset, name: str) -> tuple[xr.DataArray, xr.DataArray] | None:
    """The ends of a variable's span or of its 95% interval, if it has either."""
    if f"{name}_low" in result and f"{name}_high" in result:
        return result[f"{name}_low"], result[f"{name}_high"]
    if f"{name}_stderr" not in result:
        return None
    margin = Z_95 * result[f"{name}_stderr"]
    return result[name] - margin, result[name] + margin


def flagged(result: xr.Dataset, name: str, ending: str = "_unreliable") -> np.ndarray:
    """Where a variable has this flag. Older results may lack it."""
    values = result.variables[name]
    if name + ending not in result:
        return np.zeros(values.shape, bool)
    return np.asarray(result.variables[name + ending].set_dims(values.sizes).values == 1)


def curve(axes: "Axes", result: xr.Dataset, name: str, **style: Any) -> "Line2D":
    """Draw a one-dimensional variable with its span or 95% band, and mark the flagged points."""
    *selected, dim = result[name].dims
    if selected:  # A dimension that the user indexed away has come back on every variable.
        result = with_uncertainty(result, name).squeeze(selected)
    if PER_DIMENSION in result[name].attrs:
        axes.yaxis.set_gid(PER_DIMENSION)
    x, y = result[dim].values, result[name].values
    style.setdefault("color", COLOURS[0])
    style.setdefault("marker", "o" if len(x) <= _MAX_MARKED_POINTS else "")
    if not np.isfinite(y).any():  # There is nothing for a legend to name.
        style.pop("label", None)
    (line,) = axes.plot(x, y, **style)
    colour = line.get_color()
    if ends := interval(result, name):
        low, high = (end.values for end in ends)
        axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        is_drawn = np.pad(np.isfinite(y), 1)
        if (is_alone := is_drawn[1:-1] & ~is_drawn[:-2] & ~is_drawn[2:]).any():  # It has no band.
            axes.vlines(x[is_alone], low[is_alone], high[is_alone], color=colour)
    for ending, (gid, shape, _) in MARKS.items():
        if (at := flagged(result, name, ending)).any():
            axes.plot(x[at], y[at], ls="", color=colour, mfc="white", mew=0.7, gid=gid, **shape)
    return line


def level(axes: "Axes", result: xr.Dataset, name: str, **style: Any) -> None:
    """Draw one number as a line across the panel, with its 95% band and its flag."""
    if not np.isfinite(value := result[name].item()):
        return
    axes.axhline(value, **style)
    if ends := interval(result, name):
        low, high = (end.item() for end in ends)
        axes.axhspan(low, high, color=style["color"], alpha=0.12, linewidth=0, gid="band")
    if flagged(result, name).any():
        gid, shape, _ = MARKS["_unreliable"]
        place: dict[str, Any] = {
            "transform": axes.get_yaxis_transform(),
            "scalex": False,
            "gid": gid,
        }
        axes.plot(0.98, value, ls="", color=style["color"], mfc="white", mew=0.7, **place, **shape)


def short_number(value: float) -> str:
    """1/16 for 0.0625, and otherwise three digits."""
    if 1e-4 < value < 1 and abs(1 / value - (parts := round(1 / value))) < 1e-8 and parts % 5:
        return f"1/{parts}"
    return f"{value:.3g}"


def as_text(name: object) -> str:
    """Escape a name for matplotlib, which reads `$` as maths and hides labels starting with `_`."""
    text = str(name).replace("$", r"\$")
    return f" {text}" if text.startswith("_") else text


def legend_entries(sources: Sequence["Axes"], ringed: Sequence["Axes"]) -> dict[str, Any]:
    """Each label of the sources' curves once, and one for each kind of mark on the other axes."""
    entries = (axes.get_legend_handles_labels() for axes in sources)
    by_label = {label: handle for found in entries for handle, label in zip(*found, strict=True)}
    for gid, shape, label in MARKS.values():
        if marks := [line for each in ringed for line in each.lines if line.get_gid() == gid]:
            by_label[label] = type(marks[0])([], [], ls="", color="0.3", mfc="white", **shape)
    return by_label


def legend(figure: "Figure", *sources: "Axes") -> None:
    """Add one legend for all panels, for the curves of the given axes."""
    from iclbayes.plotting.page import add_legend

    if entries := legend_entries(sources, figure.axes):
        inches, canvas = add_legend(figure, entries), CANVAS.get()
        if canvas.size and canvas.size[1] is None and not canvas.figure:
            figure.set_figheight(figure.get_figheight() + inches)
