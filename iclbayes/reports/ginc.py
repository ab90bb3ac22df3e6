"""The reports of GINC's results."""

import numpy as np
import xarray as xr

from iclbayes.reports.scores import print_scores, under_headings
from iclbayes.reports.text import estimate, first_rows, note, print_estimates, print_table, records

SCORE_NAMES = "loss", "tokens", "documents", "impossible_documents"


def print_parameters(result: xr.Dataset, every_row: bool = False) -> None:
    sizes = result.sizes
    print(f"{sizes['entity']} entities, {sizes['property']} properties, {sizes['token']} tokens\n")
    table = result["property_transition"]
    entropy = (table * np.log(1 / table.where(table > 0, 1))).sum("next_property").mean("property")
    columns = result["concept"].values, result["held_out"].values, entropy.values
    rows = (
        [str(concept), "yes" if is_held_out else "no", f"{nats:.3f}"]
        for concept, is_held_out, nats in zip(*columns, strict=True)
    )
    header = "concept", "held out", "mean entropy of the next property"
    print_table(header, first_rows(rows, sizes["concept"], every_row))


def print_inference(result: xr.Dataset, every_row: bool = False) -> None:
    """What is believed at the end of each sequence."""
    result = result if "sequence" in result.dims else result.expand_dims("sequence")
    subject = "concept" if "concept" in result.dims else "member"

    def row(index: int) -> list[str]:
        one = result.isel(sequence=index)
        end = one.sel(position=one["length"].item())
        likeliest = (
            "-" if end["impossible"] else _likeliest(end[name])
            for name in (f"{subject}_posterior", "next_token")
        )
        return [str(index), str(end["length"].item()), f"{end['log_likelihood']:.4f}", *likeliest]

    count = result.sizes["sequence"]
    header = "sequence", "length", "log_likelihood", f"likeliest {subject}", "likeliest next token"
    print_table(header, first_rows(map(row, range(count)), count, every_row))
    note("In brackets are their probabilities, after the whole sequence.")


def _likeliest(distribution: xr.DataArray) -> str:
    probabilities = distribution.to_series()
    return f"{probabilities.idxmax()} ({probabilities.max():.3f})"


def print_score(result: xr.Dataset, every_row: bool = False) -> None:
    print("\n".join(f"{name:<22}{round(result[name].item(), 7)}" for name in SCORE_NAMES))
    note_impossible_documents(result)


def note_impossible_documents(score: xr.Dataset) -> None:
    if score["impossible_documents"]:
        note("The loss leaves out the impossible documents; --eps 0.01 scores them too.")


def print_accuracies(result: xr.Dataset, every_row: bool = False) -> None:
    for part in under_headings(result, "accuracy"):
        _print_accuracies_of_a_test(part)
    if "mean_loss" in result:  # An earlier release's evaluations have none.
        print()
        print_scores(result.assign_attrs(bayes="strict"), where=" of the validation documents")


def _print_accuracies_of_a_test(result: xr.Dataset) -> None:
    _print_accuracy_table(result, "accuracy")
    if (count := result["prompts"].where(result["accuracy_stderr"] == 0).min().item()) > 0:
        note(
            "Where every prompt scored the same, the error is 0, but the accuracy may still be "
            f"off by {min(1, 3 / count):.2g} (95% confidence)."
        )
    if "accuracy_with_unanswerable" in result and result["accuracy_with_unanswerable"].count():
        low, high = result["unanswerable"].min().item(), result["unanswerable"].max().item()
        print(f"\nThat leaves out {low:.0%} to {high:.0%} of the prompts, which have no answer.")
        print("Counting them too, as Xie et al. do:\n")
        _print_accuracy_table(result, "accuracy_with_unanswerable")


def _print_accuracy_table(result: xr.Dataset, name: str) -> None:
    by_cell: dict[tuple[str, str], dict[str, dict[str, float]]] = {}
    for row in records(result, [name, "impossible", "too_long"], "example_length", "n_examples"):
        cell = str(row["example_length"]), str(row["n_examples"])
        by_cell.setdefault(cell, {})[row["predictor"]] = row
    rows = (
        [
            *cell,
            *(
                "too long " if row["too_long"] == 1 else estimate(row, name, ".3f")
                for row in each.values()
            ),
            estimate(each["strict"], "impossible", ".3f"),
        ]
        for cell, each in by_cell.items()
    )
    headings = (f"{each} " for each in (*result["predictor"].values, "impossible"))
    print_estimates(["length", "examples", *headings], rows)


def print_orderings(result: xr.Dataset, every_row: bool = False) -> None:
    accuracy, sets = result["accuracy"], result.sizes["example_set"]
    by_set = accuracy.mean("ordering")
    table = {
        "accuracy": by_set.mean("example_set"),
        "spread": (accuracy.max("ordering") - accuracy.min("ordering")).max("example_set"),
    }
    if sets > 1:  # The sets are drawn independently, and the orders of one set share its prompts.
        table["accuracy_stderr"] = by_set.std("example_set", ddof=1) / sets**0.5
    rows = (
        [row["predictor"], estimate(row, "accuracy", ".3f"), f"{row['spread']:.3f}"]
        for row in records(xr.Dataset(table), ["accuracy", "spread"])
    )
    print_estimates(["predictor", "accuracy ", "widest spread"], rows)
    error = "± one standard error over the sets of examples" if sets > 1 else "of one set"
    note(
        f"The accuracy is the mean, {error}. That of a single order has a standard error of up "
        f"to {result['accuracy_stderr'].max():.3f}."
    )


def print_theory(result: xr.Dataset, every_row: bool = False) -> None:
    dims, names = ("true_concept", "concept", "example_length"), ("kl", "smoothed_kl")
    rows = (
        [*(str(row[dim]) for dim in dims), *(estimate(row, name, "#.4g") for name in names)]
        for row in records(result, names, *dims)
    )
    print_estimates([*dims, *(f"{name} " for name in names)], rows)
    note("These are nats, ± one standard error.")
