"""Language models as predictors of tokens, and their rollouts."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax

import iclbayes
from engine.coherence.subjects import Subject
from engine.problems.inputs import Tokens
from iclbayes import InputError, text_predictor
from tests.lightning_models.networks import tiny
from tests.support import saved

pytestmark = pytest.mark.filterwarnings("ignore:on some prompts the model")

COIN = "coin"
TOKENS = np.array([[0, 1, 1, 0, 1], [1, 1, 1, 0, 0]])
CHAT = "{% for m in messages %}<end>{{ m.content }}<also>{% endfor %}A:"


def log_probability(model, tokenizer, text):
    ids = torch.tensor([tokenizer(text)["input_ids"]])
    with torch.no_grad():
        return model(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None]).sum().item()


def counted(model):
    shapes = []
    model.register_forward_pre_hook(
        lambda _, a, k: shapes.append(k["input_ids"].shape), with_kwargs=True
    )
    return shapes


@pytest.mark.parametrize("kind", ["llama", "bloom"])
@pytest.mark.parametrize(
    ("words", "tokenizer", "passes"),
    [(["H", "T"], tiny.byte_tokenizer, 2), (["good", "bad"], tiny.tokenizer, None)],
)
def test_it_gives_the_probabilities_of_whole_texts(kind, words, tokenizer, passes):
    model, tokenizer = tiny.model(300, kind=kind), tokenizer()
    predictor = text_predictor(model, words, prefix="Go: ", separator=": ", tokenizer=tokenizer)
    shapes = counted(model)
    found = predictor(TOKENS)
    assert passes in (None, len(shapes))
    model._forward_pre_hooks.clear()
    for t in range(5):
        text = "Go: " + "".join(f"{words[each]}: " for each in TOKENS[0, : t + 1])
        logs = [log_probability(model, tokenizer, text + word) for word in words]
        np.testing.assert_allclose(found[0, t], softmax(logs), rtol=1e-3, atol=1e-9)
    np.testing.assert_allclose(predictor.last(TOKENS), found[:, -1], rtol=1e-3, atol=1e-9)
    if passes:
        held = np.exp(np.array(logs) - log_probability(model, tokenizer, text)).sum()
        assert 1 - predictor.elsewhere(TOKENS)[0, -1] == pytest.approx(held, rel=1e-3)


@pytest.mark.usefixtures("in_a_folder_of_its_own")
def test_a_word_that_merges_with_what_follows_is_scored_with_it_or_refused():
    model, tokenizer = tiny.model(300), tiny.byte_tokenizer(merges=[("!", ","), ("H", "T")])
    predictor = text_predictor(model, ["y!", "n"], tokenizer=tokenizer)
    logs = [log_probability(model, tokenizer, f"n, {word},") for word in ("y!", "n")]
    np.testing.assert_allclose(predictor([1])[0], softmax(logs), rtol=1e-3)
    with pytest.raises(InputError, match="share tokens with the next word"):
        text_predictor(model, "H,T", prefix="Go ", separator="", tokenizer=tokenizer)
    Path("texts.csv").write_text("text,label\na,y!\nb,n\nc,n\n")
    with pytest.warns(iclbayes.InputWarning, match="shares a token with the separator"):
        iclbayes.lm(model, "texts.csv", tokenizer=tokenizer, separator=", ", k=1, prompts=2)


def test_a_chat_sends_the_prefix_as_the_users_message():
    model, tokenizer = tiny.model(300), tiny.byte_tokenizer()
    with pytest.raises(InputError, match="no chat template"):
        text_predictor(model, "H,T", chat=True, tokenizer=tokenizer)
    tokenizer.chat_template = CHAT
    tokenizer.add_special_tokens({"additional_special_tokens": ["<also>"]})
    predictor = text_predictor(model, "H,T", prefix="Flip.", chat=True, tokenizer=tokenizer)
    logs = [log_probability(model, tokenizer, f"<end>Flip.<also>A:H, {word}") for word in "HT"]
    np.testing.assert_allclose(predictor([0])[0], softmax(logs), rtol=1e-4)
    with pytest.raises(InputError, match="prefix: holds '<also>'"):
        text_predictor(model, "H,T", prefix="<also>", chat=True, tokenizer=tokenizer)

    result = iclbayes.lm(
        model, "successor", tokenizer=tokenizer, prefix="Go.", chat=True, k=0, prompts=2
    )
    assert result.example_prompt.startswith("<end>Go.<also>A:" + result["query"].values[0])
    logs = [log_probability(model, tokenizer, result.example_prompt + w) for w in ("10", "77")]
    found = result.log_probability.sel(label=["10", "77"])[0, 0]
    assert np.diff(found) == pytest.approx(np.diff(logs), abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "words"), [("llama", "H,T"), ("mistral", "H,T"), ("gpt2", None), ("llama", "H,Tails")]
)
def test_cached_rollouts_equal_plain_ones_and_read_only_new_tokens(kind, words):
    model = tiny.model(300, kind=kind)
    if words:
        predictor = text_predictor(model, words, tokenizer=tiny.byte_tokenizer())
    else:
        predictor = iclbayes.token_predictor(model, offset=3, vocabulary=2)
    uniforms, shapes = np.random.default_rng(0).random((6, 7)), counted(model)
    with pytest.warns() if not words else np.errstate():
        found = Subject("model", predictor, Tokens(2)).roll_out_tokens(TOKENS[0], uniforms)
    assert shapes.count((6, 3 if words else 1)) == (0 if words == "H,Tails" else 6)
    plain = Subject("model", lambda tokens: predictor(tokens), Tokens(2))
    np.testing.assert_array_equal(found, plain.roll_out_tokens(TOKENS[0], uniforms))


@pytest.mark.usefixtures("in_a_folder_of_its_own")
def test_the_commands_store_the_wording_and_coherence_resumes(tmp_path, monkeypatch):
    folder = tiny.saved(tiny.language_model(), tmp_path / "model")
    flags = (
        folder,
        "--problem=coin",
        "--words=H,T",
        "--separator=\\n",
        "--length=4",
        "--prompts=6",
    )
    result = saved("compare", *flags)
    assert json.loads(result.wording)["model"]["example"].startswith("H\nT\nT\nH\n")
    predictor = text_predictor(folder, ["H", "T"], separator="\n")
    expected = iclbayes.evaluate(predictor, COIN, length=4, prompts=6)
    assert result.elsewhere.equals(expected.elsewhere)
    assert result.gap.equals(expected.gap)
    assert result.mean_elsewhere.notnull().values.tolist() == [True, False, False]

    first = saved("coherence", *flags, "--rollouts=4", "--rollout-length=3")
    assert first.order_spread.sel(predictor="model") > 0
    assert first.passes == 6 * (1 + 8 + 2) + 4 * 3
    monkeypatch.setattr("lightning_models.analysis.language.scoring.Scorer._scores", None)
    monkeypatch.setattr("lightning_models.analysis.language.words.roll_out", None)
    assert saved("coherence", *flags, "--rollouts=4", "--rollout-length=3").identical(first)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"words": "H"}, "two or more"),
        ({"words": "H,H"}, "different"),
        ({"words": "a,b,c"}, "there are 3; expected one for each of its 2"),
        ({"prefix": "Go"}, "give words too"),
        ({"words": "H,T", "offset": 1}, "contradicts words"),
        ({"words": "H,T", "length": 200}, "takes up to"),
    ],
)
def test_a_wording_that_does_not_fit_is_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        iclbayes.coherence(tiny.saved(tiny.language_model(), tmp_path), COIN, **options)


def test_the_figure_sets_three_wordings_beside_a_transformer(tmp_path, monkeypatch):
    from iclbayes.figures import coherence as figure

    tokenizer, folder = tiny.byte_tokenizer(), tmp_path / "model"
    tokenizer.chat_template = CHAT
    tiny.model(300).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    monkeypatch.setattr(figure, "MODEL", str(folder))
    monkeypatch.setattr(figure, "SIZES", {"length": 3, "rollouts": 4, "rollout_length": 2})
    result = iclbayes.reproduce("coherence", tmp_path, steps=1, prompts=4, threads=1)["coherence"]
    assert result.elsewhere.notnull().values.tolist() == [False, True, True, True, False]
    assert (result.order_spread[:-1] > 1e-20).all() > (result.order_spread[-1] > 1e-20)
