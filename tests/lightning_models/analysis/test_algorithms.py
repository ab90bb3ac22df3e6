"""Training on pools, and what `compare` says about the algorithm, for every problem."""

import json

import numpy as np
import pytest
from scipy.special import rel_entr

import iclbayes
from engine.problems.protocol import Trained
from iclbayes import InputError, compare, load_problem, load_run, train
from tests.lightning_models.training import tiny

POOLS = {"markov": {"states": 3, "chains": 2}, "urns": {"probabilities": [[0.9, 0.1], [0.2, 0.8]]}}


def pool_config(name, architecture="transformer", **changes):
    return tiny.config("pool", architecture, **{name: POOLS[name]}, **changes)


@pytest.mark.parametrize(("name", "architecture"), [("markov", "transformer"), ("urns", "lstm")])
def test_a_pool_trains_resumes_and_compares(name, architecture, tmp_path):
    config = pool_config(name, architecture)
    train(config, tmp_path / "whole")
    train(config, tmp_path / "run", max_steps=13)
    train(None, tmp_path / "run")
    tiny.assert_same_weights(tmp_path / "whole", tmp_path / "run")
    result = compare(tmp_path / "run", prompts=50)
    network = iclbayes.token_predictor(load_run(tmp_path / "run"))
    expected = iclbayes.evaluate(network, config, length=31, prompts=50).kl
    np.testing.assert_allclose(result.kl, expected, rtol=1e-4)
    last = result.isel(step=-1).sel(predictor="model")
    np.testing.assert_allclose(last.checkpoint_kl, last.mean_kl, rtol=1e-5)
    assert last.checkpoint_gap[0] < result.checkpoint_gap[0, 0]
    iclbayes.save_result(result, tmp_path / "r.nc")
    iclbayes.save_result(result, tmp_path / "r.csv")
    assert len(iclbayes.plot(tmp_path / "r.nc", select={"pool": "new"}).axes) == 3
    if architecture == "transformer":
        with pytest.raises(InputError, match="takes up to 31 tokens"):
            compare(tmp_path / "run", length=32)


def test_a_run_notices_that_its_pool_has_changed(tmp_path):
    train(pool_config("markov"), tmp_path, max_steps=1)
    record = json.loads((tmp_path / "run.json").read_text())
    record["config"]["markov"]["seed"] = 1
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="no longer give the pool"):
        load_run(tmp_path)


@pytest.mark.parametrize(
    ("config", "first", "second"),
    [("tetrahedron", "discrete_mmse", "ridge"), ("markov", "bayes", "inference")],
)
def test_compare_reads_a_planted_mixture_at_each_snapshot(config, first, second):
    problem = load_problem(config)
    one, other = (problem.predictors()[name] for name in (first, second))

    def mixture(share):
        return lambda *arrays: share * one(*arrays) + (1 - share) * other(*arrays)

    snapshots = {5: mixture(0.9), 10: mixture(0.3)}
    trained = Trained(snapshots[10], lambda: iter(snapshots.items()), 16, None, 10)
    weights = problem.compare(trained, prompts=100).mixture_weight.sel(reference=first)
    assert abs(weights.transpose(..., "step") - [0.9, 0.3]).max() < 1e-6


def test_ginc_gains_the_kl_from_bayes_and_the_mixture(tmp_path):
    train(tiny.config("ginc"), tmp_path, max_steps=10)
    result, problem = compare(tmp_path, prompts=2), load_problem(tiny.GINC)
    tokens = problem.validation_set(seed=0, size=33, length=32, context=31)["tokens"][:, :-1]
    own = iclbayes.token_predictor(load_run(tmp_path))(tokens)
    references = {name: each(tokens) for name, each in problem.predictors().items()}
    expected = rel_entr(references["strict"], own).sum(axis=2).mean()
    assert result.bayes_gap.item() == pytest.approx(expected, rel=1e-5)
    weights = iclbayes.fit_mixture(own, references).mixture_weight
    np.testing.assert_allclose(result.mixture_weight[-1], weights, atol=1e-4)
