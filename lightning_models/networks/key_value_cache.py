"""Rollouts of a Hugging Face model, in which each step reads only its new tokens."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from engine.coherence.subjects import pick
from engine.core.progress import LOG
from lightning_models.networks.hugging_face import PLAIN_PASS, soft_cap_applied
from lightning_models.networks.parts import evaluation_mode

_CACHED_TOKENS = 2**14  # In one batch of rollouts.
_TOLERANCES = {torch.float32: 1e-3, torch.float64: 1e-3}
_HALF_TOLERANCE = 0.05
_CACHE_NAMES = "cache", "past_key_values"  # The second is that of earlier transformers.


class Steps(NamedTuple):
    """A prompt and its symbols, in the model's own token ids."""

    model: Any
    prompt: Sequence[int]
    pieces: np.ndarray  # (symbol, tokens): what each symbol adds to the prompt.
    scored: Sequence[int]  # By symbol: the token whose logit is its own.


def roll_out(steps: Steps, uniforms: np.ndarray) -> np.ndarray | None:
    """Symbols (rollouts, length), or None without a cache that agrees with a plain pass."""
    taken = inspect.signature(steps.model.forward).parameters
    if not (name := next((each for each in _CACHE_NAMES if each in taken), None)):
        return None
    size = max(1, _CACHED_TOKENS // (len(steps.prompt) + steps.pieces.shape[1] * uniforms.shape[1]))
    parts = []
    with torch.inference_mode(), evaluation_mode(steps.model), soft_cap_applied(steps.model):
        for first in range(0, len(uniforms), size):
            if (part := _one_batch(steps, uniforms[first : first + size], name)) is None:
                LOG.info("This model's cache gives other numbers, so rollouts will be slower.")
                return None
            parts.append(part)
    return np.concatenate(parts)


def _one_batch(steps: Steps, uniforms: np.ndarray, cache_name: str) -> np.ndarray | None:
    model, weight = steps.model, steps.model.get_input_embeddings().weight
    picks_logits = "logits_to_keep" in inspect.signature(model.forward).parameters

    def read(ids: Any, **options: Any) -> tuple[np.ndarray, Any]:
        inputs = torch.tensor(np.asarray(ids), device=weight.device)
        output = model(
            input_ids=inputs, **options, **({"logits_to_keep": 1} if picks_logits else {})
        )
        logits = output.logits[:, -1, list(steps.scored)].cpu().double()
        return logits.softmax(-1).numpy(), getattr(output, cache_name, None)

    symbols, cache = np.empty(uniforms.shape, np.int64), None
    ids = np.tile(steps.prompt, (len(uniforms), 1))
    for t, column in enumerate(uniforms.T):
        probabilities, cache = read(ids, **{cache_name: cache}, use_cache=True, return_dict=True)
        if cache is None:
            return None
        symbols[:, t] = pick(probabilities, column)
        ids = steps.pieces[symbols[:, t]]
    whole = [*steps.prompt, *steps.pieces[symbols[0, :-1]].ravel()]
    difference = np.abs(read([whole], **PLAIN_PASS)[0][0] - probabilities[0]).max()
    return symbols if difference < _TOLERANCES.get(weight.dtype, _HALF_TOLERANCE) else None
