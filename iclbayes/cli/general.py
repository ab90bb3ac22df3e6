"""The commands that serve every kind of result."""

from typing import Annotated

import iclbayes
from engine.core.errors import InputError
from iclbayes.cli import shared
from iclbayes.cli.shared import argument, check_outputs, option, switch
from iclbayes.figures import FIGURES
from iclbayes.reports import print_summary
from iclbayes.reports.text import note

_Result = Annotated[str, argument("RESULT.nc", "A result file.")]


def plot(
    result: _Result,
    output: Annotated[str, option("OUT.png", "The picture: PNG, PDF or SVG.", "-o", "--output")],
    select: Annotated[
        list[str] | None, option("DIM=VALUE", "Draw only this slice. May be repeated.")
    ] = None,
    style: Annotated[str | None, option("NAME", "Sweeps: curves, facets or heatmap.")] = None,
    variable: Annotated[str | None, option("NAME", "Sweeps: what to draw, such as best_k.")] = None,
    predictors: Annotated[
        str | None, option("NAMES", "Draw only these, such as model,bayes.")
    ] = None,
    size: Annotated[str | None, option("WxH", "The size in inches, such as 5.5x2.5.")] = None,
    xscale: Annotated[str | None, option("NAME", "linear or log.")] = None,
    yscale: Annotated[str | None, option("NAME", "linear or log.")] = None,
    divide_by_d: Annotated[bool, switch("--divide-by-d", "Divide risks by the dimension.")] = False,
    no_average: Annotated[bool, switch("--no-average", "Grids: draw each seed.")] = False,
) -> None:
    """Draw a saved result."""
    check_outputs(None, output, result)
    slices = shared.assignments("select", select)
    flags = shared.given(style=style, variable=variable, predictors=predictors, size=size)
    flags |= shared.given(xscale=xscale, yscale=yscale, divide_by_d=divide_by_d)
    flags |= {"average": False} if no_average else {}
    iclbayes.plot(result, output, select=slices, **flags)
    note(f"wrote {output}")


def summarize(result: _Result, every_row: shared.AllRows = False) -> None:
    """Describe a saved result: its settings, its variables and its main numbers."""
    print_summary(iclbayes.load_result(result), every_row)


def export(
    result: _Result,
    output: Annotated[
        str, option("OUT.csv", "CSV or TSV; with --summary, also .md or .tex.", "-o", "--output")
    ],
    summary: Annotated[
        bool, switch("--summary", "Write the short table of means, averaged over seeds.")
    ] = False,
    predictors: Annotated[
        str | None, option("NAMES", "Summaries: only these rows, such as model,ridge.")
    ] = None,
    variables: Annotated[
        str | None, option("NAMES", "Summaries: only these columns, such as mean_gap.")
    ] = None,
    over: Annotated[
        str | None, option("NAMES", "Summaries: average these dimensions, in place of the seeds.")
    ] = None,
    no_average: Annotated[bool, switch("--no-average", "Summaries: rows for each seed.")] = False,
) -> None:
    """Write a saved result as a table."""
    choices = shared.given(predictors=predictors, variables=variables, over=over)
    if summary:
        iclbayes.table(result, output, average=not no_average, **choices)
    else:
        for flag in (*choices, *shared.given(no_average=no_average)):
            raise InputError(f"--{flag.replace('_', '-')}: needs --summary")
        if output.lower().endswith((".md", ".tex")):
            raise InputError(f"{output}: Markdown and LaTeX are for short tables; add --summary")
        check_outputs(output, None, result)
        iclbayes.save_result(iclbayes.load_result(result), output)
    note(f"wrote {output}")


def presets(name: Annotated[str | None, argument("[NAME]", "A preset.")] = None) -> None:
    """List the presets, or print one as a config to start from."""
    if name is not None:
        print(iclbayes.preset_config(name), end="")
        return
    for command, summaries in iclbayes.presets().items():
        print(f"iclbayes {command} --preset NAME")
        width = max(map(len, summaries))
        for preset, summary in summaries.items():
            print(f"  {preset:<{width}}  {summary}")


def reproduce(
    name: Annotated[str, argument("NAME", f"{', '.join(FIGURES)}; or all that need no training.")],
    output: shared.Folder,
    paper_size: Annotated[bool, switch("--paper-size", "Train the papers' own networks.")] = False,
    prompts: shared.Prompts = None,
    steps: Annotated[str | None, option("N", "Train each network for this many steps.")] = None,
    threads: shared.Threads = None,
) -> None:
    """Write one of the papers' figures, and the data behind it."""
    shared.keep_freed_memory()
    flags = shared.given(paper_size=paper_size, prompts=prompts, steps=steps, threads=threads)
    iclbayes.reproduce(name, output, **flags)
