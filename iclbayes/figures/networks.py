"""The figures that train: the draft's figures 6 to 8, and the GINC paper's table and ablations."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

import iclbayes
from engine.core.io.results import labelled, renamed_mean
from engine.core.means import notes_on_means
from engine.regression.config.training_presets import DIMS, NOISES, SOLIDS
from hmm_ginc.evaluate import LONG_NAMES as GINC_NAMES
from hmm_ginc.training_presets import GINC_NETWORKS, VOCABULARIES
from iclbayes.figures import Options
from iclbayes.figures.training_sweeps import describe_size, record, sized_like, swept
from iclbayes.plotting.ginc import draw_accuracies
from iclbayes.plotting.style import legend, panels
from iclbayes.plotting.training import draw_panel
from iclbayes.reports.text import estimate

_SERIES = {"noise": NOISES, "components": tuple(SOLIDS), "dim": DIMS}
# The small network learns next to nothing at d = 32, so its series stops at 16.
_SMALL_SERIES = {"noise": (256, 16, 1), "components": (4, 8, 20), "dim": (2, 8, 16)}
# The small stand-ins, as changes to a CPU preset.
_SMALL_DRAFT = {"training.steps": 2500, "training.target": "noiseless"}
_SMALL_GINC = {
    "4-layers": ("ginc-transformer", {"training.steps": 1200, "network.layers": 2}),
    "lstm": ("ginc-lstm", {"training.steps": 1500}),
}
# Xie et al.'s table, by vocabulary and then as in GINC_NETWORKS.
_PUBLISHED = {
    "published_parameters": 1e6 * np.array([[29, 85, 115, 28]] * 3),
    "published_val_loss": np.array(
        [[1.50, 1.33, 1.33, 1.35], [1.59, 1.42, 1.43, 1.44], [1.45, 1.28, 1.28, 1.31]]
    ),
    "published_accuracy": np.array(
        [[60.2, 81.2, 84.7, 95.8], [67.4, 84.6, 88.7, 95.8], [92.8, 98.4, 98.1, 99.2]]
    )
    / 100,
}
_PAPERS_COLUMNS = 0, 2, 5  # Among the table's numbers.
_ABLATIONS = {
    "none": "no ablation",
    "one-concept": "trained on one concept, asked of five",
    "random-tokens": "trained on random tokens",
    "unseen": "asked about unseen concepts",
}
_LONG_NAMES = {
    **GINC_NAMES,
    "panel": "paper preset whose problem the panel shows",
    "untrained_gap": "mean_gap of the network before training",
    "bayes_gap": "the network's gap to Bayes",
    "vocabulary": "tokens",
    "network": "the paper's network; at the small size, ours stands in for it",
    "parameters": "parameters of our network",
    "val_loss": "validation loss of our network",
    "bayes_val_loss": "validation loss of the exact mixture",
    "accuracy": "accuracy of our network with 64 examples of length 10",
    **{name: f"the paper's {name.removeprefix('published_')}" for name in _PUBLISHED},
    "ablation": "ablation",
    "ablation_accuracy": "accuracy under the ablation, at example length 10",
}


def compute_transformer(options: Options) -> xr.Dataset:
    series = _SERIES if options.paper_size else _SMALL_SERIES
    names = [f"{name}-{value}" for name, values in series.items() for value in values]
    config = {} if options.paper_size else sized_like("regression-transformer") | _SMALL_DRAFT
    prompts = options.prompts or 10_000
    config |= {"compare": {"prompts": prompts, "checkpoints": False}}
    runs = swept(options, config | {"sweep": {"preset": [f"paper-{name}" for name in names]}})
    starts = "bayes_gap", "mean_gap", "learning_risk", "retrieval_risk"
    result = runs[[key for key in runs if str(key).startswith(starts)]]
    result = result.sel(predictor=["model", "bayes"]).rename(preset="panel").drop_attrs(deep=False)
    folders = (options.runs / name for name in runs["run_directory"].values)
    result = result.assign(xr.concat([_untrained_gap(each, prompts) for each in folders], "panel"))
    return labelled(result.assign_coords(panel=names), "figure", record(options), _LONG_NAMES)


def _untrained_gap(folder: Path, prompts: int) -> xr.Dataset:
    from lightning_models.training.fit import build_module, torch_settings

    config = iclbayes.load_run(folder).config
    with torch_settings(None):
        untrained = iclbayes.regression_predictor(build_module(config, 1))
        k = range(config.run.data.length)
        result = iclbayes.evaluate(untrained, config.problem, k=k, prompts=min(prompts, 1000))
    return renamed_mean(result.sel(predictor="model", drop=True), "mean_gap", "untrained_gap")


def draw_transformer(result: xr.Dataset) -> Figure:
    figure, grid = panels(
        len(_SERIES), result.sizes["panel"] // len(_SERIES), 2.3, 3, sharex=True, may_stack=False
    )
    for axes, panel in zip(grid.flat, result["panel"].values, strict=True):
        one = result.sel(panel=panel)
        series, _, value = str(panel).partition("-")
        draw_panel(axes, one)
        names = {
            "noise": r"$\delta$ = " if value == "1" else r"$\delta$ = 1/",
            "components": "centres: ",
            "dim": "dimensions: ",
        }
        gap = "gap " + estimate(one.sel(predictor="model"), "mean_gap", ".3f").strip()
        if "untrained_gap" in one:  # The first release's files lack it.
            gap += "\nuntrained " + estimate(one, "untrained_gap", ".2f").strip()
        axes.set_title(f"{names[series]}{value}; {gap}")
    for axes in grid[:-1].flat:
        axes.set_xlabel("")
    for number, axes in enumerate(grid[:, 0], 6):
        axes.set_ylabel(f"figure {number}: risk")
    legend(figure, grid[0, 0])
    notes = ["95% bands", "gaps ± one standard error", *notes_on_means(result, ["mean_gap"])]
    if any("*" in axes.get_title() for axes in grid.flat):
        notes.append("* rare prompts dominate it")
    title = f"Transformers against Bayes: {describe_size(result)}"
    figure.suptitle("; ".join([title, *notes]), wrap=True)
    return figure


def compute_ginc_networks(options: Options) -> xr.Dataset:
    cells = "vocabulary", "network"
    coordinates = {"vocabulary": list(VOCABULARIES), "network": list(GINC_NETWORKS)}
    result = xr.Dataset({name: (cells, table) for name, table in _PUBLISHED.items()}, coordinates)
    means = "val_loss", "bayes_val_loss", "accuracy"
    for name in ("parameters", *means, *(f"{mean}_stderr" for mean in means)):
        result[name] = cells, np.full((len(VOCABULARIES), len(GINC_NETWORKS)), np.nan)
    for name in ("val_loss", "bayes_val_loss"):
        result[f"{name}_unreliable"] = xr.zeros_like(result[name], bool)

    prompts = options.prompts or (2500 if options.paper_size else 500)

    def sweep_of(network: str, axes: dict[str, Any]) -> xr.Dataset:
        config: dict[str, Any] = {"ginc.prompts.example_length": 10, "sweep": axes}
        config |= {"compare": {"prompts": prompts, "checkpoints": False}}
        if not options.paper_size:
            preset, changes = _SMALL_GINC[network]
            config |= sized_like(preset) | changes
        return swept(options, config).squeeze("example_length", drop=True)

    for network in GINC_NETWORKS if options.paper_size else _SMALL_GINC:
        runs = sweep_of(network, {"preset": [f"paper-ginc-{network}-{v}" for v in VOCABULARIES]})
        model = runs.sel(predictor="model", n_examples=64)
        networks = (
            iclbayes.load_run(options.runs / n).network for n in runs["run_directory"].values
        )
        columns = {name: model[name].values for name in ("accuracy", "accuracy_stderr")}
        for end in ("", "_stderr", "_unreliable"):
            losses = runs[f"mean_loss{end}"]
            columns[f"val_loss{end}"] = losses.sel(predictor="model").values
            columns[f"bayes_val_loss{end}"] = losses.sel(predictor="strict").values
        columns["parameters"] = np.array([sum(w.numel() for w in n.parameters()) for n in networks])
        for name, column in columns.items():
            result[name].loc[{"network": network}] = column

    network = "4-layers" if options.paper_size else "lstm"
    ablations = {
        "preset": [f"paper-ginc-{network}-{VOCABULARIES[0]}"] * len(_ABLATIONS),
        "ginc.preset": ["published" if n in ("none", "unseen") else n for n in _ABLATIONS],
        "compare.kind": ["unseen" if name == "unseen" else "seen" for name in _ABLATIONS],
    }
    ablated = sweep_of(network, {"ablation": ablations}).reset_coords(drop=True)
    ablated = ablated.drop_sel(predictor="bigram").assign_coords(ablation=list(_ABLATIONS))
    result = result.assign(renamed_mean(ablated, "accuracy", "ablation_accuracy"))
    return labelled(result, "figure", record(options), _LONG_NAMES)


def draw_ginc_networks(result: xr.Dataset) -> Figure:
    figure, grid = panels(2, 4, 3, 2.7, may_stack=False, height_ratios=[3, 2], sharey="row")
    table, *unused = grid[0]
    for axes in unused:
        axes.remove()
    table.set_subplotspec(table.get_gridspec()[0, :])
    table.axis("off")
    header = [
        "tokens",
        "network",
        "parameters\npaper",
        "\nours",
        "validation loss\npaper",
        "\nours",
        "\nBayes",
    ]
    header += ["accuracy\npaper", "\nours"]
    rows = []
    cells = result.drop_dims(["ablation", "predictor", "n_examples"])
    for row in cells.to_dataframe(["vocabulary", "network"]).reset_index().itertuples():
        texts = [
            f"{row.published_parameters / 1e6:.0f}M",
            f"{row.parameters / 1e6:.3g}M",
            f"{row.published_val_loss:.2f}",
            *(estimate(row._asdict(), name, ".3f") for name in ("val_loss", "bayes_val_loss")),
            f"{row.published_accuracy:.1%}",
            f"{row.accuracy:.1%} ± {row.accuracy_stderr:.1%}",
        ]
        if np.isnan(row.val_loss):
            texts = [text if at in _PAPERS_COLUMNS else "not run" for at, text in enumerate(texts)]
        rows.append([row.vocabulary, row.network, *texts])
    drawn = table.table(rows, colLabels=header, loc="center", cellLoc="center", edges="horizontal")
    drawn.auto_set_font_size(False)
    for (line, _), entry in drawn.get_celld().items():
        entry.set(height=0.125 if line == 0 else 0.07, linewidth=0.3, fontsize=8)
    for axes, (name, title) in zip(grid[1], _ABLATIONS.items(), strict=True):
        draw_accuracies(axes, result.sel(ablation=name), "ablation_accuracy")
        axes.set_title(title)
    grid[1, 0].set_ylabel("accuracy at length 10")
    legend(figure, grid[1, 0])
    figure.suptitle(
        f"GINC with 64 examples of length 10, and the ablations: {describe_size(result)}"
    )
    return figure
