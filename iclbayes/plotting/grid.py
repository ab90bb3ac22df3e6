"""The plot of a grid: one variable of many evaluations or comparisons."""

from collections.abc import Hashable

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from engine.core.config.schema import checked
from engine.core.errors import InputError, unknown
from engine.core.gather import grid_dimensions
from engine.core.means import notes_on_means
from iclbayes.plotting.heat_maps import heat_maps
from iclbayes.plotting.style import with_uncertainty
from iclbayes.plotting.sweep import Style, curves, titled

_POSITIONS = "k", "position"
# Where a variable's mean is not `mean_` and its name.
_MEAN_OF = {"checkpoint_gap": "checkpoint_mean_gap", "bayes_gap": "mean_gap"}


def draw(
    result: xr.Dataset, headline: str, style: str | None = None, variable: str | None = None
) -> Figure:
    """By default, the headline variable, over training if the snapshots have it."""
    name = variable or (
        f"checkpoint_{headline}" if f"checkpoint_{headline}" in result else headline
    )
    if name not in result.data_vars or result[name].dtype.kind in "UO":
        numeric = (str(each) for each, values in result.items() if values.dtype.kind not in "UO")
        raise InputError(unknown("variable", name, numeric))
    if name == "bayes_gap" and "predictor" not in result[name].dims:  # It is the model's alone.
        result = result.sel(predictor=result["predictor"] == "model")
    name = _at_one_position(result, name) if variable is None else name
    name = _mean_if_there_is_one(result, name)
    swept, notes = grid_dimensions(result), _notes(result, name)
    result = with_uncertainty(result, name)
    inner = [dim for dim in result[name].dims if dim not in (*swept, "step", *_POSITIONS)]
    along = [dim for dim in (*_POSITIONS, "step") if result.sizes.get(dim, 0) > 1]
    dims = [*along, *swept, *inner] if along else [*swept[:1], *inner[:1], *swept[1:], *inner[1:]]
    shown: list[Hashable] = [dim for dim in dims if result.sizes[dim] > 1]
    result = result.sortby([dim for dim in shown if result[dim].dtype.kind in "fiu"]).squeeze()
    result = result.where(np.isfinite(result[name]))
    if (style := checked("style", Style, style or "facets")) == "heatmap":
        figure = heat_maps(result, name, shown)
    else:
        figure = curves(result, [name], [dim for dim in shown if dim != "k"], style == "facets")
    subject = "Trained networks" if "comparison" in result.attrs["point_kind"] else "Predictors"
    return titled(figure, subject, result, swept, *notes)


def _is_along_several(variable: xr.DataArray) -> bool:
    return any(variable.sizes.get(dim, 0) > 1 for dim in _POSITIONS)


def _at_one_position(grid: xr.Dataset, mean: str) -> str:
    """The variable behind a mean, if the caller has selected one k or position of it."""
    name = mean.replace("mean_", "")
    is_selected = name in grid and any(grid[name].sizes.get(dim) == 1 for dim in _POSITIONS)
    return name if is_selected else mean


def _mean_if_there_is_one(grid: xr.Dataset, name: str) -> str:
    mean = _MEAN_OF.get(name, f"mean_{name}")
    return mean if _is_along_several(grid[name]) and mean in grid else name


def _notes(grid: xr.Dataset, name: str) -> list[str]:
    notes = []
    is_mean = "mean_" in name or name in ("checkpoint_gap", "checkpoint_kl", "val_loss")
    if is_mean and not set(_POSITIONS) & set(grid[name].dims):
        for dim in (each for each in _POSITIONS if each in grid.dims):
            along = next(v for v in grid.values() if dim in v.dims and v.dtype.kind == "f")
            counts = along.count(dim).values
            differs = len(np.unique(counts[counts > 0])) > 1
            notes.append(f"mean over {dim}" + differs * ", whose range differs between points")
        notes += notes_on_means(grid, [name])
    if "diverged" in grid and grid["diverged"].any():
        notes.append("runs that diverged are not drawn")
    if np.isinf(grid[name]).any():
        notes.append("infinite values are not drawn")
    return notes
