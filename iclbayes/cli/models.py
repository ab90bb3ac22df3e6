"""The `probe`, `coherence` and `lm` commands."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import iclbayes
from iclbayes.cli import shared
from iclbayes.cli.shared import argument, given, option, run_and_report, switch
from iclbayes.cli.training import (
    Accelerator,
    Chat,
    LastOnly,
    Offset,
    OwnProblem,
    Prefix,
    Separator,
    Vocabulary,
    Words,
    files_of_runs,
)
from iclbayes.reports import print_report
from iclbayes.reports.text import note

if TYPE_CHECKING:
    import xarray as xr


def probe(
    run: Annotated[str, argument("RUN_DIR", "A run, or with --problem a Hugging Face model.")],
    output: shared.OptionalOutput = None,
    problem: OwnProblem = None,
    code: shared.Code = None,
    layers: Annotated[
        str | None, option("NAMES", "Layers to read, such as embed,blocks.0.")
    ] = None,
    offset: Offset = None,
    vocabulary: Vocabulary = None,
    length: shared.Length = None,
    prompts: Annotated[str | None, option("N", "Sequences to fit and score on.")] = None,
    recent: Annotated[str | None, option("N", "The last tokens that the control reads.")] = None,
    seed: shared.Seed = None,
    last_only: LastOnly = False,
    accelerator: Accelerator = None,
    threads: shared.Threads = None,
    plot: shared.PlotPath = None,
) -> None:
    """Read Bayes's beliefs from a network's layers."""
    shared.keep_freed_memory()
    flags = given(layers=layers, offset=offset, length=length, prompts=prompts, recent=recent)
    flags |= given(vocabulary=vocabulary, seed=seed, accelerator=accelerator, threads=threads)
    compute = partial(iclbayes.probe, run, problem, code=code, checkpoints=not last_only, **flags)
    run_and_report(compute, print_report, output, plot, [*files_of_runs([run]), problem, code])


def coherence(
    model: Annotated[
        str, argument("MODEL", "A run, a Hugging Face model, or a predictor in --code.")
    ],
    output: shared.OptionalOutput = None,
    problem: OwnProblem = None,
    code: shared.Code = None,
    words: Words = None,
    prefix: Prefix = None,
    separator: Separator = None,
    chat: Chat = False,
    length: Annotated[str | None, option("N", "The examples in a prompt. Default: 16.")] = None,
    prompts: shared.Prompts = None,
    orders: Annotated[str | None, option("N", "Orders of each prompt. Default: 8.")] = None,
    rollouts: Annotated[str | None, option("N", "Rollouts of a prompt. Default: none.")] = None,
    rollout_length: Annotated[
        str | None, option("N", "The examples that a rollout adds. Default: 64.")
    ] = None,
    rollout_prompts: Annotated[str | None, option("N", "Prompts to roll out. Default: 4.")] = None,
    seed: shared.Seed = None,
    offset: Offset = None,
    vocabulary: Vocabulary = None,
    accelerator: Accelerator = None,
    threads: shared.Threads = None,
    plot: shared.PlotPath = None,
) -> None:
    """Test whether a model is Bayesian under any exchangeable prior."""
    shared.keep_freed_memory()
    flags = given(words=words, chat=chat) | shared.texts(prefix=prefix, separator=separator)
    flags |= given(code=code, length=length, prompts=prompts, orders=orders, seed=seed)
    flags |= given(rollouts=rollouts, rollout_length=rollout_length)
    flags |= given(rollout_prompts=rollout_prompts, offset=offset, vocabulary=vocabulary)
    flags |= given(accelerator=accelerator, threads=threads)
    inputs = [*files_of_runs([model]), problem, code]
    shared.check_outputs(output, None, *inputs)
    compute = partial(iclbayes.coherence, model, problem, output, **flags)
    _report_what_saves_itself(compute, output, plot, inputs)


def lm(
    model: Annotated[str, argument("MODEL", "A Hugging Face model's hub name or folder.")],
    task: Annotated[
        str, option("NAME", "successor, biased-addition, or a CSV or JSON file.", "--task")
    ],
    output: shared.OptionalOutput = None,
    k: shared.ExampleCounts = None,
    prompts: shared.Prompts = None,
    seed: shared.Seed = None,
    labels: Annotated[
        str | None, option("NAME", "Files: true (default), random or flipped.")
    ] = None,
    text_column: Annotated[
        str | None, option("COLUMN", "Files: the inputs, by name or number from 1. Default: text.")
    ] = None,
    label_column: Annotated[
        str | None, option("COLUMN", "Files: the labels, by name or number from 1. Default: label.")
    ] = None,
    header: Annotated[
        bool | None, switch("--header/--no-header", "Tables: the first row is a header, or not.")
    ] = None,
    no_quoting: Annotated[
        bool, switch("--no-quoting", "Tables: double quotes are part of the text.")
    ] = False,
    label_name: Annotated[
        list[str] | None, option("LABEL=WORD", "Files: the word for a label. Repeat it for each.")
    ] = None,
    prefix: Prefix = None,
    template: Annotated[str | None, option("TEXT", "An example, with {input} and {label}.")] = None,
    separator: Separator = None,
    chat: Chat = False,
    start_token: Annotated[
        bool | None,
        switch(
            "--start-token/--no-start-token",
            "Begin with the start token, or not. Default: as the tokenizer does.",
        ),
    ] = None,
    no_control: Annotated[bool, switch("--no-control", "Leave out the clean labels.")] = False,
    tokenizer: Annotated[str | None, option("NAME", "A tokenizer other than the model's.")] = None,
    revision: Annotated[
        str | None, option("NAME", "A hub model's branch, tag or commit. Default: main.")
    ] = None,
    dtype: Annotated[str | None, option("NAME", "float32 (default), bfloat16 or float16.")] = None,
    accelerator: Accelerator = None,
    threads: shared.Threads = None,
    plot: shared.PlotPath = None,
) -> None:
    """Measure retrieval and learning in a language model."""
    shared.keep_freed_memory()
    flags = shared.texts(prefix=prefix, template=template, separator=separator)
    flags |= given(k=k, prompts=prompts, seed=seed, labels=labels, revision=revision)
    flags |= given(text_column=text_column, label_column=label_column, tokenizer=tokenizer)
    flags |= given(chat=chat, dtype=dtype, accelerator=accelerator, threads=threads)
    flags |= {"start_token": start_token, "control": not no_control}
    flags |= {"header": header, "quoting": not no_quoting}
    names = shared.assignments("label_name", label_name) or None
    compute = partial(iclbayes.lm, model, task, output, label_names=names, **flags)
    _report_what_saves_itself(compute, output, plot, [task])


def _report_what_saves_itself(
    compute: Callable[[], "xr.Dataset"],
    output: str | None,
    plot: str | None,
    inputs: Iterable[str | None],
) -> None:
    def show(result: "xr.Dataset") -> None:
        print_report(result)
        if output is not None:
            note(f"wrote {output}")

    run_and_report(compute, show, None, plot, [*inputs, output])
