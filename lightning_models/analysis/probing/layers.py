"""Finding a network's layers, reading their outputs, and replacing them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from engine.core.errors import InputError, unknown, warn
from engine.problems.protocol import Arrays
from lightning_models.networks.adapters import as_tensors
from lightning_models.networks.layouts import layout_of
from lightning_models.networks.outputs import output_of
from lightning_models.networks.parts import evaluation_mode
from lightning_models.networks.token_network import ShiftedTokens

_Hook = Callable[[Tensor], Tensor | None]  # Takes a layer's output, and may return another.
_LISTS = nn.ModuleList, nn.ModuleDict


class Layers:
    """A network's named layers, read wherever it predicts: at each token, or at each x."""

    def __init__(self, network: nn.Module, names: Sequence[str] | None, trial: Arrays) -> None:
        self.network = network
        model = network.model if isinstance(network, ShiftedTokens) else network
        self._modules = dict(model.named_modules())
        del self._modules[""]
        for name in names or ():
            if name not in self._modules:
                raise InputError(
                    f"layers: this network has an {unknown('layer', name, self._modules)}"
                )
        self.widths = self._readable(names or list(_main_parts(model)), trial)
        if names is None:
            last = next(reversed(self.widths), None)
            if last and isinstance(self._modules[last], nn.Linear):  # The read-out.
                del self.widths[last]
        elif unreadable := [name for name in names if name not in self.widths]:
            raise InputError(
                f"layers: {unreadable[0]!r} must be called once in a pass, and give a tensor of "
                "shape (batch, tokens, width)"
            )
        if not self.widths:
            raise InputError("layers: found none that gives (batch, tokens, width); name some")

    def _readable(self, names: Sequence[str], trial: Arrays) -> dict[str, int]:
        """The widths of the layers that have one state for each token, in the order they run."""
        shapes: dict[str, list[tuple[int, ...]]] = {}
        length = _inputs(self.network, trial).shape[1]
        count = 3 if length == 2 else 2  # It must differ from the length, to reveal swapped axes.

        def note(name: str, output: Tensor) -> None:
            shapes.setdefault(name, []).append(tuple(output.shape))

        self._run(rows_of(trial, slice(count)), {name: partial(note, name) for name in names})
        if swapped := [name for name, found in shapes.items() if found[0][:-1] == (length, count)]:
            warn(f"layers: {swapped[0]!r} puts the tokens before the batch, so it cannot be read")
        return {
            name: first[-1]
            for name, (first, *others) in shapes.items()
            if first[:-1] == (count, length) and not others
        }

    def states(self, batch: Arrays) -> Arrays:
        """Each layer's outputs (rows, positions, width)."""
        found = {}
        stride = 1 if "tokens" in batch else layout_of(self.network).stride

        def keep(name: str, output: Tensor) -> None:
            # Copy in two steps, since a copy from MPS straight to float64 can silently fail.
            found[name] = output[:, ::stride].cpu().to(torch.float64, copy=True).numpy()
            if not np.isfinite(found[name]).all():
                raise InputError(f"layers: {name!r} gives NaN or infinity")

        self._run(batch, {name: partial(keep, name) for name in self.widths})
        return found

    def last_prediction(self, batch: Arrays, patches: Mapping[str, np.ndarray]) -> np.ndarray:
        """Predict at the last token, after replacing its state in each layer named in `patches`.

        The result is probabilities (rows, tokens) or labels (rows, 1).
        """

        def replace(state: np.ndarray, output: Tensor) -> Tensor:
            patched = output.clone()
            patched[:, -1] = torch.from_numpy(state).to(output.dtype).to(output.device)
            return patched

        hooks = {name: partial(replace, state) for name, state in patches.items()}
        last = self._run(batch, hooks)[:, -1].cpu().double()
        if "tokens" in batch:
            return last.softmax(-1).numpy()
        numbers = last.reshape(len(last), 1, -1)
        return np.asarray(output_of(self.network).prediction(self.network, numbers))

    def _run(self, batch: Arrays, hooks: Mapping[str, _Hook]) -> Tensor:
        with ExitStack() as stack, torch.no_grad(), evaluation_mode(self.network):
            for name, hook in hooks.items():
                handle = self._modules[name].register_forward_hook(partial(_on_the_state, hook))
                stack.callback(handle.remove)
            output: Tensor = self.network(_inputs(self.network, batch))
        return output


def rows_of(batch: Arrays, rows: Any) -> Arrays:
    return {name: array[rows] for name, array in batch.items()}


def _inputs(network: nn.Module, batch: Arrays) -> Tensor:
    if "tokens" in batch:
        return as_tensors(network, batch["tokens"])[0]
    return layout_of(network).tokens_of(*as_tensors(network, batch["x"], batch["y"]))


def _on_the_state(hook: _Hook, module: nn.Module, inputs: Any, output: Any) -> Any:
    """Apply the hook to a layer's state, which recurrent and attention layers return in a tuple."""
    is_tuple = isinstance(output, tuple | list) and len(output) > 0
    state = output[0] if is_tuple else output
    if not isinstance(state, Tensor) or (changed := hook(state)) is None:
        return None
    if not is_tuple:
        return changed
    return [changed, *output[1:]] if isinstance(output, list) else (changed, *output[1:])


def _main_parts(module: nn.Module, prefix: str = "") -> Iterator[str]:
    """Yield the names of a network's children, listing any stack of blocks block by block."""
    for name, child in module.named_children():
        is_stack = isinstance(child, nn.Sequential) and len(set(map(type, child))) == 1
        holds_a_list = any(isinstance(each, _LISTS) for each in child.modules())
        if (is_stack or holds_a_list) and not isinstance(module, nn.ModuleList):
            yield from _main_parts(child, f"{prefix}{name}.")
        elif not isinstance(child, nn.Dropout | nn.Identity):
            yield prefix + name
