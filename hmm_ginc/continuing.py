"""Checking the earlier result that a filter is to continue from."""

import json
from collections.abc import Mapping
from typing import Any

import xarray as xr

from engine.core.config.stack import MADE_WITH
from engine.core.errors import InputError
from engine.core.io.results import ResultLike, load_result


def earlier_inference(
    after: ResultLike, kind: str, settings: Mapping[str, Any], sequences: int, **attributes: Any
) -> xr.Dataset:
    """The earlier result, with `sequence` first. One sequence may continue as many."""
    earlier = load_result(after, kind=kind)
    if "log_forward" not in earlier:
        raise InputError("after: has no variable log_forward to continue from; infer it again")
    config = json.loads(earlier.attrs["config"])
    config.pop(MADE_WITH, None)
    if config != settings:
        raise InputError("after: was inferred under another model")
    for name in (name for name, value in attributes.items() if earlier.attrs.get(name) != value):
        raise InputError(f"after: was inferred with {name} = {earlier.attrs.get(name)}")
    if "position" not in earlier.dims or earlier["position"].max() < earlier["length"].max():
        raise InputError("after: continues from its last position, so pass it without cutting it")
    if "sequence" not in earlier.dims:
        earlier = earlier.expand_dims(sequence=sequences)
    if earlier.sizes["sequence"] != sequences:
        raise InputError(
            f"after: has {earlier.sizes['sequence']:,} sequences, and not {sequences:,}"
        )
    return earlier.transpose("sequence", ...)
