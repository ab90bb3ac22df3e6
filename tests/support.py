"""Assertions, generators and runners that several test files use."""

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
from typer.testing import CliRunner

from engine.simd.jit import COMPILING
from iclbayes import Prior, Task, load_result
from iclbayes.cli import app
from tests import forked

ROOT = Path(__file__).parents[1]
DATA = Path(__file__).parent / "data"
COMMAND = [sys.executable, "-m", "iclbayes"]
RISKS = ("learning_risk", "retrieval_risk")


def run(*arguments, cwd=None, check=False, timeout=None):
    """Run the command in a process of its own, which is a fork with everything imported."""
    with TemporaryFile("w+") as stdout, TemporaryFile("w+") as stderr:
        with started([*COMMAND, *arguments], cwd=cwd, stdout=stdout, stderr=stderr) as process:
            status = process.wait(timeout)
        stdout.seek(0)
        stderr.seek(0)
        outcome = subprocess.CompletedProcess(arguments, status, stdout.read(), stderr.read())
    outcome.stderr = outcome.stderr.replace(f"{COMPILING}\n", "")  # It depends on earlier tests.
    assert not (check and status), outcome.stderr
    return outcome


def run_afresh(*arguments, **options):
    """Run the command in a new interpreter, as a user does."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )


def command(*arguments):
    """Run the command inside this process."""
    outcome = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output
    return outcome


def saved(*arguments):
    """The result that the command writes."""
    command(*arguments, "-o", "out.nc")
    return load_result("out.nc")


@contextmanager
def started(command, popen=forked.Popen, **options):
    """A process that is killed when the block ends, so that a failed test does not wait for it."""
    with popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def assert_refused(process, *words):
    """The command gave status 2 and one line that holds these words."""
    assert process.returncode == 2, process.stderr
    assert len(process.stderr.splitlines()) == 1, process.stderr
    for word in words:
        assert word in process.stderr


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def assert_within_errors(result, name, expected, expected_stderr=0.0, limit=4.5):
    """A result's variable equals `expected` within `limit` combined standard errors."""
    error = np.hypot(result[f"{name}_stderr"].values, expected_stderr)
    distance = np.abs(result[name].values - expected)
    assert (distance <= limit * error + 1e-11 * np.abs(expected)).all(), (name, distance / error)


def assert_matches_sample(result, name, sample):
    """A result's variable agrees with the mean over the sample's first axis."""
    stderr = sample.std(axis=0, ddof=1) / len(sample) ** 0.5
    assert_within_errors(result, name, sample.mean(axis=0), stderr)


def random_model(seed, dim, components, label_noise=0.0, **scales):
    """A prior and a task with unequal weights and nothing of unit scale."""
    rng = np.random.default_rng(seed)
    drawn = dict(zip(["sigma_mu", "sigma_w"], rng.uniform(0.1, 0.6, 2), strict=True))
    drawn.update(zip(["sigma_x", "sigma_y"], rng.uniform(0.7, 2.0, 2), strict=True))
    mu, w = rng.normal(0.2, 0.7, (2, components, dim))
    prior = Prior(mu, w, rng.uniform(0.2, 1, components), **{**drawn, **scales})
    task_mu, task_w = rng.normal(0, 0.8, (2, dim))
    target = int(rng.integers(components))
    return prior, Task(task_mu, task_w, rng.uniform(0.6, 1.5), label_noise, target)
