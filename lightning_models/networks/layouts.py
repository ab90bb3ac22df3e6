"""How pairs (x, y) become the tokens that a network gets.

A network's attribute `token_layout` names its layout. Without one, it is the papers'.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from engine.core.errors import InputError, unknown

if TYPE_CHECKING:  # Configs use this table too, and they do not import torch.
    from torch import Tensor


def interleave(x: "Tensor", y: "Tensor") -> "Tensor":
    """The papers' tokens x_1, [y_1, 0, ..., 0], ..., x_K. Predictions are read at the x."""
    count, length, dim = x.shape
    tokens = x.new_zeros(count, 2 * length - 1, dim)
    tokens[:, ::2] = x
    tokens[:, 1::2, 0] = y[:, : length - 1]
    return tokens


def pair(x: "Tensor", y: "Tensor") -> "Tensor":
    """Token t is (x_t, x_(t-1), y_(t-1)), with zeros for the pair before the first."""
    count, length, dim = x.shape
    tokens = x.new_zeros(count, length, 2 * dim + 1)
    tokens[..., :dim] = x
    tokens[:, 1:, dim:-1] = x[:, :-1]
    tokens[:, 1:, -1] = y[:, : length - 1]
    return tokens


class Layout(NamedTuple):
    tokens_of: Callable[["Tensor", "Tensor"], "Tensor"]
    width: Callable[[int], int]  # A token's, from the dimension of x.
    stride: int  # The tokens from one x to the next.

    def context_for(self, pairs: int) -> int:
        return self.stride * (pairs - 1) + 1

    def pairs_within(self, context: int) -> int:
        return (context - 1) // self.stride + 1


LAYOUTS = {
    "interleaved": Layout(interleave, lambda dim: dim, 2),
    "paired": Layout(pair, lambda dim: 2 * dim + 1, 1),
}


def layout_of(network: Any) -> Layout:
    name = getattr(network, "token_layout", "interleaved")
    if name not in LAYOUTS:
        raise InputError(f"network: has an {unknown('token_layout', name, LAYOUTS)}")
    return LAYOUTS[name]
