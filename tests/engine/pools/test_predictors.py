"""The reference predictors for chains and urns, and the pools behind them."""

import itertools
import json
import pickle

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import iclbayes
from iclbayes import InputError, load_problem
from tests.engine.pools import naive
from tests.support import DATA

PARK = json.loads((DATA / "park.json").read_text())
WURGAFT = json.loads((DATA / "wurgaft.json").read_text())
TWO_TRAPS = [[1, 0, 0], [0.1, 0.6, 0.3], [0, 0, 1]]


def chains(**keys):
    return load_problem({"markov": keys})


def urns(**keys):
    return load_problem({"urns": keys})


def test_chains_match_park_et_al():
    problem = chains(transitions=PARK["transitions"], weights=PARK["weights"])
    predictors, tokens = problem.predictors(), np.array([PARK["sequence"]] * 3)
    assert_allclose(problem.stationary, PARK["stationary"], rtol=1e-12)
    for name, tolerance in (("bayes", 1e-12), ("unigram_retrieval", 1e-12), ("inference", 1e-6)):
        assert_allclose(predictors[name](tokens)[0], PARK[name], rtol=tolerance)
    posterior = predictors["bayes"].with_posterior(tokens, np.arange(3))[1]
    assert_allclose(posterior.T, PARK["posterior"], rtol=1e-12)


def test_urns_match_wurgaft_et_al():
    predictors = urns(probabilities=WURGAFT["urns"]).predictors()
    assert list(predictors) == ["bayes", "inference"]
    for name, tolerance in (("bayes", 1e-12), ("inference", 1e-6)):
        expected = np.array(WURGAFT[name])[:, 1:]
        assert_allclose(predictors[name](WURGAFT["sequences"]), expected, rtol=tolerance)


def test_bayes_and_the_sampler_match_enumeration():
    problem = chains(states=3, chains=5, alpha=0.5, start=[0.2, 0, 0.8])
    paths = np.array(list(itertools.product(range(3), repeat=4)))
    steps = problem.transitions[:, paths[:, :-1], paths[:, 1:]].prod(axis=2)
    joint = (np.array([0.2, 0, 0.8])[paths[:, 0]] * (problem.weights @ steps)).reshape(27, 3)
    expected = joint / np.maximum(joint.sum(axis=1, keepdims=True), 1e-300)
    assert_allclose(problem.predictors()["bayes"](paths[::3, :3])[:, -1], expected, rtol=1e-12)
    counts = np.bincount(problem.sample(100_000, 4).tokens @ [27, 9, 3, 1], minlength=81)
    assert (abs(counts - 1e5 * joint.ravel()) <= 4.5 * np.sqrt(1e5 * joint.ravel())).all()


@given(st.integers(2, 7), st.integers(1, 70), st.sampled_from([0.05, 1, 30]), st.integers(0, 99))
def test_every_kernel_equals_its_twin(states, members, alpha, seed):
    problem = chains(states=states, chains=members, alpha=alpha, seed=seed)
    tokens = problem.sample(35, 60, pool=["seen", "new"][seed % 2], seed=seed).tokens
    found = {name: each(tokens)[seed % 35] for name, each in problem.predictors().items()}
    one, pool = tokens[seed % 35], (problem.transitions, problem.weights, problem.stationary)
    expected = {
        "bayes": naive.retrieval(*pool, one),
        "unigram_retrieval": naive.retrieval(*pool, one, problem.stationary),
        "inference": naive.inference(states, alpha, one),
        "unigram_inference": naive.unigram_inference(states, alpha, one),
    }
    for name in expected:
        assert_allclose(found[name], expected[name], rtol=1e-9, err_msg=name)
    flow = np.einsum("mi,mij->mj", problem.stationary, problem.transitions)
    assert_allclose(flow, problem.stationary, rtol=1e-9)


def test_urns_equal_chains_with_equal_rows():
    problem = urns(colours=5, urns=100, alpha=0.3, weights="random")
    tokens, predictors = problem.sample(2, 300).tokens, problem.predictors()
    rows = problem.probabilities[:, None].repeat(5, 1)
    expected = naive.retrieval(rows, problem.weights, problem.probabilities, tokens[1])
    assert_allclose(predictors["bayes"](tokens)[1], expected, rtol=1e-9)
    counts = np.eye(5)[tokens].cumsum(axis=1) + 0.3
    assert_allclose(predictors["inference"](tokens), counts / counts.sum(axis=2, keepdims=True))


def test_a_member_comes_back_after_a_million_tokens():
    bayes = urns(probabilities=[[0.9, 0.1], [0.1, 0.9]]).predictors()["bayes"]
    found = bayes(np.repeat([0, 1], [500_000, 500_001]))
    assert_allclose(found[[499_999, -2, -1], 1], [0.1, 0.5, 0.82], rtol=1e-4)


def test_a_token_that_only_a_trailing_member_allows_keeps_its_probability():
    probabilities = [[1, 0]] * 40 + [[0.5, 0.5]]
    found = urns(probabilities=probabilities).predictors()["bayes"]([0] * 900 + [1])
    assert found[899, 1] == pytest.approx(0.5**901 / 40, rel=1e-9, abs=0)
    assert_array_equal(found[900], [0.5, 0.5])


def test_zeros_survive_and_an_impossible_prefix_gives_zeros():
    problem = chains(transitions=[[[0, 1, 0], [0, 0, 1], [1, 0, 0]]])
    assert_allclose(problem.stationary, 1 / 3)
    assert (np.diff(problem.sample(50, 9).tokens) % 3 == 1).all()
    expected = [[0, 1, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert_array_equal(problem.predictors()["bayes"]([[0, 1, 1, 2]])[0], expected)


def test_a_chain_without_one_stationary_distribution_needs_a_start():
    with pytest.raises(InputError, match=r"chain \[1\] has no unique stationary.*markov.start"):
        chains(transitions=[PARK["transitions"][0], TWO_TRAPS])
    assert_allclose(chains(transitions=[TWO_TRAPS], start=[0, 1, 0]).stationary, [[0.25, 0, 0.75]])
    assert_array_equal(chains(transitions=[[[0.5, 0.5], [0, 1]]]).stationary, [[0, 1]])
    slow = chains(transitions=[[[1, 1e-200], [3e-200, 1]]])
    assert_allclose(slow.stationary, [[0.75, 0.25]])


def test_a_pool_follows_its_settings():
    small, large = chains(chains=4), chains(chains=2000)
    assert_array_equal(small.transitions, large.transitions[:4])
    assert not np.allclose(chains(chains=4, seed=1).transitions, small.transitions)
    assert (large.weights * 2000).std() == pytest.approx(3**-0.5, rel=0.05)
    assert_allclose(chains(weights="equal").weights, 1 / 64)
    assert_allclose(urns(urns=2, weights=[1, 3]).weights, [0.25, 0.75])
    variance = urns(urns=20_000, colours=4, alpha=2).probabilities.var()
    assert variance == pytest.approx(0.25 * 0.75 / 9, rel=0.02)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            {"markov": {"transitions": [[[0.5, 0.4], [0.5, 0.6]]]}},
            r"\[0\]\[0\] sums to 0.9.*transp",
        ),
        ({"markov": {"transitions": [[[0.5, 0.5]]]}}, "states, states"),
        ({"markov": {"transitions": [TWO_TRAPS], "chains": 2}}, "chains: is 2"),
        ({"markov": {"start": [1, 0]}}, "start: has shape"),
        ({"markov": {"start": 1}}, "start: expected a list"),
        ({"markov": {"start": [[1, 0], [1]]}}, "start: its rows differ"),
        ({"urns": {"probabilities": [[1, 0]], "seed": 1}}, "seed: has nothing to draw"),
        ({"urns": {"probabilities": [[1.5, -0.5]]}}, "expected 0 to 1"),
        ({"urns": {"weights": [1, 2]}}, "has 2 entries"),
        ({"urns": {"urns": 2, "weights": [0, 0]}}, "all 0"),
        ({"urns": {"colors": 3}}, "did you mean 'urns.colours'"),
        ({"urns": {}, "markov": {}}, "urns"),
        ({"urns": {}, "markov": {}, "data": {"length": 5}}, "contradicts"),
        ({"length": 5}, "names no problem"),
    ],
)
def test_a_bad_pool_is_refused(config, message):
    with pytest.raises(InputError, match=message):
        load_problem(config)


@pytest.mark.parametrize("tokens", [[[0, 10]], [[-1]], [[0.5]], [[np.nan]], [[[0]]], [[0], [0, 1]]])
def test_bad_tokens_are_refused(tokens):
    for predictor in chains().predictors().values():
        with pytest.raises(InputError, match="tokens"):
            predictor(tokens)


def test_members_come_from_files(tmp_path):
    expected = np.array(PARK["transitions"])
    np.save(tmp_path / "t.npy", expected)
    np.savetxt(tmp_path / "t.csv", expected.reshape(9, 3), delimiter=",")
    (tmp_path / "w.csv").write_text("weight\n5\n3\n2\n")
    for name in ("t.npy", "t.csv"):
        (tmp_path / "c.yaml").write_text(f"markov: {{transitions: {name}, weights: w.csv}}")
        problem = load_problem(tmp_path / "c.yaml")
        assert_allclose(problem.transitions, expected)
        assert_allclose(problem.weights, PARK["weights"])


def test_any_rows_of_a_batch_are_the_same_and_a_problem_pickles():
    problem, sizes = chains(), {"seed": 1, "step": 2, "size": 8, "length": 9}
    whole = problem.training_batch(**sizes, rows=slice(8))["tokens"]
    expected = problem.predictors()["bayes"](whole)
    copy = pickle.loads(pickle.dumps(problem))
    assert_array_equal(copy.training_batch(**sizes, rows=slice(3, 8, 2))["tokens"], whole[3::2])
    assert_array_equal(copy.predictors()["bayes"](whole), expected)


@pytest.mark.parametrize("name", ["markov", "urns"])
def test_a_printed_preset_is_the_preset(name, tmp_path):
    (tmp_path / "c.yaml").write_text(iclbayes.preset_config(name))
    assert load_problem(tmp_path / "c.yaml").settings() == load_problem(name).settings()


def test_a_files_labels_are_heeded(tmp_path):
    (tmp_path / "t.csv").write_text("state,b,a\na,0.1,0.9\nb,0.8,0.2\n")
    with pytest.raises(InputError, match="in different orders"):
        chains(transitions=tmp_path / "t.csv")
    array = xr.DataArray(PARK["transitions"], dims=["chain", "from", "to"], name="transitions")
    array.transpose("to", "chain", "from").to_netcdf(tmp_path / "t.nc")
    assert_allclose(chains(transitions=tmp_path / "t.nc").transitions, array)


def test_a_sample_has_the_configs_seed():
    sample = load_problem({"urns": {}, "seed": 5}).sample(3, 9)
    assert_array_equal(sample.tokens, urns().sample(3, 9, seed=5).tokens)
