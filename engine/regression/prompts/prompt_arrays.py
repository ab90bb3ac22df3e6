"""Checking the prompts that users pass as arrays."""

from typing import Any, NamedTuple

import numpy as np

from engine.core.errors import InputError
from engine.core.io.arrays import as_floats, by_coordinate_name

MAX_MAGNITUDE = 1e15


class GivenPrompts(NamedTuple):
    x: np.ndarray  # (prompts, inputs, d), contiguous float64.
    y: np.ndarray  # (prompts, inputs - 1): the last input's label is never needed.
    is_single: bool

    def like_given(self, by_prompt: np.ndarray) -> np.ndarray:
        """Drop the prompts' axis if the caller gave none."""
        return np.asarray(by_prompt[0]) if self.is_single else by_prompt


def check_prompt_arrays(x: Any, y: Any, dim: int | None = None) -> GivenPrompts:
    """Check x (prompts, K, d) and y (prompts, K or K - 1). One prompt may omit the first axis."""
    _check_same_order(x, y)
    inputs = as_floats("x", by_coordinate_name(x, "x"))
    labels = as_floats("y", aligned_labels(x, y))
    if inputs.ndim not in (2, 3) or not inputs.size or dim not in (None, inputs.shape[-1]):
        wanted = f"(prompts, inputs, {dim or 'd'}) or (inputs, {dim or 'd'})"
        raise InputError(f"x: has shape {inputs.shape}; expected {wanted}")
    *batch, length, _ = inputs.shape
    shapes = (*batch, length), (*batch, length - 1)
    if labels.shape not in shapes:
        raise InputError(f"y: has shape {labels.shape}; expected {shapes[0]} or {shapes[1]}")
    labels = labels[..., : length - 1]
    check_magnitudes("x", inputs)
    check_magnitudes("y", labels)
    if not batch:
        inputs, labels = inputs[None], labels[None]
    return GivenPrompts(np.ascontiguousarray(inputs), np.ascontiguousarray(labels), not batch)


def aligned_labels(x: Any, y: Any) -> Any:
    """Transpose xarray labels so that their axes are in the same order as the inputs'."""
    if hasattr(x, "dims") and set(getattr(y, "dims", ())) == set(x.dims[:-1]):
        return y.transpose(*x.dims[:-1])
    return y


def _check_same_order(x: Any, y: Any) -> None:
    """A frame and a series are paired by position, so their shared row labels must agree."""
    if hasattr(x, "iloc") and hasattr(y, "iloc") and len(y) <= len(x):
        rows = x.index[: len(y)]
        if not rows.equals(y.index) and set(rows) == set(y.index):
            raise InputError("y: has the rows of x in another order; use y.loc[x.index]")


def check_magnitudes(name: str, values: np.ndarray) -> None:
    if values.size and not -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
        index = np.argwhere(~(np.abs(values) <= MAX_MAGNITUDE))[0]
        raise InputError(
            f"{name}: entry {index.tolist()} is {values[tuple(index)]}; "
            f"expected a finite, unmasked number within ±{MAX_MAGNITUDE:g}"
        )
