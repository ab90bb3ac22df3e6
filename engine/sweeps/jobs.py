"""Batching a sweep's units into jobs, and running a job on a thread or a Dask worker."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from engine.core.config.layers import ConfigLayer
from engine.core.moments import combine
from engine.regression.config.resolve import RiskConfig, resolve
from engine.regression.risk.estimate import result_arrays
from engine.regression.risk.monte_carlo import Simulation
from engine.regression.risk.precision import estimate
from engine.regression.risk.work import OPERATIONS_PER_SECOND, Runner, Work
from engine.simd.jit import CPU_NAME, LANES
from engine.sweeps.points import Points, Unit
from engine.sweeps.shards import Piece, encode

_JOBS_PER_THREAD = 64
_SECONDS_BEFORE_SPREADING = 1.0
# A job is long enough to hide the scheduler's overhead, and short enough to lose or interrupt.
_SECONDS_PER_JOB = 0.05, 2.0


class Job(NamedTuple):
    units: list[tuple[Unit, Mapping[str, Any]]]  # Each with its point's settings.
    operations: float
    budget: float  # The most operations that a point with a precision may take on one thread.


class Finished(NamedTuple):
    pieces: bytes
    operations: float
    too_long: list[Unit]  # Points that exceeded the budget. They are rerun on all the threads.


class _OverBudgetError(Exception):
    pass


def jobs(points: Points, units: Iterable[Unit], operations: float, threads: int) -> Iterator[Job]:
    seconds = operations / threads / OPERATIONS_PER_SECOND / _JOBS_PER_THREAD
    full = np.clip(seconds, *_SECONDS_PER_JOB) * OPERATIONS_PER_SECOND
    # With many points per thread, one slow point delays the sweep less, so the budget is larger.
    budget = _SECONDS_BEFORE_SPREADING * OPERATIONS_PER_SECOND * max(1, len(points.keys) / threads)
    budget = budget if threads > 1 else np.inf
    batch, size = [], 0.0
    for unit in units:
        batch.append((unit, points.grid.layer(unit.point).values))
        size += unit.operations
        if size >= full:
            yield Job(batch, size, budget)
            batch, size = [], 0.0
    if batch:
        yield Job(batch, size, budget)


def cpu_kind() -> str:
    return f"{CPU_NAME}, {LANES} lanes"


def run_job(job: Job, stop: np.ndarray) -> Finished:
    """Run a job on this thread, and return its encoded pieces for the caller to save."""
    pieces, too_long = [], []
    for unit, settings in job.units:
        config = resolve(ConfigLayer(settings))
        if unit.chunks:
            simulation = Simulation(config)
            moments = combine(simulation.chunk(index, stop) for index in unit.chunks)
            arrays = {name: np.asarray(part) for name, part in moments._asdict().items()}
            pieces.append(encode(unit.key, Piece(arrays, {}, cpu_kind())))
            continue
        try:
            runner = _on_this_thread(job.budget if config.precision else np.inf, stop)
            pieces.append(whole_point(unit, config, runner))
        except _OverBudgetError:
            too_long.append(unit)
    done = job.operations - sum(unit.operations for unit in too_long)
    return Finished(b"".join(pieces), done, too_long)


def whole_point(unit: Unit, config: RiskConfig, runner: Runner) -> bytes:
    return encode(unit.key, Piece(*result_arrays(config, estimate(config, runner)), cpu_kind()))


def _on_this_thread(budget: float, stop: np.ndarray) -> Runner:
    def run(pieces: Iterable[Work], operations: float) -> Iterator[Any]:
        nonlocal budget
        if (budget := budget - operations) < 0:
            raise _OverBudgetError
        return (piece.function(stop) for piece in pieces)

    return run
