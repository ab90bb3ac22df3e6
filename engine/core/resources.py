"""This machine's cores and memory, and the one way that work is spread over threads."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Annotated, TypeVar

import numpy as np
import psutil
from pydantic import Field

from engine.core import cgroups
from engine.core.config.schema import checked
from engine.core.config.value_types import Integer
from engine.core.errors import InputError

Item = TypeVar("Item")
Output = TypeVar("Output")

_MAX_THREADS = 1024
Threads = Annotated[Integer, Field(ge=1, le=_MAX_THREADS)]

# The environment variable that holds a sweep worker's index among the workers on its host.
WORKER_NUMBER = "ICLBAYES_WORKER"

_NEGLIGIBLE_BYTES = 5e7
_cpu_quota = cache(cgroups.cpu_quota)
_thread_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)


def thread_count(threads: int | str | None) -> int:
    """The given count, or else that of `thread_limit` or OMP_NUM_THREADS, or every usable core."""
    if threads is not None:
        return int(checked("threads", Threads, threads))
    return _thread_limit.get() or threads_in_environment() or usable_cores()


def threads_in_environment() -> int | None:
    """The count in OMP_NUM_THREADS. Like OpenMP, we ignore a value that is not a count."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    count = int(outermost) if outermost.isdecimal() else 0
    return min(count, _MAX_THREADS) or None


def allowed_cores() -> int:
    """The cores that this process may be scheduled on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    """The allowed cores, or fewer if a CPU quota would not keep them all busy."""
    return math.ceil(min(allowed_cores(), _cpu_quota()))


@contextmanager
def thread_limit(threads: int | str | None) -> Iterator[int]:
    """Set the default thread count inside the block, including for predictors."""
    token = _thread_limit.set(count := thread_count(threads))
    try:
        yield count
    finally:
        _thread_limit.reset(token)


@cache
def _installed_memory() -> int:
    return int(min(psutil.virtual_memory().total, cgroups.memory_limit()))


def _usable_memory() -> int:
    """The machine's memory, or what is left under `ulimit -v` if that is less."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (cap := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            return int(min(_installed_memory(), cap - process.memory_info().vms))
    return _installed_memory()


def check_memory(needed: float, what: str) -> None:
    """Refuse work that needs more bytes than this process can have."""
    if needed > _NEGLIGIBLE_BYTES and needed > (usable := 0.8 * _usable_memory()):
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and this process can spare "
            f"{usable / 1e9:,.1f} GB"
        )


def stop_flag() -> np.ndarray:
    """A byte that kernels poll, so that they can be stopped from another thread."""
    return np.zeros(1, np.uint8)


@contextmanager
def ordered_map(
    function: Callable[[Item, np.ndarray], Output], items: Iterable[Item], threads: int
) -> Iterator[Iterator[Output]]:
    """Yield the outputs of `function(item, stop)` in order, with only a few items in flight.

    Leaving the block sets `stop`. The calling thread only waits, so Ctrl-C reaches it at once.
    """
    stop = stop_flag()
    pool = ThreadPoolExecutor(threads, "iclbayes")

    def outputs() -> Iterator[Output]:
        pending: deque[Future[Output]] = deque()
        for item in items:
            pending.append(pool.submit(function, item, stop))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    try:
        yield outputs()
    finally:
        stop[0] = 1
        pool.shutdown(wait=False, cancel_futures=True)
