"""The plot of the tests of coherence."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iclbayes.plotting.predictors import predictor_styles
from iclbayes.plotting.style import as_text, curve, legend, panel_list, with_uncertainty
from iclbayes.plotting.titles import describe_problem, title_of

Styles = Mapping[str, dict[str, Any]]
_LABELS = {
    "order_spread": "variance over orders",
    "martingale_gap": "martingale gap",
    "implied_unexplained": "share that counts\nleave unexplained",
    "implied_decay": "implied decay",
}
_MOST_PROMPTS = 2


def draw(result: xr.Dataset) -> Figure:
    styles = predictor_styles(result["predictor"].values)
    figure = draw_predictors(result, styles)
    config = json.loads(result.attrs["config"])
    sizes, network = config["coherence"], config.get("network", {})
    subject = as_text(network.get("name") or network.get("architecture") or "")
    sampling = f"{sizes['prompts']:,} prompts of {sizes['length']}, 95% intervals"
    figure.suptitle(title_of(subject, describe_problem(config), sampling))
    return figure


def draw_predictors(result: xr.Dataset, styles: Styles) -> Figure:
    names = [name for name in _LABELS if name in result and result[name].notnull().any()]
    has_prior = "implied_alpha" in result
    has_rollouts = "implied_posterior" in result and result["implied_posterior"].notnull().any()
    prompts = list(result["prompt"].values[:_MOST_PROMPTS]) if has_rollouts else []
    count = len(names) + has_prior + len(prompts) + bool(has_rollouts)
    figure, every = panel_list(count, min(count, 4), 2.5, 2.7)
    panels = iter(every)
    for name, axes in zip(names, panels, strict=False):
        _side_by_side(axes, result, name, styles, int(name == "implied_decay"))
        axes.set_ylabel(_LABELS[name])
    if has_prior:
        _draw_alpha(next(panels), result, styles)
    if has_rollouts:
        _side_by_side(
            axes := next(panels), result.sel(against="bayes"), "energy_distance", styles, 0
        )
        axes.set_ylabel("energy distance from\nBayes's rollouts")
    for prompt, axes in zip(prompts, panels, strict=False):
        _draw_posteriors(axes, result.sel(prompt=prompt).isel(parameter=0), styles, has_prior)
        axes.set_title(f"rollouts after prompt {prompt}")
    legend(figure, *every)
    return figure


def _marked(result: xr.Dataset, name: str) -> xr.Dataset:
    """The flag of a fitted number has its own meaning, and so its own mark."""
    found = with_uncertainty(result, name)
    is_fitted = name in ("implied_alpha", "implied_decay")
    return found.rename({f"{name}_unreliable": f"{name}_undetermined"}) if is_fitted else found


def _side_by_side(axes: Axes, result: xr.Dataset, name: str, styles: Styles, ideal: float) -> None:
    for place, (predictor, style) in enumerate(styles.items()):
        one = _marked(result, name).sel(predictor=[predictor]).assign_coords(predictor=[place])
        curve(axes, one, name, **style | {"ms": 5})
    axes.axhline(ideal, color="0.6", lw=0.8, zorder=0)
    axes.set(xticks=[], xlim=(-0.5, len(styles) - 0.5), xlabel="predictor, by colour")
    low, high = np.clip(axes.get_ylim(), -0.1, 2.1) if ideal else axes.get_ylim()
    least = 0.02 if ideal else 1e-9  # So that rounding error does not fill the panel.
    axes.set_ylim(min(low, ideal - least), max(high, ideal + least))


def _draw_alpha(axes: Axes, result: xr.Dataset, styles: Styles) -> None:
    for place, (predictor, style) in enumerate(styles.items()):
        one = _marked(result, "implied_alpha").sel(predictor=predictor)
        for symbol in one["symbol"].values:
            beside = [symbol + 0.6 * (place + 0.5) / len(styles) - 0.3]
            alone = one.sel(symbol=[symbol]).assign_coords(symbol=beside)
            curve(axes, alone, "implied_alpha", **style | {"ms": 4})
    values = result["implied_alpha"]
    axes.set(xlabel="token", ylabel="implied alpha", yscale="log")
    axes.set_ylim(values.min().item() / 3, values.max().item() * 3)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]


def _draw_posteriors(axes: Axes, result: xr.Dataset, styles: Styles, has_tokens: bool) -> None:
    """Cumulative curves, since a rollout's frequencies lie on a grid that bins would alias."""
    exact = result["exact_posterior"].values
    if np.isfinite(exact).all():
        axes.ecdf(exact, color="0.75", lw=3, label="exact posterior")
    for predictor, style in styles.items():
        if np.isfinite(values := result["implied_posterior"].sel(predictor=predictor).values).all():
            axes.ecdf(values, **style)
    axes.set_xlabel("frequency of token 0" if has_tokens else "first coordinate of w")
    axes.set_ylabel("share at or below")
