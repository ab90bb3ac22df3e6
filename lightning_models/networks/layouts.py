"""How pairs (x, y) become the tokens that a network gets."""

from torch import Tensor


def interleave(x: Tensor, y: Tensor) -> Tensor:
    """The draft's tokens x_1, [y_1, 0, ..., 0], ..., x_K. Predictions are read at the x."""
    count, length, dim = x.shape
    tokens = x.new_zeros(count, 2 * length - 1, dim)
    tokens[:, ::2] = x
    tokens[:, 1::2, 0] = y[:, : length - 1]
    return tokens
