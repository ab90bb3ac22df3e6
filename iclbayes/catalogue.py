"""Every preset, as a list and as commented configs to start from."""

from fractions import Fraction

from engine.config import DEFAULTS, k_setting, load_config
from engine.io.schema import checked, choice
from engine.presets import PRESETS

_SIZE_COMMENTS = {
    "dim": "dimension of x",
    "components": "number of centres",
    "seed": "draws the centres",
}


def presets() -> dict[str, dict[str, str]]:
    """Each preset's one-line summary, by the command that takes it and then by name."""
    return {"risk": {name: preset.summary for name, preset in PRESETS.items()}}


def preset_config(name: str) -> str:
    """A commented YAML config that runs as the preset does."""
    known = [name for group in presets().values() for name in group]
    return _risk_config(checked("presets", choice("preset", known), name))


def _risk_config(name: str) -> str:
    preset, config = PRESETS[name], load_config(preset=name)
    prior, task = config.prior, config.task
    spread = [(f"  delta: {Fraction(prior.delta_w)}", "or delta_mu and delta_w; 0 is allowed")]
    if "prior.sigma_w" in preset.settings:
        spread = [
            (f"  sigma_mu: {prior.sigma_mu:g}", "spread of mu about its centre; or delta_mu"),
            (f"  sigma_w: {prior.sigma_w:g}", "spread of w about its centre; or delta_w"),
        ]
    lines = [
        (f"# {name}: {preset.summary}.", ""),
        ("# Every sigma is a standard deviation, and every delta a ratio of variances.", ""),
        ("prior:", ""),
        (f"  preset: {name}", "or mu: [[...], ...], w: [[...], ...] and weights: [...]"),
        *((f"  {key}: {size}", _SIZE_COMMENTS[key]) for key, size in preset.sizes.items()),
        *spread,
        (f"  sigma_x: {prior.sigma_x:g}", "spread of the inputs in pretraining"),
        (f"  sigma_y: {prior.sigma_y:g}", "label noise in pretraining"),
        ("task:", "where the prompts come from"),
        (f"  # mu: {task.mu.round(3).tolist()}", "the preset's, rounded"),
        (f"  # w: {task.w.round(3).tolist()}", ""),
        (f"  # target: {task.target}", "the component to retrieve, counted from 0"),
        (f"  tau_x: {task.tau_x:g}", "spread of the inputs"),
        ("  label_noise: 0", "standard deviation added to the examples' labels"),
        ("  labels: clean", "or zero, or random"),
        ("  label_bias: 0", "added to the examples' labels"),
        ("  query_shift: 0", "moves the query's mean: a number or a vector"),
        ("  # prior: own", "draw each prompt's task from the prior; remove tau_x and label_noise"),
        (f"k: {k_setting(config.k)}", "an inclusive range, or a list such as [0, 1, 16, 1e9]"),
        (f"prompts: {DEFAULTS['prompts']:_}", ""),
        ("seed: 0", ""),
        ("diagnostics: false", "posterior weights, Psi and the centres' distances"),
        ("bounds: false", "upper bounds and the large-k limits"),
    ]
    return "".join(f"{line:<26}  # {note}\n" if note else f"{line}\n" for line, note in lines)
