"""The `ginc` commands."""

import json
import math
from functools import partial
from typing import TYPE_CHECKING, Annotated

import iclbayes
from iclbayes.cli import shared
from iclbayes.cli.shared import argument, given, option, run_and_report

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
    run_and_report(write, lambda _: shared.note(f"wrote {output}"), None, plot, [config])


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
    show = partial(_print_score, as_json=as_json)
    run_and_report(compute, show, output, plot, [*files_of(dataset), file])


def _print_score(result: "xr.Dataset", as_json: bool) -> None:
    names = "loss", "tokens", "documents", "impossible_documents"
    values = {name: result[name].item() for name in names}
    if as_json:
        print(json.dumps({k: v if math.isfinite(v) else None for k, v in values.items()}))
    else:
        print("\n".join(f"{name:<22}{round(value, 7)}" for name, value in values.items()))
    if values["impossible_documents"]:
        shared.note("The loss leaves out the impossible documents; --eps 0.01 scores them too.")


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
    run_and_report(compute, print_accuracies, output, plot, files_of(dataset))


def _print_accuracy_table(result: "xr.Dataset", variable: str) -> None:
    names = list(result.predictor.values)

    def text(cell: "xr.Dataset") -> str:
        mean = cell[variable]
        stderr = cell[f"{variable}_stderr"]
        return "too long" if cell.too_long else f"{mean:.3f} ± {stderr:.3f}"

    rows = []
    for length in result.example_length.values:
        for count in result.n_examples.values:
            cell = result.sel(example_length=length, n_examples=count)
            impossible = f"{cell.impossible.sel(predictor='strict'):.3f}"
            rows.append(
                [str(length), str(count), *(text(cell.sel(predictor=n)) for n in names), impossible]
            )
    shared.print_table(["length", "examples", *names, "impossible"], rows)


def print_accuracies(result: "xr.Dataset") -> None:
    _print_accuracy_table(result, "accuracy")
    if (count := result.prompts.where(result.accuracy_stderr == 0).min().item()) > 0:
        shared.note(
            "Where every prompt scored the same, the error is 0, but the accuracy may still be "
            f"off by {min(1, 3 / count):.2g} (95% confidence)."
        )
    if "accuracy_with_unanswerable" in result:
        low, high = result.unanswerable.min().item(), result.unanswerable.max().item()
        print(f"\nThat leaves out {low:.0%} to {high:.0%} of the prompts, which have no answer.")
        print("Counting them too, as Xie et al. do:\n")
        _print_accuracy_table(result, "accuracy_with_unanswerable")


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
    run_and_report(compute, _print_orderings, output, plot, files_of(dataset))


def _print_orderings(result: "xr.Dataset") -> None:
    spread = result.accuracy.max("ordering") - result.accuracy.min("ordering")
    columns = result.accuracy.mean(["example_set", "ordering"]), spread.max("example_set")
    rows = (
        [name, *(f"{column.sel(predictor=name):.3f}" for column in columns)]
        for name in result.predictor.values
    )
    shared.print_table(["predictor", "accuracy", "widest spread"], rows)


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
    run_and_report(compute, _print_divergences, output, plot, files_of(dataset))


def _print_divergences(result: "xr.Dataset") -> None:
    table = result[["kl", "smoothed_kl"]].to_dataframe().reset_index()
    shared.print_table(list(table), ([f"{value:.4g}" for value in row] for row in table.values))
