"""Running a sweep of `risk`, or saying what running it would take."""

import json
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.stack import Stack
from engine.core.io.paths import PathLike, real_path
from engine.core.progress import LOG, Bar, progress_bar
from engine.core.resources import ordered_map, stop_flag, thread_count
from engine.regression.risk.estimate import Estimate, result_arrays
from engine.regression.risk.monte_carlo import Simulation
from engine.regression.risk.precision import expected_prompts
from engine.regression.risk.work import on_threads
from engine.sweeps import cluster
from engine.sweeps.assemble import assemble
from engine.sweeps.grid import load_grid
from engine.sweeps.jobs import jobs, run_job, whole_point
from engine.sweeps.points import Points, check_points
from engine.sweeps.shards import Shards, open_shards
from engine.sweeps.spreading import on_cluster

_POINTS_TIMED = 7


def sweep_risks(
    config: Stack,
    output: PathLike | None,
    workers: int | None,
    scheduler: Any,
    threads: int | str | None,
    progress: bool,
    flags: dict[str, Any],
    save: Callable[[xr.Dataset, PathLike], None],
) -> xr.Dataset:
    cores, grid = thread_count(threads), load_grid(config, **flags)
    with progress_bar("checking", len(grid), progress) as advance:
        points = check_points(grid, cores, advance)
    with ExitStack() as stack:
        folder = _folder(output) if output else stack.enter_context(tempfile.TemporaryDirectory())
        shards = stack.enter_context(open_shards(Path(folder)))
        _compute(points, shards, workers, scheduler, cores, progress)
        result = assemble(points, shards)
        if len(cpus := json.loads(result.attrs["cpus"])) > 1:
            LOG.info("The points come from several kinds of CPU: %s", "; ".join(cpus))
        if output is not None:
            save(result, output)
    return result


def _folder(output: PathLike) -> Path:
    return Path(f"{real_path(output)}.shards")


def _compute(
    points: Points, shards: Shards, workers: int | None, scheduler: Any, cores: int, progress: bool
) -> None:
    remaining = sum(unit.operations for unit in points.missing(shards.__contains__))
    if remaining < (1 - 1e-9) * (total := points.operations.sum()):
        LOG.info("%.0f%% of the work is already saved.", 100 * (1 - remaining / total))
    if not remaining:
        return
    _note_outdated(points, shards)
    with ExitStack() as stack:
        missing = points.missing(shards.__contains__)
        if workers is None and scheduler is None:
            batches = jobs(points, missing, remaining, cores)
            outputs = stack.enter_context(ordered_map(run_job, batches, cores))
            everywhere = on_threads(cores, Bar())
        else:
            client = stack.enter_context(cluster.connected(workers, scheduler, cores))
            batches = jobs(points, missing, remaining, cluster.thread_total(client))
            calls = (partial(run_job, job) for job in batches)
            outputs = stack.enter_context(closing(cluster.run_on_cluster(client, calls)))
            everywhere = on_cluster(client)
        advance = stack.enter_context(progress_bar("sweeping", remaining, progress))
        too_long = []
        for finished in outputs:
            shards.append(finished.pieces)
            advance(finished.operations)
            too_long += finished.too_long
        for unit in too_long:
            shards.append(whole_point(unit, points.config(unit.point), everywhere))
            advance(unit.operations)


def _note_outdated(points: Points, shards: Shards) -> None:
    if len(shards) and (count := points.outdated(shards.__contains__)):
        LOG.warning(
            "%d of the saved points come from an earlier version of the kernel, and are computed "
            "again. Their shards are left as they are.",
            count,
        )


@dataclass(frozen=True)
class SweepPlan:
    """What a sweep would do.

    Attributes
    ----------
    axes : dict
        For each dimension, its swept keys and their lists of values.
    points, saved_points : int
        The number of points, and how many of them are already saved.
    output_bytes : int
        About the size of the result; for training, of the runs that are left.
    seconds : float
        About the time that the other points would take on this machine. Training's leaves out
        validation and the comparisons. It is NaN if the runs ask for a device that is not here.
    threads : int
        The number of threads that this estimate assumes.
    run : str
        The experiment: "risk", "evaluate" or "train".
    """

    axes: dict[str, dict[str, list[Any]]]
    points: int
    saved_points: int
    output_bytes: int
    seconds: float
    threads: int
    run: str = "risk"


def plan_risks(
    config: Stack, output: PathLike | None, threads: int | str | None, flags: dict[str, Any]
) -> SweepPlan:
    cores, grid, start = thread_count(threads), load_grid(config, **flags), time.perf_counter()
    points = check_points(grid, cores, lambda _: None)
    checking = time.perf_counter() - start
    saved = Shards(_folder(output)) if output else set[bytes]()
    if isinstance(saved, Shards):
        _note_outdated(points, saved)
    left = np.zeros(len(grid))
    for unit in points.missing(saved.__contains__):
        left[unit.point] += unit.operations
    seconds = checking
    if left.any():
        # Points are sampled by their share of the work.
        shares = (np.arange(_POINTS_TIMED) + 0.5) / _POINTS_TIMED
        sample = np.searchsorted(left.cumsum(), shares * left.sum())
        rates = [_seconds_for(points, point) / points.operations[point] for point in sample]
        seconds += left.sum() * float(np.mean(rates)) / cores + 2 * checking * (left > 0).mean()
    return SweepPlan(
        grid.values(), len(grid), int((left == 0).sum()), points.result_bytes, seconds, cores
    )


def _seconds_for(points: Points, point: int) -> float:
    config = points.config(point)
    simulation = Simulation(config)
    Simulation(replace(config, k=np.zeros(1, np.int64), prompts=2)).chunk(
        0, stop_flag()
    )  # Compile.
    start = time.perf_counter()
    moments = simulation.chunk(0, stop_flag())
    sampled = time.perf_counter()
    result_arrays(config, Estimate.plain(config, moments))
    return (
        (sampled - start) * expected_prompts(config) / int(moments.size)
        + time.perf_counter()
        - sampled
    )
