"""Bayesians with other priors score 0, and the others score what they should."""

import json
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

import iclbayes
from engine.coherence.rollouts import energy_distance
from iclbayes import InputError, coherence, predictive
from tests.support import ROOT, assert_matches_sample, assert_within_errors, saved
from tests.tiny_results import Coin, laplace

FRESH_URN = {"ngram": {"symbols": 3, "order": 0}}
LINES = {"prior": {"preset": "gaussian", "dim": 2, "sigma_y": 0.5}}


def counting(alpha, decay):
    def predictor(tokens):
        ages = np.subtract.outer(*[np.arange(tokens.shape[1])] * 2)
        urns = np.tril(float(decay) ** abs(ages)) @ np.eye(len(alpha))[tokens] + alpha
        return urns / urns.sum(axis=2, keepdims=True)

    return predictor


@pytest.mark.parametrize("problem", [FRESH_URN, {"urns": {"colours": 3, "urns": 4}}])
def test_a_bayesian_with_another_prior_scores_0_and_its_prior_is_found(problem):
    result = coherence(counting([0.3, 2, 5], 1), problem, prompts=40)
    assert result.order_spread.max() < 1e-28 > result.martingale_gap.max()
    model = result.sel(predictor="model")
    np.testing.assert_allclose([*model.implied_alpha, model.implied_decay], [0.3, 2, 5, 1], 1e-7)
    assert model.implied_unexplained < 1e-12
    assert not any(model[name].any() for name in model if name.endswith("_unreliable"))
    assert (result.implied_unexplained.sel(predictor="bayes") > 0.01) == ("urns" in problem)


def test_counts_that_decay_read_their_decay_and_fail_both_tests():
    predictor, length = counting([1, 1, 1], 0.8), 4
    model = coherence(predictor, FRESH_URN, length=length, prompts=1000).sel(predictor="model")
    assert model.implied_decay == pytest.approx(0.8, abs=1e-7)
    tokens = iclbayes.load_problem(FRESH_URN).sample(1000, length)["tokens"]
    by_order = [predictor(tokens[:, list(each)])[:, -1] for each in permutations(range(length))]
    assert_matches_sample(model, "order_spread", np.var(by_order, axis=0).sum(axis=1))
    # The mean of the next counts is 0.8 times these, plus the prediction.
    now, total = by_order[0], sum(0.8**age for age in range(length))
    later = (0.8 * (now * (total + 3) - 1) + now + 1) / (0.8 * total + 4)
    assert_matches_sample(model, "martingale_gap", np.square(now - later).sum(axis=1))


def test_a_prior_that_the_predictions_do_not_determine_is_flagged():
    result = coherence(lambda tokens: np.full((*tokens.shape, 3), 1 / 3), FRESH_URN, prompts=10)
    assert result.implied_decay_unreliable.values.tolist() == [True, False]
    assert result.implied_alpha_unreliable.sel(predictor="model").all()


def test_the_errors_of_an_inexact_fit_match_its_spread_over_seeds():
    pool = {"urns": {"colours": 2, "urns": 3}}
    fits = [coherence(laplace, pool, length=6, prompts=60, orders=2, seed=s) for s in range(25)]
    decays = np.array([[each.implied_decay[1], each.implied_decay_stderr[1]] for each in fits])
    assert 0.6 < decays[:, 0].std(ddof=1) / decays[:, 1].mean() < 1.6


@pytest.mark.parametrize("problem", [LINES, {"gp": {"noise": 0.5}}])
def test_with_labels_a_bayesian_scores_0_and_a_biased_one_does_not(problem):
    other = {"prior": {"preset": "gaussian", "dim": 2, "sigma_y": 2}} if problem is LINES else "gp"

    def biased(x, y):
        exact = predictive(problem, x, y)
        return stats.norm(exact.mean + 0.5 * np.arange(y.shape[1]), 0.1)

    sizes = {"length": 3, "prompts": 300}
    result = coherence(lambda x, y: predictive(other, x, y), problem, **sizes)
    assert result.order_spread.max() < 1e-24
    assert_within_errors(result, "martingale_gap", 0)
    model = coherence(biased, problem, **sizes).sel(predictor="model")
    assert model.martingale_gap > 4 * model.martingale_gap_stderr


def test_tests_that_cannot_be_made_are_nan_with_the_reason():
    sizes = {"prompts": 4, "rollouts": 4, "rollout_length": 2}
    result = coherence(iclbayes.bayes_predictor("tetrahedron"), "tetrahedron", **sizes)
    assert result.order_spread.max() < 1e-24
    for name in ("martingale_gap", "implied_posterior", "energy_distance"):
        assert result[name].isnull().all()
        assert "inputs say something" in result[name].reason
    result = coherence(iclbayes.least_squares(), LINES, **sizes)
    assert result.martingale_gap.isnull().values.tolist() == [True, False]
    assert "model gives points" in result.martingale_gap.reason
    assert iclbayes.plot(result).axes


def test_rollouts_of_an_urn_have_the_beta_binomial_spread():
    sizes = {"length": 4, "prompts": 4, "rollouts": 600, "rollout_length": 40, "rollout_prompts": 1}
    result = coherence(counting([20, 20, 20], 1), FRESH_URN, **sizes).isel(prompt=0)
    mean = result.exact_posterior.mean("rollout").values
    counts = np.rint(7 * mean - 1)
    drawn = np.rint(44 * result.implied_posterior.sel(predictor="bayes", parameter=0)) - counts[0]
    exact = stats.betabinom(40, counts[0] + 1, 6 - counts[0])
    assert abs(drawn.mean() - exact.mean()) < 4.5 * exact.std() / 600**0.5
    assert drawn.std() == pytest.approx(exact.std(), rel=0.15)
    assert_within_errors(result.sel(predictor="bayes", against="bayes"), "energy_distance", 0)
    model = result.sel(predictor="model")
    assert (model.energy_distance > 5 * model.energy_distance_stderr).all()


def test_long_rollouts_of_bayes_reach_the_exact_posterior_of_w():
    pool = {"prior": {"preset": "gaussian-tasks", "dim": 2, "components": 3, "sigma_w": 0.5}}
    sizes = {
        "length": 2,
        "prompts": 4,
        "rollouts": 300,
        "rollout_length": 100,
        "rollout_prompts": 2,
    }
    result = coherence(lambda x, y: predictive(pool, x, y), pool, **sizes)
    assert_within_errors(result, "energy_distance", 0, 0.002)


def test_the_energy_distance_has_the_error_that_it_states():
    rng = np.random.default_rng(0)
    for shift in (0, 1):
        samples = rng.normal(size=(400, 2, 40, 1))
        means, variances = np.transpose([energy_distance(a, b + shift) for a, b in samples])
        exact = 2 * stats.foldnorm.mean(shift / 2**0.5, scale=2**0.5) - 4 / np.pi**0.5
        assert abs(means.mean() - exact) < 4.5 * stats.sem(means)
        assert 0.75 < means.std() / variances.mean() ** 0.5 < 1.25


def test_saved_rollouts_are_reused_only_for_the_same_predictor(tmp_path):
    calls, sizes = [], {"length": 3, "prompts": 4, "rollouts": 7, "rollout_length": 5}

    def run(decay):
        calls.clear()
        predictor = counting([1, 1, 1], decay)
        return coherence(
            lambda t: calls.append(len(t)) or predictor(t), FRESH_URN, tmp_path / "c.nc", **sizes
        )

    first = run(1)
    assert calls.count(7) == 4 * 5
    assert run(1).identical(first)
    assert calls.count(7) == 0
    assert not run(0.5).implied_posterior.equals(first.implied_posterior)


@pytest.mark.parametrize("problem", ["markov", "mess3", "ngram", "switching", "published", Coin()])
def test_a_problem_that_is_not_exchangeable_is_refused(problem):
    with pytest.raises(InputError, match=r"not exchangeable: .*(depend|is_exchangeable)"):
        coherence(laplace, problem)


def test_a_users_problem_may_say_that_it_is_exchangeable():
    class Flips(Coin):
        is_exchangeable = True

    np.testing.assert_allclose(coherence(laplace, Flips(), prompts=9).implied_alpha, 1, 1e-7)
    with pytest.raises(InputError, match="rollouts: is missing"):
        coherence(laplace, Flips(), rollout_length=9)


@pytest.mark.usefixtures("in_a_folder_of_its_own")
def test_the_command_takes_a_predictor_by_its_name():
    flags = "--problem=coin", f"--code={ROOT / 'examples/own_code.py'}", "--prompts=9"
    np.testing.assert_allclose(saved("coherence", "laplace", *flags).implied_alpha, 1, 1e-7)


def test_a_task_is_left_out_with_a_warning_and_is_not_recorded():
    with pytest.warns(iclbayes.InputWarning, match="task: is left out"):
        result = coherence(iclbayes.averaging(), LINES | {"task": {"label_bias": 9}}, prompts=4)
    assert result.identical(coherence(iclbayes.averaging(), LINES, prompts=4))


@pytest.mark.parametrize("drawn", [np.full((2, 4), 0.5), np.ones((4, 2))])
def test_draws_from_a_users_posterior_are_checked(drawn):
    problem = Coin()
    problem.is_exchangeable, problem.sample_posterior = True, lambda *_: drawn
    with pytest.raises(InputError, match="sample_posterior: "):
        coherence(laplace, problem, prompts=4, rollouts=4)


def test_default_lengths_are_cut_to_the_context_and_given_ones_are_refused():
    def short(tokens):
        assert tokens.shape[1] <= 15
        return laplace(tokens)

    short.context = 15
    sizes = json.loads(coherence(short, "coin", prompts=4, rollouts=4).config)["coherence"]
    assert (sizes["length"], sizes["rollout_length"]) == (8, 8)
    with pytest.raises(InputError, match="leaves 8 after a prompt of 8"):
        coherence(short, "coin", rollouts=4, rollout_length=9)
