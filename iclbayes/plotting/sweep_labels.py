"""The swept dimensions in a plot: their names in words, their values, and which are shown."""

from collections.abc import Hashable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import xarray as xr

from iclbayes.plotting.predictors import in_words
from iclbayes.plotting.style import as_text, short_number

MAX_FACETS = 6
PREDICTOR_DIMS = "predictor", "other", "reference"
WORDS = "words"  # An attribute of a coordinate or a variable, which replaces its usual label.
# By a swept key in full, or else by a coordinate's name.
_KEYS = {
    "prior.components": "components of the prior",
    "prior.preset": "prior",
    "prior.seed": "seed of the prior",
    "prior.sparsity": "nonzero weights",
    "prior.dim": "dimension $d$",
    "prior.delta": r"task spread $\delta$",
    "prior.delta_mu": r"input spread $\delta_\mu$",
    "prior.delta_w": r"weight spread $\delta_w$",
    "prior.sigma_mu": r"input spread $\sigma_\mu$",
    "prior.sigma_w": r"weight spread $\sigma_w$",
    "prior.sigma_x": r"input noise $\sigma_x$",
    "prior.sigma_y": r"label noise $\sigma_y$",
    "task.prior": "test tasks",
    "task.prior.preset": "test tasks",
    "task.scale": "scale of the shift",
    "task.tau_x": r"test inputs' noise $\tau_x$",
    "markov.chains": "chains in the pool",
    "markov.alpha": r"concentration $\alpha$",
    "markov.seed": "seed of the pool",
    "urns.urns": "urns in the pool",
    "urns.alpha": r"concentration $\alpha$",
    "urns.seed": "seed of the pool",
    "network.width": "network width",
    "network.heads": "attention heads",
    "network.feed_forward": "feed-forward width",
    "training.steps": "training steps",
    "data.length": "training length",
    "length": "prompt length",
    "k": "$k$",
    "step": "training step",
    "n_examples": "examples $n$",
}
_VARIABLES = {
    "learning_risk": "task-learning risk",
    "retrieval_risk": "task-retrieval risk",
    "learning_excess": "task-learning risk over Bayes's",
    "retrieval_excess": "task-retrieval risk over Bayes's",
    "excess_loss": "loss over Bayes's",
    "kl": "KL(truth, prediction)",
    "reverse_kl": "KL(prediction, truth)",
    "excess_kl": "KL over Bayes's",
    "val_loss": "validation loss",
    "mixture_weight": "weight in the mixture",
    "mixture_unexplained": "share that the mixture leaves",
    "true_member_posterior": "posterior of the true member",
    "best_k": "best $k$ for retrieval",
    "peak_k": "$k$ of the learning risk's peak",
}
_VALUES = {
    "architecture": {"transformer": "Transformer", "lstm": "LSTM"},
    "pool": {"seen": "the pool's members", "new": "new members"},
}
# The values of these say what they are, so a panel's title needs no "preset = ".
_SELF_EXPLAINING = (*PREDICTOR_DIMS, "architecture", "preset", "test", "pool", "network", "run")


def keys_of(result: xr.Dataset, dim: Hashable) -> list[Hashable]:
    """The coordinates that describe a dimension: a group's keys, or else its own."""
    along = [name for name, values in result.coords.items() if values.dims == (dim,)]
    return [name for name in along if name != dim] or [dim]


def full_key(result: xr.Dataset, name: Hashable) -> str:
    """The config's key behind a swept coordinate, such as `prior.dim`."""
    return str(result[name].attrs.get("long_name", name))


def is_category(result: xr.Dataset, dim: Hashable) -> bool:
    """Whether nothing lies between its values, so that no line may join them."""
    return any(
        result[key].dtype.kind not in "fiu" or full_key(result, key).split(".")[-1] == "seed"
        for key in keys_of(result, dim)
    )


def dimension_name(result: xr.Dataset, dim: Hashable) -> str:
    return ", ".join(_key_in_words(result, key) for key in keys_of(result, dim))


def _key_in_words(result: xr.Dataset, key: Hashable) -> str:
    known = result[key].attrs.get(WORDS) or _KEYS.get(full_key(result, key)) or _KEYS.get(str(key))
    return known or as_text(str(key).replace("_", " "))


def with_pool_size(result: xr.Dataset, problem: str) -> xr.Dataset:
    """The components of a prior are tasks, if the problem's description calls it a pool."""
    if "pool" not in problem:
        return result
    sizes = [key for key in result.coords if full_key(result, key) == "prior.components"]
    words = {WORDS: "tasks in the pool"}
    return result.assign_coords({key: result[key].assign_attrs(words).variable for key in sizes})


def architecture_in_words(name: str) -> str:
    return _texts("architecture", [name])[0]


def variable_in_words(result: xr.Dataset, name: str) -> str:
    plain = name.removeprefix("checkpoint_").removeprefix("mean_")
    return result[name].attrs.get(WORDS) or _VARIABLES.get(plain, plain.replace("_", " "))


def value_texts(result: xr.Dataset, dim: Hashable) -> list[str]:
    columns = [_texts(key, result[key].values.ravel().tolist()) for key in keys_of(result, dim)]
    return [", ".join(row) for row in zip(*columns, strict=True)]


def _texts(key: Hashable, values: list[Any]) -> list[str]:
    if key == "run" and len(names := [PurePath(str(v)).name for v in values]) == len({*names}):
        values = names  # Their folders' own names tell them apart.
    if key in PREDICTOR_DIMS:
        return [in_words(value) for value in values]
    if all(isinstance(value, float) for value in values):
        short = [short_number(value) for value in values]
        return short if len(set(short)) == len(set(values)) else [f"{v:.10g}" for v in values]
    return [_VALUES.get(str(key), {}).get(value) or as_text(value) for value in values]


def is_self_explaining(result: xr.Dataset, dim: Hashable) -> bool:
    keys = keys_of(result, dim)
    return all(key in _SELF_EXPLAINING or result[key].attrs.get(WORDS) == "test" for key in keys)


def captions(result: xr.Dataset, dim: Hashable) -> list[str]:
    """For each value, words that stand alone in a title or a legend."""
    texts = value_texts(result, dim)
    if is_self_explaining(result, dim):
        return texts
    is_text = any(result[key].dtype.kind in "UO" for key in keys_of(result, dim))
    return [f"{dimension_name(result, dim)}{': ' if is_text else ' = '}{text}" for text in texts]


def evenly_spaced(size: int, most: int) -> list[int]:
    return list(range(0, size, -(-size // most)))


def note_on_thinning(result: xr.Dataset, dim: Hashable | None, shown: list[int]) -> str:
    if dim is None or len(shown) == result.sizes[dim]:
        return ""
    return f"{len(shown)} of {result.sizes[dim]} values of {dimension_name(result, dim)}"


def fix_others(result: xr.Dataset, name: str, kept: Sequence[Hashable]) -> tuple[xr.Dataset, str]:
    """Fix each dimension that the plot cannot show at one value, and describe those values."""
    others = {dim: -1 if dim == "k" else 0 for dim in result[name].dims if dim not in kept}
    result = result.isel(others)
    fixed = [key for key, values in result[name].coords.items() if not values.dims]
    return result, ", ".join(captions(result, key)[0] for key in fixed)


def spans_decades(values: xr.DataArray, ratio: float = 30) -> bool:
    positive = np.asarray(values.values[values.values > 0])
    is_wide = positive.size and positive.max() > ratio * positive.min()
    return bool(is_wide and not (values < 0).any())
