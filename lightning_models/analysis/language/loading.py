"""A language model and its tokenizer, loaded and ready to score."""

import os
from typing import Any, Literal

import torch

from engine.core.config.value_types import Choice
from engine.core.errors import InputError
from lightning_models.analysis.language.scoring import Scorer
from lightning_models.devices.choice import choose_accelerator, out_of_memory_as_error
from lightning_models.networks.adapters import on_device
from lightning_models.networks.hugging_face import (
    check_causal_model,
    commit_of,
    load_model,
    load_tokenizer,
    tokenizer_commit,
)

Dtype = Choice[Literal["float32", "bfloat16", "float16"]]


def load_scorer(
    given: Any,
    tokenizer: Any,
    revision: str | None,
    start_token: bool | None,
    dtype: str | None,
    accelerator: str,
    chat_message: str | None = None,
) -> tuple[Scorer, dict[str, Any]]:
    """The scorer, and the record of what it runs."""
    model: Any
    if isinstance(given, str | os.PathLike):
        device = choose_accelerator(accelerator)
        with out_of_memory_as_error():
            model = load_model(given, getattr(torch, dtype or "float32"), revision).to(device)
        name, tokenizer = os.fspath(given), given if tokenizer is None else tokenizer
    elif dtype is not None:
        raise InputError(
            "dtype: applies to a model that is loaded by name; convert yours with .to()"
        )
    elif revision is not None:
        raise InputError("revision: applies to a model that is loaded by name")
    elif tokenizer is None:
        raise InputError("tokenizer: a model in memory needs its tokenizer, or that one's name")
    else:
        model = on_device(given, accelerator)
        name = getattr(model, "name_or_path", "") or type(given).__name__
    check_causal_model(model)
    commit = None
    if isinstance(tokenizer, str | os.PathLike):
        commit = commit_of(model) if tokenizer == name else None
        commit = commit or tokenizer_commit(tokenizer)
        tokenizer = load_tokenizer(tokenizer, commit)
    with out_of_memory_as_error():
        scorer = Scorer(model, tokenizer, start_token)
    if chat_message is not None:
        if start_token is not None:
            raise InputError("start_token: contradicts chat, whose template decides that")
        scorer.open_chat(chat_message)
    return scorer, {
        "model": name,
        "revision": commit_of(model),
        "tokenizer": tokenizer.name_or_path,
        "tokenizer_revision": commit,
        "start_token": bool(scorer.start_tokens) if chat_message is None else None,
        "dtype": str(model.dtype).removeprefix("torch."),
        "accelerator": model.device.type,
    }
