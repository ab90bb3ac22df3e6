"""A stack of LSTM layers."""

from torch import Tensor, nn

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Count
from lightning_models.networks.parts import input_and_output_layers


class LSTM(nn.Module):
    """Stacked LSTM layers for sequences of any length. Give exactly one of `dim` and `vocabulary`.

    Parameters
    ----------
    dim : int, optional
        For regression: the dimension of the input vectors.
    vocabulary : int, optional
        For token sequences: the number of distinct tokens.
    layers : int, default 1
        The number of LSTM layers.
    width : int, default 128
        The size of the hidden state.
    embedding : int, optional
        The size of the embedded input. The default is `width`.
    feed_forward : int, optional
        The width of an extra GELU layer before the read-out. By default there is none.
    dropout : float, default 0
        The dropout probability.
    outputs : int, default 1
        For regression: the numbers for each position. A distribution needs more than one.
    """

    context = None

    @check_arguments
    def __init__(
        self,
        *,
        dim: Count | None = None,
        vocabulary: Count | None = None,
        layers: Count = 1,
        width: Count = 128,
        embedding: Count | None = None,
        feed_forward: Count | None = None,
        dropout: float = 0.0,
        outputs: Count = 1,
    ) -> None:
        super().__init__()
        self.embed, self.read_out = input_and_output_layers(
            dim, vocabulary, embedding or width, feed_forward or width, outputs
        )
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(
            embedding or width,
            width,
            layers,
            batch_first=True,
            dropout=dropout if layers > 1 else 0.0,
        )
        self.hidden: nn.Module = nn.Identity()
        if feed_forward:
            self.hidden = nn.Sequential(nn.Linear(width, feed_forward), nn.GELU())
        # Forget gates that start open let gradients reach early examples from the first step.
        for name, bias in self.lstm.named_parameters():
            if name.startswith("bias_hh"):
                nn.init.ones_(bias[width : 2 * width])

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
        hidden, _ = self.lstm(self.dropout(self.embed(tokens)))
        return self.read_out(self.hidden(self.dropout(hidden)))
