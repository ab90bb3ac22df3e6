"""Any causal Hugging Face architecture, with fresh weights, as a network for our problems."""

import importlib.util
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from engine.core.errors import InputError, MismatchError, MissingExtraError, unknown
from lightning_models.networks.hugging_face import PLAIN_PASS, check_causal_model, has_soft_cap

# By our size: its names in the configs of `transformers`.
_NAMES = {
    "layers": ("num_hidden_layers",),
    "width": ("hidden_size",),
    "heads": ("num_attention_heads", "num_key_value_heads"),
    "feed_forward": ("intermediate_size", "n_inner", "ffn_dim"),
}
_DROPOUT_ENDINGS = ("dropout", "pdrop", "dropout_prob")
_SET_BY_THE_RUN = ("vocab_size", "max_position_embeddings", "architectures", "dtype")


class HuggingFaceNetwork(nn.Module):
    """`model_type` is a name such as "gpt2" or "mamba", and `settings` are keys of its config."""

    def __init__(
        self,
        *,
        model_type: str,
        context: int,
        dim: int | None = None,
        vocabulary: int | None = None,
        layers: int | None = None,
        width: int | None = None,
        heads: int | None = None,
        feed_forward: int | None = None,
        dropout: float | None = None,
        outputs: int = 1,
        **settings: Any,
    ) -> None:
        super().__init__()
        defaults = _default_config(model_type)
        _check_settings(defaults, settings)
        sizes: dict[str, Any] = {"layers": layers, "width": width, "heads": heads}
        sizes |= {"dropout": dropout, "feed_forward": feed_forward or (width and 4 * width)}
        keys = {key: sizes[size] for size in sizes for key in _keys_of(defaults, size)}
        # No token is special here. A padding token's embedding would never be trained.
        special = {f"{name}_token_id": None for name in ("pad", "bos", "eos")}
        fixed = {"vocab_size": vocabulary or 2, "max_position_embeddings": context}
        fixed |= {"is_decoder": True}
        ours = {key: value for key, value in (keys | fixed).items() if value is not None}
        ours = {key: value for key, value in (ours | special).items() if hasattr(defaults, key)}
        model = _causal_model(model_type, ours | settings)
        self.context = context if "max_position_embeddings" in ours else None
        self.embed: nn.Module | None = None
        if dim is not None:  # Vectors take the place of its embeddings and its logits.
            self.embed = nn.Linear(dim, model.get_input_embeddings().weight.shape[1])
            self.read_out = nn.Linear(model.get_output_embeddings().weight.shape[1], outputs)
            model = model.base_model
            model.set_input_embeddings(nn.Identity())
        self.model = model

    @staticmethod
    def unused_sizes(options: Mapping[str, Any]) -> list[str]:
        """The sizes that this type of model lacks, or that the options set under its own names."""
        if not isinstance(model_type := options.get("model_type"), str):
            return []
        defaults = _default_config(model_type)
        given = {_own_name(defaults, key) for key in options}
        first_keys = {size: _keys_of(defaults, size)[:1] for size in _NAMES}
        unused = [
            s
            for s, keys in first_keys.items()
            if all(_own_name(defaults, k) in given for k in keys)
        ]
        return unused + ["dropout"] * (not _keys_of(defaults, "dropout"))

    def forward(self, tokens: Tensor) -> Tensor:
        if self.context and tokens.shape[1] > self.context:
            raise InputError(
                f"{tokens.shape[1]} tokens exceed this network's context of {self.context}"
            )
        if self.embed is None:
            return self.model(input_ids=tokens, **PLAIN_PASS).logits
        states = self.model(inputs_embeds=self.embed(tokens), **PLAIN_PASS).last_hidden_state
        return self.read_out(states)


def _default_config(model_type: str) -> Any:
    if not importlib.util.find_spec("transformers"):
        raise MissingExtraError("hugging-face needs transformers: pip install 'iclbayes[hf]'")
    import transformers
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as known

    if model_type not in known:
        raise MismatchError("options.model_type", unknown("causal model type", model_type, known))
    config = transformers.AutoConfig.for_model(model_type)
    if config.get_text_config() is not config:
        problem = (
            f"holds several models; name its text model, {config.get_text_config().model_type}"
        )
        raise MismatchError("options.model_type", problem)
    return config


def _own_name(config: Any, key: str) -> str:
    """GPT-2's `hidden_size`, for one, is `n_embd`."""
    return str(config.attribute_map.get(key, key))


def _keys_of(config: Any, size: str) -> list[str]:
    if size == "dropout":
        return [key for key in config.to_dict() if key.endswith(_DROPOUT_ENDINGS)]
    if size == "feed_forward" and hasattr(config, "expand"):  # Mamba derives it from the width.
        return []
    return [key for key in _NAMES[size] if hasattr(config, key)]


def _check_settings(defaults: Any, settings: Mapping[str, Any]) -> None:
    """A config would store any key in silence, and some private ones make it fetch code."""
    fixed = {_own_name(defaults, key) for key in _SET_BY_THE_RUN}
    keys = (*defaults.to_dict(), *defaults.attribute_map)
    known = [k for k in keys if not k.startswith("_") and _own_name(defaults, k) not in fixed]
    for key in settings:
        if key not in known:
            raise MismatchError(f"network.options.{key}", unknown("option", key, known))


def _causal_model(model_type: str, settings: Mapping[str, Any]) -> Any:
    import transformers

    try:
        config = transformers.AutoConfig.for_model(model_type, **settings)
        model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        if has_soft_cap(model):
            model.set_attn_implementation("eager")
        check_causal_model(model)
    except InputError:
        raise
    except Exception as error:  # Each type of model refuses its sizes in its own way.
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"network: {model_type} cannot have these sizes: {cause}") from error
    return model
