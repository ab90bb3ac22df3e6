"""A causal Transformer."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Count
from engine.core.errors import InputError
from lightning_models.networks.architectures import check_heads
from lightning_models.networks.parts import input_and_output_layers
from lightning_models.training.settings import Positions


def _rotated(heads: Tensor, angles: Tensor) -> Tensor:
    first, second = heads.chunk(2, dim=-1)
    cos, sin = angles.cos().to(heads.dtype), angles.sin().to(heads.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)


class AttentionBlock(nn.Module):
    """GPT-2's block: attention and any feed-forward layer, each after its own normalisation."""

    def __init__(self, width: int, heads: int, feed_forward: int | None, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.has_feed_forward = feed_forward is not None
        self.dropout = nn.Dropout(dropout)
        self.attention_norm: nn.Module = nn.LayerNorm(width)
        if feed_forward:  # Checkpoints depend on the order of the weights.
            self.feed_forward_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.merge = nn.Linear(width, width)
        if feed_forward:
            self.expand = nn.Linear(width, feed_forward)
            self.contract = nn.Linear(feed_forward, width)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return functional.scaled_dot_product_attention(
            query, key, value, dropout_p=self.dropout.p if self.training else 0.0, is_causal=True
        )

    def forward(self, hidden: Tensor, angles: Tensor | None) -> Tensor:
        projected = self.query_key_value(self.attention_norm(hidden))
        query, key, value = (
            part.transpose(1, 2) for part in projected.unflatten(-1, (3, self.heads, -1)).unbind(2)
        )
        if angles is not None:
            query, key = _rotated(query, angles), _rotated(key, angles)
        attended = self.attend(query, key, value)
        hidden = hidden + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        if not self.has_feed_forward:
            return hidden
        expanded = functional.gelu(self.expand(self.feed_forward_norm(hidden)))
        return hidden + self.dropout(self.contract(expanded))


class BlockStack(nn.Module):
    """An embedding with positions, some blocks of attention, and a read-out."""

    def __init__(
        self,
        make_block: Callable[[], nn.Module],
        *,
        dim: int | None,
        vocabulary: int | None,
        context: int,
        layers: int,
        width: int,
        heads: int,
        dropout: float,
        positions: str,
        outputs: int = 1,
    ) -> None:
        super().__init__()
        check_heads({"width": width, "heads": heads, "positions": positions})
        self.context = context
        self.head_width = width // heads
        self.is_rotary = positions == "rotary"
        self.embed, self.read_out = input_and_output_layers(dim, vocabulary, width, width, outputs)
        self.positions = nn.Embedding(context, width) if positions == "learned" else None
        self.blocks = nn.ModuleList(make_block() for _ in range(layers))
        self.dropout = nn.Dropout(dropout)
        self.norm: nn.Module = nn.LayerNorm(width)
        # GPT-2's initialisation: 0.02 at its width of 768, and less on the residual path.
        for name, weight in self.named_parameters():
            if weight.ndim == 2:
                depth = 2 * layers if name.endswith(("merge.weight", "contract.weight")) else 1
                nn.init.normal_(weight, std=0.02 * (768 / width / depth) ** 0.5)
            elif name.endswith("bias"):
                nn.init.zeros_(weight)

    def forward(self, tokens: Tensor) -> Tensor:
        """Compute each position's output from that token and the earlier ones.

        Parameters
        ----------
        tokens : Tensor
            Vectors (batch, length, dim), or token ids (batch, length).

        Returns
        -------
        Tensor
            Predictions (batch, length, outputs), or next-token logits (batch, length, vocabulary).
        """
        length = tokens.shape[1]
        hidden = self.embed(tokens)
        angles = None
        if length > self.context:
            raise InputError(f"{length} tokens exceed this network's context of {self.context}")
        if self.is_rotary:
            steps = torch.arange(0, self.head_width, 2, device=tokens.device) / self.head_width
            angles = torch.arange(length, device=tokens.device)[:, None] * 10_000**-steps
        if self.positions is not None:
            hidden = hidden + self.positions.weight[:length]
        hidden = self.dropout(hidden)
        for block in self.blocks:
            hidden = block(hidden, angles)
        return self.read_out(self.norm(hidden))


class Transformer(BlockStack):
    """A causal Transformer with GPT-2's blocks. Give exactly one of `dim` and `vocabulary`.

    Parameters
    ----------
    dim : int, optional
        For regression: the dimension of the input vectors.
    vocabulary : int, optional
        For token sequences: the number of distinct tokens.
    context : int
        The most tokens that the network takes. K regression pairs make 2K - 1 tokens.
    layers : int, default 3
        The number of blocks.
    width : int, default 64
        The size of the hidden state: a multiple of `heads`, or of twice that for rotary positions.
    heads : int, default 4
        The number of attention heads.
    feed_forward : int, optional
        The inner width of the feed-forward layers. The default is 4 times `width`.
    dropout : float, default 0
        The dropout probability.
    positions : {"learned", "rotary", "none"}, default "learned"
        The position encoding.
    outputs : int, default 1
        For regression: the numbers for each position. A distribution needs more than one.
    """

    @check_arguments
    def __init__(
        self,
        *,
        dim: Count | None = None,
        vocabulary: Count | None = None,
        context: Count,
        layers: Count = 3,
        width: Count = 64,
        heads: Count = 4,
        feed_forward: Count | None = None,
        dropout: float = 0.0,
        positions: Positions = "learned",
        outputs: Count = 1,
    ) -> None:
        super().__init__(
            lambda: AttentionBlock(width, heads, feed_forward or 4 * width, dropout),
            dim=dim,
            vocabulary=vocabulary,
            context=context,
            layers=layers,
            width=width,
            heads=heads,
            dropout=dropout,
            positions=positions,
            outputs=outputs,
        )
