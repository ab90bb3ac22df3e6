"""This machine's cores and memory, and the one way that work is spread over threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np
import psutil

from engine.errors import InputError
from engine.io.schema import checked, integer

Item = TypeVar("Item")
Output = TypeVar("Output")

MAX_THREADS = 1024


def thread_count(threads: int | str | None) -> int:
    """The given count, or else every core that this process may use."""
    if threads is not None:
        return checked("threads", integer(1, MAX_THREADS), threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _memory() -> int:
    total = int(psutil.virtual_memory().total)
    with suppress(OSError, ValueError):  # Containers and batch jobs get less than the machine has.
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def check_memory(needed: float, what: str) -> None:
    """Refuse work that needs more bytes than the machine has to spare."""
    if needed > 0.8 * _memory():
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, and this machine has "
            f"{_memory() / 1e9:,.1f} GB"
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
    stop, pool = stop_flag(), ThreadPoolExecutor(threads, "iclbayes")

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
