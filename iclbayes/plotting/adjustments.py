"""What a caller may change in any plot: its axes' scales, its units and its colours."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from engine.core.config.documents import in_sections
from engine.core.errors import InputError
from engine.core.gather import by_point
from engine.regression.config.resolve import load_prior
from iclbayes.plotting.scales import count_axis, log_y
from iclbayes.plotting.style import COLOURS, MODES, PER_DIMENSION, marked_as_divided


def set_scales(panels: Sequence[Axes], xscale: str | None, yscale: str | None) -> None:
    with_curves = [axes for axes in panels if axes.lines and not axes.images]
    with_numbers = [axes for axes in with_curves if axes.xaxis.get_gid() == "numbers"]
    for name, scale, fitting in (("xscale", xscale, with_numbers), ("yscale", yscale, with_curves)):
        if scale and not fitting:
            raise InputError(f"{name}: this plot has no such axis of numbers")
    for axes in with_numbers if xscale else ():
        places = np.unique(np.concatenate([_data_x(axes, line) for line in axes.lines]))
        axes.autoscale(axis="x")
        if (places % 1).any():
            if xscale == "log" and places.min() <= 0:
                raise InputError(f"xscale: {axes.get_xlabel()} is not always positive")
            axes.set_xscale(str(xscale))
        else:
            count_axis(axes, places.astype(np.int64), axes.get_xlabel(), log=xscale == "log")
    for axes in with_curves if yscale else ():
        if yscale == "log" and axes.get_yscale() != "log":
            log_y(axes)
        elif yscale == "linear" and axes.get_yscale() != "linear":
            top = axes.get_ylim()[1]
            axes.set_yscale("linear")
            axes.set_ylim(0, top)


def _data_x(axes: Axes, line: Line2D) -> np.ndarray:
    """A line across the whole panel has no x of its own."""
    return np.asarray(line.get_xdata() if line.get_transform() == axes.transData else [], float)


def divided_by_d(result: xr.Dataset, squared_errors: Sequence[str]) -> xr.Dataset:
    """Divide these variables, their means, their snapshots' values and all their errors."""
    dim = _dimension(result)
    prefixes = "", "mean_", "checkpoint_", "checkpoint_mean_"
    endings = "", "_stderr", "_low", "_high"
    names = {start + name + end for start in prefixes for name in squared_errors for end in endings}
    divided = {
        name: marked_as_divided((values / dim).assign_attrs(values.attrs))
        for name, values in result.items()
        if name in names
    }
    return result.assign(divided)


def label_as_divided(panels: Sequence[Axes]) -> None:
    """Label the axes on which `curve` has drawn a divided variable."""
    for axes in panels:
        if axes.yaxis.get_gid() == PER_DIMENSION and axes.get_ylabel():
            axes.set_ylabel(f"{axes.get_ylabel()} / $d$")
            axes.yaxis.set_gid("")


def _dimension(result: xr.Dataset) -> Any:
    """d, or where it varies over a sweep, an array of it."""

    def of_config(attributes: Mapping[str, Any], **changes: Any) -> int:
        prior = in_sections(json.loads(attributes["config"])).get("prior") or {}
        return load_prior({"prior": prior | changes}).dim

    if "point_attributes" in result:
        return by_point(result, of_config)
    swept = {each.attrs.get("long_name"): each for each in result.coords.values()}
    if "prior.dim" in swept:
        return swept["prior.dim"]
    if "prior.preset" in swept:
        names = swept["prior.preset"]
        sizes = [of_config(result.attrs, preset=name) for name in names.values.flat]
        return names.copy(data=np.reshape(sizes, names.shape))
    return of_config(result.attrs)


def _callers_cycle() -> Sequence[Any]:
    cycle = matplotlib.rcParams["axes.prop_cycle"]
    is_default = cycle == matplotlib.rcParamsDefault["axes.prop_cycle"]
    return () if is_default else cycle.by_key().get("color", ())


def caller_has_colours() -> bool:
    return bool(_callers_cycle()) or to_hex(matplotlib.rcParams["text.color"]) != "#000000"


def use_callers_colours(artists: Sequence[Artist]) -> None:
    """A caller's cycle replaces the colours in use, in our order, and their text colour black."""
    lines = [each for each in artists if isinstance(each, Line2D)]
    bands = [
        each for each in artists if isinstance(each, Collection) and len(each.get_facecolor()) == 1
    ]
    in_use = {to_hex(line.get_color()) for line in lines}
    ours = [c.lower() for c in (*MODES.values(), *COLOURS) if c.lower() in in_use]
    theirs = dict(zip(ours, _callers_cycle(), strict=False))
    if to_hex(ink := matplotlib.rcParams["text.color"]) != "#000000":
        theirs["#000000"] = ink
    for line in lines:
        line.set_color(theirs.get(to_hex(line.get_color()), line.get_color()))
    for patch in (each for each in artists if isinstance(each, Patch) and each.get_gid() == "band"):
        if colour := theirs.get(to_hex(patch.get_facecolor())):
            patch.set_facecolor(colour)
    for band in bands:
        if colour := theirs.get(to_hex(np.ravel(band.get_facecolor()).tolist())):
            band.set_facecolor(colour)
