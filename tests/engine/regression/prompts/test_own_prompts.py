"""`evaluate` on users' prompts, and the gaps between predictors."""

import numpy as np
import pandas as pd
import pytest

import iclbayes
from iclbayes import InputError, InputWarning, evaluate
from tests.support import assert_within_errors

CONFIG = {"prior": {"preset": "gaussian", "dim": 2, "sigma_y": 0.5}}
PREDICTORS = {"zero": lambda x, y: 0 * y, "averaging": iclbayes.averaging()}


def squares(rng, prompts, length):
    x = rng.standard_normal((prompts, length, 2))
    return x, x[..., 0] ** 2


def test_arrays_give_the_means_of_their_own_losses(tmp_path):
    x, y = squares(np.random.default_rng(0), 40_000, 6)  # More than one batch.
    result = evaluate(PREDICTORS, {**CONFIG, "prompts": 7}, data=(x, y))
    guesses = np.array([0 * y, iclbayes.averaging()(x, y), iclbayes.bayes_predictor(CONFIG)(x, y)])
    gaps = (guesses[:, None] - guesses) ** 2
    np.testing.assert_allclose(result.learning_risk, ((guesses - y) ** 2).mean(axis=1))
    np.testing.assert_allclose(result.pairwise_gap, gaps.mean(axis=2))
    np.testing.assert_allclose(result.pairwise_gap_stderr, gaps.std(axis=2, ddof=1) / 200)
    np.testing.assert_array_equal(result.pairwise_gap.sel(other="bayes"), result.bayes_gap)
    assert result.prompts.values.tolist() == [40_000] * 6
    assert result.retrieval_risk.isnull().all()
    assert len(iclbayes.plot(result).axes) == 2

    iclbayes.save_result(result, tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(table["pairwise_gap[zero]"], gaps.mean(axis=2)[:, 0].ravel())


def test_prompts_keep_their_queries_and_targets():
    config = {"task": {"query_shift": 1, "label_noise": 1}, "k": [0, 3], "prompts": 200}
    drawn = iclbayes.sample_prompts(config, 200, 4, seed=(0, 0))
    assert evaluate(PREDICTORS, config, data=drawn).equals(evaluate(PREDICTORS, config))


def test_a_callable_is_seeded_and_needs_no_task():
    prior = iclbayes.load_prior(CONFIG)
    first, again, other = (
        evaluate(PREDICTORS, prior, data=squares, k="0..2", seed=seed) for seed in (1, 1, 2)
    )
    assert_within_errors(first.sel(predictor="zero"), "learning_risk", 3)
    assert first.identical(again)
    assert (first.learning_risk != other.learning_risk).all()


def test_doubtful_data_gets_a_warning():
    with pytest.warns(InputWarning, match="repeats its prompts"):
        evaluate({}, CONFIG, data=lambda _, *sizes: squares(np.random.default_rng(0), *sizes))
    with pytest.warns(InputWarning, match="assumes the tetrahedron"):
        evaluate({}, data=(np.ones((2, 2, 3)), np.ones((2, 2))))
    with pytest.warns(InputWarning, match="not causal"):
        evaluate(lambda x, y: y, CONFIG, data=squares, k="0..3", prompts=50)


X, Y = squares(np.random.default_rng(0), 5, 4)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((X, Y), {"k": 4}, "k: goes to 4"),
        ((X, Y), {"prompts": 3}, "contradicts data"),
        ((X, Y[:, :-1]), {}, "y has shape"),
        ((X, np.where(np.arange(4) == 3, np.nan, Y)), {}, r"entry \[0, 3\] is nan"),
        ((X[..., :1], Y), {}, "x has 1 dimensions"),
        ((X[0], Y[0]), {}, "expected .prompts, length, d."),
        (X, {}, "expected Prompts or a pair"),
        (lambda rng, prompts, length: (X, Y), {}, "was asked for"),
        (lambda prompts: (X, Y), {}, "expected a callable of"),
    ],
)
def test_bad_data_is_named(data, options, message):
    with pytest.raises(InputError, match=message):
        evaluate({}, CONFIG, data=data, **options)
