"""Every problem gets the same scores, and each equals its definition."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr

import iclbayes
from iclbayes import InputError, InputWarning, evaluate, evaluate_references
from tests import tiny_results
from tests.lightning_models.training import tiny
from tests.support import assert_within_errors
from tests.tiny_results import CHAINS, GINC, URNS, Coin, laplace

COMMON = [f"{mean}{name}" for mean in ("", "mean_") for name in ("loss", "excess_loss", "gap")]
SCORED = [name for name in tiny_results.RESULTS if "evaluation" in name or "comparison" in name]


def assert_scores(result, **samples):
    """Each sample is by (prompt, position). A mean's error comes from the prompts' own means."""
    for name, sample in samples.items():
        for variable, values in ((name, sample), (f"mean_{name}", sample.mean(axis=1))):
            stderr = values.std(axis=0, ddof=1) / len(values) ** 0.5
            np.testing.assert_allclose(result[variable], values.mean(axis=0), atol=1e-12)
            np.testing.assert_allclose(result[f"{variable}_stderr"], stderr, atol=1e-12)


def token_samples(own, bayes, following):
    loss, best = (
        -np.log(np.take_along_axis(p, following[..., None], 2))[..., 0] for p in (own, bayes)
    )
    return {"loss": loss, "excess_loss": loss - best, "gap": rel_entr(bayes, own).sum(axis=2)}


def uniform(symbols):
    return lambda tokens: np.full((*tokens.shape, symbols), 1 / symbols)


@pytest.mark.filterwarnings("ignore::iclbayes.InputWarning")
@pytest.mark.parametrize("name", SCORED)
def test_every_evaluation_and_comparison_has_the_same_variables(name):
    result = tiny_results.result(name)
    position = "k" if "k" in result.dims else "position"
    for variable in COMMON:
        dims = ["predictor", *{"pool"} & set(result.dims), *[position][variable.count("mean_") :]]
        for end in ("", "_stderr", "_unreliable"):
            assert list(result[variable + end].dims) == dims
        assert result[f"{variable}_unreliable"].dtype == bool
    assert not result.gap.sel(predictor=result.attrs["bayes"]).any()
    if "step" in result.dims:
        last = result.checkpoint_mean_gap.isel(step=-1)
        np.testing.assert_allclose(last, result.mean_gap.sel(predictor="model"), rtol=1e-5)


@given(st.integers(2, 40), st.integers(1, 5), st.integers(0, 99))
def test_regression_is_scored_against_the_noisy_label(prompts, length, seed):
    drawn = iclbayes.sample_pretraining(None, prompts, length, seed=seed)
    result = evaluate(lambda x, y: x[..., 0], "tetrahedron", data=drawn)
    own, bayes = drawn.x[..., 0], iclbayes.bayes_predictor()(drawn.x, drawn.y)
    assert_scores(
        result.sel(predictor="model"),
        loss=(own - drawn.y) ** 2,
        excess_loss=(own - drawn.y) ** 2 - (bayes - drawn.y) ** 2,
        gap=(own - bayes) ** 2,
        learning_risk=(own - drawn.learning_target) ** 2,
    )


@pytest.mark.parametrize("task", [{}, {"query_shift": 2}, {"shift": "overlapping"}])
def test_the_loss_is_the_learning_risk_plus_the_noise(task):
    config = {"prior": {"preset": "gaussian", "dim": 3}, "task": {"label_noise": 2, **task}}
    result = evaluate(lambda x, y: 0 * y, config, k="0..2", prompts=20_000).sel(predictor="model")
    assert_within_errors(result, "loss", result.learning_risk.values + 4)


def test_a_means_interval_covers_as_often_as_it_claims():
    """The prediction 0 has the loss E (w'x)² = d at every k."""
    config = {"prior": {"preset": "gaussian", "dim": 8}, "k": "0..15", "prompts": 300}
    results = [evaluate(lambda x, y: 0 * y, config, seed=s).isel(predictor=0) for s in range(60)]
    z = np.array([(each.mean_loss - 8) / each.mean_loss_stderr for each in results])
    assert abs(z.std() - 1) < 3 / (2 * len(z)) ** 0.5
    assert not any(each.mean_loss_unreliable for each in results)


def test_a_mean_is_flagged_for_an_infinite_variance_or_a_dominant_prompt():
    config = {"prior": {"preset": "gaussian", "dim": 8, "sigma_y": 0.5}, "prompts": 2000}
    predictors = {"fit": iclbayes.least_squares(), "zero": lambda x, y: 0 * y}
    result = evaluate(predictors, config, k=[0, 1, 11])
    for name in ("mean_loss", "mean_excess_loss", "mean_gap"):
        assert result[f"{name}_unreliable"].values.tolist() == [True, False, False]
    assert not evaluate(predictors, config, k=[0, 1, 12]).mean_loss_unreliable.any()
    spiked = evaluate(lambda x, y: 1e4 * (x[..., 0] > 3.5), config, k="0..3")
    assert spiked.mean_loss_unreliable.values.tolist() == [True, False]


def test_means_leave_out_the_k_whose_query_is_0():
    config = {"prior": {"preset": "gaussian", "dim": 3}, "task": {"shift": "orthogonal"}}
    result = evaluate_references(config, k="0..7", prompts=50)
    assert result.in_means.values.tolist() == [True] * 3 + [False] * 5
    for name in ("loss", "gap", "learning_risk"):
        np.testing.assert_allclose(result[f"mean_{name}"], result[name][:, :3].mean("k"))
    assert evaluate_references(config, k="5..7", prompts=50).mean_loss.isnull().all()


@pytest.mark.parametrize("config", [URNS, CHAINS])
@pytest.mark.parametrize("pool", ["seen", "new"])
def test_a_pool_is_scored_on_its_own_samples(config, pool):
    problem = iclbayes.load_problem(config)
    result = evaluate(uniform(3), config, prompts=4000).sel(pool=pool)
    tokens, _, truth = problem.sample(4000, 5, pool=pool)
    bayes = problem.predictors()["bayes"](tokens)
    expected = token_samples(uniform(3)(tokens)[:, :-1], bayes[:, :-1], tokens[:, 1:])
    for name, sample in expected.items():
        np.testing.assert_allclose(result[name].sel(predictor="model")[:-1], sample.mean(axis=0))
    # The token after the last is drawn from the truth, so its loss is a cross-entropy.
    cross_entropy = -(truth[:, -1] * np.log(bayes[:, -1])).sum(axis=1).mean()
    assert_within_errors(result.sel(predictor="bayes").isel(position=-1), "loss", cross_entropy)


def test_ginc_is_scored_on_its_validation_documents():
    own = {"every": uniform(12), "last": lambda tokens: uniform(12)(tokens)[:, -1]}
    result = iclbayes.ginc_evaluate(GINC, own)
    tokens = iclbayes.ginc_documents(GINC, 100, 48, split="val").tokens
    strict = iclbayes.load_problem(GINC).predictors()["strict"](tokens[:, :-1])
    expected = token_samples(uniform(12)(tokens[:, :-1]), strict, tokens[:, 1:])
    assert_scores(result.sel(predictor="every"), **expected)
    assert result.mean_loss.sel(predictor=["last", "prompt_aware"]).isnull().all()


def test_a_predictor_with_an_unstated_limit_still_gets_its_accuracy():
    table = np.full((20, 12), 1 / 12)

    def short(tokens):
        return np.broadcast_to(table[np.arange(tokens.shape[1])], (*tokens.shape, 12))

    with pytest.warns(InputWarning, match="give it the attribute context"):
        result = iclbayes.ginc_evaluate(GINC, short).sel(predictor="model")
    assert result.mean_loss.isnull()
    np.testing.assert_allclose(result.accuracy, 1 / 12)
    short.context = 20
    np.testing.assert_allclose(iclbayes.ginc_evaluate(GINC, short).loss[0], np.full(20, np.log(12)))


class CoinWithTruth(Coin):
    def __init__(self, change=lambda truth: truth[:, 1:]):
        self.change = change

    def validation_set(self, *, seed, size, length, context):
        rng = np.random.default_rng(seed)
        bias = np.repeat(rng.random((size, 1)), length, axis=1)
        tokens = (rng.random((size, length)) < bias).astype(int)
        return {"tokens": tokens, "truth": self.change(np.stack([1 - bias, bias], axis=2))}


def test_a_problem_with_its_truth_gets_the_scores_of_a_pool():
    batch = CoinWithTruth().validation_set(seed=0, size=50, length=6, context=None)
    truth, bayes = batch["truth"], laplace(batch["tokens"][:, :-1])
    result = evaluate_references(CoinWithTruth(), length=6, prompts=50)
    kl, fair = rel_entr(truth, bayes).sum(axis=2), rel_entr(truth, 0.5).sum(axis=2)
    assert_scores(result.sel(predictor="laplace"), kl=kl, reverse_kl=rel_entr(bayes, truth).sum(2))
    assert_scores(result.sel(predictor="fair"), excess_kl=fair - kl)
    assert not result.impossible.any()
    assert evaluate_references(CoinWithTruth(lambda t: t), length=6, prompts=50).equals(result)


@pytest.mark.parametrize(
    ("change", "words"),
    [(lambda t: t[:, 2:], "truth has shape"), (np.log, "sum to 1"), (np.round, "probability 0")],
)
def test_a_wrong_truth_is_refused(change, words):
    with pytest.raises(InputError, match=words):
        evaluate_references(CoinWithTruth(change), length=6, prompts=50)


@pytest.mark.parametrize("config", [URNS, GINC, Coin()])
def test_every_problem_of_tokens_checks_predictions_and_leaks_alike(config):
    size = iclbayes.load_problem(config).inputs["vocabulary"]
    with pytest.raises(InputError, match="softmax any logits"):
        evaluate(lambda tokens: 1.03 * uniform(size)(tokens), config, prompts=4)
    result = evaluate(lambda tokens: 1.015 * uniform(size)(tokens), config, prompts=4)
    np.testing.assert_allclose(result.mean_loss.sel(predictor="model"), np.log(size))
    with pytest.warns(InputWarning, match="'model' is not causal"):
        evaluate(lambda tokens: 0.5 * np.eye(size)[np.roll(tokens, -1, 1)] + 0.5 / size, config)


def test_a_ginc_comparisons_seed_draws_its_documents_and_leaves_the_validation_loss():
    network = iclbayes.LSTM(
        vocabulary=iclbayes.load_problem(tiny.GINC).inputs["vocabulary"], width=2
    )
    first, second = (
        iclbayes.compare(network, problem=tiny.GINC, offset=0, prompts=2, seed=s) for s in (None, 3)
    )
    assert first.val_loss.equals(second.val_loss)
    again = iclbayes.evaluate_references(json.loads(second.evaluation_config))
    strict = [each.mean_loss.sel(predictor="strict") for each in (first, second, again)]
    assert strict[0] != strict[1] == strict[2]


def test_the_config_of_a_problem_that_was_an_object_asks_for_it():
    stored = json.loads(tiny_results.result("comparison references").config)
    with pytest.raises(iclbayes.InputError, match="its problem was an object, a Coin"):
        iclbayes.evaluate_references(stored)
