"""The commands of the Gaussian-mixture model."""

from typing import TYPE_CHECKING, Annotated

import typer

import iclbayes
from iclbayes.cli import shared
from iclbayes.cli.shared import option

if TYPE_CHECKING:
    import xarray as xr


def risk(
    config: shared.OptionalConfig = None,
    preset: shared.Preset = None,
    delta: Annotated[str | None, option("X", "Both task-noise ratios, such as 1/16.")] = None,
    k: Annotated[str | None, option("SPEC", "Example counts: 0..127 or 0,1,16,1e9.", "--k")] = None,
    prompts: Annotated[str | None, option("N", "Prompts to average. Default: 1e6.")] = None,
    seed: shared.Seed = None,
    threads: shared.Threads = None,
    diagnostics: Annotated[
        bool, typer.Option("--diagnostics", help="Add posterior weights, Psi and distances.")
    ] = False,
    output: shared.OptionalOutput = None,
    plot: shared.PlotPath = None,
) -> None:
    """Estimate the Bayes-optimal predictor's learning and retrieval risks."""
    shared.check_outputs(output, plot, config)
    result = iclbayes.risk(
        config,
        preset=preset,
        delta=delta,
        k=k,
        prompts=prompts,
        seed=seed,
        threads=threads,
        diagnostics=diagnostics or None,
    )
    try:
        _print_risks(result)
    finally:  # A closed pipe, as after `| head`, must not cost the files.
        shared.write_outputs(result, output, plot)
    if "posterior_weight" in result and output is None and plot is None:
        shared.note("The diagnostics are not in this table: add -o or --plot to keep them.")


def _print_risks(result: "xr.Dataset") -> None:
    header, columns = ["k"], [[str(k) for k in result.k.values]]
    for name in ("learning_risk", "retrieval_risk"):
        errors = zip(
            result[f"{name}_stderr"].values, result[f"{name}_unreliable"].values, strict=True
        )
        header += [name, "stderr "]
        columns.append([f"{value:#.6g}" for value in result[name].values])
        columns.append([f"{error:.1e}{'*' if flagged else ' '}" for error, flagged in errors])
    shared.print_table(header, zip(*columns, strict=True))
    if result.learning_risk_unreliable.any() or result.retrieval_risk_unreliable.any():
        shared.note("* A few rare prompts carry this risk, so its standard error is too small.")
