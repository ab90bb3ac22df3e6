"""`prompt_aware` is the best possible predictor of whichever label is scored."""

import itertools

import numpy as np
import pytest

from iclbayes import ginc_evaluate, ginc_orderings, load_ginc
from tests.hmm_ginc import naive
from tests.support import assert_within_errors

LENGTH = 3
MODEL = naive.tiny_model(0, properties=4, vocabulary=4, concepts=4)
NAMES = ("memory", "entity_transition", "property_transition", "start", "vocabulary")
DATASET = load_ginc(
    {"model": {name: getattr(MODEL, name) for name in NAMES} | {"held_out_concepts": 2}}
)


def chance(concept, start, tokens):
    return naive.probability(MODEL, concept, tokens, start=naive.start_at(MODEL, start))


def scrambled_chance(start, tokens):
    paths = itertools.product(MODEL.memory, *[range(1, MODEL.properties)] * (len(tokens) - 1))
    return sum(list(row[[start, *rest]]) == list(tokens) for row, *rest in paths)


def enumerated(kind, label="likeliest", with_unanswerable=False):
    """The distribution of the label, by summing over every concept, start and path."""

    def one(prompt):
        *examples, query = (prompt[i : i + LENGTH] for i in range(0, len(prompt), LENGTH + 1))
        total = np.zeros(MODEL.vocabulary)
        for concept, start in itertools.product(DATASET.prompt_concepts(kind), (1, 2, 3)):
            joint = np.array([chance(concept, start, [*query, t]) for t in range(len(total))])
            if kind == "ood":
                weight = scrambled_chance(start, query) * (with_unanswerable or joint.any())
            else:
                weight = np.prod([chance(concept, start, each) for each in (*examples, query)])
            if label == "likeliest":
                total[joint.argmax()] += weight
            elif weight:
                total += weight * joint / joint.sum()
        return total / total.sum() if total.any() else np.full(len(total), 1 / len(total))

    def predictor(tokens):
        distinct, places = np.unique(tokens, axis=0, return_inverse=True)
        return np.array([one(prompt) for prompt in distinct])[places]

    return predictor


@pytest.mark.parametrize(
    ("kind", "label"),
    [("seen", "likeliest"), ("seen", "sampled"), ("unseen", "likeliest"), ("ood", "likeliest")],
)
def test_it_equals_enumeration(kind, label):
    predictors = {"exact": enumerated(kind, label), "all": enumerated(kind, label, True)}
    options = {"example_length": LENGTH, "n_examples": [0, 1], "prompts": 40}
    result = ginc_evaluate(DATASET, predictors, kind=kind, label=label, **options)
    aware = result.sel(predictor="prompt_aware")
    for name in ("accuracy", "log_loss"):
        np.testing.assert_allclose(aware[name], result[name].sel(predictor="exact"), atol=1e-12)
    assert aware.log_loss.min() > 0.01
    if kind == "ood":
        published = result.accuracy_with_unanswerable
        np.testing.assert_allclose(aware.accuracy_with_unanswerable, published.sel(predictor="all"))


def test_it_equals_enumeration_in_every_order():
    options = {"example_length": LENGTH, "n_examples": 2, "sets": 4, "prompts": 20}
    accuracy = ginc_orderings(DATASET, enumerated("seen"), **options).accuracy
    np.testing.assert_allclose(accuracy.sel(predictor="prompt_aware"), accuracy[0])


def test_the_published_figures_without_examples():
    result = ginc_evaluate(example_length=3, n_examples=0, prompts=20_000)
    aware = result.sel(predictor="prompt_aware")
    assert_within_errors(aware, "accuracy", 0.605, 0.005, limit=3)
    assert_within_errors(aware, "log_loss", 0.866, 0.005, limit=3)


def test_a_posterior_near_certainty_is_flagged_unless_there_is_one_concept():
    options = {"example_length": 3, "n_examples": [0, 16], "prompts": 500}
    flags = ginc_evaluate(**options).true_concept_posterior_unreliable
    assert flags.sel(predictor="prompt_aware").values.tolist() == [[False, True]]
    alone = ginc_evaluate("one-concept-matched", **options).sel(predictor="prompt_aware")
    np.testing.assert_allclose(alone.true_concept_posterior, 1)
    assert not alone.true_concept_posterior_unreliable.any()
    unseen = ginc_evaluate(kind="unseen", **options).sel(predictor="smoothed")
    assert not unseen.true_concept_posterior.any()
    assert not unseen.true_concept_posterior_unreliable.any()
