"""A result with several tests, drawn as its kind's own plot once for each test."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from engine.core.errors import InputError, warn
from iclbayes.plotting.page import PaperFigure, add_legend
from iclbayes.plotting.predictors import MATCHED, in_words, predictor_styles
from iclbayes.plotting.style import CANVAS, Canvas, as_text
from iclbayes.plotting.titles import title_of

Draw = Callable[[xr.Dataset], Figure]
_PAGE_HEIGHT = 11
NO_FLOOR = "no_floor"  # The attribute in which `plot` passes on `note_on_floor`.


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
        return _draw_test(result, names[0], draw, canvas)
    if canvas.axes:
        share, spare = divmod(len(canvas.axes), len(names))
        if spare:
            raise InputError(f"ax: expected one Axes, or as many for each of {len(names)} tests")
        for index, name in enumerate(names):
            axes = canvas.axes[index * share : (index + 1) * share]
            unused = _draw_test(result, name, draw, Canvas(axes))
        return unused
    # A test may have more panels than another, so each gets the share that it would take alone.
    alone = canvas._replace(size=canvas.size and (canvas.size[0], None))
    sizes = np.array([_draw_test(result, name, draw, alone).get_size_inches() for name in names])
    width, height = canvas.size or (sizes[:, 0].max(), None)
    figure = PaperFigure((width, height or sizes[:, 1].sum()))
    if canvas.size and figure.get_figheight() > _PAGE_HEIGHT:
        tall = f"the figure is {figure.get_figheight():.0f} inches tall"
        warn(f"{tall}; for a page, draw one test at a time with --select test=NAME")
    parts: Any = figure.subfigures(len(names), height_ratios=sizes[:, 1])
    for name, part in zip(names, parts, strict=True):
        _draw_test(result, name, draw, canvas._replace(figure=part))
    _merge_legends(figure)
    return figure


def _draw_test(result: xr.Dataset, name: str, draw: Draw, canvas: Canvas) -> Any:
    part = one_test(result, name)
    with drawing_on(canvas):
        figure = draw(part)
    if canvas.axes:
        first = canvas.axes[0]
        first.set_title("\n".join(filter(None, (as_text(name), first.get_title()))))
    else:
        # A kind's plot gives this note itself, unless the caller has left `matched` out.
        shown = part["predictor"].values.tolist()
        note = part.attrs.get(NO_FLOOR, "") if "bayes" in shown and MATCHED not in shown else ""
        figure.suptitle(title_of(f"{as_text(name)}: {figure.get_suptitle()}", note))
    return figure


def one_test(result: xr.Dataset, name: str) -> xr.Dataset:
    """A test's slice, as if it had been the only one: its config gives the prompts."""
    part = result.sel(test=name, drop=True)
    config = json.loads(result.attrs.get("tests", "{}")).get(name)
    key = "evaluation_config" if "evaluation_config" in result.attrs else "config"
    return part if config is None else part.assign_attrs({key: json.dumps(config)})


def note_on_floor(result: xr.Dataset) -> str:
    """A clause for the title, if some tests have a Bayes of their own."""
    if "test" not in result.dims or "mean_gap" not in result or MATCHED not in result["predictor"]:
        return ""
    tests = names_of_tests_with_values(result["mean_gap"].sel(predictor=MATCHED))
    return tests and f"the training prior's Bayes is no floor on {tests}"


def names_of_tests_with_values(scores: xr.DataArray) -> str:
    """The names of the tests that have any score, each in quotation marks."""
    applies = scores.notnull().any([dim for dim in scores.dims if dim != "test"])
    return ", ".join(f'"{as_text(name)}"' for name in scores["test"].values[applies.values])


def _merge_legends(figure: Figure) -> None:
    """Replace the subfigures' legends with one. One that fills a vacant panel stays."""
    entries: dict[str, Any] = {}
    for box in [box for part in figure.subfigs for box in part.legends if box.get_in_layout()]:
        labels = (text.get_text().replace("\n", " ") for text in box.get_texts())
        entries |= dict(zip(labels, box.legend_handles, strict=True))
        box.remove()
    beside_matched = predictor_styles(["bayes", MATCHED])["bayes"]["label"]
    if beside_matched in entries:  # In the other tests, the same curve is called plain Bayes.
        entries.pop(in_words("bayes"), None)
    if entries:
        add_legend(figure, entries)
