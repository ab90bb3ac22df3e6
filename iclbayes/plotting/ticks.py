"""Round ticks on logarithmic axes of any length, from many decades to a part of one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.ticker import Formatter, Locator, MaxNLocator, NullFormatter, NullLocator

_MAX_TICKS = 7
_DIGIT_WIDTH = 0.62  # In font sizes.
_PLAIN = 1e-3, 1e4  # Ticks within this range are written out.


def use_round_ticks(axis: Axis, counts: bool = False) -> None:
    """`counts` keeps to whole numbers."""
    axis.set_major_locator(_RoundLocator(counts))
    axis.set_major_formatter(_RoundFormatter())
    axis.set_minor_formatter(NullFormatter())
    if counts:
        axis.set_minor_locator(NullLocator())


class _RoundLocator(Locator):
    """The densest series of round numbers whose labels stay apart."""

    axis: Any

    def __init__(self, counts: bool) -> None:
        self.counts = counts

    def __call__(self) -> Any:
        return self.tick_values(*sorted(self.axis.get_view_interval()))

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        return (v0 / 2, 2 * v1) if v0 == v1 > 0 else super().nonsingular(v0, v1)

    def tick_values(self, vmin: float, vmax: float) -> Any:
        zero = [0.0] if vmin <= 0 else []  # A symmetric log axis of counts has a place for it.
        low = 1 if zero else vmin
        for series in self._series(low, max(vmax, low)):
            ticks = np.array([*zero, *series[(series >= low) & (series <= vmax)]])
            if len(ticks) <= _MAX_TICKS and self._has_room(ticks):
                break
        return ticks

    def _series(self, low: float, high: float) -> Iterator[np.ndarray]:
        powers = np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
        ones_twos_fives = np.outer(10**powers, (1, 2, 5)).ravel()
        if ((ones_twos_fives >= low) & (ones_twos_fives <= high)).sum() < 3:
            for bins in range(5, 0, -1):
                even = MaxNLocator(bins, steps=[1, 2, 5, 10], integer=self.counts, min_n_ticks=1)
                yield np.asarray(even.tick_values(low, high))
        yield ones_twos_fives
        if np.log10(high / low) < 2.5:
            yield np.outer(10**powers, (1, 3)).ravel()
        for stride in range(1, len(powers) + 1):
            yield 10 ** powers[powers % stride == 0]

    def _has_room(self, ticks: np.ndarray) -> bool:
        axis, is_x = self.axis, self.axis.axis_name == "x"
        ends = axis.get_transform().transform(axis.get_view_interval())
        length = axis.axes.bbox.size[0 if is_x else 1] * 72 / axis.axes.figure.dpi
        gaps = np.diff(axis.get_transform().transform(ticks)) * length / np.ptp(ends)
        needed = np.full(len(ticks), 1.5)
        if is_x:
            digits = [4 if "$" in label else len(label) for label in _labels(ticks)]
            needed = _DIGIT_WIDTH * np.array(digits) + 0.4
        size = axis.get_major_ticks(1)[0].label1.get_fontsize()
        return bool((gaps >= size * (needed[:-1] + needed[1:]) / 2).all())


class _RoundFormatter(Formatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}"

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        return _labels(values)


def _labels(ticks: Any) -> list[str]:
    """All as decimals, or all as powers of ten."""
    if all(tick == 0 or 0.99 * _PLAIN[0] < tick <= _PLAIN[1] for tick in ticks):
        return [f"{tick:,.10g}" for tick in ticks]
    return [_as_power(tick) if tick else "0" for tick in ticks]


def _as_power(value: float) -> str:
    digits, exponent = f"{value:.9e}".split("e")
    factor = "" if float(digits) == 1 else rf"{float(digits):.9g}{{\times}}"
    return rf"$\mathdefault{{{factor}10^{{{int(exponent)}}}}}$"
