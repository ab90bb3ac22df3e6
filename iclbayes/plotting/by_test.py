"""A result with several tests, drawn as its kind's own plot once for each test."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from engine.core.errors import InputError
from iclbayes.plotting.predictors import MATCHED
from iclbayes.plotting.style import CANVAS, Canvas, as_text, legend

Draw = Callable[[xr.Dataset], Figure]
NO_FLOOR = "Bayes is the training prior's, and is no floor in a test that has its own"


@contextmanager
def drawing_on(canvas: Canvas) -> Iterator[None]:
    token = CANVAS.set(canvas)
    try:
        yield
    finally:
        CANVAS.reset(token)


def draw_tests(result: xr.Dataset, draw: Draw) -> Figure:
    """Give each test a subfigure, or its share of the caller's axes. One Axes gets the first."""
    canvas, names = CANVAS.get(), result["test"].values.tolist()
    if len(names) == 1 or len(canvas.axes) == 1:
        return _draw_test(result.isel(test=[0]), names[0], draw, canvas)
    if canvas.axes:
        share, spare = divmod(len(canvas.axes), len(names))
        if spare:
            raise InputError(f"ax: expected one Axes, or as many for each of {len(names)} tests")
        for index, name in enumerate(names):
            axes = canvas.axes[index * share : (index + 1) * share]
            unused = _draw_test(result, name, draw, Canvas(axes))
        return unused
    figure = Figure(canvas.size or _natural_size(result, draw), layout="constrained")
    for name, part in zip(names, figure.subfigures(len(names)), strict=True):
        _draw_test(result, name, draw, canvas._replace(figure=part))
    _merge_legends(figure)
    return figure


def _natural_size(result: xr.Dataset, draw: Draw) -> tuple[float, float]:
    width, height = _draw_test(result, result["test"].values[0], draw, Canvas()).get_size_inches()
    return width, height * result.sizes["test"]


def _draw_test(result: xr.Dataset, name: str, draw: Draw, canvas: Canvas) -> Any:
    with drawing_on(canvas):
        figure = draw(one_test(result, name))
    if canvas.axes:
        first = canvas.axes[0]
        first.set_title("\n".join(filter(None, (as_text(name), first.get_title()))))
    else:
        figure.suptitle(f"{as_text(name)}: {figure.get_suptitle()}", wrap=True)
    return figure


def one_test(result: xr.Dataset, name: str) -> xr.Dataset:
    """A test's slice, as if it had been the only one: its config gives the prompts."""
    part = result.sel(test=name, drop=True)
    if result.sizes["test"] == 1 and MATCHED in part["predictor"] and not has_matched(part):
        part = part.drop_sel({dim: MATCHED for dim in part.indexes if MATCHED in part.indexes[dim]})
    config = json.loads(result.attrs.get("tests", "{}")).get(name)
    key = "evaluation_config" if "comparison" in result.attrs["kind"] else "config"
    return part if config is None else part.assign_attrs({key: json.dumps(config)})


def has_matched(result: xr.Dataset) -> bool:
    """Whether some test here has a Bayes of its own."""
    if "test" not in result.coords and "tests" not in result.attrs:
        return False
    if MATCHED not in result.indexes.get("predictor", ()):
        return False
    scores = (each for each in result.values() if "predictor" in each.dims and each.dtype == float)
    return any(each.sel(predictor=MATCHED).notnull().any() for each in scores)


def _merge_legends(figure: Figure) -> None:
    """Replace the subfigures' legends with one, for the curves that any of them names."""
    named = {t.get_text() for part in figure.subfigs for box in part.legends for t in box.texts}
    for part in figure.subfigs:
        part.legends.clear()
    sources = [axes for axes in figure.axes if axes.get_legend() is None]
    if named:
        legend(figure, *sources)
