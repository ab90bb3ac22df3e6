"""Intervals either cover the truth about 95% of the time, or are flagged."""

import warnings

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binom

import iclbayes
from engine.core.moments import Moments
from engine.scoring.flags import unreliable_mean
from iclbayes import InputError, InputWarning, evaluate, evaluate_references, least_squares

NOISY = {"preset": "gaussian", "dim": 8, "sigma_y": 0.5}
HALF = [1, 1, 1, 1, 0, 0, 0, 0]


def flagged(result, name="learning_risk", predictor="model"):
    return result.k.values[result[f"{name}_unreliable"].sel(predictor=predictor)].tolist()


@pytest.fixture
def declarations_alone(monkeypatch):
    """Limits that no sample reaches, so that only what a predictor declares is flagged."""
    monkeypatch.setattr("engine.core.moments._MAX_SHARE_OF_VARIANCE", 1.0)
    monkeypatch.setattr("engine.core.moments.MAX_RELATIVE_ERROR", 1e300)
    monkeypatch.setattr("engine.scoring.flags._MAX_TAIL_SCORE", np.inf)


@pytest.mark.usefixtures("declarations_alone")
@pytest.mark.parametrize(
    ("prior", "task", "expected"),
    [
        ({}, {}, range(5, 12)),
        ({"dim": 2}, {}, range(1, 6)),
        ({}, {"shift": "half-subspace"}, range(1, 8)),
        ({}, {"x_covariance": HALF}, range(1, 8)),
        ({"sigma_mu": 1}, {"x_covariance": HALF}, range(2, 9)),  # The mean adds a dimension.
        ({}, {"shift": "opposite-quadrants"}, range(5, 12)),
        ({}, {"shift": "overlapping"}, []),
        ({}, {"label_noise": 0}, []),
        ({}, {"label_noise": 0, "label_bias": 1}, range(5, 12)),
        ({}, {"label_noise": 0, "labels": "random"}, range(5, 12)),
        ({}, {"label_noise": 0, "labels": "zero"}, []),
        ({"sigma_y": 1e-6}, {}, range(8, 12)),  # Until k = d, so little noise does not show.
    ],
)
def test_least_squares_is_flagged_where_its_variance_is_infinite(prior, task, expected):
    config = {"prior": NOISY | prior, "task": task}
    assert flagged(evaluate(least_squares(), config, k="0..13", prompts=20)) == list(expected)


@pytest.mark.usefixtures("declarations_alone")
def test_predictors_that_are_nearly_least_squares_are_flagged_too():
    nearly = {
        "ridge": iclbayes.ridge(penalty=1e-8),
        "wide": iclbayes.bayes_predictor({"prior": NOISY | {"sigma_w": 1e4}}),
        "descent": iclbayes.gradient_descent(0.01, 10**8),
        "lasso": iclbayes.lasso(1e-4),
    }
    damped = {"usual": iclbayes.ridge(), "short": iclbayes.gradient_descent()}
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # The lasso is slow.
        result = evaluate(nearly | damped, {"prior": NOISY}, k=[4, 5, 11, 12], prompts=4)
    for name in nearly | damped:
        assert flagged(result, predictor=name) == ([5, 11] if name in nearly else []), name
    shifted = {"prior": {"preset": "gaussian", "dim": 8}, "task": {"shift": "noisy"}}
    assert flagged(evaluate(iclbayes.ridge(), shifted, k=[4, 5, 11, 12], prompts=4)) == [5, 11]


@pytest.mark.usefixtures("declarations_alone")
@pytest.mark.parametrize(
    ("length", "noise", "expected"), [(14, 0.5, range(3, 10)), (14, 0, []), (5, 0.5, [3, 4])]
)
def test_the_rank_and_noise_of_own_prompts_are_measured(length, noise, expected):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, length, 6)) @ rng.normal(size=(6, 8))
    y = x.sum(axis=2) + noise * rng.normal(size=(30, length))
    result = evaluate(least_squares(), {"prior": NOISY}, data=(x, y))
    assert flagged(result) == list(expected)
    assert not result.retrieval_risk_unreliable.any()


def test_excesses_and_gaps_inherit_a_declared_flag():
    def zero(x, y):
        return np.zeros(y.shape)

    zero.infinite_variance_at = range(1, 3)
    predictors = {"model": zero, "averaging": iclbayes.averaging()}
    result = evaluate(predictors, {"prior": NOISY}, k="0..3", prompts=20_000)
    for name in ("learning_risk", "retrieval_risk", "learning_excess", "retrieval_excess"):
        assert flagged(result, name) == [1, 2]
        assert flagged(result, name, "bayes") == []
    assert {1, 2} <= set(flagged(result, "bayes_gap"))
    pairs = result.pairwise_gap_unreliable.sel(k=2)
    assert pairs.values.tolist() == [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
    zero.infinite_variance_at = "near d"
    with pytest.raises(InputError, match="infinite_variance_at"):
        evaluate(zero, k=0, prompts=2)


def test_the_gap_of_an_undeclared_least_squares_covers_or_is_flagged():
    rng, runs, prompts = np.random.default_rng(0), 200, 1000
    for k in (12, 16):
        # Given the eigenvalues of X'X, the mean gap to ridge has a closed form.
        x = rng.normal(size=(40_000, k, 8))
        values = np.linalg.eigvalsh(x.mT @ x)
        variances = 0.25**2 / (values * (values + 0.25))
        rows = rng.integers(len(x), size=(prompts, runs))
        differences = (variances[rows] * rng.normal(size=(prompts, runs, 8)) ** 2).sum(axis=2)
        gaps = Moments.of(differences * rng.normal(size=rows.shape) ** 2)
        misses = abs(gaps.mean - variances.sum(axis=1).mean()) > 1.96 * gaps.stderr
        assert misses.mean() > 0.07
        assert (misses & ~unreliable_mean(gaps)).mean() < 0.05 + 2 * (0.05 / runs) ** 0.5


def test_well_behaved_means_are_not_flagged():
    rng = np.random.default_rng(0)
    for sample in (rng.normal(size=(500, 200)) ** 2, 1.0 * (rng.random((5000, 200)) < 0.05)):
        assert unreliable_mean(Moments.of(sample)).mean() <= 0.01
    result = evaluate({"ridge": iclbayes.ridge(), "near": iclbayes.nearest_neighbours()}, k="0..8")
    for name in ("learning_risk", "learning_excess", "bayes_gap"):
        assert result[f"{name}_unreliable"].mean() < 0.1, name


def test_the_true_members_posterior_covers_or_is_flagged():
    config, positions = {"urns": {"probabilities": [[0.7, 0.3], [0.3, 0.7]]}}, [4, 32, 64, 96]
    exact = []
    for seen in positions:
        heads = np.arange(seen + 1)
        exact.append(binom.pmf(heads, seen, 0.7) @ expit((2 * heads - seen) * np.log(7 / 3)))
    unflagged_misses = 0
    for seed in range(10):
        result = evaluate_references(config, length=96, prompts=500, seed=seed)
        result = result.sel(position=positions)
        flags = result.true_member_posterior_unreliable
        assert flags[-1]
        assert not flags[0]
        misses = abs(result.true_member_posterior - exact) > 2 * result.true_member_posterior_stderr
        unflagged_misses += (misses & ~flags).sum()
    assert unflagged_misses <= 3


def test_a_pools_differences_inherit_and_certainty_is_flagged_unless_it_is_exact():
    urns = {"probabilities": [[0.9, 0.1], [0.1, 0.9]]}
    result = evaluate_references({"urns": urns}, length=80, prompts=200).sel(pool="seen")
    bayes, other = result.sel(predictor="bayes"), result.sel(predictor="inference")
    assert bayes.true_member_posterior[-1] == 1
    assert bayes.true_member_posterior_unreliable[-1]
    assert bayes.kl_unreliable[-1]
    for name in ("kl", "reverse_kl"):
        parts = bayes[f"{name}_unreliable"] | other[f"{name}_unreliable"]
        np.testing.assert_array_equal(other[f"excess_{name}_unreliable"], parts)
        assert not bayes[f"excess_{name}_unreliable"].any()
    assert (other.bayes_gap_unreliable >= other.excess_kl_unreliable).all()
    for known in ({"probabilities": np.eye(2)}, {"urns": 1}):
        result = evaluate_references({"urns": known}, length=9, prompts=50)
        assert not result.true_member_posterior_unreliable.any()
        assert not result.kl_unreliable.sel(predictor="bayes", pool="seen").any()


class Coin:
    """Independent tosses, with references that each name a chance of heads."""

    def __init__(self, truth, **chances):
        self.truth, self.chances, self.inputs = truth, chances, {"vocabulary": 2}

    def settings(self):
        return {}

    def training_batch(self, **_):
        raise AssertionError("nothing is trained")

    def validation_set(self, *, seed, size, length, context):
        return {"tokens": 1 * (np.random.default_rng(seed).random((size, length)) < self.truth)}

    def predictors(self):
        return {
            name: lambda tokens, p=p: np.tile([1 - p, p], (*tokens.shape, 1))
            for name, p in self.chances.items()
        }


class Level(Coin):
    """Labels that are noise about a level, with references that each name a level."""

    def __init__(self, truth, **chances):
        self.truth, self.chances, self.inputs = truth, chances, {"dim": 1}

    def validation_set(self, *, seed, size, length, context):
        y = np.random.default_rng(seed).normal(self.truth, size=(size, length))
        return {"x": np.ones((size, length, 1)), "y": y}

    def predictors(self):
        return {n: lambda x, y, p=p: np.full(y.shape, p) for n, p in self.chances.items()}


@pytest.mark.parametrize(
    "problem",
    [
        Coin(0.5, first=0.45, better=0.5),  # No single position shows it.
        Coin(0.5, first=0.0, better=0.5),
        Level(0.0, first=0.5, worse=1.0, better=0.0),
    ],
)
def test_a_first_reference_that_is_beaten_is_not_bayes(problem):
    with pytest.warns(InputWarning, match="'first', is not the Bayes predictor.* of 'better'"):
        evaluate_references(problem, prompts=500)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "problem",
    [
        Coin(0.5, bayes=0.5, near=0.501, twin=0.5),
        Coin(1e-3, bayes=1e-3, rash=1e-9),  # It wins at every position that has no heads.
        Level(0.0, bayes=0.0, above=1e-3, below=-1e-3),
    ],
)
def test_a_true_bayes_is_not_doubted(problem):
    results = [evaluate_references(problem, prompts=50, seed=seed) for seed in range(15)]
    assert any((each.excess_loss < -2 * each.excess_loss_stderr).any() for each in results)
    assert not any(each.excess_loss_unreliable.sel(predictor="bayes").any() for each in results)
