"""Sweeps of `evaluate`."""

import json

import numpy as np
import pytest

import iclbayes
from engine.sweeps import cluster
from iclbayes import InputError, evaluate_references, plan_sweep, sweep
from tests.lightning_models.training import tiny

CHAINS = {"run": "evaluate", "prompts": 20, "sweep": {"markov.chains": [8, 2], "length": [5, 3]}}


def test_each_point_is_its_own_evaluation(tmp_path):
    result = sweep(CHAINS, tmp_path / "s.nc")
    assert result.kl.dims == ("chains", "length", "predictor", "pool", "position")
    alone = evaluate_references({"markov": {"chains": 2}}, length=3, prompts=20)
    point = result.sel(chains=2, length=3, drop=True)
    assert point.kl.dropna("position").equals(alone.kl)
    assert json.loads(point.point_attributes.item())["config"] == alone.config
    assert iclbayes.load_result(tmp_path / "s.nc").equals(result)
    assert sweep(json.loads(result.config)).identical(result)
    assert "mean over position" in iclbayes.plot(result).get_suptitle()
    assert (
        "2 Markov chains" in iclbayes.plot(result, select={"chains": 2, "length": 3}).get_suptitle()
    )
    iclbayes.save_result(result, tmp_path / "s.csv")


def test_regression_and_ginc_are_swept_too():
    config = {"run": "evaluate", "predictors": "ridge", "sweep": {"prior.delta": ["1/4", 1]}}
    result = sweep(config, k="0..3", prompts=30).sel(delta=1, drop=True)
    alone = evaluate_references(predictors="ridge", delta=1, k="0..3", prompts=30)
    assert result.pairwise_gap.equals(alone.pairwise_gap)
    result = sweep({"run": "evaluate", **tiny.GINC, "sweep": {"seed": [1, 2]}}, prompts=7)
    alone = evaluate_references({**tiny.GINC, "seed": 2}, prompts=7)
    np.testing.assert_array_equal(result.accuracy.sel(seed=2), alone.accuracy)


def test_only_new_and_damaged_points_run(tmp_path):
    first = sweep(CHAINS, output := tmp_path / "s.nc")
    damaged, *sound = tmp_path.glob("s.nc.shards/results/*.nc")
    damaged.write_bytes(damaged.read_bytes()[:100])
    stamps = [path.stat().st_mtime_ns for path in sound]
    wider = {**CHAINS, "sweep": {"markov.chains": [8, 4, 2], "length": [5, 3]}}
    plan = plan_sweep(wider, output)
    assert (plan.points, plan.saved_points, plan.seconds > 0) == (6, 3, True)
    assert sweep(wider, output).sel(chains=[8, 2]).equals(first)
    assert [path.stat().st_mtime_ns for path in sound] == stamps
    assert not sweep(CHAINS, output, seed=1).kl.equals(first.kl)


def test_a_flag_takes_its_key_out_of_the_grid():
    config = {"run": "evaluate", "length": 2, "sweep": {"prompts": [4, 9], "urns.alpha": [1, 2]}}
    assert sweep(config).prompts.values.tolist() == [4, 9]
    assert sweep(config, prompts=5).prompts.values.tolist() == [5, 5]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"run": "evalute"}, "did you mean 'evaluate'"),
        ({"sweep": {"markov.chains": [1, 0]}}, "sweep.markov.chains: expected a value from 1"),
        ({"sweep": {"markov.transitions": [1]}}, "cannot be swept"),
        ({"sweep": {"pool": {"markov.chains": [1]}}}, "under a new name"),
        ({"markov": {"weights": [1, 1]}}, "the pool has 8 .*point chains=8, length=5"),
        ({"network": {"layers": 1}}, "this is training's"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_writes(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        sweep(CHAINS | changes, tmp_path / "s.nc")
    assert not list(tmp_path.iterdir())


def test_risks_own_flags_are_refused():
    with pytest.raises(InputError, match="precision: does not apply"):
        sweep(CHAINS, precision=0.1)


def test_a_new_worker_takes_the_number_that_is_free_on_its_host():
    known = {"tcp://a:1": 0, "tcp://a:2": 1}
    expected = {"tcp://a:2": 1, "tcp://a:3": 0, "tcp://a:4": 2, "tcp://b:1": 0}
    assert cluster._numbered(list(expected), known) == expected
