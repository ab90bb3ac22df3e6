"""A sweep of whichever experiment a config names."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import xarray as xr

from engine.core.config.schema import check_arguments, checked
from engine.core.config.stack import ConfigLike, Stack
from engine.core.config.value_types import Choice
from engine.core.errors import InputError
from engine.core.io.paths import PathLike, real_path, reserved_outputs
from engine.core.io.results import check_result_path
from engine.core.progress import kept_if_interrupted
from engine.core.resources import Threads, thread_count
from engine.problems.own_code import CodeLike
from engine.regression.config.resolve import load_risk_stack
from engine.sweeps import experiments
from engine.sweeps.experiments import ExperimentGrid
from engine.sweeps.grid import load_grid
from engine.sweeps.run import SweepPlan, plan_risks, sweep_risks
from iclbayes.experiments import experiment_grid
from iclbayes.result_kinds import names_in_grids
from iclbayes.saving import save_result

_Run = Choice[Literal["risk", "evaluate", "train"]]


@check_arguments
def sweep(
    config: ConfigLike,
    output: PathLike | None = None,
    *,
    code: Any = None,
    workers: Threads | None = None,
    scheduler: Any = None,
    threads: int | str | None = None,
    progress: bool = True,
    **flags: Any,
) -> xr.Dataset:
    """Run an experiment at every point of a config's `sweep` section, into one dataset.

    Parameters
    ----------
    config : str, path or mapping
        A config with a `sweep` section, or its file. Its key `run` is "risk" (the default),
        "evaluate" or "train".
    output : str or path, optional
        The file to write. Finished work is kept in the folder `output.shards` for later calls.
        Training needs one, and keeps its runs in `output.runs`.
    code : str, path, module or mapping, optional
        Supplies the problem, the network and the predictors that are named. See docs/own-code.md.
    workers : int, optional
        Run on a new local Dask cluster of this many processes.
    scheduler : str or distributed.Client, optional
        Run on a Dask cluster that is already running.
    threads : int, optional
        The number of CPU threads. The default is every available core.
    progress : bool, default True
        Whether to report progress: a bar on a terminal, or else a log line now and then.
    **flags : optional
        Keyword arguments of `risk`; for the other experiments, `k`, `prompts` and `seed`. Each
        replaces a swept key too, and takes it out of the grid.

    Returns
    -------
    xarray.Dataset
        The variables of `risk`, `evaluate` or `compare`, with the swept dimensions in front.

    Examples
    --------
    >>> result = sweep({"sweep": {"prior.delta": ["1/16", 1]}}, k="0..7", prompts=1000)
    >>> dict(result.learning_risk.sizes)
    {'delta': 2, 'k': 8}
    """
    if workers is not None and scheduler is not None:
        raise InputError("workers: contradicts scheduler; give only one of them")
    run, stack = _read(config, output, code)
    if run == "train" and output is None:
        raise InputError("output: is missing; a sweep of training keeps its runs beside it")
    store = _store(run, output)

    def kept() -> str | None:
        return f"the finished work is in {store}" if store and store.exists() else None

    with reserved_outputs(output), kept_if_interrupted(kept):
        if run == "risk":
            return sweep_risks(
                stack, output, workers, scheduler, threads, progress, flags, save_result
            )
        grid, cores = load_experiments(run, stack, flags, code), thread_count(threads)
        result = experiments.run_experiments(grid, store, workers, scheduler, cores, progress)
    if output is not None:
        save_result(result, output)
    return result


def plan_sweep(
    config: ConfigLike,
    output: PathLike | None = None,
    *,
    code: Any = None,
    threads: int | str | None = None,
    **flags: Any,
) -> SweepPlan:
    """Check every point of a sweep and time a sample of its work, without writing anything.

    Parameters
    ----------
    config : str, path or mapping
        A config with a `sweep` section, or its file. Its key `run` is "risk" (the default),
        "evaluate" or "train".
    output : str or path, optional
        The sweep's file, to count the points that are already saved.
    code : str, path, module or mapping, optional
        Supplies the problem, the network and the predictors that are named. See docs/own-code.md.
    threads : int, optional
        The number of CPU threads. The default is every available core.
    **flags : optional
        Keyword arguments of `risk`; for the other experiments, `k`, `prompts` and `seed`. Each
        replaces a swept key too, and takes it out of the grid.

    Returns
    -------
    SweepPlan
        The grid, the result's size and the time that is left.
    """
    run, stack = _read(config, output, code)
    with reserved_outputs(output):
        if run == "risk":
            return plan_risks(stack, output, threads, flags)
        grid, cores = load_experiments(run, stack, flags, code), thread_count(threads)
        points = experiments.check_points(grid, _store(run, output) or Path(os.devnull), False)
    missing = experiments.missing_points(points)
    seconds, size = experiments.estimate_cost(grid, missing, cores)
    unsaved = {point.result for point in missing}
    saved = sum(point.result not in unsaved for point in points)
    return SweepPlan(grid.values(), len(grid), saved, int(size), seconds, cores, run)


def check_axes(config: ConfigLike, threads: Any = None, code: Any = None, **flags: Any) -> None:
    run, stack = _read(config, None, code)
    if run == "risk":
        load_grid(stack, **flags)
    else:
        load_experiments(run, stack, flags, code)


def load_experiments(
    run: str, stack: Stack, flags: Mapping[str, Any], code: CodeLike = None
) -> ExperimentGrid:
    return experiment_grid(run, stack, flags, code).avoiding(names_in_grids())


def _read(config: ConfigLike, output: PathLike | None, code: CodeLike) -> tuple[str, Stack]:
    with reserved_outputs(output):
        stack = load_risk_stack(config)
    try:
        run = checked("run", _Run, stack.get("run") or "risk")
    except InputError as error:
        raise stack.error("run", str(error).removeprefix("run: ")) from None
    if run == "risk" and code is not None:
        raise InputError("code: does not apply to a sweep of risk; set run to evaluate or train")
    if output is not None:
        check_result_path(output)
    return run, stack


def _store(run: str, output: PathLike | None) -> Path | None:
    ending = "runs" if run == "train" else "shards"
    return None if output is None else Path(f"{real_path(output)}.{ending}")
