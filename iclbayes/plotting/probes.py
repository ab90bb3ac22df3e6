"""The plots of probes and of patching."""

import json
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iclbayes.plotting.mixture import step_axis
from iclbayes.plotting.scales import count_axis
from iclbayes.plotting.style import COLOURS, as_text, legend, panel_list
from iclbayes.plotting.titles import describe_problem, title_of
from iclbayes.plotting.training import describe_network

_NETWORKS = {
    "trained": {"color": COLOURS[0], "label": "trained network"},
    "untrained": {"color": COLOURS[2], "label": "untrained network"},
}
_RECENT = {"color": "0.4", "ls": "--", "label": "the last few tokens alone"}
_MAX_TICKS = 16
_DODGE = 0.12  # Between the points of one layer, so that their intervals do not hide each other.


def draw(result: xr.Dataset) -> Figure:
    has_steps = result.sizes["step"] > 1
    has_patches = "patch_effect" in result
    targets, each = result["target"].values, 2 + has_steps
    # The patches belong to no target. They follow a single one on its row.
    columns = each + (has_patches and len(targets) == 1)
    figure, every = panel_list(len(targets) * each + has_patches, columns, 2.4, 3)
    for row, target in zip(every[: len(targets) * each].reshape(-1, each), targets, strict=True):
        one = result.sel(target=target)
        draw_by_layer(row[0], one)
        draw_by_position(row[1], one)
        if has_steps:
            _draw_by_step(row[2], one)
    if has_patches:
        draw_patching(every[-1], result)
    legend(figure, *every)
    config = json.loads(result.attrs["config"])
    sampling = f"{config['probe']['prompts'] // 4:,} held-out sequences, 95% bands"
    figure.suptitle(title_of(describe_network(result), describe_problem(config), sampling))
    return figure


def draw_by_layer(axes: Axes, result: xr.Dataset) -> None:
    places = _layer_axis(axes, result)
    for name in result["network"].values:
        _by_layer(axes, places, result.sel(network=name), "r2", **_NETWORKS[name])
    flat = result[["recent_r2", "recent_r2_low", "recent_r2_high"]].expand_dims(end=2)
    _band(axes, axes.get_xlim(), flat, "recent_r2", **_RECENT)
    _r2_axis(axes, result)


def draw_by_position(axes: Axes, result: xr.Dataset) -> None:
    one, positions = _best_layer(axes, result), result["position"].values
    for name in result["network"].values:
        _band(axes, positions, one.sel(network=name), "r2_by_position", **_NETWORKS[name])
    _band(axes, positions, one, "recent_r2_by_position", **_RECENT)
    count_axis(axes, positions, "tokens seen" if positions[0] else "in-context examples $k$")
    _r2_axis(axes, result)


def _draw_by_step(axes: Axes, result: xr.Dataset) -> None:
    one = _best_layer(axes, result)
    _band(axes, result["step"].values, one, "r2_by_step", marker="o", **_NETWORKS["trained"])
    step_axis(axes, result)
    _r2_axis(axes, result)


def draw_patching(axes: Axes, result: xr.Dataset) -> None:
    places = _layer_axis(axes, result)
    for name in result["network"].values:
        one, style = result.sel(network=name), _NETWORKS[name]
        _by_layer(axes, places, one, "patch_effect", **style)
        if name == "trained":
            style = style | {"label": "patching only what the probe reads"}
            _by_layer(axes, places, one, "probe_patch_effect", marker="s", mfc="white", **style)
    bottom, top = axes.get_ylim()
    axes.set_ylim(min(bottom, -0.05), max(top, 1.05))
    axes.set(ylabel="share of the way to the\ndonor's Bayes prediction", title="patching")


def _best_layer(axes: Axes, result: xr.Dataset) -> xr.Dataset:
    layer = result["r2"].isel(network=0).idxmax("layer").item()
    axes.set_title(f"the best layer, {as_text(layer)}")
    return result.sel(layer=layer)


def _band(axes: Axes, x: Any, result: xr.Dataset, name: str, **style: Any) -> None:
    axes.plot(x, result[name].values, **style)
    low, high = (result[f"{name}_{end}"].values for end in ("low", "high"))
    axes.fill_between(x, low, high, color=style["color"], alpha=0.2, linewidth=0)


def _by_layer(axes: Axes, places: np.ndarray, result: xr.Dataset, name: str, **style: Any) -> None:
    """Layers are any modules that the user names, so their points are not joined."""
    earlier = sum(line.get_linestyle() == "None" for line in axes.lines)
    places = places + _DODGE * (0, 1, -1)[earlier % 3]
    axes.plot(places, result[name].values, **{"marker": "o", "ms": 4, "ls": "", **style})
    low, high = (result[f"{name}_{end}"].values for end in ("low", "high"))
    axes.vlines(places, low, high, color=style["color"], lw=1)


def _layer_axis(axes: Axes, result: xr.Dataset) -> np.ndarray:
    places = np.arange(result.sizes["layer"])
    shown = places[:: -(-len(places) // _MAX_TICKS)]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(places) > 3 else {}
    axes.set_xticks(shown, map(as_text, result["layer"].values[shown]), **slant)
    axes.set(xlabel="layer", xlim=(-0.4, len(places) - 0.6))
    return places


def _r2_axis(axes: Axes, result: xr.Dataset) -> None:
    """A read-out that is far worse than the mean goes off the bottom."""
    bottom = np.clip(axes.get_ylim()[0], -0.3, -0.05)
    axes.set(ylabel=f"$R^2$ for {as_text(result['target'].item())}", ylim=(bottom, 1.05))
