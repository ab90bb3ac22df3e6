"""Signals at the worst moments. Each test sends its signal from the line that is at risk."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import xarray as xr
from xarray.backends.locks import SerializableLock

from engine.core.io.files import atomic_directory
from engine.core.io.netcdf import read_netcdf, write_netcdf
from engine.core.signals import STOP_SIGNALS, signal_handlers

DATASET = xr.Dataset({"a": ("k", [1.0, 2.0])})
SIGNAL_UNDER_THE_LOCK = """
from xarray.backends.locks import SerializableLock

def acquire(self, *arguments, **options):
    SerializableLock.acquire = original
    held = original(self, *arguments, **options)
    signal.raise_signal(signal.SIGTERM)
    return held

original, SerializableLock.acquire = SerializableLock.acquire, acquire
"""
SIGNAL_IN_A_FINALISER = """
import time, iclbayes

class Litter:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

def risk(*arguments, **options):
    Litter()
    while True:
        time.sleep(0.01)

iclbayes.risk = risk
"""


@pytest.mark.parametrize("number", STOP_SIGNALS)
@pytest.mark.parametrize("is_reading", [False, True])
def test_a_signal_waits_until_xarray_has_let_go(tmp_path, monkeypatch, number, is_reading):
    write_netcdf(DATASET, tmp_path / "a.nc")
    acquire, locks, held_when_handled = SerializableLock.acquire, set(), []

    def acquire_and_signal(self, *arguments, **options):
        held = acquire(self, *arguments, **options)
        locks.add(self)
        signal.raise_signal(number)
        return held

    def handler(*_):
        held_when_handled.append(any(each.locked() for each in locks))

    monkeypatch.setattr(SerializableLock, "acquire", acquire_and_signal)
    with signal_handlers(handler):
        read_netcdf(tmp_path / "a.nc") if is_reading else write_netcdf(DATASET, tmp_path / "b.nc")
        assert signal.getsignal(number) is handler
    assert set(held_when_handled) == {False}


def test_other_threads_can_write(tmp_path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(write_netcdf, DATASET, tmp_path / "a.nc").result()
    assert read_netcdf(tmp_path / "a.nc").identical(DATASET)


def test_a_folder_is_moved_into_place_whole(tmp_path, monkeypatch):
    def replace_and_signal(source, target):
        os.rename(source, target)
        signal.raise_signal(signal.SIGINT)

    def write():
        with atomic_directory(tmp_path, "b", "busy") as draft:
            (draft / "a").touch()
            (draft / "b").touch()

    monkeypatch.setattr(os, "replace", replace_and_signal)
    with pytest.raises(KeyboardInterrupt):
        write()
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "trap", [SIGNAL_UNDER_THE_LOCK, SIGNAL_IN_A_FINALISER], ids=["lock", "finaliser"]
)
def test_the_command_exits_with_130_and_keeps_the_previous_file(tmp_path, trap):
    (tmp_path / "r.nc").write_bytes(b"previous")
    script = f"import signal\n{trap}\nfrom iclbayes.cli import main\nmain()"
    arguments = ["risk", "--k", "0", "--prompts", "2", "-o", tmp_path / "r.nc"]
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120
    )
    assert process.returncode == 130, process.stderr
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]
