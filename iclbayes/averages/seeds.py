"""A result's swept dimensions: which are seeds, and which runs along them share their prompts."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.documents import leaves
from engine.core.gather import grid_dimensions
from engine.core.io.results import ResultLike, load_result
from iclbayes.result_kinds import kind_of

# These repeat one experiment. Others, such as `prior.seed`, draw a different problem.
_REPEATING_SEEDS = {"seed", "compare.seed", "ginc.seed"}
_ON_VALIDATION_DOCUMENTS = "val_loss", "bayes_gap", "checkpoint_", "mixture_"


def swept_dimensions(result: xr.Dataset) -> list[str]:
    if "point_attributes" in result:
        return grid_dimensions(result)
    kind = kind_of(result)
    return [str(dim) for dim in result.dims if kind.is_swept and dim not in kind.dims]


def swept_keys(result: xr.Dataset, dim: str) -> dict[str, str]:
    """The coordinates along a swept dimension, with their whole keys. A group's index has none."""
    along = {str(name): each for name, each in result.coords.items() if each.dims == (dim,)}
    keys = {name: each.attrs.get("long_name", name) for name, each in along.items()}
    return {name: key for name, key in keys.items() if name != dim or len(keys) == 1}


def seed_dimensions(result: ResultLike) -> list[str]:
    """List the swept dimensions that are seeds, which plots and tables average by default.

    Those are `seed`, `compare.seed` and `ginc.seed`, which repeat one experiment. A seed that draws
    the problem itself, such as `prior.seed`, counts only in a group of seeds with one of them.

    Parameters
    ----------
    result : xarray.Dataset, str or path
        Any result, or its file.

    Returns
    -------
    list of str
        The dimensions' names, to pass to `average`. It is empty if no seed was swept.
    """
    result = load_result(result)

    def is_seed(dim: str) -> bool:
        keys = swept_keys(result, dim).values()
        are_seeds = all(key.endswith((".seed", "_seed")) or key == "seed" for key in keys)
        return are_seeds and not _REPEATING_SEEDS.isdisjoint(keys)

    return list(filter(is_seed, swept_dimensions(result)))


def is_scored_on_documents(result: xr.Dataset, name: str) -> bool:
    """A GINC comparison scores these on documents that `compare.seed` does not redraw."""
    on_documents = name.startswith(_ON_VALIDATION_DOCUMENTS) and name != "checkpoint_accuracy"
    return result.attrs.get("point_kind") == "ginc-comparison" and on_documents


def may_share_prompts(
    result: xr.Dataset, dims: list[str], is_kept: xr.DataArray, of_documents: bool
) -> xr.DataArray:
    """False only where every kept run along `dims` is known to have a seed of its own."""
    if "averaged_over" in result.attrs:  # Each point then stands for several seeds.
        return xr.DataArray(True)
    seeds = _prompt_seeds(result, of_documents).broadcast_like(is_kept)

    def may_share(seeds: np.ndarray, is_kept: np.ndarray) -> bool:
        kept = seeds[is_kept].tolist()
        return None in kept or len(set(kept)) < len(kept)

    return xr.apply_ufunc(
        may_share, seeds, is_kept, input_core_dims=[dims] * 2, vectorize=True, output_dtypes=[bool]
    )


def _prompt_seeds(result: xr.Dataset, of_documents: bool) -> xr.DataArray:
    """The seed of each point's prompts, or None where it is unknown."""
    if "point_attributes" in result:
        texts = result["point_attributes"]
        seeds = [_prompt_seed(json.loads(text), of_documents) for text in texts.values.flat]
        return texts.copy(data=np.array(seeds, object).reshape(texts.shape))
    if result.attrs["kind"] == "sweep":
        for coordinate in result.coords.values():
            if coordinate.attrs.get("long_name") == "seed":
                return coordinate
    return xr.DataArray(np.array(None, object))


def _prompt_seed(attributes: Mapping[str, Any], of_documents: bool) -> Any:
    if attributes.get("own_data"):
        return None
    if of_documents:
        source, key = "config", "ginc.seed"
    else:  # A comparison's `config` is its run's, whose `seed` draws no test prompts.
        is_comparison = "step" in attributes or "evaluation_config" in attributes
        source, key = "evaluation_config" if is_comparison else "config", "seed"
    return dict(leaves(json.loads(attributes.get(source, "{}")))).get(key)
