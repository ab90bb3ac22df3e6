"""The stages on the way to an induction head, and the geometry of Mess3's beliefs."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import iclbayes
from engine.core.io.results import labelled
from iclbayes.figures import Options
from iclbayes.figures.training_sweeps import record, swept
from iclbayes.plotting.mixture import draw_weights, step_axis
from iclbayes.plotting.predictors import predictor_styles
from iclbayes.plotting.scales import log_y
from iclbayes.plotting.style import curve, legend, level, panels

_INDUCTION = {
    "preset": "ngram-transformer",
    "network": {"architecture": "attention-only", "layers": 2, "width": 32, "heads": 1},
    "data.batch_size": 32,
    "training.steps": 4096,
    "training.snapshots": 12,
    "sweep": {"seed": [0]},
}
_MESS3 = {"preset": "hmm-transformer", "training.target": "noiseless", "sweep": {"seed": [0]}}
_STAGE_NAMES = "mixture_", "merged_into", "checkpoint_mean_gap", "mean_gap"
_CORNERS = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
_MOST_POINTS = 20_000


def compute_induction_stages(options: Options) -> xr.Dataset:
    config = _INDUCTION | {"compare": {"prompts": options.prompts or 2000}}
    run = swept(options, config).squeeze("seed", drop=True)
    names = [name for name in run if str(name).startswith(_STAGE_NAMES)]
    return labelled(run[names].drop_attrs(deep=False), "figure", record(options), {})


def draw_induction_stages(result: xr.Dataset) -> Figure:
    figure, ((weights, gaps),) = panels(1, 2)
    draw_weights(weights, result)
    styles = predictor_styles(result["predictor"].values)
    curve(gaps, result, "checkpoint_mean_gap", **styles["model"])
    for name in ("uniform", "unigram"):
        level(gaps, result.sel(predictor=name), "mean_gap", lw=0.8, **styles[name])
    step_axis(gaps, result)
    log_y(gaps)
    gaps.set_ylabel("KL from Bayes, in nats")
    legend(figure, weights, gaps)
    figure.suptitle("Two layers of attention alone, on fresh Markov chains of 2 symbols; 95% bands")
    return figure


def compute_belief_geometry(options: Options) -> xr.Dataset:
    from lightning_models.analysis.probing.layers import Layers, rows_of
    from lightning_models.analysis.probing.sequences import ProbeSequences
    from lightning_models.devices.torch_settings import torch_settings
    from lightning_models.runs.directory import initial_network

    grid = swept(options, _MESS3 | {"compare": {"prompts": 2, "checkpoints": False}})
    run = iclbayes.load_run(options.runs / grid["run_directory"].item())
    count, length = max(options.prompts or 5000, 40), run.config.run.data.length - 1
    sequences = ProbeSequences(run.config.problem, count, length, 0)
    rows = np.asarray(sequences.held_out[: _MOST_POINTS // length])
    layer, read, scores = f"blocks.{run.config.run.network.layers - 1}", [], []
    with torch_settings(options.threads):
        for network in (run.network, initial_network(run.config)):
            layers = Layers(network, [layer], sequences.batch)
            found = sequences.score(layers.states, lambda amount: None)
            states = layers.states(rows_of(sequences.batch, rows))[layer]
            read.append(found.read_outs[layer]["state"](states).reshape(-1, 3))
            scores.append(found.overall[:, 0, 0])
    ends = zip(("r2", "r2_low", "r2_high"), np.transpose(scores), strict=True)
    result = xr.Dataset(
        {
            "belief": (("point", "state"), sequences.beliefs["state"][rows].reshape(-1, 3)),
            "read_out": (("network", "point", "state"), np.array(read)),
            **{name: ("network", values) for name, values in ends},
        },
        {"network": ["trained", "untrained"], "state": np.arange(3)},
    )
    names = {
        "belief": "exact posterior of the state, at a position of a held-out sequence",
        "read_out": "that belief, as an affine probe reads it from the last block",
        "r2": "held-out R² of the probe",
        "r2_low": "lower end of the 95% interval of r2",
        "r2_high": "upper end of the 95% interval of r2",
        "network": "the trained network, or the same with its initial weights",
        "state": "hidden state",
    }
    return labelled(result, "figure", record(options), names)


def draw_belief_geometry(result: xr.Dataset) -> Figure:
    figure, (every,) = panels(1, 3, 2.9, 2.9)
    shown = {"exact beliefs\n": result["belief"]}
    for name in result["network"].values:
        one = result.sel(network=name)
        r2, low, high = (one[f"r2{end}"].item() for end in ("", "_low", "_high"))
        title = f"read from the {name} network\nR² = {r2:.4f} ({low:.4f} to {high:.4f})"
        shown[title] = one["read_out"]
    colours = result["belief"].values.clip(0, 1)
    for axes, (title, beliefs) in zip(every, shown.items(), strict=True):
        axes.fill(*_CORNERS.T, fill=False, color="0.7", lw=0.6)
        axes.scatter(*(beliefs.values @ _CORNERS).T, c=colours, s=0.6, lw=0, rasterized=True)
        axes.set(title=title, aspect="equal", xlim=(-0.08, 1.08), ylim=(-0.08, 0.95))
        axes.set_axis_off()
    figure.suptitle("Mess3: the posterior over its three states, coloured by the exact belief")
    return figure
