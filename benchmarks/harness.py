"""Timing and reporting for every benchmark."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from llvmlite import binding

COMMAND = [sys.executable, "-m", "iclbayes"]


def describe_machine() -> None:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    features = binding.get_host_cpu_features()
    vectors = next((name for name in ("avx512f", "avx2", "neon") if features.get(name)), "no SIMD")
    name = model[1] if model else platform.processor()
    print(f"{name} ({binding.get_host_cpu_name()}, {vectors}), {os.cpu_count()} cores")


def best_seconds(*jobs: Callable[[], Any], rounds: int = 5) -> list[float]:
    """Each job's best time. The jobs take turns, so a busy spell costs them all alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()
            best[index] = min(best[index], time.perf_counter() - start)
    return best


def measure_process(*command: object, env: Mapping[str, str] | None = None) -> tuple[float, float]:
    """The seconds and the peak megabytes of a process."""
    # A child starts with its parent's peak, so a small process stands between us and it.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    arguments = [sys.executable, "-c", launcher, *map(str, command)]
    seconds, peak = subprocess.check_output(arguments, env={**os.environ, **(env or {})}).split()
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def table(*header: str) -> None:
    print()
    row(*header)
    row(*["---"] * len(header))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
