"""Is it Bayesian at all? A Transformer trained on coin flips, and a language model."""

import json
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

import iclbayes
from engine.coherence.experiment import LONG_NAMES
from engine.core.io.results import labelled
from iclbayes.figures import Options
from iclbayes.figures.training_sweeps import record, swept
from iclbayes.installation import require_extra
from iclbayes.plotting.coherence import draw_predictors
from iclbayes.plotting.predictors import predictor_styles
from iclbayes.plotting.style import COLOURS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# These were fixed before any was tried.
WORDINGS: dict[str, dict[str, Any]] = {
    "list": {"words": "heads,tails", "prefix": "Coin flips: ", "separator": ", "},
    "letters": {"words": "H,T", "prefix": "Tosses of a biased coin: ", "separator": " "},
    "chat": {
        "words": "heads,tails",
        "prefix": "Flip a coin of unknown bias many times, and list the outcomes.",
        "separator": " ",
        "chat": True,
    },
}
SIZES: dict[str, Any] = {"length": 12, "rollouts": 100, "rollout_length": 64, "rollout_prompts": 3}
_TRAINING = {
    "preset": "ngram-transformer",
    "ngram": {"order": 0},
    "data.length": 76,
    "training": {"target": "noiseless"},
    "training.steps": 2000,
    "compare": {"prompts": 2, "checkpoints": False},
    "sweep": {"seed": [0]},
}


def compute_coherence(options: Options) -> xr.Dataset:
    require_extra("coherence", "lightning_models.analysis.language.words")  # Before any training.
    sizes: dict[str, Any] = SIZES | {"prompts": options.prompts or 64, "threads": options.threads}
    run = options.runs / swept(options, _TRAINING)["run_directory"].item()
    found = {"transformer": iclbayes.coherence(run, **sizes)}
    for name, wording in WORDINGS.items():
        output = options.runs / f"coherence-{name}.nc"
        found[name] = iclbayes.coherence(MODEL, "coin", output, **wording, **sizes)
    rows = [each.sel(predictor=["model"]).assign_coords(predictor=[n]) for n, each in found.items()]
    bayes = found["list"].sel(predictor=["bayes"])
    # Like Bayes, the Transformer has nothing `elsewhere`.
    rows = [bayes.assign_coords(predictor=["transformer"]).assign(rows[0]), *rows[1:], bayes]
    result = xr.concat(rows, "predictor", data_vars="minimal", coords="minimal", compat="override")
    result = result.drop_attrs(deep=False)
    wordings = {name: json.loads(found[name].attrs["wording"])["model"] for name in WORDINGS}
    result.attrs["wording"] = json.dumps(wordings)
    return labelled(result, "figure", record(options), LONG_NAMES)


def draw_coherence(result: xr.Dataset) -> Figure:
    styles = {"transformer": {"label": "a Transformer trained on coins", "color": COLOURS[0]}}
    for name, colour in zip(WORDINGS, COLOURS[1:], strict=False):
        styles[name] = {"label": f"SmolLM2, worded as {name}", "color": colour}
    figure = draw_predictors(result, styles | predictor_styles(["bayes"]))
    figure.suptitle(f"Coherence after {SIZES['length']} flips of a coin; 95% intervals")
    return figure
