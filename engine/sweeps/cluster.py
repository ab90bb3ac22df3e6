"""Running jobs on Dask, which does all the scheduling and retrying."""

import logging
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from itertools import islice
from typing import Any

from engine import version
from engine.core.errors import InputError, RunError, quoted
from engine.core.progress import LOG
from engine.core.resources import WORKER_NUMBER
from engine.problems.own_code import pickled_with_code

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_COUNTS = 2
_JOBS_IN_FLIGHT_PER_THREAD = 4
_RETRIES = 2
_SECONDS_BETWEEN_POLLS = 0.1
_WHOLE_PROCESS = threading.Lock()


def identity() -> str:
    kernels = f"{version.KERNEL_VERSION}.{version.PRECISION_VERSION}"
    return f"iclbayes {version.__version__} (kernel {kernels})"


def _mismatch(worker: str, found: str, expected: str) -> InputError:
    return InputError(f"{worker} has {found}; install {expected} there, as on this machine")


def run_on_worker(expected: str, job: bytes) -> Any:
    """The job travels as bytes, so that a worker that joins late is checked before it is read."""
    if identity() != expected:
        raise _mismatch("a Dask worker", identity(), expected)
    from engine.core.resources import stop_flag

    return pickle.loads(job)(stop_flag())


@contextmanager
def _workers_skip_the_main_script() -> Iterator[None]:
    """Stop new workers from running the user's script again, which they have no need of.

    multiprocessing imports the main module in each child, unless its spec is named `__main__`.
    """
    main = sys.modules["__main__"]
    spec = getattr(main, "__spec__", None)
    main.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


@contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask sets variables such as OMP_NUM_THREADS=1 in this process, for its workers to inherit."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def connected(workers: int | None, scheduler: Any, threads: int) -> Iterator[Any]:
    """A client of a new local cluster or of an address. A user's own client is left open."""
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if isinstance(scheduler, Client):
            client = scheduler
        elif workers:
            stack.enter_context(_workers_skip_the_main_script())
            stack.enter_context(_environment_restored())
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=max(1, threads // workers),
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                silence_logs=logging.CRITICAL,
            )
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
            LOG.info("Dask's dashboard is at %s", cluster.dashboard_link)
        elif not isinstance(scheduler, str) or not scheduler.strip():
            raise InputError(f"scheduler: expected an address or a Client, got {quoted(scheduler)}")
        else:
            try:
                client = Client(scheduler, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
            except (OSError, ValueError, OverflowError) as error:
                hint = "expected a running one's address, such as tcp://127.0.0.1:8786"
                raise InputError(f"scheduler: cannot reach {scheduler}: {error}; {hint}") from None
            stack.enter_context(client)
        _check_workers(client)
        yield client


def _check_workers(client: Any) -> None:
    answers = client.run(identity, on_error="return")
    for address, answer in answers.items():
        if answer != identity():
            found = answer if isinstance(answer, str) else f"no usable iclbayes ({answer})"
            raise _mismatch(f"the Dask worker {address}", found, identity())
    if not answers:
        LOG.info("The scheduler has no workers yet; waiting for them.")


def thread_total(client: Any) -> int:
    return max(1, int(sum(client.nthreads().values())))


def run_on_cluster(client: Any, jobs: Iterable[Any]) -> Generator[Any, None, None]:
    """Call each job with a stop flag, a few per thread at once, and yield outputs as they come."""
    from distributed import as_completed

    waiting, running = iter(jobs), as_completed(loop=client.loop)
    room, counted = 0, -float("inf")
    with _failures_as_errors(running.clear):
        while True:
            if time.monotonic() > counted + _SECONDS_BETWEEN_COUNTS:  # Clusters grow and shrink.
                room, counted = _JOBS_IN_FLIGHT_PER_THREAD * thread_total(client), time.monotonic()
            for job in islice(waiting, max(0, room - running.count())):
                arguments = identity(), pickle.dumps(job)
                running.add(client.submit(run_on_worker, *arguments, pure=False, retries=_RETRIES))
            if running.is_empty():
                return
            yield next(running).result()


def run_one_per_worker(client: Any, jobs: Iterable[Any]) -> Generator[Any, None, None]:
    """Give each job a worker to itself, with all its threads, and yield outputs as they come."""
    waiting = iter(jobs)
    job = next(waiting, None)
    running: dict[str | None, Any] = {}  # By the worker's address.
    places: dict[str, int] = {}  # Each living worker's number on its host, which picks its GPU.
    with _failures_as_errors(running.clear):
        while job or running:
            workers = client.nthreads()
            places = _numbered(list(workers), places)
            idle: list[Any] = [address for address in workers if address not in running]
            if not workers and not running:  # An adaptive cluster grows only for a waiting task.
                idle = [None]
            for address in idle[: max(0, max(1, len(workers)) - len(running))]:
                if job:
                    work = partial(_run_exclusively, pickled_with_code(job), places.get(address, 0))
                    running[address] = client.submit(
                        run_on_worker,
                        identity(),
                        pickle.dumps(work),
                        pure=False,
                        workers=address and [address],
                        allow_other_workers=bool(address),
                    )
                    job = next(waiting, None)
            time.sleep(_SECONDS_BETWEEN_POLLS)
            for address in [each for each, future in running.items() if future.done()]:
                yield running.pop(address).result()


def _numbered(addresses: list[str], known: dict[str, int]) -> dict[str, int]:
    """A new worker takes the lowest number that is free on its host."""
    places = {address: known[address] for address in addresses if address in known}
    for address in (each for each in addresses if each not in known):
        host = address.rpartition(":")[0]
        used = {place for other, place in places.items() if other.rpartition(":")[0] == host}
        places[address] = min(set(range(len(used) + 1)) - used)
    return places


def _run_exclusively(job: bytes, place: int, stop: Any) -> Any:
    from distributed import get_worker

    with _WHOLE_PROCESS:  # torch's threads and random state belong to the process.
        os.environ.setdefault(WORKER_NUMBER, str(place))
        return pickle.loads(job)(get_worker().state.nthreads, False)


@contextmanager
def _failures_as_errors(clean_up: Callable[[], None]) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError):
        raise
    except Exception as error:  # Dask reports a lost scheduler, or a failed task, in many types.
        cause = f"{type(error).__name__}: {error}".splitlines()[0]
        advice = "the work saved so far is kept, and the same command resumes"
        raise RunError(f"the Dask cluster failed ({cause}); {advice}") from error
    finally:
        clean_up()
