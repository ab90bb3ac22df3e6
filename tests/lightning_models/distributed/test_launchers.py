"""Training under torchrun and srun, with two nodes as processes on one machine."""

import json
import subprocess
import sys

import numpy as np
import psutil
import pytest

from iclbayes import InputError, RunError, load_run, train
from lightning_models.distributed import launchers
from tests.lightning_models.training import tiny
from tests.support import COMMAND, ROOT, started, wait_until

UNSHARE = ["unshare", "--map-root-user", "--net"]
STEP = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2", "SLURM_NNODES": "2"}


def isolated(nodes):
    if subprocess.run(["sh", "-c", " ".join([*UNSHARE, "true"])], capture_output=True).returncode:
        pytest.skip("needs a network namespace of its own")
    return [
        *UNSHARE,
        sys.executable,
        ROOT / "tests/lightning_models/distributed/isolated.py",
        json.dumps(nodes),
    ]


@pytest.mark.slow
def test_two_nodes_match_one_process_after_one_is_killed(tmp_path):
    training = {"steps": 150, "learning_rate": 1e-3, "optimizer": "adamw"}
    config = tiny.config(network={"dropout": 0}, training=training)
    (tmp_path / "c.json").write_text(json.dumps(config))
    command = [*COMMAND, "train", str(tmp_path / "c.json"), "-o", str(tmp_path / "run")]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
    ]
    nodes = [([*torchrun, f"--node-rank={node}", *command[1:]], {}) for node in (0, 1)]
    with started(isolated(nodes), subprocess.Popen, stderr=subprocess.PIPE, text=True) as launch:
        wait_until((tmp_path / "run/checkpoints/last.ckpt").exists)
        children = psutil.Process(launch.pid).children(recursive=True)
        next(each for each in children if each.environ().get("RANK") == "1").kill()
        assert "another rank stopped" in launch.communicate(timeout=90)[1]
    assert load_run(tmp_path / "run").step < 150

    tasks = [{**STEP, "SLURM_PROCID": n, "SLURM_NODEID": n, "SLURM_LOCALID": "0"} for n in "01"]
    resumed = subprocess.run(
        isolated([(command, task) for task in tasks]), capture_output=True, text=True
    )
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.count("val_gap") == 1
    alone, together = (train(config, tmp_path / name) for name in ("alone", "run"))
    for name in ("train_loss", "val_loss"):
        np.testing.assert_allclose(together[name], alone[name], rtol=1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {"SLURM_STEP_ID": ""},  # A batch script.
        {"SLURM_STEP_ID": "4294967290"},  # salloc's shell.
        {"SLURM_PTY_PORT": "1"},
        {"SLURM_STEP_NUM_TASKS": "1"},
    ],
)
def test_a_lone_process_in_a_larger_job_waits_for_no_one(changes, monkeypatch):
    for name, value in (STEP | changes).items():
        monkeypatch.setenv(name, value)
    assert launchers._srun_variables() == {}


def test_uneven_nodes_are_refused_unless_the_launcher_is_ignored(monkeypatch, tmp_path):
    for name, value in (STEP | {"SLURM_NTASKS": "3"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match="as many tasks on every node"):
        train(tiny.config(), tmp_path)
    assert train(tiny.config(device={"ignore_launcher": True}), tmp_path, max_steps=1).step == 1


def test_ranks_that_cannot_connect_are_told_to_name_their_interface():
    with pytest.raises(RunError, match="GLOO_SOCKET_IFNAME"), launchers.lost_ranks_as_errors():
        raise RuntimeError("Gloo connectFullMesh failed with remote=[127.0.1.1]:4321")
