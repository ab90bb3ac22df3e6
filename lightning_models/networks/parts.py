"""What our networks share. They are plain PyTorch modules, and know nothing of Lightning.

Given `dim`, a network maps vector tokens (batch, length, dim) to `outputs` numbers per position.
Given `vocabulary`, it maps token ids (batch, length) to next-token logits.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from engine.core.errors import InputError


@contextmanager
def evaluation_mode(network: nn.Module) -> Iterator[None]:
    """Use evaluation mode inside the block, and then restore each layer's own mode."""
    modes = {layer: layer.training for layer in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


def input_and_output_layers(
    dim: int | None, vocabulary: int | None, first: int, last: int, outputs: int = 1
) -> tuple[nn.Module, nn.Linear]:
    """The embedding into `first` features, and the read-out from `last`."""
    if dim is not None and vocabulary is None:
        return nn.Linear(dim, first), nn.Linear(last, outputs)
    if outputs != 1:
        raise InputError("outputs: is for vectors, so give dim")
    if vocabulary is not None and dim is None:
        return nn.Embedding(vocabulary, first), nn.Linear(last, vocabulary)
    raise InputError("give a network either dim, for vectors, or vocabulary, for tokens")
