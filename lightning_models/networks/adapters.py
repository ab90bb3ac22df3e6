"""Networks as the callables that `evaluate` and `ginc_evaluate` take."""

import os
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from engine.core.errors import InputError, quoted
from engine.core.io.arrays import as_floats, by_coordinate_name
from lightning_models.devices.choice import choose_accelerator, out_of_memory_as_error
from lightning_models.networks.from_config import HuggingFaceNetwork
from lightning_models.networks.hugging_face import is_hugging_face, load_model
from lightning_models.networks.key_value_cache import Steps, roll_out
from lightning_models.networks.outputs import output_of
from lightning_models.networks.parts import evaluation_mode
from lightning_models.networks.token_network import ShiftedTokens, as_logits, token_network
from lightning_models.runs.directory import Run
from lightning_models.training.modules import (
    RegressionModule,
    TokenModule,
    label_numbers,
    token_losses,
)

_TOKENS_AT_ONCE = 2**13


def as_tensors(network: nn.Module, *arrays: np.ndarray) -> list[Tensor]:
    """On the network's device, as its own floats or as ids."""
    weights = chain(network.parameters(), network.buffers())
    weight = next((each for each in weights if each.is_floating_point()), torch.empty(0))
    tensors = (torch.tensor(np.asarray(array)) for array in arrays)
    return [
        (t.to(weight.dtype) if t.is_floating_point() else t.long()).to(weight.device)
        for t in tensors
    ]


def in_batches(
    network: nn.Module, function: Callable[..., Tensor], *arrays: np.ndarray
) -> np.ndarray:
    """Call `function(network, *rows)` in small batches, on its device and in evaluation mode."""
    size = max(1, _TOKENS_AT_ONCE // np.shape(arrays[0])[1])
    with torch.inference_mode(), evaluation_mode(network):
        starts = range(0, max(1, len(arrays[0])), size)
        batches = ([array[start : start + size] for array in arrays] for start in starts)
        parts = [function(network, *as_tensors(network, *rows)).cpu() for rows in batches]
    return torch.cat(parts).double().numpy()


def bare_network(network: Any) -> nn.Module:
    """The network itself, also from a run or from one of our modules."""
    if isinstance(network, Run | RegressionModule | TokenModule):
        return network.network
    if hasattr(network, "wording"):  # A text predictor.
        network = getattr(network, "network", network)
    if not isinstance(network, nn.Module):
        raise InputError(f"network: expected a torch module, got {quoted(network)}")
    return network


def on_device(given: Any, accelerator: str) -> nn.Module:
    """A network that we load goes to the accelerator. The caller's own stays where it is."""
    device = choose_accelerator(accelerator)
    if isinstance(given, str | os.PathLike):
        with out_of_memory_as_error():
            return load_model(given).to(device)
    network = bare_network(given)
    places = {weight.device.type for weight in network.parameters()}
    if accelerator != "auto" and places - {device}:
        raise InputError(f"accelerator: is {device}; move your network there first, with .to()")
    return network


def check_takes_vectors(network: nn.Module) -> None:
    if is_hugging_face(network):
        raise InputError(
            "network: a Hugging Face model takes tokens, and this problem has vectors. Name a "
            "problem of tokens, or wrap the model in a module that embeds the vectors"
        )


def regression_predictor(network: nn.Module) -> Callable[[Any, Any], Any]:
    """Wrap a regression network as a predictor for `evaluate`.

    Parameters
    ----------
    network : torch.nn.Module, Run or RegressionModule
        A causal network, as described in `RegressionModule`. It is called in evaluation mode, on
        its own device.

    Returns
    -------
    callable
        Maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K), as in `evaluate`.
        They are a `GaussianMixture` or a `Histogram` if the network has such an output.
    """
    network = bare_network(network)
    check_takes_vectors(network)

    def predictor(x: Any, y: Any) -> Any:
        inputs = as_floats("x", by_coordinate_name(x, "x"))
        labels = as_floats("y", y)
        if inputs.ndim == 2:  # One prompt.
            numbers = in_batches(network, label_numbers, inputs[None], labels[None])[0]
        else:
            numbers = in_batches(network, label_numbers, inputs, labels)
        return output_of(network).prediction(network, torch.from_numpy(numbers))

    return predictor


def ginc_predictor(
    network: nn.Module, offset: int | None = None, *, vocabulary: int | None = None
) -> Callable[[np.ndarray], np.ndarray]:
    """An earlier form of `token_predictor`, which gives only the last position.

    Parameters
    ----------
    network : torch.nn.Module, Run or TokenModule
        A causal network, as described in `TokenModule`, or a Hugging Face causal model. It is
        called in evaluation mode, on its own device.
    offset, vocabulary : int, optional
        As in `token_predictor`.

    Returns
    -------
    callable
        Maps token ids (prompts, length) to next-token probabilities (prompts, vocabulary). Its
        `context` attribute is the network's, or None.
    """
    network = token_network(bare_network(network), offset, vocabulary)

    def predictor(tokens: np.ndarray) -> np.ndarray:
        return in_batches(
            network, lambda net, rows: as_logits(net(rows))[:, -1].float().softmax(-1), tokens
        )

    predictor.context = getattr(network, "context", None)  # type: ignore[attr-defined]
    return predictor


def token_predictor(
    network: nn.Module, offset: int | None = None, *, vocabulary: int | None = None
) -> Callable[[np.ndarray], np.ndarray]:
    """Wrap a token network as a predictor for `evaluate` or `ginc_evaluate`.

    Parameters
    ----------
    network : torch.nn.Module, Run or TokenModule
        A causal network that maps token ids to logits, or a Hugging Face causal model. It is called
        in evaluation mode, on its own device.
    offset : int, optional
        The network's id of the problem's token 0. The ids below it are dropped, and the others'
        probabilities renormalised. The default is 1 for a Hugging Face model, as in a dataset's
        `tokenizer.json`, and otherwise 0.
    vocabulary : int, optional
        The problem's number of tokens, for a network whose vocabulary is padded. The ids past
        those are dropped too.

    Returns
    -------
    callable
        Maps token ids (prompts, length) to probabilities (prompts, length, vocabulary), where row
        t has seen tokens 0 to t. Its `context` attribute is the network's, or None.
    """
    return TokenPredictor(token_network(bare_network(network), offset, vocabulary))


def token_predictor_of(network: nn.Module) -> "TokenPredictor":
    """For a network that already takes the problem's own ids."""
    make: Any = getattr(network, "as_predictor", None) if hasattr(network, "wording") else None
    return make() if make else TokenPredictor(network)


class TokenPredictor:
    """A token network as a problem's predictor, with shortcuts that need less memory or time."""

    rolls_out = True  # It has `last` and `roll_out`.

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.context = getattr(network, "context", None)
        self.last = ginc_predictor(network)  # The last position's probabilities alone.

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        # Through logarithms, since a float32 probability of 0 would make a KL infinite.
        logs = in_batches(
            self.network, lambda net, rows: as_logits(net(rows)).float().log_softmax(-1), tokens
        )
        return np.asarray(np.exp(logs))

    def losses(self, tokens: np.ndarray) -> np.ndarray:
        """Each sequence's nats per token, after its first."""
        return in_batches(self.network, token_losses, tokens)

    def roll_out(self, prompt: np.ndarray, uniforms: np.ndarray) -> np.ndarray | None:
        """Continuations by a key-value cache, or None if the network has none."""
        model, offset = getattr(self.network, "model", None), getattr(self.network, "offset", 0)
        is_wrapped = isinstance(self.network, ShiftedTokens | HuggingFaceNetwork)
        if not (is_wrapped and is_hugging_face(model)):
            return None
        ids = offset + np.arange(self.last(prompt[None]).shape[1])
        return roll_out(Steps(model, ids[prompt].tolist(), ids[:, None], ids.tolist()), uniforms)
