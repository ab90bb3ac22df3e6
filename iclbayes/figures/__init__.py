"""The papers' figures. Each has a function that computes its data, and one that draws it."""

import importlib
from typing import Any, NamedTuple

# By name: the module, which has `compute_NAME` and `draw_NAME`.
FIGURES = {
    "prior": "posterior",
    "reweighting": "posterior",
    "shifting": "posterior",
    "risks": "posterior",
    "early-ascent": "theory",
    "bounds": "theory",
    "zero-shot": "theory",
    "scalar-demo": "theory",
    "task-diversity": "theory",
    "ginc": "ginc",
    "garg": "benchmarks",
    "raventos": "benchmarks",
    "transformer": "networks",
    "ginc-networks": "networks",
    "phase-diagram": "phases",
    "probes": "probes",
    "linear-attention": "linear_attention",
    "induction-stages": "sequences",
    "belief-geometry": "sequences",
    "coherence": "coherence",
}
WITH_A_PAPER_SIZE = "transformer", "ginc-networks", "phase-diagram", "probes"
THAT_TRAIN = (
    *WITH_A_PAPER_SIZE,
    "linear-attention",
    "induction-stages",
    "belief-geometry",
    "coherence",
)


class Options(NamedTuple):
    """What a figure may be asked to change. None keeps the figure's own value."""

    prompts: int | None
    steps: int | None
    paper_size: bool
    threads: int | None
    runs: Any  # The folder for training runs.

    def sampling(self, precision: float) -> dict[str, Any]:
        """Arguments of `risk`: the figure's own precision, unless the user set the prompts."""
        return {"prompts": self.prompts} if self.prompts else {"precision": precision}


def function_of(name: str, verb: str) -> Any:
    module = importlib.import_module(f"{__name__}.{FIGURES[name]}")
    return getattr(module, f"{verb}_{name.replace('-', '_')}")
