"""Hugging Face models with a few thousand random weights, and a tokenizer that merges freely."""

from functools import cache

import numpy as np
import tokenizers
import torch
import transformers

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
GATED = {"intermediate_size": 32, "num_key_value_heads": 2}
KINDS = {
    "gpt2": {},
    "llama": GATED,
    "mistral": {**GATED, "sliding_window": 12},
    "bloom": {},
}


def model(vocabulary, context=256, kind="gpt2", seed=0, **changes):
    sizes = {**SIZES, **KINDS.get(kind, {}), "max_position_embeddings": context, **changes}
    tokens = {"vocab_size": vocabulary, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.1, **tokens, **sizes)
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@cache
def tokenizer():
    """Its tokens span spaces and newlines, so labels merge with the ends of their prompts."""
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    learner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(
        add_prefix_space=False, use_regex=False
    )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=290,
        special_tokens=["<end>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [f"{n} -> {n + 1}\n" for n in range(10, 60)] + ["Label: good\n", "Label: bad\n"] * 9
    learner.train_from_iterator(texts, trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=learner, bos_token="<end>")


def byte_tokenizer(template="$A", normalizer=None, merges=()):
    """One token for each byte, after `<end>` as id 0 and `<also>` as id 1."""
    alphabet = ["<end>", "<also>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    ids = {text: i for i, text in enumerate([*alphabet, *map("".join, merges)])}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(ids, list(merges)))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.normalizer = normalizer
    inner.post_processor = tokenizers.processors.TemplateProcessing(
        template, special_tokens=[("<end>", 0), ("<also>", 1)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, bos_token="<end>")


def portable_model(kind, **changes):
    """Its weights and the config that it reports do not depend on the machine or the library."""
    network = model(258, kind=kind, **changes)
    for _, weight in sorted(network.named_parameters()):
        values = np.random.RandomState(weight.numel()).randint(-64, 64, weight.shape) / 128
        weight.data.copy_(torch.from_numpy(values))
    network.config.to_dict = lambda: {"model_type": kind}
    return network


def language_model(**options):
    return model(len(tokenizer()), **options)


def saved(network, folder):
    network.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder
