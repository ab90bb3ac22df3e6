"""A layout that wraps titles and labels, and thins ticks, to fit the room that they get."""

import re
import textwrap
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cbook import is_math_text
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedLocator, MaxNLocator

_MAX_PASSES = 4
_HINTING = 1.04  # Text on pixels is up to this much wider than its outline.
_TICK_GAP = 3  # Points between neighbouring labels.
# A formula is never split, and neither is "a = b", "a ± b" or "a x b".
_WORD = re.compile(r"(?:\\\$|\$[^$]*\$| [=±x] |\S)+")


class FittedLayout(ConstrainedLayoutEngine):
    """It runs at each drawing, so a figure that is resized or retitled is fitted again."""

    def execute(self, fig: Any) -> Any:
        points = 72 / fig.dpi
        for part in (fig, *fig.subfigs):
            for text in part.texts:
                if text.get_text() == part.get_suptitle():
                    _fit(text, part.bbox.width * points - 8)
        panels = [axes for axes in fig.axes if axes.get_visible() and axes.name != "3d"]
        for _ in range(_MAX_PASSES):
            grids = super().execute(fig)
            if not sum(_fit_panel(axes, points) for axes in panels):
                return grids
        return super().execute(fig)


def width_of(words: str, like: Text) -> float:
    """The width in points of the widest line, in the font of that text."""
    font, lines = like.get_fontproperties().copy(), filter(str.strip, words.split("\n"))
    return _HINTING * max((_width(line, font, like.get_usetex()) for line in lines), default=0)


@lru_cache(maxsize=4096)
def _width(line: str, font: FontProperties, uses_tex: bool) -> float:
    is_math: Any = "TeX" if uses_tex else is_math_text(line)
    return float(text_to_path.get_text_width_height_descent(line, font, is_math)[0])


def wrapped(words: str, like: Text, room: float) -> str:
    """Break lines to fit so many points: between clauses if that serves, or else between words."""

    def fits(line: str) -> bool:
        return width_of(line, like) <= room

    def pieces(clause: str) -> list[str]:
        if fits(clause):
            return [clause]
        return [part for word in _WORD.findall(clause) for part in parts(word)]

    def parts(word: str) -> list[str]:
        if fits(word) or "$" in word or len(word) < 20:
            return [word]
        return textwrap.wrap(word, max(10, int(0.9 * len(word) * room / width_of(word, like))))

    lines: list[str] = []
    for paragraph in words.split("\n"):
        clauses = [paragraph] if fits(paragraph) else re.split(r"(?<=;) ", paragraph)
        first, *others = [piece for clause in clauses for piece in pieces(clause)] or [""]
        lines.append(first)
        for piece in others:
            if fits(joined := f"{lines[-1]} {piece}"):
                lines[-1] = joined
            else:
                lines.append(piece)
    return "\n".join(lines)


def _fit(text: Text, room: float) -> bool:
    """Wrap a text afresh from its original words, and say whether that changed it."""
    before = text.get_text()
    original, fitted = vars(text).get("before_and_after_fit", (before, before))
    original = original if fitted == before else before  # The caller may have set new words.
    text.set(text=wrapped(original, text, room), wrap=False)
    vars(text)["before_and_after_fit"] = original, text.get_text()
    return text.get_text() != before


def _fit_panel(axes: Axes, points: float) -> bool:
    width, height = axes.bbox.width * points, axes.bbox.height * points
    is_colour_bar = axes.get_label() == "<colorbar>"
    across = [] if is_colour_bar else [axes.title, axes.xaxis.label]
    changes = [_fit(text, width + 8) for text in across]
    # A y label may reach a little beyond its axis, beside the ticks and the title.
    changes.append(_fit(axes.yaxis.label, height + 16))
    return any([*changes, _thin_x_ticks(axes, points)])


def _thin_x_ticks(axes: Axes, points: float) -> bool:
    locator = axes.xaxis.get_major_locator()
    if not isinstance(locator, FixedLocator | MaxNLocator):
        return False
    count = len(locator())
    for bins in range(count, 0, -1):
        if not _x_labels_collide(axes, points):
            return bins < count
        locator.set_params(nbins=bins)
    return True


def _x_labels_collide(axes: Axes, points: float) -> bool:
    low, high = sorted(axes.get_xlim())
    labels = [text for text in axes.get_xticklabels() if low <= text.get_position()[0] <= high]
    if len(labels) < 2:
        return False
    places = axes.get_xaxis_transform().transform([(text.get_position()[0], 0) for text in labels])
    gaps = np.abs(np.diff(places[:, 0])) * points
    if slant := np.sin(np.radians(labels[0].get_rotation())):
        return bool((gaps * slant < float(labels[0].get_fontsize())).any())
    widths = np.array([width_of(text.get_text(), text) for text in labels])
    return bool((gaps < (widths[:-1] + widths[1:]) / 2 + _TICK_GAP).any())
