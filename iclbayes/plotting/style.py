"""The look that all plots share, and the pieces they are drawn from."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from engine.core.errors import InputError
from engine.core.io.files import atomic_write
from engine.core.io.paths import PathLike, check_writable
from engine.core.moments import Z_95

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure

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
# An attribute of a variable that was divided by d, and the gid of a y axis that shows one.
PER_DIMENSION = "per_dimension"
# By the ending of a flag's name: the gid of its marks, their shape, and their label in a legend.
MARKS: dict[str, tuple[str, dict[str, Any], str]] = {
    "_at_end": ("diamond", {"marker": "D", "ms": 5.5}, "may lie outside the range of k"),
    "_unreliable": ("ring", {"marker": "o"}, "dominated by rare prompts"),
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
    "legend.fontsize": "small",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3,
    "pdf.fonttype": 42,
    "savefig.dpi": 200,
}


class Canvas(NamedTuple):
    """What the caller of `plot` asked to draw on."""

    axes: Sequence["Axes"] = ()  # `panels` hands these out in place of a figure's first ones.
    size: tuple[float, float] | None = None
    figure: "Figure | SubFigure | None" = None  # `panels` draws in it, and makes no new one.


_NEW_FIGURE = Canvas()
CANVAS = ContextVar("canvas", default=_NEW_FIGURE)


@contextmanager
def paper_style() -> Iterator[None]:
    """Our settings, wherever the caller has left matplotlib's default."""
    import matplotlib

    with _STYLE_LOCK:
        current, default = matplotlib.rcParams, matplotlib.rcParamsDefault
        with matplotlib.rc_context({k: v for k, v in _STYLE.items() if current[k] == default[k]}):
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
    """A figure and its (rows, columns) array of axes."""
    from matplotlib.figure import Figure

    size = CANVAS.get().size or (max(width * columns, 4.8), height * rows + 0.3)
    figure: Any = CANVAS.get().figure or Figure(figsize=size, layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **options)
    if len(given := CANVAS.get().axes) not in (0, 1, grid.size):
        raise InputError(f"ax: expected one Axes, or one for each of {rows} x {columns} panels")
    for index, axes in enumerate(given):
        grid.flat[index] = axes
    return figure, grid


def drop_inner_labels(grid: Any, y: bool = False) -> None:
    """Leave the x label to the last row, and the y label too to the first column."""
    for (row, column), axes in np.ndenumerate(grid) if not CANVAS.get().axes else ():
        if row < len(grid) - 1:
            axes.set_xlabel("")
        if y and column:
            axes.set_ylabel("")


def colour_bar(image: Any, beside: Sequence["Axes"], label: str) -> None:
    shown = [axes for axes in beside if axes.figure is beside[0].figure]
    mappable = image if image.axes in shown else shown[0].images[0]
    shown[0].figure.colorbar(mappable, ax=shown, label=label)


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
    flags = result.get(name + ending, xr.zeros_like(result[name]))
    return np.asarray(flags.broadcast_like(result[name]).transpose(*result[name].dims) == 1)


def curve(axes: "Axes", result: xr.Dataset, name: str, **style: Any) -> None:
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


def count_axis(
    axes: "Axes", counts: Any, label: str = "in-context examples $k$", log: bool | None = None
) -> None:
    """Set up an x axis of counts: logarithmic, with a place for 0, if they are spread unevenly."""
    from matplotlib.ticker import MaxNLocator, NullLocator

    values = np.asarray(counts)
    axes.xaxis.set_gid("numbers")  # So that `plot` can change its scale.
    if log is None:
        steps = np.diff(values)
        log = len(values) > 2 and steps.max() > 8 * steps.min()
    if log and values.min() == 0:
        # The room between 0 and 1 grows with the decades, so that their labels stay apart.
        axes.set_xscale("symlog", linthresh=1, linscale=max(0.4, np.log10(values.max() + 1) / 7))
        axes.set_xlim(-0.2, 1.3 * max(values.max(), 1))
    elif log:
        axes.set_xscale("log")
        if values.max() < 100 * values.min():  # Too few decades for their own labels to serve.
            ticks = _well_spaced(values)
            axes.set_xticks(ticks, [f"{value:,}" for value in ticks])
            axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.set_xscale("linear")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set_xlabel(label)


def tick_each_count(axes: "Axes", counts: xr.DataArray) -> None:
    """On a log axis of a few counts, label those and not the decades."""
    if axes.get_xscale() != "linear" and counts.size <= 10:
        axes.set_xticks(counts, counts.values)
        axes.minorticks_off()


def _well_spaced(values: np.ndarray) -> list[int]:
    """From the largest down, the values whose labels fit beside each other on a log axis."""
    least_ratio = (values.max() / values.min()) ** 0.19
    kept = [int(values.max())]
    for value in np.sort(values)[::-1]:
        if kept[-1] / value > least_ratio:
            kept.append(int(value))
    return kept


def log_y(axes: "Axes", decades: float = 40, cut_spikes: bool = False) -> None:
    """Use a logarithmic y axis of at most this height, fitted to the curves and not their bands.

    With `cut_spikes`, a few points far above all others leave through the top.
    """
    from matplotlib.ticker import LogLocator, NullFormatter

    lines = (line for each in axes.get_shared_y_axes().get_siblings(axes) for line in each.lines)
    heights = (np.asarray(line.get_ydata(), float) for line in lines if line.get_gid() is None)
    curves = [np.log10(y[shown]) for y in heights if (shown := (y > 0) & np.isfinite(y)).any()]
    if not curves:
        return
    peaks = sorted(map(np.max, curves))
    top = peaks[-1]
    if cut_spikes:
        top = min(top, 1 + max(peaks[(len(peaks) - 1) // 2], *map(np.median, curves)))
    bottom = max(min(map(np.min, curves)), min(top - decades, peaks[0]))
    margin = min(0.05 * (top - bottom) + 0.05, 0.5)
    axes.set_ylim(10 ** (bottom - margin), 10 ** (top + margin))
    axes.set_yscale("log")
    if 0.6 < top - bottom < 2 and bottom > -4 and top < 4:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())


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
    """Add one legend below all panels, for the curves of the given axes."""
    if entries := legend_entries(sources, figure.axes):
        from matplotlib import rcParams

        inches = (0.6 + 0.06 * max(map(len, entries))) * rcParams["font.size"] / _STYLE["font.size"]
        columns = max(1, min(len(entries), int(figure.bbox.width / figure.dpi / inches)))
        figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
