"""An x axis of swept values, with ticks at those values and labels that stay apart."""

import textwrap
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, Locator, NullLocator

from iclbayes.plotting.scales import count_axis
from iclbayes.plotting.sweep_labels import (
    dimension_name,
    is_category,
    is_self_explaining,
    keys_of,
    spans_decades,
    value_texts,
)

_MAX_TICKED_VALUES = 24
_POINTS_PER_INCH = 72
_ROOM_BETWEEN_LABELS = 5  # Points.
_MAX_CATEGORY_LETTERS = 18  # On a line of a label.


def is_scale(result: xr.Dataset, dim: Hashable) -> bool:
    """Whether the values are drawn where they lie, and not one after another."""
    return keys_of(result, dim) == [dim] and not is_category(result, dim)


def label_across(axes: Axes, result: xr.Dataset, dim: Hashable, inches: float) -> None:
    """Set up the x axis of a panel of about this width."""
    name, values = dimension_name(result, dim), result[dim].values
    if dim == "k":
        count_axis(axes, values)
    elif dim == "position":
        count_axis(axes, values, "pairs seen" if values.min() == 0 else "tokens seen")
    elif dim == "step" and len(values) > _MAX_TICKED_VALUES:
        count_axis(axes, values, name, log=True)
    elif is_scale(result, dim):
        _label_scale(axes, result, dim)
    else:
        label_in_turn(axes, result, dim, inches)
        axes.set_xlim(-0.5, len(values) - 0.5)
        axes.xaxis.grid(False)


def label_in_turn(axes: Axes, result: xr.Dataset, dim: Hashable, inches: float) -> None:
    """Label the values at 0, 1, 2 and so on. Numbers may be skipped, but no name is."""
    texts = value_texts(result, dim)
    axes.set_xlabel("" if is_self_explaining(result, dim) else dimension_name(result, dim))
    if all(result[key].dtype.kind in "fiu" for key in keys_of(result, dim)):
        return _tick_at(axes, range(len(texts)), texts)
    room = inches * _POINTS_PER_INCH / len(texts) - _ROOM_BETWEEN_LABELS
    for letters in range(max(map(len, texts)), 0, -1):
        labels = [textwrap.fill(text, letters, break_long_words=False) for text in texts]
        if max(map(_label_width, labels)) <= room:
            axes.set_xticks(range(len(texts)), labels)
            return None
    angle = 35 if room > 14 else 90
    if room > 30:
        texts = [textwrap.fill(text, _MAX_CATEGORY_LETTERS) for text in texts]
    slant: dict[str, Any] = {"rotation": angle, "rotation_mode": "anchor", "ha": "right"}
    axes.set_xticks(range(len(texts)), texts, va="top" if angle < 90 else "center", **slant)
    return None


def _label_scale(axes: Axes, result: xr.Dataset, dim: Hashable) -> None:
    values = result[dim].values
    axes.xaxis.set_gid("numbers")  # So that `plot` can change its scale.
    axes.set_xlabel(dimension_name(result, dim))
    if _is_geometric(result[dim]):
        if values.min() > 0:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=values[values > 0].min(), linscale=0.6)
    if len(values) <= _MAX_TICKED_VALUES:
        _tick_at(axes, values, _as_powers(values) or value_texts(result, dim))


def _is_geometric(values: xr.DataArray) -> bool:
    """Whether the values are spread more evenly on a logarithmic axis than on a linear one."""
    positive = np.unique(values.values[values.values > 0]).astype(float)
    if (values < 0).any() or len(positive) < 3:
        return spans_decades(values)
    linear, logarithmic = np.diff(positive), np.diff(np.log(positive))
    return bool(logarithmic.max() / logarithmic.min() < linear.max() / linear.min())


def _as_powers(values: np.ndarray) -> list[str] | None:
    """Powers of 10 or of 2 are written as such, once they grow long."""
    if values.min() <= 0 or 1e-3 <= values.min() <= values.max() < 1e4:
        return None
    for base in (10, 2):
        exponents = np.log(values.astype(float)) / np.log(base)
        if np.allclose(exponents, exponents.round(), rtol=0, atol=1e-9):
            return [f"${base}^{{{round(exponent)}}}$" for exponent in exponents]
    return None


def _tick_at(axes: Axes, places: Any, labels: Sequence[str]) -> None:
    by_place = dict(zip(map(float, places), labels, strict=True))
    axes.xaxis.set_major_locator(_TicksThatFit(by_place))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: by_place.get(x, f"{x:g}")))
    axes.xaxis.set_minor_locator(NullLocator())


def _label_width(label: str) -> float:
    """In points."""
    font = FontProperties(size=rcParams["xtick.labelsize"])
    measure = text_to_path.get_text_width_height_descent
    return max(measure(line, font, line.startswith("$"))[0] for line in label.splitlines() or "?")


class _TicksThatFit(Locator):
    """Keeps the places whose labels fit, which is known only once the figure is laid out."""

    def __init__(self, labels: dict[float, str]) -> None:
        self.places = sorted(labels)
        self.width = max(map(_label_width, labels.values())) + _ROOM_BETWEEN_LABELS

    def __call__(self) -> list[float]:
        axes: Any = self.axis.axes  # type: ignore[union-attr]
        pixels = axes.get_xaxis_transform().transform([(x, 0) for x in self.places])[:, 0]
        points = pixels * _POINTS_PER_INCH / axes.figure.dpi
        kept = [0]
        for index in range(1, len(points)):
            if points[index] - points[kept[-1]] >= self.width:
                kept.append(index)
        return [self.places[index] for index in kept]
