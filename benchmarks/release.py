"""This checkout against an earlier commit, in CPU time on one thread, with the two taking turns.

Usage: python -m benchmarks.release [COMMIT] [compile] [calls] [pool]
"""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import describe_machine, row, table

ROOT = Path(__file__).parents[1]
PARTS = "compile", "calls", "pool"
ROUNDS = 9  # The round with the median ratio is reported.
MAX_RATIO = 120  # The earlier commit is stopped when it has taken this many times as long.

# It makes one call for each line that it reads, and is killed when its CPU time is up.
_WORKER = """
import json, signal, sys, time, iclbayes
for line in sys.stdin:
    function, config, options, limit = json.loads(line)
    signal.setitimer(signal.ITIMER_PROF, limit)
    start = time.process_time()
    getattr(iclbayes, function)(config, threads=1, progress=False, **options)
    print(time.process_time() - start, flush=True)
"""


def basis(dim: int) -> dict[str, Any]:
    return {"prior": {"preset": "basis", "dim": dim}}


CALLS = {
    "`evaluate` on `markov`, 500 prompts": ("evaluate_references", "markov", {"prompts": 500}),
    "`evaluate` on `tetrahedron`, 5,000 prompts": ("evaluate_references", None, {"prompts": 5000}),
    "The risk kernel, `tetrahedron`": ("risk", None, {"prompts": 100_000}),
    "The risk kernel, `basis`, d = 8": ("risk", basis(8), {"prompts": 40_000}),
    "The risk kernel, `gaussian`, d = 20": ("risk", "gaussian", {"prompts": 50_000}),
    "The risk kernel, `basis`, d = 20": ("risk", basis(20), {"prompts": 10_000}),
    "The risk kernel, `basis`, d = 32": ("risk", basis(32), {"prompts": 5000}),
}
POOL = {"prior": {"preset": "gaussian-tasks", "components": 1024}}


class Worker:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process

    def seconds(self, function: str, config: Any, options: Any, limit: float = 0) -> float:
        assert self.process.stdin
        assert self.process.stdout
        print(json.dumps([function, config, options, limit]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        return math.inf if limit and not answer else float(answer)


@contextmanager
def worker_in(checkout: Path) -> Iterator[Worker]:
    """A process that imports this checkout, with an empty cache of kernels."""
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "NUMBA_CACHE_DIR": cache, "OPENBLAS_NUM_THREADS": "1"}
        command, pipe = [sys.executable, "-c", _WORKER], subprocess.PIPE
        with subprocess.Popen(command, -1, None, pipe, pipe, cwd=checkout, env=env, text=True) as p:
            if hasattr(os, "sched_setaffinity"):  # Two cores can differ in speed.
                os.sched_setaffinity(p.pid, [max(os.sched_getaffinity(0))])
            yield Worker(p)


def report(name: str, earlier: float, ours: float) -> None:
    row(name, f"{earlier:.3g}", f"{ours:.3g}", f"{earlier / ours:.2f}x")


def compare(earlier: Worker, ours: Worker, parts: list[str]) -> None:
    if "compile" in parts:
        first = "risk", None, {"precision": 0.01}
        name = "The first `risk` with a precision of 0.01, on an empty cache"
        report(name, earlier.seconds(*first), ours.seconds(*first))
    for name, call in CALLS.items() if "calls" in parts else ():
        rounds = np.array([(earlier.seconds(*call), ours.seconds(*call)) for _ in range(ROUNDS)])
        report(name, *rounds[np.argsort(rounds[:, 0] / rounds[:, 1])[ROUNDS // 2]])
    if "pool" in parts:
        name, call = "1,024 tasks, k = 0..15, to 1%", ("risk", POOL, {"precision": 0.01})
        earlier.seconds("risk", POOL, {"precision": 0.01, "k": 1})  # Compiles.
        seconds = min(ours.seconds(*call) for _ in range(3))
        if (theirs := earlier.seconds(*call, MAX_RATIO * seconds)) < math.inf:
            report(name, theirs, seconds)
        else:
            row(name, f"Stopped at {MAX_RATIO * seconds:.3g}", f"{seconds:.3g}", f"> {MAX_RATIO}x")


if __name__ == "__main__":
    describe_machine()
    commit = next((each for each in sys.argv[1:] if each not in PARTS), "cd42ee7")
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        table("Work", f"{commit}, s", "Now, s", "Speed-up")
        with worker_in(Path(folder)) as theirs, worker_in(ROOT) as own:
            compare(theirs, own, [each for each in sys.argv[1:] if each in PARTS] or list(PARTS))
