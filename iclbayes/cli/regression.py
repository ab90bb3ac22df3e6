"""The commands of the Gaussian-mixture model."""

import json
from typing import TYPE_CHECKING, Annotated

import iclbayes
from engine.core.errors import InputError
from iclbayes.cli import shared
from iclbayes.cli.shared import argument, given, option, run_and_report
from iclbayes.reports import print_report
from iclbayes.reports.text import note

if TYPE_CHECKING:
    import xarray as xr


def risk(
    config: shared.OptionalConfig = None,
    preset: shared.Preset = None,
    changes: shared.Changes = None,
    delta: Annotated[str | None, option("X", "Both task-noise ratios, such as 1/16.")] = None,
    k: shared.ExampleCounts = None,
    prompts: shared.Prompts = None,
    precision: shared.Precision = None,
    tolerance: shared.Tolerance = None,
    max_prompts: shared.MaxPrompts = None,
    seed: shared.Seed = None,
    threads: shared.Threads = None,
    diagnostics: shared.Diagnostics = False,
    bounds: shared.Bounds = False,
    every_row: shared.AllRows = False,
    output: shared.OptionalOutput = None,
    plot: shared.PlotPath = None,
) -> None:
    """Estimate the Bayes-optimal predictor's learning and retrieval risks."""
    flags = given(preset=preset, delta=delta, k=k, seed=seed, threads=threads)
    flags |= given(prompts=prompts, precision=precision, max_prompts=max_prompts)
    flags |= given(tolerance=tolerance, diagnostics=diagnostics, bounds=bounds)
    source = shared.changed_config(config, changes)

    def show(result: "xr.Dataset") -> None:
        from iclbayes.reports.risks import print_risks

        is_lost = "posterior_weight" in result and not (output or plot)
        print_risks(result, every_row, other_lines=bool(output) + bool(plot) + is_lost)
        if is_lost:
            note("The diagnostics are not in this table: add -o or --plot to keep them.")

    run_and_report(lambda: iclbayes.risk(source, **flags), show, output, plot, [config])


def predict(
    config: Annotated[str, argument("CONFIG", "A config; only its prior is used.")],
    prompt: Annotated[str, argument("PROMPT.csv", "Columns x1 ... xd and y; the query last.")],
    changes: shared.Changes = None,
    as_json: shared.Json = False,
) -> None:
    """Give the Bayes-optimal prediction, and the posterior, for one prompt."""
    for key in shared.assignments("--set", changes):
        if key.split(".")[0] != "prior":
            raise InputError(f"--set {key}: predict uses only the keys under prior")
    result = iclbayes.predict(shared.changed_config(config, changes), prompt)
    if as_json:
        names = "prediction", "predictive_variance", "posterior_weight", "shifted_mu", "shifted_w"
        print(json.dumps({name: result[name].values.tolist() for name in names}))
    else:
        print_report(result)
