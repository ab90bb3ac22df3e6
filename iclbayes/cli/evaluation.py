"""The `evaluate` command."""

from functools import partial
from typing import Annotated

import iclbayes
from iclbayes.cli import shared
from iclbayes.cli.ginc import files_of
from iclbayes.cli.shared import given, option, run_and_report
from iclbayes.reports import print_report


def evaluate(
    config: shared.OptionalConfig = None,
    preset: shared.Preset = None,
    changes: shared.Changes = None,
    code: shared.Code = None,
    predictors: shared.Predictors = None,
    tests: shared.Tests = None,
    delta: Annotated[str | None, option("X", "Regression: both task-noise ratios.")] = None,
    shift: Annotated[str | None, option("NAME", "Regression: a shift, such as skewed.")] = None,
    k: shared.ExampleCounts = None,
    length: shared.Length = None,
    prompts: shared.Prompts = None,
    seed: shared.Seed = None,
    threads: shared.Threads = None,
    output: shared.OptionalOutput = None,
    plot: shared.PlotPath = None,
) -> None:
    """Score any problem's reference predictors: Bayes and the baselines."""
    flags = given(preset=preset, code=code, predictors=predictors, delta=delta, shift=shift)
    flags |= given(tests=tests, k=k, length=length, prompts=prompts, seed=seed, threads=threads)
    source = shared.changed_config(config, changes)
    compute = partial(iclbayes.evaluate_references, source, **flags)
    inputs = [*(files_of(config) if config else ()), code, tests]
    run_and_report(compute, print_report, output, plot, inputs)
