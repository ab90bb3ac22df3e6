"""Pictures of results. Nothing here touches pyplot, or changes the user's matplotlib settings."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from pydantic import Field

from engine.core.config.schema import check_arguments, checked
from engine.core.config.value_types import Choice, Number, Switch, as_list
from engine.core.errors import InputError, quoted
from engine.core.gather import one_point
from engine.core.io.paths import PathLike
from engine.core.io.results import ResultLike, load_result
from iclbayes.averages.runs import average_quietly
from iclbayes.averages.seeds import seed_dimensions
from iclbayes.earlier_results import with_current_variables
from iclbayes.figures import FIGURES, function_of
from iclbayes.plotting.adjustments import (
    caller_has_colours,
    divided_by_d,
    label_as_divided,
    set_scales,
    use_callers_colours,
)
from iclbayes.plotting.by_test import NO_FLOOR, draw_tests, drawing_on, note_on_floor
from iclbayes.plotting.selection import (
    selected,
    with_dimensions,
    with_predictors,
    without_joined_dimensions,
)
from iclbayes.plotting.style import Canvas, legend_entries, paper_style, save_figure
from iclbayes.result_kinds import kind_of

_Scale = Choice[Literal["linear", "log"]]
_Inches = Annotated[Number, Field(ge=1, le=100)]


@check_arguments
def plot(
    result: ResultLike,
    path: PathLike | None = None,
    *,
    select: Mapping[str, Any] | None = None,
    style: str | None = None,
    variable: str | None = None,
    predictors: str | Sequence[str] | None = None,
    ax: Axes | Sequence[Axes] | None = None,
    size: str | float | tuple[float, float] | None = None,
    xscale: _Scale | None = None,
    yscale: _Scale | None = None,
    divide_by_d: Switch = False,
    average: Switch = True,
) -> Figure:
    """Draw a result, and optionally save the picture. Bands are 95% confidence intervals.

    Any matplotlib setting that you have changed from its default is kept.

    Parameters
    ----------
    result : xarray.Dataset, str or path
        A result, or its netCDF file. Its `kind` attribute decides what is drawn.
    path : str or path, optional
        Where to save the picture. It must end in `.png`, `.pdf` or `.svg`.
    select : mapping, optional
        One value to keep for each named dimension, such as `{"example_length": 10}`.
    style : {"curves", "facets", "heatmap"}, optional
        For sweeps only: the layout. By default it follows from the swept dimensions.
    variable : str, optional
        For sweeps only: a variable of the result or of its summary to draw, such as "best_k".
    predictors : str or sequence of str, optional
        The predictors to draw, such as "model,bayes". The default is all of them. In a grid of
        networks they are the references to measure the gap to, by default the main ones.
    ax : matplotlib.axes.Axes, or an array of them, optional
        Where to draw. One Axes gets the main panel, which is the first. An array must have one for
        each panel.
    size : float or pair of float, optional
        The width and the height of a new figure, in inches. A width alone gets a height to suit.
    xscale, yscale : {"linear", "log"}, optional
        The scale of every such axis of numbers. A logarithmic axis of counts keeps a place for 0.
    divide_by_d : bool, default False
        For regression: whether to divide losses, risks, gaps and bounds by the dimension of x.
    average : bool, default True
        For sweeps: whether to average over swept seeds, with intervals by Student's t. If false,
        each seed is drawn.

    Returns
    -------
    matplotlib.figure.Figure
        The figure of `ax`, or else a new one, which is not registered with pyplot.
    """
    dataset = load_result(result)
    source = "the dataset" if dataset is result else result
    name, kind = str(dataset.attrs["kind"]), kind_of(dataset)
    paper_figure = str(dataset.attrs.get("figure"))
    changes = select or style or variable or predictors or divide_by_d or ax is not None
    as_in_the_paper = paper_figure in FIGURES and not changes
    if name == "figure" and changes:
        raise InputError(f"{source}: is a paper's figure, and takes only a size and scales")
    canvas = _canvas(ax, size)
    if kind.plot is None and not as_in_the_paper:
        raise InputError(f"{source}: there is no plot for a result of kind {quoted(name)}")
    options = {key: value for key, value in (("style", style), ("variable", variable)) if value}
    if options and not kind.is_swept:
        raise InputError(f"{next(iter(options))}: applies to sweeps, and {source} is not one")
    if divide_by_d and not kind.divided_by_d:
        subject = dataset.attrs.get("point_kind") or name
        raise InputError(f"divide_by_d: applies to regression's risks, and this is a {subject}")
    dataset = with_current_variables(with_dimensions(dataset, kind.dims))
    dataset = selected(dataset, select or {})
    if note := note_on_floor(dataset):  # `predictors` may drop `matched`.
        dataset = dataset.assign_attrs({NO_FLOOR: note})
    if predictors is not None:
        dataset = with_predictors(dataset, predictors)
    if divide_by_d:
        dataset = divided_by_d(dataset, kind.divided_by_d)
    if average and kind.is_swept:
        dataset = _averaged_over_seeds(dataset)
    if name == "grid":
        if options or dataset["point_attributes"].size > 1 or "averaged_over" in dataset.attrs:
            options["headline"] = str(kind.headline)
        else:
            dataset = one_point(dataset)
            name, kind = dataset.attrs["kind"], kind_of(dataset)
    if not kind.is_swept and paper_figure not in FIGURES:
        dataset = without_joined_dimensions(dataset, kind.dims)
    draw = function_of(paper_figure, "draw") if as_in_the_paper else kind.plot_function()
    if "test" in dataset.dims and not kind.is_swept and not as_in_the_paper:
        draw = partial(draw_tests, draw=draw)
    with paper_style():
        earlier = {artist for axes in canvas.axes for artist in axes.findobj()}
        try:
            with drawing_on(canvas):
                figure: Figure = draw(dataset, **options)
        except KeyError as missing:
            if select:
                raise InputError(
                    f"select: the plot of a {name} needs more than that slice"
                ) from None
            raise InputError(f"{source}: not a complete {name} result: {missing.args[0]}") from None
        panels = canvas.axes or figure.axes
        set_scales(panels, xscale, yscale)
        if divide_by_d:
            label_as_divided(panels)
        if canvas.axes:
            figure = _finish_callers_axes(canvas.axes, figure, kind.is_swept)
        if caller_has_colours():
            parts: Sequence[Any] = canvas.axes or [figure]
            drawn = [artist for part in parts for artist in part.findobj()]
            use_callers_colours([artist for artist in drawn if artist not in earlier])
        if path is not None:
            save_figure(figure, path)
    return figure


def _averaged_over_seeds(result: xr.Dataset) -> xr.Dataset:
    """A seed that was selected stays that seed's own point."""
    seeds = [dim for dim in seed_dimensions(result) if result.sizes[dim] > 1]
    return average_quietly(result, seeds) if seeds else result


def _canvas(ax: Any, size: Any) -> Canvas:
    if ax is not None:
        if size is not None:
            raise InputError("size: contradicts ax, whose figure has its size already")
        axes = list(np.ravel(ax))
        if not axes or not all(isinstance(each, Axes) for each in axes):
            raise InputError(f"ax: expected matplotlib Axes, got {quoted(ax)}")
        return Canvas(axes)
    if size is None:
        return Canvas()
    sides = re.split(r"\s*[x,]\s*", size) if isinstance(size, str) else as_list(size)
    if len(sides) not in (1, 2):
        raise InputError(f"size: expected a width and a height in inches, got {quoted(size)}")
    width, *height = (checked("size", _Inches, side) for side in sides)
    return Canvas((), (width, height[0] if height else None))


def _finish_callers_axes(panels: Sequence[Axes], unused: Figure, is_swept: bool) -> Any:
    """Move over what belongs to the whole of our own figure, and return the caller's."""
    heading = unused.legends[0].get_title().get_text() if unused.legends else None
    for axes in panels:
        if entries := legend_entries([axes], [axes]):
            axes.legend(entries.values(), entries, title=heading)
    if is_swept:  # The title says at which values the other keys are fixed.
        lines = (textwrap.fill(line, 50) for line in unused.get_suptitle().splitlines())
        panels[0].set_title("\n".join([*lines, panels[0].get_title()]).strip())
    return panels[0].figure.figure  # Through any subfigure.
