"""Any HMM, against enumeration and hmmlearn; and continuing a filter."""

from itertools import product

import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM, GaussianHMM
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import iclbayes
from iclbayes import InputError, ginc_infer, hmm_infer, load_problem
from tests.lightning_models.training import tiny

COINS = {
    "start": [0.5, 0.5],
    "transitions": np.eye(2),
    "emissions": [[0.9, 0.1, 0], [0.1, 0.8, 0.1]],
}


def random_hmm(seed, members, states, least=0.0):
    rng = np.random.default_rng(seed)

    def rows(*shape):
        values = np.where(rng.random(shape) < 0.3, least, rng.random(shape))
        values[..., rng.integers(shape[-1])] += 0.1
        return values / values.sum(axis=-1, keepdims=True)

    sizes = {"start": [states], "transitions": [states, states], "emissions": [states, 3]}
    return {key: rows(members, *size) for key, size in sizes.items()} | {"weights": rows(members)}


def joint(hmm, tokens):
    """The probability of the tokens, each member and each last state, over all paths."""
    found = np.zeros(hmm["start"].shape)
    for path in product(range(found.shape[1]), repeat=len(tokens)):
        moves = hmm["transitions"][:, path[:-1], path[1:]].prod(axis=1) if path[1:] else 1
        emitted = hmm["emissions"][:, path, tokens].prod(axis=1)
        found[:, path[-1]] += hmm["weights"] * hmm["start"][:, path[0]] * moves * emitted
    return found


@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    members=st.integers(1, 3),
    states=st.sampled_from([1, 2, 5]),
    least=st.sampled_from([0, 1e-120]),
)
def test_the_filter_equals_enumeration(seed, members, states, least):
    hmm, tokens = (
        random_hmm(seed, members, states, least),
        np.random.default_rng(seed).integers(3, size=(35, 3)),
    )
    found, exact = (
        hmm_infer({"hmm": hmm}, tokens).isel(sequence=-1, position=2),
        joint(hmm, tokens[-1, :2]),
    )
    scale = exact.sum() or 1
    following = [joint(hmm, [*tokens[-1, :2], a]).sum() / scale for a in range(3)]
    np.testing.assert_allclose(np.exp(found.log_likelihood), exact.sum(), atol=1e-200)
    if least == 0 or exact.sum() > 1e-100:
        np.testing.assert_allclose(found.state_posterior, exact / scale, atol=1e-100)
        np.testing.assert_allclose(found.next_token, following, atol=1e-100)
    bayes = load_problem({"hmm": hmm}).predictors()["bayes"]
    np.testing.assert_allclose(bayes(tokens)[-1, 1], found.next_token)


def test_the_sampler_draws_from_the_model():
    hmm, count = random_hmm(3, 2, 2), 50_000
    drawn = load_problem({"hmm": hmm}).sample(count, 3)
    expected = count * np.array([joint(hmm, each).sum() for each in product(range(3), repeat=3)])
    seen = np.bincount(drawn["tokens"] @ [9, 3, 1], minlength=27)
    assert not seen[expected == 0].any()
    assert stats.chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-4
    surprises = ((drawn["tokens"][:, 2] == 0) - drawn["truth"][:, 1, 0]) * drawn["truth"][:, 1, 0]
    assert abs(surprises.mean()) < 4.5 * stats.sem(surprises)


def test_mess3_has_the_independent_losses():
    every = np.array(list(product(range(3), repeat=10)))
    logs = hmm_infer("mess3", every).log_likelihood.values
    losses = -np.exp(logs[:, -1]) @ np.diff(logs)
    np.testing.assert_allclose(
        losses[[0, 1, 2, 9]], [1.098612, 0.857719, 0.813356, 0.793459], atol=1e-6
    )


def test_a_model_of_hmmlearn_is_a_problem_with_its_likelihood():
    tokens = load_problem("mess3").sample(1, 300)["tokens"]
    model = CategoricalHMM(4, n_iter=3, random_state=0).fit(tokens.T)
    found = hmm_infer(model, tokens[0])
    assert found.log_likelihood[-1] == pytest.approx(model.score(tokens.T), abs=1e-9)
    np.testing.assert_allclose(found.state_posterior[-1, 0], model.predict_proba(tokens.T)[-1])
    assert load_problem(model).inputs == load_problem({"hmm": model}).inputs == {"vocabulary": 3}
    with pytest.raises(InputError, match="expected a fitted CategoricalHMM"):
        load_problem(GaussianHMM())


def test_a_state_survives_a_million_tokens_against_it():
    first = hmm_infer({"hmm": COINS}, np.zeros(10**6, int))
    end = hmm_infer({"hmm": COINS}, [2], after=first).isel(position=-1)
    assert end.log_likelihood == pytest.approx(np.log(0.5) + (10**6 + 1) * np.log(0.1))
    np.testing.assert_allclose(end.next_token, COINS["emissions"][1])


def test_impossible_sequences_are_counted():
    test = {"hmm.start": [0, 1]}
    config = {"hmm": COINS | {"start": [1, 0]}}
    result = iclbayes.evaluate_references(config, tests={"other": test}, length=6, prompts=200)
    tokens = load_problem({"hmm": COINS | {"start": [0, 1]}}).sample(200, 6)["tokens"]
    bayes = result.sel(test="other", predictor="bayes")
    assert bayes.impossible[-1] == (tokens[:, :-1] == 2).any(axis=1).sum()
    assert (bayes.cumulative_regret == np.inf).all()
    assert not result.loss.isnull().any()


@pytest.mark.parametrize("cut", [0, 1, 4, 5])
@pytest.mark.parametrize("model", ["hmm", "strict", "smoothed", "prompt_aware"])
def test_a_filter_continues_where_it_stopped(model, cut, tmp_path):
    if model == "hmm":
        infer, config, options = hmm_infer, {"hmm": random_hmm(1, 2, 3)}, {}
        tokens = load_problem(config).sample(3, 11)["tokens"]
    else:
        infer, config, options = ginc_infer, tiny.GINC, {"predictor": model}
        options |= {"example_length": 3} if model == "prompt_aware" else {}
        tokens = iclbayes.ginc_prompts(config, example_length=3, n_examples=2, count=3).tokens
    whole = infer(config, tokens, **options)
    iclbayes.save_result(
        infer(config, [list(each) for each in tokens[:, :cut]], **options), tmp_path / "a.nc"
    )
    middle = infer(config, tokens[:, cut:7], after=tmp_path / "a.nc", **options)
    last = infer(config, tokens[:, 7:], after=middle, **options)
    for name in ("log_likelihood", "next_token"):
        np.testing.assert_allclose(middle[name], whole[name][:, cut:8], atol=1e-12)
        np.testing.assert_allclose(last[name], whole[name][:, 7:], atol=1e-12)
    with pytest.raises(InputError, match="has 3 sequences"):
        infer(config, tokens[:2], after=whole, **options)


def test_a_filter_does_not_continue_under_another_model():
    with pytest.raises(InputError, match="another model"):
        hmm_infer({"hmm.a": 0.5}, [0], after=hmm_infer("mess3", [0]))
    with pytest.raises(InputError, match="predictor = strict"):
        ginc_infer(None, "ar", predictor="smoothed", after=ginc_infer(None, "ar"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": None}, "hmm.start: is missing"),
        ({"start": [1, 0, 0]}, r"start: has shape \(3,\)"),
        ({"transitions": [[0.9, 0.3], [0.1, 0.7]]}, "transpose"),
        ({"weights": [1, 2]}, "for 1 members"),
        ({"x": 0.1}, "is for Mess3"),
    ],
)
def test_bad_settings_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        load_problem({"hmm": COINS | change})
