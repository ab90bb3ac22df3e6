"""How many threads torch gets, and when they may spin. benchmarks/shared_cores.py times them."""

import os
import queue
import threading
from types import SimpleNamespace

import psutil
import pytest
import torch
from pytorch_lightning.plugins.environments import SLURMEnvironment
from threadpoolctl import threadpool_info, threadpool_limits

import iclbayes
from engine.core import resources
from engine.sweeps.cluster import connected
from iclbayes.training_configs import load_train_config
from lightning_models.devices import openmp, threads
from lightning_models.devices.threads import torch_threads
from lightning_models.distributed.launchers import Launcher
from lightning_models.training.fit import threads_per_process
from tests.lightning_models.training import tiny
from tests.support import wait_until

VARIABLES = *openmp._WAITING_VARIABLES, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    for name in VARIABLES:
        monkeypatch.setenv(name, "")  # So that it is restored even if it was not set.
        monkeypatch.delenv(name)


@pytest.fixture
def free_cores(monkeypatch):
    """A function that reports a number of free cores, and returns once that has been acted on."""
    readings = queue.Queue()

    def given(finished):
        while not finished.wait(0.001):
            if not readings.empty():
                yield readings.get()
                readings.task_done()

    def report(cores):
        readings.put(cores)
        readings.join()

    monkeypatch.setattr(threads, "_cores_at_our_disposal", given)
    return report


def native_threads():
    """The threads that Python did not start."""
    ours = {each.native_id for each in threading.enumerate()}
    return {each.id for each in psutil.Process().threads()} - ours


def test_extra_threads_sleep_exactly_while_cores_are_short(free_cores):
    if any(each["prefix"] in ("libomp", "libiomp") for each in threadpool_info()):
        pytest.skip("only GNU's OpenMP ends a team's threads")
    torch.set_num_threads(2)
    torch.ones(2**16)  # This starts the threads that compute.
    before = native_threads()

    def wait_for_a_team(is_there):
        wait_until(lambda: len(native_threads() - before) == is_there * resources.allowed_cores())

    with torch_threads(2):
        wait_for_a_team(True)
        for cores, is_short in ((2.0, False), (1.9, False), (1.5, True), (1.0, True), (9, False)):
            free_cores(cores)
            wait_for_a_team(is_short)
            assert torch.get_num_threads() == 2
        free_cores(1.0)
    wait_for_a_team(False)


def test_the_load_does_not_change_the_weights(free_cores, tmp_path, monkeypatch):
    config = tiny.config("ginc", "lstm", device={"threads": 2}, data={"batch_size": 64})
    iclbayes.train(config, tmp_path / "sleeping", max_steps=2)
    monkeypatch.setenv("OMP_WAIT_POLICY", "ACTIVE")
    monkeypatch.delattr(threads, "_sleeping_team")  # The user's choice leaves it unused.
    iclbayes.train(config, tmp_path / "left alone", max_steps=2)
    tiny.assert_same_weights(tmp_path / "sleeping", tmp_path / "left alone")


def test_the_cores_at_our_disposal_are_our_own_and_the_idle_allowed_ones(monkeypatch):
    now = [0.0]

    def wait(seconds):
        now[0] += seconds

    def cpu_times(percpu):
        return [SimpleNamespace(idle=share * now[0]) for share in (0.25, 1, 0.5)]

    clock = SimpleNamespace(monotonic=lambda: now[0], process_time=lambda: 0.75 * now[0])
    monkeypatch.setattr(threads, "time", clock)
    monkeypatch.setattr(psutil, "cpu_times", cpu_times)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 2}, raising=False)
    assert next(threads._cores_at_our_disposal(SimpleNamespace(wait=wait))) == pytest.approx(1.5)


@pytest.mark.parametrize(
    "chosen", [{"OMP_WAIT_POLICY": "PASSIVE"}, {"GOMP_SPINCOUNT": "5"}, {"KMP_BLOCKTIME": "1"}]
)
def test_a_users_way_of_waiting_is_kept(monkeypatch, chosen):
    openmp.prepare_openmp()
    assert not openmp.user_chose_how_threads_wait()
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    os.environ.update(chosen)
    openmp.prepare_openmp()
    assert {name: os.environ[name] for name in VARIABLES if name in os.environ} == chosen
    assert openmp.user_chose_how_threads_wait()


def test_numpy_gets_half_of_the_threads_unless_the_user_chose(monkeypatch):
    def counts():
        pools = (each for each in threadpool_info() if each.get("threading_layer") == "pthreads")
        return {each["num_threads"] for each in pools}

    if not counts():
        pytest.skip("needs OpenBLAS")
    with threadpool_limits(3, "blas"):
        for given, expected in ((1, 1), (2, 1), (4, 2), (8, 3)):
            with torch_threads(given):
                assert counts() == {expected}
        assert counts() == {3}
        monkeypatch.setenv("OPENBLAS_NUM_THREADS", "3")
        with torch_threads(1):
            assert counts() == {3}


@pytest.mark.parametrize(
    ("device", "launcher", "variables", "in_torch", "expected"),
    [
        ({}, None, {}, 8, 8),
        ({}, None, {}, 3, 3),
        ({}, None, {"OMP_NUM_THREADS": "2"}, 8, 2),
        ({"threads": 6}, None, {"OMP_NUM_THREADS": "2"}, 1, 6),
        ({"count": 2}, None, {}, 8, 4),
        ({"count": 2}, None, {"OMP_NUM_THREADS": "3"}, 3, 3),
        ({"count": 2, "threads": 6}, None, {}, 8, 3),
        ({}, Launcher(None, 4, 1), {}, 8, 2),
        ({}, Launcher(None, 4, 1), {"OMP_NUM_THREADS": "1"}, 8, 1),
        ({}, Launcher(SLURMEnvironment(), 4, 1), {"SLURM_CPUS_PER_TASK": "5"}, 8, 5),
    ],
)
def test_each_process_gets_its_share(monkeypatch, device, launcher, variables, in_torch, expected):
    monkeypatch.setattr(resources, "allowed_cores", lambda: 64)
    monkeypatch.setattr(resources, "_cpu_quota", lambda: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: in_torch)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert threads_per_process(load_train_config({"device": device}), launcher) == expected


@pytest.mark.slow
def test_a_local_cluster_does_not_leave_us_with_one_thread():
    before = dict(os.environ)
    with connected(1, None, 1):
        pass
    assert dict(os.environ) == before
