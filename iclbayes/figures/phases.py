"""Retrieval against inference, by the size of a pool of Markov chains and the training step."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from engine.core.io.results import labelled
from engine.scoring.mixture_fit import MIXTURE_NAMES
from iclbayes.figures import Options
from iclbayes.figures.training_sweeps import describe_size, record, swept
from iclbayes.plotting.style import interval, panels

_SMALL_POOLS = [4, 16, 32, 64, 256, 2048]
_PAPERS_POOLS = [2**power for power in range(2, 12)]
_POOR_FIT = 0.5
_WIDE = 0.2
_RETRIEVAL = ["bayes", "unigram_retrieval"]
_PANELS = {
    "retrieval_weight": "retrieval: Bayes and unigram",
    "bayes": "Bayes alone",
    "inference": "inference from counts",
    "mixture_unexplained": "unexplained share",
}
_LONG_NAMES = {
    "pool": "whether the prompts come from the pool's chains, or from new ones",
    **MIXTURE_NAMES,
    "chains": "chains in the pool",
    "retrieval_weight": "mixture weight of bayes and unigram_retrieval together",
}


def compute_phase_diagram(options: Options) -> xr.Dataset:
    runs = swept(
        options,
        {
            "preset": "paper-markov" if options.paper_size else "markov-transformer",
            # At a constant rate, a snapshot is what a shorter run would have ended with.
            "training.schedule": "constant",
            **({} if options.paper_size else {"training.snapshots": 6}),
            "compare.prompts": options.prompts or 500,
            "sweep": {"markov.chains": _PAPERS_POOLS if options.paper_size else _SMALL_POOLS},
        },
    )
    result = runs[[name for name in runs if name in MIXTURE_NAMES or "mixture_" in str(name)]]
    weights = result["mixture_weight"].sel(reference=_RETRIEVAL)
    result["retrieval_weight"] = weights.sum("reference")
    return labelled(result.drop_attrs(), "figure", record(options), _LONG_NAMES)


def draw_phase_diagram(result: xr.Dataset) -> Figure:
    figure, grid = panels(
        result.sizes["pool"], len(_PANELS), 2.6, 2.8, sharex=True, sharey=True, may_stack=False
    )
    for row, pool in zip(grid, result["pool"].values, strict=True):
        part = result.sel(pool=pool).transpose("step", "chains", ...)
        is_poor = np.ma.masked_equal((part["mixture_unexplained"] > _POOR_FIT).values, False)
        for axes, (name, title) in zip(row, _PANELS.items(), strict=True):
            values = part[name] if name in part else part["mixture_weight"].sel(reference=name)
            image = axes.imshow(values, origin="lower", aspect="auto", vmin=0, vmax=1)
            corners = (np.arange(size + 1) - 0.5 for size in values.shape[::-1])
            axes.pcolor(*corners, is_poor, hatch="///", facecolor="none", edgecolor="0.7", lw=0)
            rows, columns = np.nonzero(_interval_width(part, name).values > _WIDE)
            axes.scatter(columns, rows, 14, "white", edgecolors="black", lw=0.5, marker="X")
            axes.set_title(title)
            axes.grid(False)
        row[0].set_yticks(range(part.sizes["step"]), [f"{s:,}" for s in part["step"].values])
        row[0].set_ylabel(f"{pool} chains\ntraining step")
    for axes in grid[-1]:
        axes.set_xticks(range(result.sizes["chains"]), result["chains"].values, rotation=45)
        axes.set_xlabel("chains in the pool")
    figure.colorbar(image, ax=grid, label="weight in the mixture, or share", shrink=0.8)
    figure.suptitle(
        f"Which algorithm the network runs: {describe_size(result)}. "
        f"Hatched: over {_POOR_FIT:.0%} is unexplained; "
        f"crosses: the 95% interval may be wider than {_WIDE:g}"
    )
    return figure


def _interval_width(part: xr.Dataset, name: str) -> xr.DataArray:
    """For a sum of weights, the sum of their widths, which errs on the wide side."""
    is_share = name == "mixture_unexplained"
    if not (ends := interval(part, name if is_share else "mixture_weight")):
        return xr.zeros_like(part["mixture_unexplained"])
    widths = ends[1] - ends[0]
    if is_share:
        return widths
    references = _RETRIEVAL if name == "retrieval_weight" else [name]
    return widths.sel(reference=references).sum("reference")
