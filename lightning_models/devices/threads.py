"""torch's CPU threads, on a machine whose cores may be shared with other programs.

Between operations, OpenMP's threads spin for milliseconds. That is fastest while each has a core.
When one of them loses its core, the others spin through their turns waiting for it, and a step can
take a hundred times as long. So we let them spin only while there are cores for all of them.

OMP_WAIT_POLICY cannot do that: it is read once, when torch is imported. But an OpenMP runtime also
stops spinning while it has more threads than the process has cores (see GOMP_SPINCOUNT in
libgomp's manual). So we give it a team of extra threads, which only sleep. The number of threads
that compute never changes, so the results do not depend on the load.
"""

import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil
import torch
from threadpoolctl import ThreadpoolController

from engine.core.resources import allowed_cores, thread_count
from lightning_models.devices.openmp import user_chose_how_threads_wait

_SECONDS_BETWEEN_CHECKS = 0.2
_CORES_FOR_OTHERS = 0.25  # Other programs may take this much from our threads, which still spin.
_PARALLEL_SIZE = 2**16  # torch fills a smaller tensor on one thread.


def default_threads() -> int:
    """Our own default, or torch's setting if the caller has made that lower."""
    return min(thread_count(None), torch.get_num_threads())


@contextmanager
def torch_threads(threads: int | str | None) -> Iterator[None]:
    """Compute on this many threads inside the block, without spinning on a busy machine."""
    count = default_threads() if threads is None else thread_count(threads)
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(count)
        pools = ThreadpoolController()
        if not os.environ.get("OPENBLAS_NUM_THREADS"):
            # NumPy's threads always spin, also while torch's work, so they get only half the cores.
            for pool in pools.select(internal_api="openblas").lib_controllers:
                if pool.threading_layer == "pthreads":
                    stack.callback(pool.set_num_threads, before := pool.get_num_threads())
                    pool.set_num_threads(min(before, max(1, count // 2)))
        if count > 1 and not user_chose_how_threads_wait():
            stack.enter_context(_spinning_only_on_free_cores(count, pools))
        yield


@contextmanager
def _spinning_only_on_free_cores(threads: int, pools: ThreadpoolController) -> Iterator[None]:
    finished = threading.Event()

    def watch(team: ExitStack) -> None:
        is_spinning = False
        for cores in _cores_at_our_disposal(finished):
            has_room = cores > threads - _CORES_FOR_OTHERS
            if has_room and not is_spinning:
                team.close()
            elif is_spinning and not has_room:
                team.enter_context(_sleeping_team(pools))
            is_spinning = has_room

    with ExitStack() as team:
        team.enter_context(_sleeping_team(pools))  # Until we know that the cores are free.
        watcher = threading.Thread(target=watch, args=[team], daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()


@contextmanager
def _sleeping_team(pools: ThreadpoolController) -> Iterator[None]:
    """More OpenMP threads than cores. A team lives as long as the thread that started it."""

    def start_team() -> None:
        torch.get_num_threads()  # A thread's first call to torch would undo the limit below.
        with pools.select(user_api="openmp").limit(limits=allowed_cores() + 1):
            torch.ones(_PARALLEL_SIZE, device="cpu")

    with ThreadPoolExecutor(1) as owner:
        owner.submit(start_team).result()
        yield


def _cores_at_our_disposal(finished: threading.Event) -> Iterator[float]:
    """For each interval until `finished` is set, how many cores were idle or working for us."""

    def seconds() -> float:
        times = psutil.cpu_times(percpu=True)
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(times))
        idle = sum(each.idle for core, each in enumerate(times) if core in allowed)
        return float(idle + time.process_time())

    start, before = time.monotonic(), seconds()
    while not finished.wait(_SECONDS_BETWEEN_CHECKS):
        end, after = time.monotonic(), seconds()
        yield (after - before) / (end - start)
        start, before = end, after
