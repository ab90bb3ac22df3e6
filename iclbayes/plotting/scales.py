"""Axes of counts, and logarithmic axes that are fitted to what their curves have to show."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_ROUNDING = 9  # So many decades under the top, a whole curve is as good as 0.
_PLUNGE = 1.5  # The decades that a plunging curve is followed below all the others.
_NOTE = "below the axis"  # The gid of the note that names such curves.


def count_axis(
    axes: "Axes", counts: Any, label: str = "in-context examples $k$", log: bool | None = None
) -> None:
    """Set up an x axis of counts: logarithmic, with a place for 0, if they are spread unevenly."""
    from matplotlib.ticker import MaxNLocator

    from iclbayes.plotting.ticks import use_round_ticks

    values = np.asarray(counts)
    axes.xaxis.set_gid("numbers")  # So that `plot` can change its scale.
    if log is None:
        steps = np.diff(values)
        log = len(values) > 2 and steps.max() > 8 * steps.min()
    if log and values.min() == 0:
        # The room between 0 and 1 grows with the decades, so that their labels stay apart.
        axes.set_xscale("symlog", linthresh=1, linscale=max(0.4, np.log10(values.max() + 1) / 5))
        axes.set_xlim(-0.2, 1.3 * max(values.max(), 1))
    else:
        axes.set_xscale("log" if log else "linear")
    if log:
        use_round_ticks(axes.xaxis, counts=True)
    else:
        locator = MaxNLocator(7, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        axes.xaxis.set_major_locator(locator)
    axes.set_xlabel(label)


def tick_each_count(axes: "Axes", counts: xr.DataArray) -> None:
    """On a log axis of a few counts, label those and not the decades."""
    if axes.get_xscale() != "linear" and counts.size <= 10:
        axes.set_xticks(counts, [f"{count:,}" for count in counts.values])
        axes.minorticks_off()


def log_y(
    axes: "Axes",
    decades: float = 40,
    cut_spikes: bool = False,
    plunging: Collection["Line2D"] = (),
) -> None:
    """Use a logarithmic y axis of at most this height, fitted to the curves and not their bands.

    With `cut_spikes`, a few points far above all others leave through the top. The `plunging`
    lines leave through the bottom, once they are well below the others. So do values at or near 0.
    """
    from iclbayes.plotting.ticks import use_round_ticks

    shared = axes.get_shared_y_axes().get_siblings(axes)
    lines = [line for each in shared for line in each.lines if line.get_gid() is None]
    heights = {line: np.log10(y[y > 0]) for line in lines if ((y := _heights(line)) > 0).any()}
    if not heights:
        return
    top = max(map(np.max, heights.values()))
    if cut_spikes:
        usual = [y for y in heights.values() if y.max() > top - _ROUNDING - decades]
        peaks = sorted(map(np.max, usual))
        top = min(top, 1 + max(peaks[(len(peaks) - 1) // 2], *map(np.median, usual)))
    shown = {line: y for line, y in heights.items() if y.max() >= top - max(decades, _ROUNDING)}
    # Each curve's lowest point within reach, so that a drop to nearly 0 adds no empty decades.
    lows = {line: y[y >= top - decades].min(initial=y.max()) for line, y in shown.items()}
    bottom = min(lows.values())
    if steady := [low for line, low in lows.items() if line not in plunging]:
        bottom = max(bottom, min(min(steady) - _PLUNGE, *map(np.max, shown.values())))
    if top - bottom < 1:  # Curves that are nearly flat leave room for some of their bands.
        ends = np.clip(axes.dataLim.intervaly, 10**bottom / 2, 10**top * 2)
        bottom, top = min(bottom, np.log10(ends[0])), max(top, np.log10(ends[1]))
    margin = min(0.05 * (top - bottom) + 0.05, 0.5)
    notes = _note_curves_below(axes, 10 ** (bottom - margin))
    room = 0.1 * notes * (top - bottom + 2 * margin)
    axes.set_ylim(10 ** (bottom - margin - room), 10 ** (top + margin))
    axes.set_yscale("log")
    use_round_ticks(axes.yaxis)


def _heights(line: "Line2D") -> np.ndarray:
    y = np.asarray(line.get_ydata(), float)
    return y[np.isfinite(y)]


def _note_curves_below(axes: "Axes", bottom: float) -> int:
    """Name the curves of which nothing shows, since the legend has them. Return their number."""
    for earlier in [text for text in axes.texts if text.get_gid() == _NOTE]:
        earlier.remove()
    notes = []
    for line in axes.lines:
        y, label = _heights(line), str(line.get_label())
        if y.size and 0 <= y.max() < bottom and not label.startswith("_"):
            size = f"under 1e{np.floor(np.log10(y.max())) + 1:.0f}" if y.max() > 0 else "0"
            notes.append(f"{label}: {size}")
    if notes:
        backing = {"facecolor": axes.get_facecolor(), "linewidth": 0, "pad": 1}
        place: dict[str, Any] = {"transform": axes.transAxes, "va": "bottom", "in_layout": False}
        axes.text(0.02, 0.02, "\n".join(notes), size="small", gid=_NOTE, bbox=backing, **place)
    return len(notes)
