import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from benchmarks.hmmlearn_baseline import as_hmmlearn
from iclbayes import GincModel, InputError, ginc_documents, ginc_infer, ginc_score, load_ginc
from tests.hmm_ginc import naive

PUBLISHED = Path(os.environ.get("ICLBAYES_GINC_DATA", ""))
needs_published = pytest.mark.skipif(not PUBLISHED.name, reason="ICLBAYES_GINC_DATA is unset")


@given(
    seed=st.integers(0, 10**6),
    concepts=st.sampled_from([1, 2, 9]),
    tokens=st.lists(st.integers(0, 3), max_size=5),
    predictor=st.sampled_from(["strict", "smoothed", "prompt_aware"]),
)
def test_inference_equals_enumeration(seed, concepts, tokens, predictor):
    model, eps = naive.tiny_model(seed, concepts=concepts), 0.1 * (predictor == "smoothed")
    if predictor == "prompt_aware" and seed % 4:
        tokens = iclbayes.ginc_prompts(model, 1, 2, 2, seed=seed).tokens[0].tolist()

    def by_concept(prefix):
        if predictor == "prompt_aware":
            return np.array(
                [naive.prompt_probability(model, c, prefix, 2) for c in range(concepts)]
            )
        return np.array([naive.probability(model, c, prefix, eps) for c in range(concepts)])

    found = ginc_infer(model, tokens, predictor=predictor, eps=eps, example_length=2)
    for t in range(len(tokens) + 1):
        now, joint = found.isel(position=t), by_concept(tokens[:t])
        total = joint.sum() or np.inf
        np.testing.assert_allclose(np.exp(now.concept_log_likelihood), joint, rtol=1e-11)
        np.testing.assert_allclose(np.exp(now.log_likelihood), joint.mean(), rtol=1e-11)
        np.testing.assert_allclose(now.concept_posterior, joint / total, rtol=1e-11)
        next_token = [by_concept([*tokens[:t], token]).sum() / total for token in range(4)]
        np.testing.assert_allclose(now.next_token, next_token, rtol=1e-11)
        assert now.impossible == (not joint.any())


def test_likelihoods_equal_hmmlearns_on_the_full_model():
    model, documents = load_ginc().pretraining, ginc_documents(None, 4, 500)
    found = ginc_infer(None, documents.tokens).concept_log_likelihood.isel(position=-1)
    for row, (tokens, _, concept) in enumerate(zip(*documents, strict=True)):
        hmm = as_hmmlearn(model, concept)
        assert found[row, concept] == pytest.approx(hmm.score(tokens[:, None]), rel=1e-12)


@given(seed=st.integers(0, 999), lengths=st.lists(st.integers(0, 40), min_size=1, max_size=5))
def test_ragged_batches_and_changed_suffixes_change_nothing(seed, lengths):
    documents = ginc_documents(None, len(lengths), 40, seed=seed).tokens
    batch = ginc_infer(None, [row[:n] for row, n in zip(documents, lengths, strict=True)])
    at_the_end = ["length", "log_forward", "last_token", "tokens_seen"]
    for index, (row, length) in enumerate(zip(documents, lengths, strict=True)):
        alone = ginc_infer(None, np.r_[row[:length], row[::-1]]).drop_vars(at_the_end)
        prefix = {"position": slice(length + 1)}
        assert batch.drop_vars(at_the_end).isel(sequence=index, **prefix).equals(alone.isel(prefix))


def test_a_million_tokens_do_not_underflow():
    certain = GincModel(
        [[0, 1]], [[1]], [[[0.25, 0.75], [0.25, 0.75]], [[0.5, 0.5], [0.5, 0.5]], np.eye(2)]
    )
    found = ginc_score(certain, [np.tile([1, 1, 1, 0], 250_000)])
    expected = np.log(0.5 / 3) + 749_999 * np.log(0.75) + 250_000 * np.log(0.25)
    assert found.log_likelihood.item() == pytest.approx(expected, rel=1e-13)
    assert found.concept_posterior.values.tolist() == [[1, 0, 0]]


@needs_published
def test_the_published_parameters_loss_and_tokenizer(tmp_path):
    theirs, ours = load_ginc(PUBLISHED), load_ginc(preset="published")
    for name in ("memory", "entity_transition", "property_transition", "start"):
        np.testing.assert_allclose(getattr(ours.model, name), getattr(theirs.model, name), 1e-13)
    score = ginc_score(ours, PUBLISHED / "val.json")
    assert round(score.loss.item(), 7) == 1.3224224
    recorded = [json.loads(line)["hmm_idx"] for line in (PUBLISHED / "val.json").open()]
    assert score.concept_posterior.argmax("concept").values.tolist() == recorded
    iclbayes.ginc_generate({"documents": {"train": 0}, "prompts": {"count": 1}}, tmp_path)
    tokenizers = (json.loads((at / "tokenizer.json").read_text()) for at in (tmp_path, PUBLISHED))
    assert next(tokenizers) == next(tokenizers)


def test_kl_equals_enumeration_and_is_infinite_exactly_where_it_is():
    kinds = set()
    for seed in range(12):
        model = naive.tiny_model(seed, zeros=0.15)
        found = iclbayes.ginc_theory(model, example_length=3, n_examples=1, prompts=4000)
        for truth, concept in np.ndindex(2, 2):
            examples = list(itertools.product(range(4), repeat=3))
            p = np.array([naive.prompt_probability(model, truth, one, 3) for one in examples])
            q = np.array([naive.probability(model, concept, one) for one in examples])[p > 0]
            cell = found.sel(true_concept=truth, concept=concept, example_length=3)
            kinds.add(q.all())
            if q.all():
                assert abs(cell.kl - p[p > 0] @ np.log(p[p > 0] / q)) < 4.5 * cell.kl_stderr + 1e-12
            else:
                assert cell.kl == np.inf
    assert kinds == {True, False}


def test_r_n_is_zero_for_the_true_concept_and_negative_for_the_others():
    r_n = iclbayes.ginc_theory(example_length=10, n_examples=[0, 1, 8], prompts=50).r_n
    assert r_n.n_examples.values.tolist() == [1, 8]
    is_true = r_n.concept == r_n.true_concept
    assert ((r_n == 0) == is_true).all()
    assert (r_n <= 0).all()


@pytest.mark.parametrize(
    ("sequences", "message"),
    [
        ("a zz", r"unknown token 'zz' \(token 2\)"),
        ([[1, 2], [3, 50]], r"sequences\[1\]: unknown token id 50"),
        ([1.5], "unknown token id 1.5"),
        ([[[1]]], "expected text or a list"),
        (None, "expected text or token ids"),
    ],
)
def test_bad_sequences_are_named(sequences, message):
    with pytest.raises(InputError, match=message):
        ginc_infer(None, sequences)


def test_a_list_of_token_names_is_one_sequence():
    assert ginc_infer(None, ["a", "/", "ab"]).identical(ginc_infer(None, [1, 0, 27]))
    assert ginc_infer(None, ["a /", "ab"]).sizes["sequence"] == 2
