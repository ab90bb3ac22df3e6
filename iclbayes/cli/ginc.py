"""The `ginc` commands."""

import json
import math
from functools import partial
from typing import TYPE_CHECKING, Annotated

import iclbayes
from iclbayes.cli import shared
from iclbayes.cli.shared import argument, given, option, run_and_report
from iclbayes.reports import print_report
from iclbayes.reports.text import note

if TYPE_CHECKING:
    import xarray as xr

Dataset = Annotated[str, argument("DIR", "A generated dataset, a GINC config or a preset's name.")]
Eps = Annotated[str | None, option("X", "Smoothing of the transitions.")]
Lengths = Annotated[str | None, option("SPEC", "Tokens in an example, such as 3,10.")]
Examples = Annotated[str | None, option("SPEC", "Examples in a prompt, such as 0..8.")]
Kind = Annotated[str | None, option("NAME", "Prompts: seen (default), unseen or ood.")]


def files_of(dataset: str) -> list[str]:
    return [dataset, f"{dataset}/parameters.nc"]


def generate(
    output: shared.Folder,
    config: shared.OptionalConfig = None,
    preset: shared.Preset = None,
    changes: shared.Changes = None,
    seed: shared.Seed = None,
    threads: shared.Threads = None,
    plot: shared.PlotPath = None,
) -> None:
    """Write documents, prompts, a tokenizer and the parameters."""
    flags = given(preset=preset, seed=seed, threads=threads)
    source = shared.changed_config(config, changes)
    write = partial(iclbayes.ginc_generate, source, output, **flags)
    run_and_report(write, lambda _: note(f"wrote {output}"), None, plot, [config])


def score(
    dataset: Dataset,
    file: Annotated[str, argument("FILE", "JSON Lines with a 'text' field, or a .txt file.")],
    as_json: shared.Json = False,
    eps: Eps = None,
    threads: shared.Threads = None,
    output: shared.OptionalOutput = None,
    plot: shared.PlotPath = None,
) -> None:
    """Give the exact mixture's loss on a file of documents."""
    compute = partial(iclbayes.ginc_score, dataset, file, **given(eps=eps, threads=threads))
    show = _print_score_as_json if as_json else print_report
    run_and_report(compute, show, output, plot, [*files_of(dataset), file])


def _print_score_as_json(result: "xr.Dataset") -> None:
    from iclbayes.reports.ginc import SCORE_NAMES, note_impossible_documents

    values = {name: result[name].item() for name in SCORE_NAMES}
    print(json.dumps({k: v if math.isfinite(v) else None for k, v in values.items()}))
    note_impossible_documents(result)


def evaluate(
    dataset: Dataset,
    output: shared.OptionalOutput = None,
    kind: Kind = None,
    label: Annotated[
        str | None, option("NAME", "likeliest (default) or sampled.", "--label")
    ] = None,
    eps: Eps = None,
    example_length: Lengths = None,
    n_examples: Examples = None,
    prompts: shared.Prompts = None,
    seed: shared.Seed = None,
    threads: shared.Threads = None,
    plot: shared.PlotPath = None,
) -> None:
    """Give the three Bayesian predictors' accuracy by example length and count."""
    grid = given(example_length=example_length, n_examples=n_examples, prompts=prompts)
    flags = given(kind=kind, label=label, eps=eps, seed=seed, threads=threads)
    compute = partial(iclbayes.ginc_evaluate, dataset, **grid, **flags)
    run_and_report(compute, print_report, output, plot, files_of(dataset))


def orderings(
    dataset: Dataset,
    output: shared.OptionalOutput = None,
    n_examples: Annotated[str | None, option("N", "Examples to order: 4, and at most 7.")] = None,
    example_length: Annotated[str | None, option("N", "Tokens in an example. Default: 10.")] = None,
    eps: Eps = None,
    prompts: shared.Prompts = None,
    seed: shared.Seed = None,
    threads: shared.Threads = None,
    plot: shared.PlotPath = None,
) -> None:
    """Score every order of the same examples on the same test inputs."""
    sizes = given(n_examples=n_examples, example_length=example_length, prompts=prompts)
    flags = given(eps=eps, seed=seed, threads=threads)
    compute = partial(iclbayes.ginc_orderings, dataset, **sizes, **flags)
    run_and_report(compute, print_report, output, plot, files_of(dataset))


def theory(
    dataset: Dataset,
    output: shared.OptionalOutput = None,
    eps: Eps = None,
    example_length: Lengths = None,
    n_examples: Examples = None,
    prompts: shared.Prompts = None,
    seed: shared.Seed = None,
    threads: shared.Threads = None,
    plot: shared.PlotPath = None,
) -> None:
    """Give r_n(theta) against n, and the KL from the prompt distribution to each concept."""
    grid = given(example_length=example_length, n_examples=n_examples, prompts=prompts)
    flags = given(eps=eps, seed=seed, threads=threads)
    compute = partial(iclbayes.ginc_theory, dataset, **grid, **flags)
    run_and_report(compute, print_report, output, plot, files_of(dataset))
