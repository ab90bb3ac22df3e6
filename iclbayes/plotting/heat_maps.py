"""A variable of a sweep as a heat map, with its intervals and its flags."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from engine.core.errors import InputError
from iclbayes.plotting.style import (
    CANVAS,
    PER_DIMENSION,
    colour_bar,
    flagged,
    interval,
    panels,
)
from iclbayes.plotting.sweep_labels import (
    MAX_FACETS,
    captions,
    dimension_name,
    evenly_spaced,
    fix_others,
    is_category,
    note_on_thinning,
    spans_decades,
    value_texts,
    variable_in_words,
)
from iclbayes.plotting.swept_axis import label_in_turn
from iclbayes.plotting.ticks import use_round_ticks

_MAX_NUMBERED_CELLS = 81
_MIN_NUMBERED_INCHES = 0.31  # The width of a cell that its numbers fit in.
_MAX_LABELLED_ROWS = 8
_MIN_PANEL_INCHES = 2.4
_FLAG_NOTES = {
    "_at_end": "hatched: may lie outside the range of k",
    "_unreliable": "rings: dominated by rare prompts",
}


def heat_maps(result: xr.Dataset, name: str, swept: list[Hashable]) -> Figure:
    dims = swept if len(swept) > 1 else [dim for dim in ("k", *swept) if dim in result[name].dims]
    if len(dims) < 2:
        raise InputError(f"a heat map of {name} needs two dimensions; draw curves instead")
    across, up, by_panel = (*dims, None)[:3]
    result, title = fix_others(result, name, [across, up, by_panel])
    shown = evenly_spaced(result.sizes[by_panel], MAX_FACETS) if by_panel else [0]
    parts = [result.isel({by_panel: index}) if by_panel else result for index in shown]
    parts = [part.transpose(up, across, ...) for part in parts]
    size = CANVAS.get().size
    most = int(np.clip(size[0] // _MIN_PANEL_INCHES, 1, 3)) if size else 3
    inches = 0.6 * (size[0] / min(len(shown), most) if size else 4.8 if len(shown) == 1 else 3.5)
    has_room = inches / result.sizes[across] >= _MIN_NUMBERED_INCHES
    is_numbered = has_room and parts[0][name].size <= _MAX_NUMBERED_CELLS
    notes = [title, note_on_thinning(result, by_panel, shown)]
    label = variable_in_words(result, name) + " / $d$" * (PER_DIMENSION in result[name].attrs)
    layers = {label: [part[name] for part in parts]}
    if interval(result, name) and is_numbered:
        notes.append("under each value: its 95% interval")
    elif widths := [ends[1] - ends[0] for part in parts if (ends := interval(part, name))]:
        notes.append(f"95% intervals are up to {_cell_text(np.nanmax(widths))} wide")
        if not CANVAS.get().axes:  # The caller's axes leave no room for more panels.
            layers["width of the 95% interval"] = widths
    rows, columns = -(-len(shown) // most), min(len(shown), most)
    shape = (1, len(layers)) if len(shown) == 1 < most else (rows * len(layers), columns)
    figure, grid = panels(*shape, 3.2, 3.5 if len(layers) == 1 else 4.2, may_stack=False)
    blocks = grid.reshape(len(layers), -1)
    for block, (label, arrays) in zip(blocks, layers.items(), strict=True):
        scale = _colour_scale(xr.DataArray(np.array(arrays, float)))
        for axes in block[len(shown) :]:
            axes.set_visible(False)
        for index, cells, axes in zip(shown, arrays, block, strict=False):
            image = axes.imshow(
                cells, origin="lower", aspect="auto", interpolation="nearest", **scale
            )
            label_in_turn(axes, result, across, inches)
            _label_rows(axes, result, up)
            axes.set_title(captions(result, by_panel)[index] if by_panel else "")
            axes.grid(False)
        colour_bar(image, block, label)
        if "norm" in scale:
            use_round_ticks(block[0].figure.axes[-1].yaxis)
    for part, axes in zip(parts, blocks[0], strict=False):
        _mark_flags(axes, part, name, is_numbered)
        if is_numbered:
            _number_cells(axes, part, name)
    for ending, note in _FLAG_NOTES.items():
        if any(flagged(part, name, ending).any() for part in parts):
            notes.append(note)
    figure.suptitle("; ".join(filter(None, notes)))
    return figure


def _label_rows(axes: Axes, result: xr.Dataset, dim: Hashable) -> None:
    size, texts = result.sizes[dim], value_texts(result, dim)
    shown = evenly_spaced(size, size if is_category(result, dim) else _MAX_LABELLED_ROWS)
    axes.set_yticks(shown, [texts[index] for index in shown])
    axes.set_ylabel(dimension_name(result, dim))


def _colour_scale(values: xr.DataArray) -> dict[str, Any]:
    limits = {"vmin": values.min().item(), "vmax": values.max().item()}
    return {"norm": LogNorm(**limits)} if spans_decades(values) and values.min() > 0 else limits


def _mark_flags(axes: Axes, panel: xr.Dataset, name: str, is_numbered: bool) -> None:
    if (is_open := flagged(panel, name, "_at_end")).any():
        corners = (np.arange(size + 1) - 0.5 for size in is_open.shape[::-1])
        cells = np.ma.masked_equal(is_open.astype(float), 0)
        axes.pcolor(*corners, cells, hatch="///", facecolor="none", edgecolor="0.6", lw=0)
    rows, columns = np.nonzero(flagged(panel, name))
    if len(rows):
        corner = 0.34 if is_numbered else 0  # The numbers take the middle.
        size = np.clip(120 / max(panel[name].shape), 1.5, 4) ** 2
        style: dict[str, Any] = {"facecolors": "white", "edgecolors": "black", "linewidths": 0.4}
        axes.scatter(columns + corner, rows + corner, size, gid="ring", **style)


def _number_cells(axes: Axes, panel: xr.Dataset, name: str) -> None:
    """Write each value, and under it its span or the margin of its 95% interval."""
    ends = interval(panel, name)
    for place, value in np.ndenumerate(panel[name].values.astype(float)):
        if np.isnan(value):
            continue
        row, column = place
        is_light = np.asarray(axes.images[-1].norm(value)) > 0.6
        style: dict[str, Any] = {"color": "black" if is_light else "white", "ha": "center"}
        axes.text(
            column, row, _cell_text(value), va="bottom" if ends else "center", size=7, **style
        )
        if ends and not np.isnan(ends[0].values[place]):
            low, high = (float(end.values[place]) for end in ends)
            span = f"{_cell_text(low)}-{_cell_text(high)}"
            text = f"±{_cell_text((high - low) / 2)}" if f"{name}_stderr" in panel else span
            axes.text(column, row - 0.05, text, va="top", size=6, **style)


def _cell_text(value: float) -> str:
    return f"{value:.0f}" if value == np.round(value) and value < 1e5 else f"{value:.2g}"
