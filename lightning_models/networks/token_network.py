"""Any token network as one that maps a problem's ids to logits over the same ids."""

from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from engine.core.config.schema import checked
from engine.core.config.value_types import Count, Integer
from engine.core.errors import InputError, warn
from lightning_models.networks.hugging_face import (
    PLAIN_PASS,
    check_causal_model,
    context_of,
    is_hugging_face,
    soft_cap_applied,
)

Offset = Annotated[Integer, Field(ge=0, le=10**7)]
_MOST_DROPPED = 0.5


class ShiftedTokens(nn.Module):
    """Adds `offset` to the ids, and drops the logits below it and past the `vocabulary`."""

    def __init__(self, model: nn.Module, offset: int, vocabulary: int | None = None) -> None:
        super().__init__()
        self.model: Any = model
        self.offset = offset
        self.vocabulary = vocabulary
        self.context = context_of(model)
        self._has_warned = False

    def forward(self, tokens: Tensor) -> Tensor:
        if self.context and tokens.shape[1] > self.context:
            raise InputError(
                f"{tokens.shape[1]} tokens exceed this network's context of {self.context}"
            )
        if tokens.is_floating_point() or tokens.min() < 0:
            raise InputError("tokens: expected integers from 0")
        ids = tokens + self.offset
        if is_hugging_face(self.model):
            self._check_ids(ids)
            with soft_cap_applied(self.model):
                logits = self.model(input_ids=ids, **PLAIN_PASS).logits
        else:
            logits = as_logits(self.model(ids))
        end = self.offset + self.vocabulary if self.vocabulary else None
        if (self.offset or end) and not self.training and not self._has_warned:
            self._warn_of_dropped_mass(logits, end)
        return logits[..., self.offset : end]

    def _check_ids(self, ids: Tensor) -> None:
        size = len(self.model.get_input_embeddings().weight)
        if ids.max() >= size:
            raise InputError(
                f"offset: is {self.offset}, which makes token {ids.max() - self.offset} id "
                f"{ids.max()}, but the model's vocabulary has {size} ids. If it was trained on "
                "the problem's own ids, give offset=0"
            )

    def _warn_of_dropped_mass(self, logits: Tensor, end: int | None) -> None:
        probabilities = logits.float().softmax(-1)
        below = probabilities[..., : self.offset].sum(-1).max()
        past = probabilities[..., end or logits.shape[-1] :].sum(-1).max()
        self._has_warned = bool(max(below, past) > _MOST_DROPPED)
        if below > _MOST_DROPPED:
            warn(
                f"offset: is {self.offset}, but the network gives up to {below:.0%} to the ids "
                "below that, which are dropped. Was it trained with another offset?"
            )
        elif past > _MOST_DROPPED:
            warn(
                f"vocabulary: is {self.vocabulary}, but the network gives up to {past:.0%} to the "
                "ids past that, which are dropped. Are they really padding?"
            )


def as_logits(output: Any) -> Tensor:
    if not isinstance(output, Tensor):
        raise InputError(
            f"network: returned a {type(output).__name__}; expected a tensor. Pass a Hugging Face "
            "model itself, or have your wrapper return its .logits"
        )
    return output


def token_network(
    network: nn.Module, offset: int | str | None = None, vocabulary: int | str | None = None
) -> nn.Module:
    """The offset is by default 1 for a Hugging Face model, as in our tokenizer.json, and else 0."""
    if isinstance(network, ShiftedTokens) and (offset, vocabulary) != (None, None):
        offset = network.offset if offset is None else offset
        vocabulary = network.vocabulary if vocabulary is None else vocabulary
        network = network.model
    shift = checked("offset", Offset, int(is_hugging_face(network)) if offset is None else offset)
    size = None if vocabulary is None else checked("vocabulary", Count, vocabulary)
    if is_hugging_face(network):
        check_causal_model(network)
    elif not shift and not size:
        return network
    return ShiftedTokens(network, shift, size)
