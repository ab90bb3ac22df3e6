"""Muon (Jordan et al., 2024), which trains small networks in a fraction of AdamW's steps.

torch's own works in bfloat16, which many CPUs emulate slowly, and takes matrices only; Lightning's
automatic optimisation needs one optimiser for all weights.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315
_THINNEST_HIDDEN_MATRIX = 8


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by five Newton-Schulz steps."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    a, b, c = _NEWTON_SCHULZ
    wide = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide.T if is_tall else wide


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for hidden matrices; AdamW for embeddings, `read_out` and vectors."""

    def __init__(self, network: nn.Module, lr: float, **options: Any) -> None:
        tables = {
            id(layer.weight) for layer in network.modules() if isinstance(layer, nn.Embedding)
        }
        hidden: list[Tensor] = []
        rest: list[Tensor] = []
        for name, weight in network.named_parameters():
            is_matrix = weight.ndim == 2 and min(weight.shape) >= _THINNEST_HIDDEN_MATRIX
            is_end = id(weight) in tables or name.startswith("read_out")
            (hidden if is_matrix and not is_end else rest).append(weight)
        super().__init__([{"params": rest}, {"params": hidden}], lr, (_MOMENTUM, 0.99), **options)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        group = self.param_groups[1]
        with torch.no_grad():
            for weight in (each for each in group["params"] if each.grad is not None):
                if not (state := self.state[weight]):
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                update = orthogonalised(weight.grad.lerp(momentum, _MOMENTUM))
                # This scale gives the update the size of AdamW's, so one rate serves both.
                scale = 0.2 * max(weight.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                    update, alpha=group["lr"] * scale
                )
                weight.grad = None  # AdamW skips weights that have no gradient.
        super().step()
        return loss
