"""Networks of attention alone, which theory can follow. They take `Transformer`'s arguments."""

from typing import Any

from torch import Tensor, nn

from lightning_models.networks.transformer import AttentionBlock, BlockStack


class AttentionOnly(BlockStack):
    """A Transformer without its feed-forward layers."""

    def __init__(self, *, dim: int | None, vocabulary: int | None, **sizes: Any) -> None:
        def block() -> nn.Module:
            return AttentionBlock(sizes["width"], sizes["heads"], None, sizes["dropout"])

        super().__init__(block, dim=dim, vocabulary=vocabulary, **sizes)


class _LinearBlock(AttentionBlock):
    def __init__(self, width: int, heads: int, dropout: float, context: int) -> None:
        super().__init__(width, heads, None, dropout)
        self.attention_norm = nn.Identity()
        # One constant for every position, which keeps the sums small at the longest.
        self.scale = 1 / (context * (width // heads) ** 0.5)

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return (self.scale * query @ key.mT).tril() @ value


class LinearAttention(BlockStack):
    """Causal attention with no softmax, normalisation or feed-forward layer.

    Each layer adds the sum of (query . key) value over the tokens so far. On paired tokens, one
    layer can therefore take a step of gradient descent, of the same size at every position.
    """

    def __init__(self, *, dim: int | None, vocabulary: int | None, **sizes: Any) -> None:
        def block() -> nn.Module:
            return _LinearBlock(*(sizes[key] for key in ("width", "heads", "dropout", "context")))

        super().__init__(block, dim=dim, vocabulary=vocabulary, **sizes)
        self.norm = nn.Identity()
