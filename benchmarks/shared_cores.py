"""The default threads against one thread, on an idle machine and beside a busy process.

Usage: python -m benchmarks.shared_cores [--rounds N] [JOB ...]

A job is a training preset, `compare`, `probe` or `lm`. Run this with nothing else running. The busy
process has a session of its own, as one from another terminal does. "Always spinning" is OpenMP's
own default, for comparison on the idle machine; beside the busy process it would take minutes.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.harness import best_seconds, describe_machine, row, table

JOBS = ["regression-lstm", "regression-transformer", "compare", "probe", "lm"]
STEPS = 60
# These would decide for the processes that we time.
SETTINGS = "OMP_", "GOMP_", "KMP_", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"
SPINNING = {"GOMP_SPINCOUNT": "300000"}
# Its parent's end closes its input, so it cannot outlive the benchmark.
BUSY_LOOP = """
import sys, threading
threading.Thread(target=sum, args=[(0 for _ in iter(int, 1))], daemon=True).start()
sys.stdin.read()
"""


@contextmanager
def one_core_busy() -> Iterator[None]:
    command = [sys.executable, "-c", BUSY_LOOP]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield


def prepare(job: str, folder: Path) -> Callable[..., Any]:
    """The job as a function of `threads`."""
    import iclbayes

    folders = (folder / f"{job}-{number}" for number in itertools.count())
    options = {"accelerator": "cpu", "progress": False}
    if job == "lm":
        return partial(
            iclbayes.lm, **language_model(), task="successor", k=[0, 4, 16], prompts=20, **options
        )
    if job in ("compare", "probe"):
        run = next(folders)
        iclbayes.train("regression-transformer", run, max_steps=1, threads=1, **options)
        return partial(getattr(iclbayes, job), run, prompts=500, **options)
    return lambda threads: iclbayes.train(
        job, next(folders), max_steps=STEPS, threads=threads, **options
    )


def language_model() -> dict[str, Any]:
    """A small GPT-2 with random weights, and a tokenizer of bytes."""
    from transformers import ByT5Tokenizer, GPT2Config, GPT2LMHeadModel

    sizes = GPT2Config(
        vocab_size=384, n_embd=128, n_layer=4, n_head=4, bos_token_id=1, eos_token_id=1
    )
    return {"model": GPT2LMHeadModel(sizes), "tokenizer": ByT5Tokenizer()}


def time_jobs(jobs: list[str], rounds: int, first_import: str, is_shared: bool) -> None:
    """In a process of its own, print the seconds by job and load: on one thread, and by default."""
    __import__(first_import)
    loads = {"idle": nullcontext, "busy": one_core_busy}
    if not is_shared:
        del loads["busy"]
    seconds: dict[str, dict[str, list[float]]] = {job: {} for job in jobs}
    with tempfile.TemporaryDirectory() as folder:
        for job in jobs:
            run = prepare(job, Path(folder))
            run(threads=1)  # This imports and compiles.
            for name, load in loads.items():
                with load():
                    both = partial(run, threads=1), partial(run, threads=None)
                    seconds[job][name] = best_seconds(*both, rounds=rounds)
    print(json.dumps(seconds))


def measure(jobs: list[str], rounds: int, first_import: str, **variables: str) -> Any:
    call = f"time_jobs({jobs!r}, {rounds}, {first_import!r}, {not variables})"
    command = [sys.executable, "-c", f"from benchmarks.shared_cores import time_jobs; {call}"]
    inherited = {name: text for name, text in os.environ.items() if not name.startswith(SETTINGS)}
    return json.loads(subprocess.check_output(command, env=inherited | variables))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", default=JOBS)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    describe_machine()
    spinning = measure(options.jobs, options.rounds, "torch", **SPINNING)
    columns = "One thread", "Default", "Default / one thread", "Default / always spinning"
    table("Job", "Imported first", "Machine", *columns)
    for first_import in ("iclbayes", "torch"):
        for job, by_load in measure(options.jobs, options.rounds, first_import).items():
            for load, (one, default) in by_load.items():
                loss = f"{default / spinning[job]['idle'][1]:.2f}" if load == "idle" else ""
                times = f"{one:.2f} s", f"{default:.2f} s", f"{default / one:.2f}", loss
                row(f"`{job}`", first_import, load, *times)


if __name__ == "__main__":
    main()
