"""The figures of the draft's claims: early ascent, bounds, zero-shot, the demo, task diversity."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from engine.core.io.results import labelled
from engine.core.seeds import generator
from engine.regression.model import Prior, Task
from engine.regression.predictors.references import ridge
from engine.regression.risk.run import LONG_NAMES, risk
from engine.regression.scalar_demo import scalar_demo
from iclbayes.evaluation import evaluate
from iclbayes.figures import Options
from iclbayes.plotting import scalar_demo as demo_plot
from iclbayes.plotting.bounds import draw_bounds as draw_bound_lines
from iclbayes.plotting.risk import draw_components
from iclbayes.plotting.scales import count_axis, log_y
from iclbayes.plotting.style import COLOURS, MODES, curve, legend, level, panels, short_number
from iclbayes.plotting.titles import describe, describe_sampling
from iclbayes.sweeps import sweep

_DIVERSITY_DRAWS = 8
_DIVERSITY_NAMES = {
    **LONG_NAMES,
    "components": "tasks in the discrete prior",
    "ridge_gap": "mean squared difference between the discrete prior's prediction and ridge's",
    "ridge_risk": "task-learning risk of ridge",
}


def _title(result: xr.Dataset, text: str) -> str:
    return f"{text}; {describe_sampling(result)}"


def compute_early_ascent(options: Options) -> xr.Dataset:
    config = {"prior": {"preset": "early-ascent"}, "sweep": {"prior.dim": [1, 2, 3, 5, 8]}}
    return sweep(config, diagnostics=True, threads=options.threads, **options.sampling(0.003))


def draw_early_ascent(result: xr.Dataset) -> Figure:
    figure, grid = panels(2, result.sizes["dim"], 2.1, 2.3, sharex=True, may_stack=False)
    for (risks, weights), dim in zip(grid.T, result["dim"].values, strict=True):
        one = result.sel(dim=dim).dropna("component", subset=["posterior_weight"])
        curve(risks, one, "learning_risk", color=MODES["learning"])
        risks.set(title=f"$d$ = {dim}", ylim=(0, None))
        draw_components(weights, one, "posterior_weight")
        weights.set_ylabel("")
    grid[0, 0].set_ylabel("task-learning risk")
    grid[1, 0].set_ylabel("posterior weight")
    legend(figure, grid[1, -1])
    figure.suptitle(
        _title(result, "Early ascent: the inputs point to centre 0, the labels to centre 1")
    )
    return figure


def _spaced(last: int, count: int) -> np.ndarray:
    return np.unique(np.r_[0, np.geomspace(1, last, count).round()])


def compute_bounds(options: Options) -> xr.Dataset:
    config = {"k": _spaced(10**8, 97), "sweep": {"prior.delta": [1e-6, 1 / 256, 1 / 16, 1]}}
    return sweep(config, bounds=True, threads=options.threads, **options.sampling(0.005))


def draw_bounds(result: xr.Dataset) -> Figure:
    figure, grid = panels(2, result.sizes["delta"], 2.6, 2.8, sharex=True, may_stack=False)
    for (row, column), axes in np.ndenumerate(grid):
        one, mode = result.isel(delta=column), list(MODES)[row]
        curve(axes, one, f"{mode}_risk", color=MODES[mode], label=f"task {mode}")
        draw_bound_lines(axes, one, (mode,))
        log_y(axes, decades=20 if mode == "learning" else 11)
        if mode == "learning":
            curve(
                axes, one, "learning_asymptote", color="black", lw=0.6, label="exact, as $k$ grows"
            )
            axes.set(title=rf"$\delta$ = {short_number(one['delta'].item())}", ylim=(None, 1e3))
        else:
            axes.axhline(
                one["retrieval_limit"].item(), color="black", lw=0.6, label="exact, as $k$ grows"
            )
            count_axis(axes, result["k"])
        if not column:
            axes.set_ylabel(f"task-{mode} risk")
    legend(figure, *grid[:, 0])
    figure.suptitle(_title(result, "The tetrahedron's risks under their bounds"))
    return figure


def compute_zero_shot(options: Options) -> xr.Dataset:
    k = np.r_[_spaced(10**5, 81), 33, 255]
    both = {"diagnostics": True, "bounds": True}
    return risk(
        {"k": k, **both}, preset="zero-shot", threads=options.threads, **options.sampling(0.003)
    )


def draw_zero_shot(result: xr.Dataset) -> Figure:
    figure, ((risks, weights),) = panels(1, 2, 3)
    curve(risks, result, "retrieval_risk", color=MODES["retrieval"], label="task retrieval")
    draw_bound_lines(risks, result, ("retrieval",))
    count_axis(risks, result["k"])
    log_y(risks)
    risks.set_ylabel("risk")
    draw_components(weights, result, "posterior_weight")
    weights.legend()
    legend(figure, risks)
    figure.suptitle(f"{describe(result)}; every label is 0")
    return figure


def compute_scalar_demo(options: Options) -> xr.Dataset:
    return scalar_demo()


draw_scalar_demo = demo_plot.draw


def compute_task_diversity(options: Options) -> xr.Dataset:
    """Errors are over independent draws of the discrete prior, each with prompts of its own."""
    counts, prompts = 4 ** np.arange(8), options.prompts or 2000
    origin, rows = np.zeros((1, 3)), []
    task = Task(prior=Prior(origin, origin, sigma_mu=0, sigma_w=1))
    for draw in range(_DIVERSITY_DRAWS):
        w = generator((0, draw, 0)).standard_normal((counts[-1], 3))
        for count in counts:
            prior = Prior(np.zeros((count, 3)), w[:count], sigma_mu=0, sigma_w=0)
            config = {"prior": prior, "task": task, "k": [2, 4, 8, 16], "prompts": prompts}
            one = evaluate(
                {"ridge": ridge(penalty=1)},
                config,
                seed=draw,
                threads=options.threads,
                progress=False,
            )
            rows.append([one.gap[0], one.learning_risk[1], one.learning_risk[0]])
    table = np.reshape(rows, (_DIVERSITY_DRAWS, len(counts), 3, -1))
    result = xr.Dataset(coords={"components": counts, "k": one.k})
    for index, name in enumerate(("ridge_gap", "learning_risk", "ridge_risk")):
        result[name] = ("components", "k"), table[:, :, index].mean(axis=0)
        stderr = table[:, :, index].std(axis=0, ddof=1) / _DIVERSITY_DRAWS**0.5
        result[f"{name}_stderr"] = ("components", "k"), stderr
    return labelled(
        result, "figure", {"prompts": prompts, "draws": _DIVERSITY_DRAWS}, _DIVERSITY_NAMES
    )


def draw_task_diversity(result: xr.Dataset) -> Figure:
    figure, ((gaps, risks),) = panels(1, 2, 3)
    for k, colour in zip(result["k"].values, COLOURS, strict=False):
        curve(gaps, result.sel(k=k), "ridge_gap", color=colour, label=f"$k$ = {k}")
        curve(risks, result.sel(k=k), "learning_risk", color=colour)
        ridged = result.sel(k=k).isel(components=-1)
        level(risks, ridged, "ridge_risk", ls="--", color=colour, lw=0.8)
    for axes, label in (
        (gaps, "mean squared gap to ridge"),
        (risks, "learning risk (dashed: ridge)"),
    ):
        count_axis(axes, result["components"], "tasks in the discrete prior")
        log_y(axes)
        axes.set_ylabel(label)
    legend(figure, gaps)
    figure.suptitle(
        rf"Task diversity: $d$ = 3, $w \sim N(0, I)$; 95% bands over {_DIVERSITY_DRAWS} priors"
    )
    return figure
