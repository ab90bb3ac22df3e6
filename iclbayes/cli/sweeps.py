"""The `sweep` command."""

import itertools
import math
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import iclbayes
from engine.core.errors import InputError
from iclbayes.cli import shared
from iclbayes.cli.shared import argument, given, option, run_and_report, switch
from iclbayes.reports import print_report
from iclbayes.reports.text import label, note, print_table

if TYPE_CHECKING:
    import xarray as xr

    from iclbayes import SweepPlan

_MAX_POINTS_LISTED = 200


def sweep(
    config: Annotated[str, argument("CONFIG", "A config with a 'sweep' section.")],
    output: shared.OptionalOutput = None,
    changes: shared.Changes = None,
    code: shared.Code = None,
    workers: Annotated[str | None, option("N", "Start a local Dask cluster of N workers.")] = None,
    scheduler: Annotated[str | None, option("ADDRESS", "Use a running Dask cluster.")] = None,
    dry_run: Annotated[
        bool, switch("--dry-run", "Print the points, the size and the time.")
    ] = False,
    k: shared.ExampleCounts = None,
    prompts: shared.Prompts = None,
    precision: shared.Precision = None,
    tolerance: shared.Tolerance = None,
    max_prompts: shared.MaxPrompts = None,
    seed: shared.Seed = None,
    threads: shared.Threads = None,
    diagnostics: shared.Diagnostics = False,
    bounds: shared.Bounds = False,
    plot: shared.PlotPath = None,
) -> None:
    """Run a grid of risks, evaluations or training runs. The same command resumes."""
    shared.keep_freed_memory()
    flags = given(k=k, seed=seed, threads=threads, diagnostics=diagnostics, bounds=bounds)
    flags |= given(prompts=prompts, precision=precision, max_prompts=max_prompts, code=code)
    flags |= given(tolerance=tolerance)
    source = shared.changed_config(config, changes)
    if dry_run:
        shared.check_outputs(output, plot, config, code)
        _print_plan(iclbayes.plan_sweep(source, output, **flags))
        if workers or scheduler:
            note("A dry run uses no cluster: that time is for this machine's threads.")
        return
    if output is None:
        from iclbayes.sweeps import check_axes

        check_axes(source, **flags)  # So that one run shows a mistake in the grid too.
        raise InputError("sweep: expected -o OUT.nc, or --dry-run")

    def show(result: "xr.Dataset") -> None:
        print_report(result)
        note(f"wrote {output}")

    flags |= given(workers=workers, scheduler=scheduler)
    run_and_report(
        lambda: iclbayes.sweep(source, output, **flags), show, None, plot, [config, output, code]
    )


def _print_plan(plan: "SweepPlan") -> None:
    keys = [key for axis in plan.axes.values() for key in axis]
    points = itertools.product(*(zip(*axis.values(), strict=True) for axis in plan.axes.values()))
    rows = (
        [label(value) for part in point for value in part]
        for point in itertools.islice(points, _MAX_POINTS_LISTED)
    )
    print_table(keys, rows)
    if plan.points > _MAX_POINTS_LISTED:
        print(f"... and {plan.points - _MAX_POINTS_LISTED:,} more")
    print(f"\npoints  {plan.points:,}, of which {plan.saved_points:,} are saved")
    print(f"output  about {plan.output_bytes / 1e6:,.2f} MB")
    if math.isnan(plan.seconds):
        print("time    unknown: nothing was timed, as this machine lacks the runs' accelerator")
        return
    duration = timedelta(seconds=max(1, round(min(plan.seconds, 1e13))))
    print(f"time    about {duration} on {plan.threads} threads here")
    if plan.run == "train":
        note("That is for the training steps alone. Validation and comparisons add to it.")
