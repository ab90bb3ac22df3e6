"""Sweeps of training, comparisons of several runs, and starting from another run."""

import json
import os
import shutil

import numpy as np
import pytest
import torch

import iclbayes
from iclbayes import InputError, InputWarning, compare, load_run, plan_sweep, sweep, train
from iclbayes.reports import print_report
from lightning_models.devices import choice as devices
from tests.lightning_models.training import tiny
from tests.support import COMMAND, started, wait_until

BASE = tiny.config("pool", urns={"colours": 3})


def grid(**axes):
    return {"run": "train", **BASE, "compare": {"prompts": 20}, "sweep": axes}


def test_a_point_is_its_own_run_and_only_new_points_train(tmp_path):
    first = sweep(grid(**{"urns.urns": [2, 50]}), output := tmp_path / "s.nc")
    train({**BASE, "urns": {"colours": 3, "urns": 50}}, tmp_path / "alone")
    alone = compare(tmp_path / "alone", prompts=20, threads=1)
    for name in alone:
        assert first[name].sel(urns=50, drop=True).equals(alone[name]), name
    runs = [tmp_path / "s.nc.runs" / name for name in first.run_directory.values]
    tiny.assert_same_weights(runs[1], tmp_path / "alone")

    stamps = {path: path.stat().st_mtime_ns for run in runs for path in run.rglob("*.*")}
    wider = grid(**{"urns.urns": [2, 50], "training.steps": [30, 12]})
    plan = plan_sweep(wider, output)
    assert (plan.points, plan.saved_points, plan.seconds > 0) == (4, 2, True)
    result = sweep(wider, output)
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps
    assert result.mixture_weight.sel(steps=30, step=first.step, drop=True).equals(
        first.mixture_weight
    )
    assert result.checkpoint_gap.sel(steps=12, step=30).isnull().all()
    assert iclbayes.plot(result, variable="mixture_weight", style="heatmap").axes
    assert "step 12" in iclbayes.plot(result, select={"urns": 2, "steps": 12}).get_suptitle()

    together = compare(runs, prompts=20, threads=1)
    np.testing.assert_array_equal(together.kl.transpose("run", ...), first.kl)
    assert together.run.values.tolist() == list(map(str, runs))
    shutil.rmtree(runs[0])
    assert plan_sweep(wider, output).saved_points == 3


def test_a_table_of_runs_says_what_differs_between_them(tmp_path, capsys):
    train(BASE, tmp_path / "a", max_steps=5)
    train({**BASE, "data": {**BASE["data"], "length": 9}}, tmp_path / "b")
    result = compare([tmp_path / "a", tmp_path / "b"], prompts=5, checkpoints=False)
    print_report(result)
    rows = (line.split() for line in capsys.readouterr().out.splitlines())
    first, second = (row[3:7] for row in rows if row[1:3] == ["seen", "model"])
    assert (first, second[:2]) == (["1..31", "5", "of", "30"], ["1..8", "30"])
    assert "range differs" in iclbayes.plot(result).get_suptitle()


def test_a_run_that_diverges_is_marked_and_the_others_go_on(tmp_path):
    with pytest.warns(InputWarning, match="learning_rate=1000.0, training diverged"):
        result = sweep(grid(**{"training.learning_rate": [1e3, 0.01]}), tmp_path / "s.nc")
    assert result.diverged.values.tolist() == [True, False]
    assert result.kl[0].isnull().all()
    assert result.kl[1].notnull().all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"compare": {"k": "0..3"}}, "k: does not apply"),
        ({"compare": {"length": 32}}, "compare.length: expected at most 31"),
        ({"sweep": {"network.width": [16, 15]}}, "multiple of 4.*width=15"),
        ({"sweep": {"device.threads": [1, 2]}}, "unknown key"),
        ({"sweep": {"data.batch_size": [8, 9]}, "device": {"accumulate": 2}}, "does not split"),
    ],
)
def test_every_point_is_checked_before_any_trains(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        sweep(grid(seed=[0, 1]) | changes, tmp_path / "s.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_killed_sweep_ends_on_dask_with_an_unbroken_ones_numbers(tmp_path):
    config = grid(seed=[0, 1]) | {"training": {**BASE["training"], "steps": 120}}
    (tmp_path / "c.json").write_text(json.dumps(config))
    with started([*COMMAND, "sweep", tmp_path / "c.json", "-o", tmp_path / "s.nc"]):
        wait_until(lambda: list(tmp_path.glob("s.nc.runs/*/checkpoints/last.ckpt")))
    (begun,) = tmp_path.glob("s.nc.runs/seed*")
    assert load_run(begun).step < 120
    resumed = sweep(config, tmp_path / "s.nc", workers=1)
    assert resumed.identical(sweep(config, tmp_path / "unbroken.nc"))


def test_each_worker_of_a_host_claims_its_own_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    for worker, count, expected in [(1, 1, "5"), (1, 2, "6,7"), (6, 1, "6"), (1, 4, "4,5,6,7")]:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
        monkeypatch.setenv("ICLBAYES_WORKER", str(worker))
        devices.claim_gpus.__wrapped__(count)
        assert os.environ["CUDA_VISIBLE_DEVICES"] == expected


def test_a_run_starts_from_anothers_weights_and_outlives_it(tmp_path):
    train(BASE, tmp_path / "source")
    still = {**BASE, "training": {"steps": 2, "learning_rate": 0}, "seed": 5}
    for step in (None, 15):
        train(
            {**still, "start_from": {"run": tmp_path / "source", "step": step}},
            tmp_path / f"{step}",
        )
        expected = load_run(tmp_path / "source", step).network.state_dict()
        torch.testing.assert_close(load_run(tmp_path / f"{step}").network.state_dict(), expected)

    config = {**BASE, "start_from": tmp_path / "source"}
    with pytest.raises(InputError, match=r"network.heads is 2 in .*, and 4 here"):
        train({**config, "network": {**BASE["network"], "heads": 4}}, tmp_path / "other")
    metrics = train(config, tmp_path / "whole")
    assert train(json.loads(metrics.config), tmp_path / "again").identical(metrics)
    train(config, tmp_path / "run", max_steps=10)
    shutil.rmtree(tmp_path / "source")
    train(config, tmp_path / "run")
    tiny.assert_same_weights(tmp_path / "run", tmp_path / "whole")
