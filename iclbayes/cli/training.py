"""The `train` and `compare` commands."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import iclbayes
from iclbayes.cli import shared
from iclbayes.cli.ginc import Kind
from iclbayes.cli.shared import argument, given, option, run_and_report, switch
from iclbayes.reports import print_report

if TYPE_CHECKING:
    import xarray as xr

Accelerator = Annotated[str | None, option("NAME", "auto (default), cpu, cuda or mps.")]
OwnProblem = Annotated[
    str | None, option("CONFIG", "The problem: a config or a preset's name.", "--problem")
]
Offset = Annotated[str | None, option("N", "A model's id of the problem's token 0. Default: 1.")]
Vocabulary = Annotated[
    str | None, option("N", "The problem's number of tokens, to drop a model's padding.")
]
Words = Annotated[
    str | None, option("WORDS", "A language model's word for each token, such as heads,tails.")
]
Prefix = Annotated[str | None, option("TEXT", "What a prompt begins with; \\n is a newline.")]
Separator = Annotated[str | None, option("TEXT", "What follows each example.")]
Chat = Annotated[bool, switch("--chat", "Send the prefix as a user's message, in a chat.")]
LastOnly = Annotated[bool, switch("--last-only", "Leave out the earlier checkpoints.")]


def train(
    output: shared.Folder,
    config: shared.OptionalConfig = None,
    preset: shared.Preset = None,
    changes: shared.Changes = None,
    code: shared.Code = None,
    max_steps: Annotated[
        str | None, option("N", "Stop at this step, on the same schedule.")
    ] = None,
    accelerator: Accelerator = None,
    devices: Annotated[str | None, option("N", "Devices, or CPU processes, for DDP.")] = None,
    threads: shared.Threads = None,
    plot: shared.PlotPath = None,
) -> None:
    """Train a network. The same command resumes."""
    shared.keep_freed_memory()
    flags = given(preset=preset, code=code, max_steps=max_steps)
    flags |= given(accelerator=accelerator, devices=devices, threads=threads)
    source = shared.changed_config(config, changes)

    def compute() -> "xr.Dataset":
        metrics = iclbayes.train(source, output, **flags)
        if "rank" in metrics.attrs:  # Under a launcher, the first rank reports for all.
            raise typer.Exit
        return metrics

    run_and_report(compute, print_report, None, plot, [config, code])


def compare(
    runs: Annotated[
        list[str], argument("RUN_DIR...", "Runs, or with --problem Hugging Face models.")
    ],
    output: shared.OptionalOutput = None,
    problem: OwnProblem = None,
    code: shared.Code = None,
    predictors: shared.Predictors = None,
    tests: shared.Tests = None,
    offset: Offset = None,
    vocabulary: Vocabulary = None,
    words: Words = None,
    prefix: Prefix = None,
    separator: Separator = None,
    chat: Chat = False,
    k: shared.ExampleCounts = None,
    task: Annotated[str | None, option("CONFIG", "Use this risk config's task.")] = None,
    kind: Kind = None,
    length: shared.Length = None,
    prompts: shared.Prompts = None,
    seed: shared.Seed = None,
    last_only: LastOnly = False,
    accelerator: Accelerator = None,
    threads: shared.Threads = None,
    plot: shared.PlotPath = None,
) -> None:
    """Measure networks against Bayes, and fit them as mixtures of known algorithms."""
    shared.keep_freed_memory()
    flags = given(k=k, task=task, kind=kind, length=length, prompts=prompts, seed=seed)
    flags |= given(problem=problem, tests=tests, offset=offset, vocabulary=vocabulary)
    flags |= given(code=code, predictors=predictors, accelerator=accelerator, threads=threads)
    flags |= given(words=words, chat=chat) | shared.texts(prefix=prefix, separator=separator)
    folder = runs if len(runs) > 1 else runs[0]
    compute = partial(iclbayes.compare, folder, checkpoints=not last_only, **flags)
    inputs = [*files_of_runs(runs), task, problem, code, tests]
    run_and_report(compute, print_report, output, plot, inputs)


def files_of_runs(runs: list[str]) -> list[str]:
    patterns = "run.json", "metrics.csv", "checkpoints/*", "*.safetensors", "*.bin"
    folders = (Path(run).expanduser() for run in runs)
    return [str(path) for folder in folders for each in patterns for path in folder.glob(each)]
