"""A figure for print: where its panels and its legend go at any size, and its fonts in a PDF."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure

from iclbayes.plotting.text_fit import FittedLayout, wrapped

_PAGE_HEIGHT = 8.5  # Inches that leave room for a legend and a caption.
_TITLE_HEIGHT = 0.3
_NARROW_TITLE_HEIGHT = 0.5  # It takes more lines.
_LEGEND_HEIGHT = 0.4
_LEAST_WIDTH = 4.8
# The least room, in inches, in which a panel is comfortable with its labels.
_PANEL_WIDTH, _PANEL_HEIGHT = 2.1, 1.5
_LEAST_COMFORT = 0.55  # With a smaller share of that room, its labels collide.
_PANEL_SHAPE = 0.62  # Its height over its width.
_NARROW_LEGEND_FONT_SIZE = 6.5


class PaperFigure(Figure):
    """It fits its text to its size, and embeds TrueType fonts whenever it is saved."""

    def __init__(self, figsize: Any = None, **options: Any) -> None:
        super().__init__(figsize, **{"layout": FittedLayout(), **options})

    def savefig(self, fname: Any, **options: Any) -> None:
        from matplotlib.backends.backend_pdf import PdfPages

        from iclbayes.plotting.style import paper_style

        # PdfPages embeds its fonts later, by the settings of that time, which the text must suit.
        is_page = isinstance(fname, PdfPages)
        with nullcontext() if is_page else paper_style("pdf.fonttype", "ps.fonttype"):
            super().savefig(fname, **options)


class Arrangement(NamedTuple):
    size: tuple[float, float]
    columns: int
    has_room: bool = True

    @property
    def is_cramped(self) -> bool:
        return self.size[0] / self.columns < 0.9 * _PANEL_WIDTH


def arrange(
    count: int,
    columns: int,
    panel: tuple[float, float],
    size: tuple[float, float | None] | None,
    may_stack: bool = True,
) -> Arrangement:
    """The figure's size, and its columns: fewer than were asked for, if that gives more room.

    `panel` is a panel's own width and height. A `size` without a height gets one to suit.
    """
    if size is None:
        height = panel[1] * math.ceil(count / columns) + _TITLE_HEIGHT
        return Arrangement((max(panel[0] * columns, _LEAST_WIDTH), height), columns)
    width, given_height = size
    title = _TITLE_HEIGHT if width >= _LEAST_WIDTH else _NARROW_TITLE_HEIGHT

    def comfort(across: int) -> float:
        height = given_height - _LEGEND_HEIGHT if given_height else _PAGE_HEIGHT
        each = (height - title) / math.ceil(count / across)
        return min(width / across / _PANEL_WIDTH, each / _PANEL_HEIGHT, 1)

    if may_stack:
        columns = max(range(columns, 0, -1), key=comfort)
    rows = math.ceil(count / columns)
    each = min(panel[1], _PANEL_SHAPE * width / columns + 0.2, _PAGE_HEIGHT / rows)
    height = given_height or rows * max(each, _PANEL_HEIGHT) + title
    return Arrangement((width, height), columns, comfort(columns) >= _LEAST_COMFORT)


def add_legend(figure: Any, entries: dict[str, Any]) -> float:
    """Put a legend in the place of a missing panel, or else below all. Return the inches added."""
    for vacant in [axes for axes in figure.axes if not axes.get_visible()][-1:]:
        rows, columns = vacant.get_gridspec().get_geometry()
        place = {"loc": "center", "bbox_to_anchor": (0, 0, 1, 1)}
        legend = figure.legend(entries.values(), entries, bbox_transform=vacant.transAxes, **place)
        if all(legend.get_window_extent().size < 0.7 * figure.bbox.size / (columns, rows)):
            legend.set_in_layout(False)
            return 0
        legend.remove()
    for rows in range(1, len(entries) + 1):
        legend = _legend_below(figure, entries, math.ceil(len(entries) / rows))
        if legend.get_window_extent().width < 0.97 * figure.bbox.width or rows == len(entries):
            break
        legend.remove()
    room = figure.bbox.width * 72 / figure.dpi - 5 * matplotlib.rcParams["font.size"]
    for text in legend.get_texts():
        text.set_text(wrapped(text.get_text(), text, room))
    return float(legend.get_window_extent().height / figure.dpi)


def _legend_below(figure: Any, entries: dict[str, Any], columns: int) -> Any:
    is_narrow = figure.bbox.width / figure.dpi < _LEAST_WIDTH
    is_ours = (matplotlib.rcParams["font.size"], matplotlib.rcParams["legend.fontsize"]) == (
        9,
        "small",
    )
    size = _NARROW_LEGEND_FONT_SIZE if is_narrow and is_ours else None
    place = "outside lower center"
    return figure.legend(entries.values(), entries, loc=place, ncols=columns, fontsize=size)
