"""The swept dimensions in a plot: their names, their ticks, and which values are shown."""

from collections.abc import Hashable
from typing import Any

import xarray as xr
from matplotlib.axes import Axes

from iclbayes.plotting.predictors import in_words
from iclbayes.plotting.style import (
    count_axis,
    short_number,
)

MAX_FACETS = 6
_MAX_TICKS = 6
_WORDS = {
    "delta": r"$\delta$",
    "delta_mu": r"$\delta_\mu$",
    "delta_w": r"$\delta_w$",
    "k": "$k$",
    "dim": "$d$",
    "step": "training step",
    "learning_risk": "task-learning risk",
    "retrieval_risk": "task-retrieval risk",
    "checkpoint_gap": "gap to Bayes",
    "checkpoint_mean_gap": "mean gap to Bayes",
    "mean_gap": "mean gap to Bayes",
    "mean_learning_risk": "task-learning risk",
    "mean_retrieval_risk": "task-retrieval risk",
    "kl": "KL(truth, prediction)",
    "mean_kl": "KL(truth, prediction)",
    "best_k": "best $k$ for retrieval",
    "peak_k": "$k$ of the learning risk's peak",
}


def keys_of(result: xr.Dataset, dim: Hashable) -> list[Hashable]:
    """The coordinates that describe a dimension: a group's keys, or else its own."""
    along = [name for name, values in result.coords.items() if values.dims == (dim,)]
    return [name for name in along if name != dim] or [dim]


def dimension_name(result: xr.Dataset, dim: Hashable) -> str:
    return ", ".join(map(key_in_words, keys_of(result, dim)))


def key_in_words(name: Hashable) -> str:
    return _WORDS.get(str(name), str(name).replace("_", " "))


def _text(value: Any) -> str:
    return short_number(value) if isinstance(value, float) else in_words(value)


def value_text(result: xr.Dataset, dim: Hashable, index: int) -> str:
    return ", ".join(_text(result[key][index].item()) for key in keys_of(result, dim))


def evenly_spaced(size: int, most: int) -> list[int]:
    return list(range(0, size, -(-size // most)))


def note_on_thinning(result: xr.Dataset, dim: Hashable | None, shown: list[int]) -> str:
    if dim is None or len(shown) == result.sizes[dim]:
        return ""
    return f"{len(shown)} of {result.sizes[dim]} values of {dimension_name(result, dim)}"


def fix_others(
    result: xr.Dataset, names: list[str], kept: list[Hashable]
) -> tuple[xr.Dataset, str]:
    """Fix each dimension that the plot cannot show at one value, and describe those values."""
    others = {dim: -1 if dim == "k" else 0 for dim in result[names[0]].dims if dim not in kept}
    result = result.isel(others)
    scalars = {str(name): c.item() for name, c in result[names[0]].coords.items() if not c.dims}
    return result, ", ".join(f"{key_in_words(k)} = {_text(v)}" for k, v in scalars.items())


def tick_labels(result: xr.Dataset, dim: Hashable) -> tuple[list[int], list[str]]:
    places = evenly_spaced(result.sizes[dim], _MAX_TICKS)
    return places, [value_text(result, dim, index) for index in places]


def label_x(axes: Axes, values: xr.DataArray, name: str, ticks: Any) -> None:
    if values.name == "k":
        return count_axis(axes, values)
    if values.name == "step" and not ticks:
        return count_axis(axes, values, name, log=True)
    if ticks:
        axes.set_xticks(*ticks, rotation=30 if max(map(len, ticks[1])) > 6 else 0)
    else:
        axes.xaxis.set_gid("numbers")
        if spans_decades(values) and values.min() > 0:
            axes.set_xscale("log")
    axes.set_xlabel(name)
    return None


def spans_decades(values: xr.DataArray) -> bool:
    positive = values.values[values.values > 0]
    return bool(positive.size and not (values < 0).any() and positive.max() > 30 * positive.min())
