"""The model, its samplers, the ablations and the predictors' scores."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import iclbayes
from hmm_ginc.sampling import stream_key
from iclbayes import InputError, ginc_documents, ginc_evaluate, ginc_prompts, load_ginc
from tests.hmm_ginc import naive


def assert_frequencies(counts, expected):
    totals = counts.sum(axis=-1, keepdims=True)
    assert (
        abs(counts - totals * expected) <= 5 * np.sqrt(totals * expected * (1 - expected)) + 1e-9
    ).all()


def test_the_recipe():
    model = load_ginc().model
    assert model.memory[0, :4].tolist() == [0, 38, 18, 13]
    assert model.entity_transition[0, 1] == pytest.approx(0.013681905352154064, rel=1e-13)
    assert model.token_names[25:29] == ("y", "z", "ab", "ac")
    sized = load_ginc({"model": {"concepts": 13, "entities": 3, "vocabulary": 700}})
    assert (sized.pretraining.concepts, sized.model.concepts, sized.model.states) == (13, 18, 30)
    assert sized.model.token_names[676:678] == ("zy", "abc")
    fast = load_ginc(preset="fast-entities").model.entity_transition
    np.testing.assert_allclose(0.9 * np.eye(10) + 0.1 * fast, model.entity_transition)


@given(seed=st.integers(0, 2**64 - 1), first=st.integers(0, 2**40))
def test_documents_equal_the_twin(seed, first):
    model = naive.tiny_model(seed, entities=3, concepts=3)
    found = ginc_documents(model, 2, 20, first=first, seed=seed)
    concept, states = naive.document(model, int(stream_key(seed, 0)), first + 1, 20)
    assert (found.concept[1], found.states[1].tolist()) == (concept, states)
    np.testing.assert_array_equal(found.tokens, model.memory.ravel()[found.states])


def test_documents_and_prompts_follow_the_chains():
    model = naive.tiny_model(1)
    documents, prompts = ginc_documents(model, 20_000, 20), ginc_prompts(model, 20_000, 4, 3)
    assert_frequencies(np.bincount(documents.concept), 0.5)
    for concept in range(2):
        own = (
            documents.states[documents.concept == concept],
            prompts.states[prompts.concept == concept],
        )
        assert_frequencies(np.bincount(own[0][:, 0], minlength=6), model.start[concept])
        for states in own:
            pairs = np.bincount((6 * states[..., :-1] + states[..., 1:]).ravel(), minlength=36)
            assert_frequencies(pairs.reshape(6, 6), naive.transition(model, concept))
    entities, starts = divmod(prompts.states[..., 0], 3)
    assert (starts == starts[:, :1]).all()
    assert_frequencies(np.bincount(starts[:, 0]), np.array([0, 0.5, 0.5]))
    assert_frequencies(np.bincount(entities @ [1, 2, 4, 8]), 1 / 16)


def test_labels_are_the_likeliest_and_the_sampled_tokens():
    model = naive.tiny_model(2)
    for tokens, label, sampled, _, concept, states in zip(
        *ginc_prompts(model, 50, 3, 1), strict=True
    ):
        first, test = model.memory.ravel()[states].tolist()
        assert [*tokens, sampled] == [*first, 0, *test]
        start = naive.start_at(model, states[0, 0] % 3)
        next_token = [
            naive.probability(model, concept, [*test[:2], v], start=start) for v in range(4)
        ]
        assert label == np.argmax(next_token)


def test_threads_batches_and_streams_give_the_same_draws():
    whole = ginc_documents(None, 600, 1000, threads=1)
    np.testing.assert_equal(whole, ginc_documents(None, 600, 1000, threads=3))
    batches = itertools.islice(iclbayes.ginc_stream(None, 7, 1000), 3)
    np.testing.assert_array_equal(np.vstack([batch.tokens for batch in batches]), whole.tokens[:21])
    assert (ginc_documents(None, 1, 1000, split="val").tokens != whole.tokens[0]).any()
    prompts = ginc_prompts(None, 900, 10, 64, threads=1)
    np.testing.assert_array_equal(
        prompts.tokens[100:], ginc_prompts(None, 800, 10, 64, first=100, threads=3).tokens
    )


@pytest.mark.slow
def test_the_predictors_reach_their_independently_measured_figures():
    def check(name, predictor, length, counts, expected, **options):
        cell = ginc_evaluate(example_length=length, n_examples=counts, prompts=2000, **options)
        found = cell[name].sel(predictor=predictor).values[0]
        # Both are estimates, and the expected one is rounded and from as few as 500 prompts.
        assert (abs(found - expected) <= 3.5 * np.sqrt(found * (1 - found) / 400) + 0.005).all()

    check("impossible", "strict", 10, [1, 4, 16], [0.21, 0.72, 0.98])
    check("accuracy", "smoothed", 3, 64, 0.83)
    check("accuracy", "smoothed", 3, 64, 0.64, eps=1e-6)
    check("accuracy", "smoothed", 10, 64, 1)
    check("accuracy", "prompt_aware", 3, [0, 1, 2, 4], [0.605, 0.94, 0.99, 1])


@pytest.mark.slow
def test_the_ablations():
    def scores(preset="published", **options):
        result = ginc_evaluate(load_ginc(preset=preset), n_examples=8, prompts=1000, **options)
        assert not result.accuracy.isnull().any()
        assert not result.log_loss.isnull().any()
        return result.sel(n_examples=8, example_length=10), result

    assert scores("one-concept-matched")[0].accuracy.sel(predictor="smoothed") > 0.99
    for ablated, _ in (scores("one-concept"), scores(kind="unseen")):
        assert ablated.accuracy.sel(predictor="smoothed") < 0.5
        assert ablated.accuracy.sel(predictor="prompt_aware") > 0.99
    assert scores("random-tokens")[0].accuracy.sel(predictor="strict") == pytest.approx(1 / 50)
    assert_frequencies(
        np.bincount(ginc_documents(load_ginc(preset="random-tokens"), 9, 9999).tokens.flat), 1 / 50
    )
    assert not ginc_documents(load_ginc(preset="one-concept"), 50, 2).concept.any()
    left_out = scores(kind="ood")[1].unanswerable.sel(example_length=[3, 10], n_examples=8)
    np.testing.assert_allclose(left_out, [0.16, 0.60], atol=0.055)
    ood = ginc_prompts(None, 200, 10, 1, kind="ood")
    assert not ood.label[~ood.answerable].any()
    assert ood.concept.min() == 5


def test_a_callable_is_scored_on_the_same_prompts_and_never_past_its_context():
    def twin(tokens):
        assert tokens.shape[1] <= twin.context
        return iclbayes.ginc_infer(None, tokens, predictor="smoothed").next_token.isel(position=-1)

    twin.context = 10
    result = ginc_evaluate(
        None, twin, example_length=3, n_examples=[0, 2, 3], prompts=100, label="sampled"
    )
    for name in ("accuracy", "log_loss"):
        ours, theirs = result[name].sel(predictor=["model", "smoothed"], example_length=3).values
        np.testing.assert_allclose(ours, [*theirs[:2], np.nan])
    assert result.too_long.sum() == 1
    with pytest.raises(InputError, match="softmax"):
        ginc_evaluate(None, lambda tokens: np.ones((len(tokens), 50)), prompts=2)


def test_orderings_share_their_test_inputs():
    seen = []

    def spy(tokens):
        seen.append(tokens)
        return np.full((len(tokens), 50), 1 / 50)

    result = iclbayes.ginc_orderings(None, spy, example_length=3, sets=1, prompts=30)
    assert result.sizes["ordering"] == len(seen) == 24
    assert len({tokens[:, 16:].tobytes() for tokens in seen}) == 1
    assert len({str(sorted(tokens[0, :16].reshape(4, 4).tolist())) for tokens in seen}) == 1
    assert len({tokens.tobytes() for tokens in seen}) > 1
    with pytest.raises(InputError, match="n_examples: expected a value from 1 to 7"):
        iclbayes.ginc_orderings(n_examples=8)
