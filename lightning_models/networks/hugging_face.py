"""Hugging Face causal models: recognising them, and loading them without running their code."""

import importlib.util
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import torch
from torch import nn

from engine.core.errors import InputError, MissingExtraError, warn
from engine.core.io.paths import PathLike, is_folder, user_path
from lightning_models.networks.parts import evaluation_mode

PLAIN_PASS: dict[str, Any] = {"use_cache": False, "return_dict": True}
_CONTEXT_KEYS = "max_position_embeddings", "max_seq_len", "seq_length"
_ADAPTER_CONFIG = "adapter_config.json"


def is_hugging_face(network: Any) -> bool:
    """Judged by its members, so that compiled models and those with adapters count too."""
    return hasattr(network, "config") and hasattr(network, "get_output_embeddings")


def context_of(network: Any) -> int | None:
    """The most tokens that any network takes, if it says."""
    if not is_hugging_face(network):
        return getattr(network, "context", None)
    config = network.config.get_text_config()
    limits = (getattr(config, key, None) for key in _CONTEXT_KEYS)
    limit = next((each for each in limits if isinstance(each, int) and each > 0), None)
    for name, layer in network.named_modules():  # RoBERTa's positions start after its padding id.
        padding = getattr(layer, "padding_idx", None)
        if limit and name.endswith(".position_embeddings") and padding is not None:
            return int(limit - padding - 1)
    return limit


def check_causal_model(model: Any) -> None:
    """Refuse the models that would run, but whose logits are not those of the next token."""
    name = type(model).__name__
    if (
        not is_hugging_face(model)
        or model.get_output_embeddings() is None
        or model.config.is_encoder_decoder
    ):
        raise InputError(
            f"{name}: is not a causal language model; load it with AutoModelForCausalLM"
        )
    device = model.get_input_embeddings().weight.device
    with evaluation_mode(model), torch.no_grad():
        first, second = (
            model(input_ids=torch.tensor([[1, last]], device=device), **PLAIN_PASS).logits[0, 0]
            for last in (0, 1)
        )
    # Equal shapes give equal rounding, but for experts, which are batched by their tokens.
    rounding = 100 * torch.finfo(first.dtype).eps * first.abs().max()
    if (first - second).abs().max() > min(rounding, 0.05 * first.abs().max()):
        raise InputError(f"{name}: is not causal, since a token's logits depend on later tokens")


def has_soft_cap(model: Any) -> bool:
    """Whether attention logits are capped, as Gemma 2's are. SDPA attention ignores the cap."""
    return bool(getattr(model.config.get_text_config(), "attn_logit_softcapping", None))


@contextmanager
def soft_cap_applied(model: Any) -> Iterator[None]:
    """Give the caller's model eager attention inside the block, if it would ignore its cap."""
    is_ignored = _ignores_soft_cap(model)
    if is_ignored:
        model.set_attn_implementation("eager")
    try:
        yield
    finally:
        if is_ignored:
            model.set_attn_implementation("sdpa")


def _ignores_soft_cap(model: Any) -> bool:
    return has_soft_cap(model) and model.config.get_text_config()._attn_implementation == "sdpa"


def load_model(
    source: PathLike, dtype: torch.dtype = torch.float32, revision: str | None = None
) -> nn.Module:
    """A hub name or a folder. Weights come from safetensors, or from a pickle of tensors alone."""
    with _loading(source, "a causal language model", revision) as (transformers, name):
        # Without peft, the library would load the base weights and skip the adapter in silence.
        if transformers.utils.find_adapter_config_file(name, revision=revision):
            raise InputError(
                f"{source}: has an adapter ({_ADAPTER_CONFIG}), which we do not apply. Merge it "
                "with peft's merge_and_unload(), and save that model in a new folder"
            )
        commit = _commit(transformers, name, "config.json", revision)
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            name,
            revision=commit or revision,
            trust_remote_code=False,
            weights_only=True,
            dtype=dtype,
            output_loading_info=True,
        )
        model.config._commit_hash = commit  # Only the library's earlier releases set this.
        if _ignores_soft_cap(model):
            model.set_attn_implementation("eager")
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{source}: has no weights for {missing[0]}, which would be random; expected a whole "
            "causal language model"
        )
    if unused := sorted(report["unexpected_keys"]):
        warn(f"{source}: a causal model of its config leaves weights unused, such as {unused[0]}")
    loaded: nn.Module = model.eval()
    return loaded


def load_tokenizer(source: PathLike, revision: str | None = None) -> Any:
    with _loading(source, "a tokenizer", revision) as (transformers, name):
        return transformers.AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )


def commit_of(model: Any) -> str | None:
    """The hub commit that a model was loaded from, if that is known."""
    return getattr(model.config, "_commit_hash", None)


def tokenizer_commit(source: PathLike) -> str | None:
    """The latest commit of a tokenizer on the hub, or None for a folder."""
    with _loading(source, "a tokenizer") as (transformers, name):
        files = "tokenizer_config.json", "config.json"
        return next(filter(None, (_commit(transformers, name, file, None) for file in files)), None)


def _commit(transformers: Any, name: str, file: str, revision: str | None) -> str | None:
    """The hub's cache keeps each file in a folder named after its commit, so this works offline."""
    if is_folder(name):
        return None
    path = transformers.utils.cached_file(
        name, file, revision=revision, _raise_exceptions_for_missing_entries=False
    )
    return Path(path).parent.name if path else None


def trainer_checkpoints(folder: PathLike) -> dict[int, Path]:
    """The `checkpoint-STEP` folders that Hugging Face's Trainer wrote, by step."""
    if not is_folder(folder):
        return {}
    # Adapters' checkpoints count too, so that they are refused and not passed over.
    configs = "config.json", _ADAPTER_CONFIG
    paths = [path for name in configs for path in user_path(folder).glob(f"checkpoint-*/{name}")]
    steps = {path.parent.name.removeprefix("checkpoint-"): path.parent for path in paths}
    return {int(step): path for step, path in steps.items() if step.isdecimal()}


@contextmanager
def _loading(source: PathLike, what: str, revision: str | None = None) -> Iterator[tuple[Any, str]]:
    """Yield the library and the name to load, and turn its many errors into one line."""
    if not importlib.util.find_spec("transformers"):
        raise MissingExtraError(
            f"{source}: loading it needs transformers: pip install 'iclbayes[hf]'"
        )
    name = _folder_or_hub_name(source)
    if revision is not None and is_folder(source):
        raise InputError(f"revision: applies to a model on the hub, and {source} is a folder")
    import transformers

    try:
        with _library_warnings(transformers) as records:
            yield transformers, name
    except (InputError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # The hub, the file readers and each model raise their own kinds.
        cause = " ".join(str(error).split("\n\n")[0].split())[:300] or type(error).__name__
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which we never run"
        elif "weights_only" in str(error):
            cause = "its weights are a pickle of more than tensors, which we never run"
        where = "this folder" if is_folder(source) else "the hub, and no folder has that name"
        what += f" at the revision {revision}" if revision else ""
        raise InputError(f"{source}: cannot load {what} from {where}: {cause}") from None
    for message in dict.fromkeys(" ".join(each.getMessage().split()) for each in records):
        if "LOAD REPORT" not in message:  # `load_model` reports the same weights in one line.
            warn(f"{source}: Hugging Face warns: {message}")


def _folder_or_hub_name(source: PathLike) -> str:
    if is_folder(source):
        return os.fspath(user_path(source))
    if os.path.isfile(user_path(source)):
        raise InputError(f"{source}: is a file; expected the folder that save_pretrained wrote")
    if not isinstance(source, str) or not re.fullmatch(r"[^./~\\:][^/\\:]*(/[^/\\:]+)?", source):
        raise InputError(f"{source}: no such folder")
    return source  # As typed, since on Windows a path would turn the slash into a backslash.


@contextmanager
def _library_warnings(transformers: Any) -> Iterator[list[logging.LogRecord]]:
    """Collect the libraries' warnings, so that a failed load still ends in one line."""
    settings = transformers.utils.logging
    had_bars = settings.is_progress_bar_enabled()
    collector = BufferingHandler(capacity=sys.maxsize)
    collector.setLevel(logging.WARNING)
    loggers = map(logging.getLogger, ("transformers", "huggingface_hub"))
    before = {each: (each.handlers, each.propagate) for each in loggers}
    for each in before:
        each.handlers, each.propagate = [collector], False
    if not os.isatty(2):
        settings.disable_progress_bar()
    try:
        yield collector.buffer
    finally:
        for each, state in before.items():
            each.handlers, each.propagate = state
        if had_bars:
            settings.enable_progress_bar()
