"""`evaluate` on chains and urns."""

import json

import numpy as np
import pytest
from scipy.special import digamma

import iclbayes
from iclbayes import InputError, InputWarning, evaluate, evaluate_references, load_problem
from tests.support import DATA, assert_within_errors, run

PARK = json.loads((DATA / "park.json").read_text())
SMALL = {"markov": {"states": 4, "chains": 6}, "length": 12, "prompts": 300}


def uniform(tokens):
    return np.full((*tokens.shape, 4), 0.25)


def test_the_means_are_those_of_the_prompts():
    problem = load_problem(SMALL)
    result = evaluate(uniform, problem, length=3000, prompts=100, seed=2)  # In three batches.
    for pool in ("seen", "new"):
        tokens, _, truth = problem.sample(100, 3000, pool=pool, seed=2)
        bayes = problem.predictors()["bayes"](tokens)
        kl, of_bayes = ((truth * np.log(truth / q)).sum(axis=2) for q in (0.25, bayes))
        reverse = (0.25 * np.log(0.25 / truth)).sum(axis=2)
        gap = (bayes * np.log(4 * bayes)).sum(axis=2)
        samples = {"kl": kl, "excess_kl": kl - of_bayes, "reverse_kl": reverse, "bayes_gap": gap}
        found = result.sel(predictor="model", pool=pool)
        for name, sample in samples.items():
            for prefix, values in (("", sample), ("mean_", sample.mean(axis=1))):
                np.testing.assert_allclose(found[prefix + name], values.mean(axis=0), atol=1e-12)
                stderr = values.std(axis=0, ddof=1) / 10
                np.testing.assert_allclose(found[f"{prefix}{name}_stderr"], stderr, atol=1e-12)


def test_the_reverse_kl_is_that_of_park_et_al():
    matrices = np.array(PARK["transitions"])
    config = {"markov": {"transitions": matrices[:1]}, "length": 4, "prompts": 20_000}
    result = evaluate(lambda tokens: matrices[1][tokens], config)
    assert_within_errors(result.sel(predictor="model", pool="seen"), "reverse_kl", PARK["kl"][1][0])


def test_new_members_come_from_the_dirichlet():
    result = evaluate(uniform, {"urns": {"colours": 4, "alpha": 0.5}}, length=2, prompts=20_000)
    expected = np.log(4) - digamma(3) + digamma(1.5)
    assert_within_errors(result.sel(predictor="model", pool="new"), "kl", expected)


def test_the_true_members_posterior_starts_at_its_exact_value():
    result = evaluate_references({"urns": {"probabilities": [[0.8, 0.2], [0.2, 0.8]]}}, length=2)
    assert_within_errors(result.sel(position=1), "true_member_posterior", 0.8**2 + 0.2**2)


def test_impossible_prompts_are_counted_and_nothing_is_nan(tmp_path):
    config = {"urns": {"probabilities": [[1, 0, 0], [0.5, 0.5, 0]]}, "length": 5}
    result = evaluate(lambda tokens: np.eye(3)[tokens], config)
    assert not result.isnull().to_dataarray().any()
    tokens = load_problem(config).sample(2000, 5, pool="new").tokens
    bayes = result.sel(predictor="bayes")
    expected = np.logical_or.accumulate(tokens == 2, axis=1).sum(axis=0)
    np.testing.assert_array_equal(bayes.impossible, [np.zeros(5), expected])
    assert np.isfinite(bayes.kl.sel(pool="seen")).all()
    assert (bayes.kl.sel(pool="new") == np.inf).all()
    assert (result.excess_kl.sel(predictor="inference", pool="new") == -np.inf).all()
    assert "infinite" in iclbayes.plot(result, tmp_path / "p.png").axes[0].get_title()


def test_a_result_reruns_from_its_config_on_any_threads():
    own = {"transitions": PARK["transitions"], "weights": "random", "start": [0, 1, 0]}
    result = evaluate_references({"markov": own}, length=300, prompts=200, seed=4, threads=2)
    assert evaluate_references(json.loads(result.config), threads=1).identical(result)
    assert evaluate(
        load_problem({"markov": own}).predictors(), json.loads(result.config)
    ).identical(result)


def test_mistaken_predictors_and_options_are_caught():
    with pytest.warns(InputWarning, match="not causal"):
        evaluate(lambda tokens: 0.125 + 0.5 * np.eye(4)[np.roll(tokens, -1, 1)], SMALL)
    for predictors, options, message in [
        (lambda tokens: np.log(uniform(tokens)), {}, "softmax any logits"),
        (lambda tokens: uniform(tokens)[:, -1], {}, "returned shape"),
        ({"bayes": uniform}, {}, "is taken"),
        (load_problem({"markov": {"states": 4}}).predictors(), {}, "is taken"),
        (uniform, {"k": 3}, "k: does not apply"),
    ]:
        with pytest.raises(InputError, match=message):
            evaluate(predictors, SMALL, **options)
    with pytest.raises(InputError, match="length: does not apply"):
        evaluate({}, length=3)


@pytest.mark.slow
def test_the_command(tmp_path):
    process = run("evaluate", "--preset", "urns", "--length", 7, "-o", tmp_path / "u.nc")
    found = iclbayes.load_result(tmp_path / "u.nc")
    assert found.kl.dims == ("predictor", "pool", "position")
    assert found.kl.equals(evaluate_references("urns", length=7).kl)
    assert f"{found.mean_kl[0, 0]:.5f}" in process.stdout
