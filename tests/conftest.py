import gc
import signal
from contextlib import suppress

import matplotlib
import psutil
import pytest
from hypothesis import HealthCheck, settings

from iclbayes.cli.shared import keep_freed_memory

# As the command does, since collections and page faults would take much of the tests' time.
gc.set_threshold(100_000)
keep_freed_memory()
matplotlib.rcParams["savefig.dpi"] = 50  # Hundreds of pictures are saved, and none is looked at.

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell starts background jobs with SIGINT ignored, and our children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """End the processes that a failed test leaves behind."""
    report = yield
    if report.failed:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    return report
