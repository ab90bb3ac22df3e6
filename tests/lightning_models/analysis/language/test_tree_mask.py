"""Shared passes against plain ones, on every architecture that gets a tree and some that do not."""

import numpy as np
import pytest
import torch
import transformers

import iclbayes
from lightning_models.analysis.language.scoring import Continuation, Scorer
from lightning_models.analysis.language.tree_limits import TREE_MODEL_TYPES
from lightning_models.networks.hugging_face import load_model
from tests.lightning_models.networks import tiny

WINDOW = 12
SLIDING = {"sliding_window": WINDOW}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
NEO = {"num_layers": 2, "attention_types": [[["global", "local"], 1]], "window_size": WINDOW}
VISION = {**tiny.SIZES, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
GEMMA = {**tiny.SIZES, **tiny.GATED, **SLIDING, "head_dim": 8, "vocab_size": 258}
NEEDS = {
    "codegen": {"num_attention_heads": 4, "rotary_dim": 2},
    "gptj": {"rotary_dim": 4},
    "gpt_neo": NEO,
    "opt": {"ffn_dim": 8, "word_embed_proj_dim": 16},
    "gemma3": {"text_config": GEMMA, "vision_config": VISION, "mm_tokens_per_image": 4},
    "gpt_oss": {"num_local_experts": 4},
    "olmoe": EXPERTS,
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 8},
    "qwen3_moe": EXPERTS,
    "qwen2": {"use_sliding_window": True, "max_window_layers": 1},
    "qwen3": {"use_sliding_window": True, "max_window_layers": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "rwkv": {"attention_hidden_size": 16},
}
WITHOUT_GROUPS = "falcon", "gpt_bigcode", "mpt", "bloom"
WINDOWED = {"mistral", "ministral", "mixtral", "gemma2", "gemma3_text", "gpt_oss", "starcoder2"}
WINDOWED |= {"cohere2", "olmo3", "phi3", "qwen2", "qwen3"}
QUICK = {"gpt2", "llama", "mistral", "gemma2", "gemma3_text", "gpt_neo"}


def network(kind, **changes):
    sizes = {} if kind in WITHOUT_GROUPS else tiny.GATED | {"head_dim": 8}
    sizes |= SLIDING if kind in WINDOWED else {}
    return tiny.model(258, kind=kind, pad_token_id=0, **sizes | NEEDS.get(kind, {}) | changes)


def continuations(lengths):
    """Like the prompts for several k: they begin alike, and each has labels of 1 to 3 tokens."""
    rng = np.random.default_rng(0)
    trunk = rng.integers(2, 258, max(lengths)).tolist()
    return [
        Continuation(trunk[: length - 3] + rng.integers(2, 258, size).tolist(), length - 3)
        for length in lengths
        for size in (1, 2, 3, 3)
    ]


@torch.no_grad()
def plain_scores(model, wanted):
    found = []
    for tokens, start in wanted:
        ids = torch.tensor(tokens)
        logs = model(ids[None, :-1], use_cache=False).logits[0].float().log_softmax(-1)
        found.append(logs.gather(1, ids[1:, None])[start - 1 :].double().sum().item())
    return found


def passes_to_match(model, lengths, tolerance=2e-5):
    """Check the scores against plain passes, and return the number of passes that they took."""
    wanted, passes = continuations(lengths), []
    with model.register_forward_hook(lambda *_: passes.append(1)):
        found = Scorer(model, tiny.byte_tokenizer()).score(wanted)
    np.testing.assert_allclose(found, plain_scores(model, wanted), rtol=0, atol=tolerance)
    return len(passes)


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(k, marks=() if k in QUICK else pytest.mark.slow)
        for k in sorted(TREE_MODEL_TYPES)
    ],
)
def test_trees_equal_plain_passes_within_a_window_and_past_it(kind):
    model = network(kind)
    # The last token is not read, so the longest of these just fills the window.
    passes = passes_to_match(model, [5, 9, WINDOW + 1])
    assert passes == 1 or kind == "gpt_neo"
    passes = passes_to_match(model, [5, WINDOW + 2, 3 * WINDOW])
    assert (passes > 1) == (kind in WINDOWED | {"gpt_neo", "gemma3"})


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("mpt", {}),
        ("bloom", {}),
        ("falcon", {"alibi": True}),
        ("mamba", {}),
        pytest.param("rwkv", {}, marks=pytest.mark.slow),
        pytest.param("lfm2", {}, marks=pytest.mark.slow),
        (
            "phi3",
            {
                "sliding_window": None,
                "original_max_position_embeddings": WINDOW,
                "rope_parameters": LONG_ROPE,
            },
        ),
    ],
)
def test_alibi_recurrence_and_long_rope(kind, changes):
    assert passes_to_match(network(kind, **changes), [5, 9, WINDOW + 2, 3 * WINDOW]) > 1


@pytest.mark.parametrize("kind", ["mistral", "gemma3_text", "mpt", "gpt_neo"])
def test_half_precision_hides_no_wrong_tree(kind):
    model = network(kind).to(torch.bfloat16)
    passes_to_match(model, [WINDOW + 4, 3 * WINDOW], tolerance=5e-3)


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neo"])
def test_a_tree_larger_than_the_context_is_split(kind):
    model = network(kind, context=16, **{"window_size": 64} if kind == "gpt_neo" else {})
    sizes = []
    model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: sizes.append(ids[0].numel())
    )
    assert 1 < passes_to_match(model, [5, 7, 9, 11, 16]) < 10
    assert max(sizes) <= 16


def test_a_class_of_the_users_own_gets_no_tree():
    model = network("llama")

    class IgnoresMasks(type(model)):
        def forward(self, input_ids, **_):
            return super().forward(input_ids)

    assert passes_to_match(IgnoresMasks(model.config).eval(), [5, 9]) > 1


def test_the_soft_cap_applies_where_the_library_would_choose_sdpa(tmp_path, monkeypatch):
    eager = network("gemma2", attn_logit_softcapping=1e-3, query_pre_attn_scalar=1)
    eager.set_attn_implementation("eager")
    eager.save_pretrained(tmp_path)
    # As in transformers 5.0, SDPA is the default and ignores the cap.
    monkeypatch.setattr(transformers.Gemma2PreTrainedModel, "_supports_sdpa", True)
    functions = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS
    sdpa = functions["sdpa"]
    monkeypatch.setitem(functions, "sdpa", lambda *a, softcap=None, **k: sdpa(*a, **k))
    uncapped = type(eager).from_pretrained(tmp_path)
    wanted = continuations([9])
    expected = plain_scores(eager, wanted)
    assert plain_scores(uncapped, wanted) != pytest.approx(expected, abs=1e-3)
    assert plain_scores(load_model(tmp_path), wanted) == pytest.approx(expected, abs=1e-6)

    options = {"tokenizer": tiny.byte_tokenizer(), "k": 0, "prompts": 2, "threads": 1}
    first, second = (iclbayes.lm(each, "successor", **options) for each in (eager, uncapped))
    np.testing.assert_allclose(first.log_probability, second.log_probability, atol=1e-6)
    assert uncapped.config._attn_implementation == "sdpa"
