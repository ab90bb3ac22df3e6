"""The plots of a sweep: curves, facets or a heat map."""

import json
import textwrap
from collections.abc import Hashable
from typing import Any, Literal

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from engine.core.config.documents import in_sections
from engine.core.config.schema import checked
from engine.core.config.value_types import Choice
from engine.core.errors import InputError, unknown
from engine.regression.risk.summary import summarize
from iclbayes.plotting.heat_maps import heat_maps
from iclbayes.plotting.predictors import in_words, predictor_styles
from iclbayes.plotting.style import (
    COLOURS,
    PER_DIMENSION,
    curve,
    drop_inner_labels,
    interval,
    legend_entries,
    log_y,
    marked_as_divided,
    panels,
)
from iclbayes.plotting.sweep_labels import (
    MAX_FACETS,
    dimension_name,
    evenly_spaced,
    fix_others,
    key_in_words,
    keys_of,
    label_x,
    note_on_thinning,
    spans_decades,
    tick_labels,
    value_text,
)

_MAX_CURVES = 8
Style = Choice[Literal["curves", "facets", "heatmap"]]


def draw(result: xr.Dataset, style: str | None = None, variable: str | None = None) -> Figure:
    """`variable` may be any of the result's, or of its summary's, such as `best_k`."""
    swept = [dim for dim in result["learning_risk"].dims if dim != "k" and result.sizes[dim] > 1]
    if result.sizes.get("k", 1) > 1:
        is_divided = PER_DIMENSION in result["learning_risk"].attrs
        result = result.assign(summarize(result))
        for name in ("best_retrieval_risk", "peak_learning_risk") if is_divided else ():
            result[name] = marked_as_divided(result[name])
    if variable is not None:
        if variable.startswith(("best_", "peak_")) and "best_k" not in result:
            raise InputError(f"variable: {variable} needs more than one k")
        if variable not in result.data_vars:
            raise InputError(unknown("variable", variable, map(str, result.data_vars)))
        if "component" in result[variable].dims:
            swept.append("component")
    if style is None:
        few = len(swept) == 2 and all(result.sizes[dim] <= MAX_FACETS for dim in swept)
        is_number = variable is not None and "k" not in result[variable].dims
        style = "curves" if len(swept) < 2 else "facets" if few and not is_number else "heatmap"
    style = checked("style", Style, style)
    result = result.sortby([dim for dim in swept if result[dim].dtype.kind in "fiu"]).squeeze()
    if style == "heatmap":
        default = "best_k" if "best_k" in result and len(swept) > 1 else "retrieval_risk"
        figure = heat_maps(result, variable or default, swept)
    else:
        names = [variable] if variable else ["learning_risk", "retrieval_risk"]
        figure = curves(result, names, swept, style == "facets")
    return titled(figure, f"Bayes on {_prior_name(result)}", result, swept)


def _prior_name(sweep: xr.Dataset) -> str:
    config = json.loads(sweep.attrs["config"])
    prior = in_sections(config).get("prior") or {}
    if any(each.attrs.get("long_name") == "prior.preset" for each in sweep.coords.values()):
        return "each prior"
    return "your prior" if "mu" in prior else f"the {prior.get('preset', 'tetrahedron')} prior"


def titled(figure: Figure, subject: str, result: xr.Dataset, swept: Any, *notes: str) -> Figure:
    """Say what was swept, before the notes that the figure's title has gathered."""
    if names := [dimension_name(result, dim) for dim in swept if dim in result.dims]:
        subject += ", by " + " and ".join(names)
    figure.suptitle("; ".join(filter(None, (subject, figure.get_suptitle(), *notes))), wrap=True)
    return figure


def curves(result: xr.Dataset, names: list[str], swept: list[Hashable], facets: bool) -> Figure:
    dims = ["k", *swept] if "k" in result[names[0]].dims else swept
    if not dims:
        raise InputError("this sweep is one number, so there is nothing to draw")
    across, by_colour, by_row = (*dims, None, None)[:3]
    by_row = by_row if facets else None
    result, title = fix_others(result, names, [across, by_colour, by_row])
    rows = evenly_spaced(result.sizes[by_row], MAX_FACETS) if by_row else [0]
    lines = evenly_spaced(result.sizes[by_colour], _MAX_CURVES) if by_colour else [0]
    colours = list(matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(lines))))
    if by_colour is None or result[keys_of(result, by_colour)[0]].dtype.kind in "UO":
        colours = list(COLOURS)
    if by_colour == "predictor":
        colours = [
            each["color"] for each in predictor_styles(result[by_colour].values[lines]).values()
        ]
    is_scale = keys_of(result, across) == [across] and result[across].dtype.kind in "fiu"
    ticks = tick_labels(result, across)
    across_name = dimension_name(result, across)
    if not is_scale:
        result = result.assign_coords({across: range(result.sizes[across])})
    figure, grid = panels(len(rows), len(names), 2.8 if len(rows) == 1 else 2.0, sharex=True)
    for row, row_axes in zip(rows, grid, strict=True):
        part = result.isel({by_row: row}) if by_row else result
        for name, axes in zip(names, row_axes, strict=True):
            for line, colour in zip(lines, colours, strict=False):
                one = part.isel({by_colour: line}) if by_colour else part
                if across == "step":  # Runs of other lengths have other snapshots.
                    one = one.dropna("step", subset=[name])
                label = by_colour and value_text(part, by_colour, line)
                dashes = "--" if by_colour == "predictor" and label == in_words("bayes") else "-"
                curve(axes, one, name, color=colour, ls=dashes, label=label)
            if by_row:
                axes.set_title(
                    f"{dimension_name(result, by_row)} = {value_text(result, by_row, row)}"
                )
            # On an axis of many decades, an early ascent would look flat.
            ascends = name == "learning_risk" and np.any(result.get("early_ascent", False))
            if result[name].dtype.kind in "iu":
                _count_y(axes, result[name])
            elif spans_decades(result[name]) and not ascends:
                log_y(axes, decades=12)
            axes.set_ylabel(key_in_words(name))
            label_x(axes, result[across], across_name, None if is_scale else ticks)
    drop_inner_labels(grid)
    entries = legend_entries([grid[0, 0]], figure.axes)
    if entries:
        heading = dimension_name(result, by_colour) if by_colour else None
        labels = [textwrap.fill(label, 14) if "$" not in label else label for label in entries]
        figure.legend(entries.values(), labels, title=heading, loc="outside right center")
    thinned = note_on_thinning(result, by_colour, lines), note_on_thinning(result, by_row, rows)
    bands = "95% bands" if interval(result, names[0]) else ""
    figure.suptitle("; ".join(filter(None, (title, *thinned, bands))))
    return figure


def _count_y(axes: Axes, counts: xr.DataArray) -> None:
    """A y axis of counts keeps a place for 0, and room for their spans."""
    if spans_decades(counts):
        axes.set_yscale("symlog", linthresh=1, linscale=0.4)
    else:
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
