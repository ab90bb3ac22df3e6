"""A network as a mixture of the reference predictors, over training or for one fit."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iclbayes.plotting.predictors import in_words, predictor_styles, predictors_of
from iclbayes.plotting.scales import count_axis
from iclbayes.plotting.style import curve, panels


def draw(result: xr.Dataset) -> Figure:
    """A bar for each reference's weight, with its interval."""
    styles = predictor_styles(result["reference"].values)
    figure, ((axes,),) = panels(1, 1, 1.2 + 0.35 * len(styles), 5.5)
    for place, (name, style) in enumerate(styles.items()):
        one = result.sel(reference=name)
        if (merged_into := one["merged_into"].item()) != name:
            axes.text(0.01, place, f"merged into {in_words(merged_into)}", va="center")
            continue
        axes.barh(place, one["mixture_weight"].item(), 0.6, color=style["color"], alpha=0.5)
        ends = [one[f"mixture_weight_{end}"].item() for end in ("low", "high")]
        axes.plot(ends, [place, place], "|-", color="black", ms=6)
    axes.set_yticks(range(len(styles)), [style["label"] for style in styles.values()])
    axes.set(xlim=(0, 1.02), ylim=(len(styles) - 0.5, -0.5))
    axes.set_xlabel("weight in the mixture, and its 95% interval")
    share, error = (result[f"mixture_unexplained{end}"].item() for end in ("", "_stderr"))
    figure.suptitle(f"The mixture leaves {share:.1%} ± {error:.1%} of the variance unexplained")
    return figure


def step_axis(axes: Axes, result: xr.Dataset) -> None:
    count_axis(axes, result["step"], "training step", log=result.sizes["step"] > 1)


def draw_weights(axes: Axes, result: xr.Dataset, bayes: str = "bayes") -> None:
    """Each reference's weight, and what the fit leaves unexplained. One step's are side by side."""
    styles = predictor_styles([*predictors_of(result), *result["reference"].values], bayes)
    curves, merged = [], []
    for name in result["reference"].values:
        one = result.sel(reference=name)
        if one["merged_into"] == name:
            curves.append((one, "mixture_weight", styles[name]))
        else:
            merged.append(f"{in_words(name)} = {in_words(one['merged_into'].item())}")
    style = {"color": "0.55", "ls": ":", "marker": "x", "label": "unexplained share"}
    curves.append((result, "mixture_unexplained", style))
    has_steps = result.sizes["step"] > 1
    for place, (part, name, style) in enumerate(curves):
        if has_steps:
            curve(axes, part, name, **style)
        else:
            curve(axes, part.assign_coords(step=[place]), name, ms=5, **style)
    if has_steps:
        step_axis(axes, result)
    else:
        axes.set(xticks=[], xlim=(-0.5, len(curves) - 0.5), xlabel="reference, by colour")
    axes.set(ylabel="weight in the mixture", ylim=(-0.03, 1.03))
    if merged:
        axes.set_xlabel(f"{axes.get_xlabel()}\nmerged: " + ",\n".join(merged))
