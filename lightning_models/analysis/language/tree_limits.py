"""The largest tree of tokens that a model scores correctly, judged from its type and config.

A model that ignores the mask or the positions gives plausible scores that are wrong, often by less
than rounding would explain. So we use trees only for architectures that our tests compare with
ordinary forward passes.
"""

import math
from typing import Any, NamedTuple

# In these models, tokens interact only through attention, which obeys a 4-D mask and
# `position_ids`. That rules out recurrence, convolutions, ALiBi, and experts that drop tokens.
TREE_MODEL_TYPES = frozenset(
    {
        *("gpt2", "gpt_bigcode", "gpt_neo", "gpt_neox", "gpt_oss", "gptj", "codegen", "opt"),
        *("llama", "mistral", "ministral", "mixtral", "smollm3", "stablelm", "starcoder2"),
        *("gemma", "gemma2", "gemma3", "gemma3_text", "phi", "phi3", "falcon", "granite"),
        *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "olmo", "olmo2", "olmo3", "olmoe"),
        *("cohere", "cohere2", "glm", "glm4"),
    }
)
_MASKED_ATTENTION = "eager", "sdpa"  # FlashAttention takes no 4-D mask.


class TreeLimits(NamedTuple):
    path: float  # The most tokens from a root to a leaf.
    nodes: float  # The most tokens in all.


NO_TREES = TreeLimits(0, 0)


def tree_limits(model: Any) -> TreeLimits:
    model = _unwrapped(model)
    config = model.config.get_text_config()
    if (
        not type(model).__module__.startswith("transformers.models.")
        or model.config.model_type not in TREE_MODEL_TYPES
        or config._attn_implementation not in _MASKED_ATTENTION
        or getattr(config, "alibi", False)
    ):
        return NO_TREES
    # Our mask replaces the model's own, and with it any sliding window.
    path = getattr(config, "sliding_window", None) or math.inf
    rope = getattr(config, "rope_parameters", None) or {}
    for each in (rope, *rope.values()):  # The parameters may be given for each type of layer.
        if isinstance(each, dict) and each.get("rope_type") == "longrope":
            # One position past this length changes the frequencies for the whole pass.
            path = min(path, each["original_max_position_embeddings"])
    # GPT-Neo counts its window by index in the input, and ignores `position_ids`.
    is_local = "local" in getattr(config, "attention_layers", ())
    return TreeLimits(path, config.window_size if is_local else math.inf)


def _unwrapped(model: Any) -> Any:
    """The model inside `torch.compile` or peft's LoRA, which leave attention as it is."""
    model = getattr(model, "_orig_mod", model)
    adapters = getattr(model, "peft_config", {}).values()
    if hasattr(model, "get_base_model") and all(
        each.peft_type == "LORA" and not getattr(each, "alora_invocation_tokens", None)
        for each in adapters
    ):
        return model.get_base_model()
    return model
