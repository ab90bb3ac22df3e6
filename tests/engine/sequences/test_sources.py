"""N-grams, context trees and switching urns, against enumeration."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import rel_entr, softmax

import iclbayes
from benchmarks import sequences_in_numpy
from engine.sequences.predictors import DecayedCounts
from iclbayes import InputError, evaluate_references, load_problem
from tests.engine.sequences import naive
from tests.support import assert_within_errors

KEYS = {"ngram": "order", "context_tree": "depth", "switching": "hazard"}


def source(name, symbols, size, alpha):
    return load_problem({name: {"symbols": symbols, KEYS[name]: size, "alpha": alpha}})


def log_probability(problem, tokens):
    rows = problem.predictors()["bayes"](tokens)
    return np.log(rows[np.arange(len(tokens) - 1), tokens[1:]]).sum() - np.log(rows.shape[1])


@settings(max_examples=30)
@given(
    name=st.sampled_from(list(KEYS)),
    symbols=st.integers(2, 3),
    size=st.integers(0, 3),
    alpha=st.sampled_from([0.01, 0.5, 4]),
    seed=st.integers(0, 99),
)
def test_bayes_equals_enumeration(name, symbols, size, alpha, seed):
    settings = symbols, size / 3 if name == "switching" else size, alpha
    tokens = np.random.default_rng(seed).integers(symbols, size=(2, 6))
    found = source(name, *settings).predictors()["bayes"](tokens)[1]
    for t in (0, 2, 5):
        logs = [getattr(naive, name)([*tokens[1, : t + 1], a], *settings) for a in range(symbols)]
        np.testing.assert_allclose(found[t], softmax(logs), rtol=1e-10)


@pytest.mark.parametrize(
    ("depth", "exact"), [(0, -12.718055477), (2, -12.737473563), (3, -12.814113800)]
)
def test_a_context_tree_has_the_independent_values(depth, exact):
    tokens = np.array(list(map(int, "0110100110010110")))
    found = log_probability(source("context_tree", 2, depth, 0.5), tokens)
    assert found == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ngram", (2, 2, 0.3)),
        ("ngram", (3, 0, 2)),
        ("context_tree", (2, 3, 0.1)),
        ("switching", (2, 0.3, 0.2)),
    ],
)
def test_the_sampler_draws_from_the_prior_that_bayes_assumes(name, settings):
    symbols, count = settings[0], 60_000
    length = 7 - symbols
    drawn = source(name, *settings).sample(count, length)
    every = product(range(symbols), repeat=length)
    expected = count * np.exp([getattr(naive, name)(each, *settings) for each in every])
    seen = np.bincount(drawn["tokens"] @ symbols ** np.arange(length)[::-1], None, len(expected))
    assert stats.chisquare(seen, expected).pvalue > 1e-4
    # Whatever the truth says, the token then follows it.
    truth = drawn["truth"][:, -1, 0]
    surprises = ((drawn["tokens"][:, -1] == 0) - truth) * (truth - 0.5)
    assert abs(surprises.mean()) < 4.5 * stats.sem(surprises)


@pytest.mark.parametrize(("name", "size"), [("ngram", 2), ("context_tree", 2)])
def test_a_million_tokens_keep_their_digits(name, size):
    """On the way, the odds of a split go far beyond the range of a float."""
    rng = np.random.default_rng(0)
    tokens = np.r_[
        np.tile([0, 0, 1, 1], 5000), rng.integers(2, size=880_000), np.tile([0, 1], 50_000)
    ]
    exact = getattr(naive, name)(tokens, 2, size, 0.5)
    assert log_probability(source(name, 2, size, 0.5), tokens) == pytest.approx(exact, rel=1e-11)


@pytest.mark.parametrize("name", ["ngram", "context_tree"])
@pytest.mark.parametrize(("symbols", "size"), [(2, 0), (2, 3), (2, 9), (5, 1), (5, 3)])
def test_many_prompts_equal_the_twin_with_small_and_large_tables(name, symbols, size):
    problem = source(name, symbols, size, 0.3)
    tokens = problem.sample(7, 77)["tokens"]
    expected = getattr(sequences_in_numpy, name)(tokens, **problem.section)
    np.testing.assert_allclose(problem.predictors()["bayes"](tokens), expected, rtol=1e-11)


def test_long_switching_sequences_equal_the_twin():
    problem = source("switching", 3, 0.01, 0.5)
    tokens = problem.sample(2, 700)["tokens"]
    twin = sequences_in_numpy.switching(tokens, 3, 0.01, 0.5)
    np.testing.assert_allclose(problem.predictors()["bayes"](tokens), twin, rtol=1e-10)
    steady = source("switching", 2, 0, 0.5).predictors()["bayes"](np.zeros(10_000, int))
    assert steady[-1, 1] == pytest.approx(0.5 / 10_001)


def test_the_beliefs_are_the_posteriors():
    tokens = np.array([[0, 0, 1, 1, 1, 0]])
    logs, runs = np.transpose(list(naive.segmentations(tokens[0], 2, 0.2, 0.5)))
    found = source("switching", 2, 0.2, 0.5).beliefs({"tokens": tokens})["run_length"][0, -1]
    np.testing.assert_allclose(found, np.bincount(np.log2(runs).astype(int), softmax(logs)))
    found = source("context_tree", 2, 1, 0.5).beliefs({"tokens": tokens})["depth"][0, -1]
    leaf = naive.urn(tokens[0], 2, 0.5) - np.log(2) - naive.context_tree(tokens[0], 2, 1, 0.5)
    np.testing.assert_allclose(found, [np.exp(leaf), 1 - np.exp(leaf)])
    found = source("ngram", 2, 1, 1).beliefs({"tokens": tokens})["table"][0, -1]
    np.testing.assert_allclose(found, [2 / 4, 2 / 4, 2 / 5, 3 / 5])


def test_the_best_decay_beats_its_neighbours():
    np.testing.assert_allclose(DecayedCounts(2, 0.8, 1)([1, 0, 0])[-1], [2.8 / 4.44, 1.64 / 4.44])
    problem = load_problem("switching")
    rate = 1 - problem.best_decay
    others = {str(times): DecayedCounts(2, 1 - times * rate, 0.5) for times in (0.7, 1.4)}
    losses = iclbayes.evaluate(others, problem, length=500, prompts=300).mean_kl.to_series()
    assert losses.drop("bayes").idxmin() == "decayed_counts"


def test_where_every_token_switches_the_best_decay_forgets_nothing():
    assert load_problem({"switching": {"hazard": 1}}).best_decay > 0.98


def test_the_regret_is_the_sum_of_kls_and_bayes_has_the_least():
    problem = source("context_tree", 2, 3, 0.5)
    result, drawn = evaluate_references(problem, length=40, prompts=500), problem.sample(500, 40)
    assert result.predictor.values.tolist()[1:] == [
        "uniform",
        "unigram",
        "bigram",
        "trigram",
        "4_gram",
    ]
    sums = rel_entr(drawn["truth"], problem.predictors()["bigram"](drawn["tokens"][:, :-1]))
    sums, last = sums.sum(axis=(1, 2)), result.isel(position=-1)
    found = last.sel(predictor="bigram")
    assert (found.cumulative_regret, found.cumulative_regret_stderr) == pytest.approx(
        (sums.mean(), stats.sem(sums))
    )
    assert last.cumulative_regret.idxmin() == "bayes"
    assert_within_errors(
        found, "mean_excess_loss", found.mean_gap.item(), found.mean_gap_stderr.item()
    )


@pytest.mark.parametrize("name", [*KEYS, "hmm"])
def test_a_source_trains_and_is_compared_and_probed(name, tmp_path):
    config = {
        "preset": f"{name}-lstm",
        "network": {"width": 8},
        "data": {"length": 8, "batch_size": 8, "validation_size": 8},
        "training": {"steps": 2, "snapshots": 0, "target": "noiseless"},
        "device": {"accelerator": "cpu", "threads": 1},
    }
    iclbayes.train(config, tmp_path)
    change = {"hmm.a": 0.5} if name == "hmm" else {f"{name}.alpha": 9}
    result = iclbayes.compare(tmp_path, tests={"same": {}, "other": change}, prompts=50)
    assert result.mean_gap.sel(predictor="matched").notnull().values.tolist() == [False, True]
    assert iclbayes.probe(tmp_path, prompts=200).r2.notnull().all()


def test_a_table_that_is_too_large_is_refused_at_once():
    with pytest.raises(InputError, match=r"ngram.order: needs a table of 50\^6"):
        source("ngram", 50, 5, 1)
