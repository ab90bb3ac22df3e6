"""Sweeps under real faults, with real Dask processes on loopback."""

import json
import resource
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
from distributed import Client

from iclbayes import InputError, load_result, plan_sweep, sweep
from tests import forked
from tests.support import COMMAND, assert_refused, run, run_afresh, wait_until

pytestmark = pytest.mark.slow

# Small points to batch, and large ones to split.
GRID = {"k": "0..31", "sweep": {"prompts": [50_000, 1_000_000], "seed": "0..3"}}
SWEEP = ["sweep", "grid.json", "-o", "out.nc"]
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def expected():
    return sweep(GRID)


@pytest.fixture
def start(tmp_path):
    """Start a process in a folder that holds the grid. All are killed when the test ends."""
    (tmp_path / "grid.json").write_text(json.dumps(GRID))
    with ExitStack() as stack:

        def started(*command, stderr=subprocess.DEVNULL):
            process = forked.Popen(command, cwd=tmp_path, stderr=stderr)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield started


class Cluster:
    def __init__(self, start, folder):
        self.start, note = start, folder / "scheduler.json"
        self.scheduler = self.dask("scheduler", "--port", "0", "--scheduler-file", note)
        wait_until(lambda: note.exists() and note.read_text().endswith("}"))
        self.address = json.loads(note.read_text())["address"]

    def dask(self, *arguments):
        return self.start(sys.executable, "-m", "dask", *arguments, *LOOPBACK)

    def add_workers(self, count, *options):
        arguments = "worker", self.address, "--nthreads", "1", "--no-nanny", *options
        workers = [self.dask(*arguments) for _ in range(count)]
        with Client(self.address) as client:
            client.wait_for_workers(count, timeout=90)
        return workers


@pytest.fixture
def cluster(start, tmp_path):
    return Cluster(start, tmp_path)


def saved_bytes(folder):
    return sum(path.stat().st_size for path in folder.glob("out.nc.shards/*.shard"))


def test_a_killed_worker_changes_nothing(cluster, start, tmp_path, expected):
    doomed, _ = cluster.add_workers(2)
    driver = start(*COMMAND, *SWEEP, "--scheduler", cluster.address)
    wait_until(lambda: saved_bytes(tmp_path))
    doomed.kill()
    assert not (tmp_path / "out.nc").exists()
    assert driver.wait(120) == 0
    assert load_result(tmp_path / "out.nc").identical(expected)


def test_a_killed_driver_and_a_truncated_piece_lose_no_more(cluster, start, tmp_path, expected):
    cluster.add_workers(1)
    driver = start(*COMMAND, *SWEEP, "--scheduler", cluster.address)
    wait_until(lambda: saved_bytes(tmp_path) > 12_000)
    driver.kill()
    driver.wait()
    (shard,) = tmp_path.glob("out.nc.shards/*.shard")
    shard.write_bytes(shard.read_bytes()[:-10])
    assert 4 <= plan_sweep(GRID, tmp_path / "out.nc").saved_points < 8
    with Client(cluster.address) as client:
        assert sweep(GRID, tmp_path / "out.nc", scheduler=client).identical(expected)
        assert client.status == "running"


def test_a_failed_write_keeps_the_saved_work(cluster, tmp_path, expected):
    cluster.add_workers(1)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    failed = run_afresh(
        *SWEEP, "--scheduler", cluster.address, cwd=tmp_path, preexec_fn=limit_file_size
    )
    assert failed.returncode == 1
    assert "writing failed" in failed.stderr
    assert "Traceback" not in failed.stderr
    resumed = run(*SWEEP, "--workers", 1, cwd=tmp_path)
    assert "already saved" in resumed.stderr
    assert "http://127.0.0.1" in resumed.stderr
    assert load_result(tmp_path / "out.nc").identical(expected)


def test_a_second_run_is_refused_and_a_lost_scheduler_is_reported(cluster, start, tmp_path):
    first = start(*COMMAND, *SWEEP, "--scheduler", cluster.address, stderr=subprocess.PIPE)
    assert "no workers yet" in first.stderr.readline()
    assert_refused(run(*SWEEP, cwd=tmp_path), "another sweep is running")
    cluster.scheduler.kill()
    assert first.wait(60) == 1
    assert "the Dask cluster failed" in first.stderr.read()


def test_a_worker_of_another_version_is_refused(cluster, tmp_path):
    (tmp_path / "older.py").write_text("from engine import version\nversion.__version__ = '0.0.1'")
    cluster.add_workers(1, "--preload", "older.py")
    process = run(*SWEEP, "--scheduler", cluster.address, cwd=tmp_path, timeout=30)
    assert_refused(process, "has iclbayes 0.0.1", "tcp://127.0.0.1")


@pytest.mark.usefixtures("start")
def test_an_unreachable_scheduler_is_an_error(monkeypatch):
    monkeypatch.setattr("engine.sweeps.cluster._SECONDS_TO_CONNECT", 1)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(InputError, match=f"cannot reach {address}"):
            sweep({"sweep": {"seed": [1]}}, k=1, prompts=2, scheduler=address)


def test_workers_start_from_a_script_without_a_main_guard(tmp_path):
    code = "import iclbayes\nprint('ran')\n"
    code += "iclbayes.sweep({'sweep': {'seed': [1, 2]}}, 's.nc', k=1, prompts=2, workers=2)"
    (tmp_path / "script.py").write_text(code)
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path) == b"ran\n"
    assert (tmp_path / "s.nc").exists()
