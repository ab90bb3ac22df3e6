"""One layer of linear attention learns the best single step of gradient descent."""

import xarray as xr
from matplotlib.figure import Figure

from engine.core.io.results import labelled
from iclbayes.figures import Options
from iclbayes.figures.training_sweeps import record, swept
from iclbayes.plotting.predictors import predictor_styles
from iclbayes.plotting.scales import count_axis
from iclbayes.plotting.style import curve, legend, panels, with_uncertainty

_DIM = 5
_SIGMA_Y = 0.5
_CONFIG = {
    "prior": {"preset": "gaussian", "dim": _DIM, "sigma_y": _SIGMA_Y},
    "network": {
        "architecture": "linear-attention",
        "tokens": "paired",
        "layers": 1,
        "heads": 1,
        "width": 32,
        "positions": "none",
    },
    "data": {"length": 11, "batch_size": 512},
    "training.steps": 2000,
    "training.weight_decay": 0,
    "predictors": ["one_step"],
    "sweep": {"seed": [0]},
}


def compute_linear_attention(options: Options) -> xr.Dataset:
    comparison = {"prompts": options.prompts or 200_000, "checkpoints": False}
    run = swept(options, _CONFIG | {"compare": comparison}).squeeze("seed", drop=True)
    result = xr.merge([with_uncertainty(run, n) for n in ("learning_risk", "mean_learning_risk")])
    names = {str(name): each.attrs["long_name"] for name, each in result.variables.items()}

    spread = _DIM + 1 + _SIGMA_Y**2
    exact = result["one_step_risk"] = _DIM * spread / (result["k"] + spread)
    model = result.sel(predictor="model", drop=True)
    for name, divisor in (("", exact), ("mean_", exact.mean())):
        result[f"{name}ratio"] = model[f"{name}learning_risk"] / divisor
        result[f"{name}ratio_stderr"] = model[f"{name}learning_risk_stderr"] / divisor
        result[f"{name}ratio_unreliable"] = model[f"{name}learning_risk_unreliable"]
    names |= {
        "one_step_risk": "the exact learning risk of one_step",
        "ratio": "the network's learning risk over that of one_step",
        "mean_ratio": "the network's mean learning risk over that of one_step",
    }
    return labelled(result.drop_attrs(), "figure", record(options), names)


def draw_linear_attention(result: xr.Dataset) -> Figure:
    figure, ((risks, ratios),) = panels(1, 2)
    styles = predictor_styles(result["predictor"].values)
    for name, style in styles.items():
        curve(risks, result.sel(predictor=name), "learning_risk", **style)
    curve(ratios, result, "ratio", color=styles["model"]["color"])
    ratios.axhline(1, color=styles["one_step"]["color"])
    for axes in (risks, ratios):
        count_axis(axes, result["k"])
    risks.set(ylabel="task-learning risk", ylim=(0, None))
    ratio, error = (result[name].item() for name in ("mean_ratio", "mean_ratio_stderr"))
    title = f"in mean risk: {ratio:.3f} ± {error:.3f}"
    ratios.set(ylabel="the model's risk over one step's", title=title)
    legend(figure, risks)
    setting = rf"$d$ = {_DIM}, $\sigma_y$ = {_SIGMA_Y}"
    figure.suptitle(f"One layer of linear attention on paired tokens; {setting}; 95% bands")
    return figure
