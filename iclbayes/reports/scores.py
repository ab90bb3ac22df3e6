"""The reports of evaluations and comparisons, and the parts that every problem's have."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import xarray as xr

from engine.core.leaks import notes_on_leaks
from engine.core.means import notes_on_means
from iclbayes.reports.text import (
    estimate,
    note,
    note_clauses,
    print_estimates,
    print_table,
    records,
)

_MEANS = "mean_loss", "mean_excess_loss", "mean_gap"
_POOR_FIT = 0.2
_LEVEL = 0.9


def print_scores(result: xr.Dataset, every_row: bool = False, where: str = "") -> None:
    """The means that every problem has, and then what a comparison says of its network."""
    names = [name for name in _MEANS if name in result]  # An earlier release's may lack some.
    labels = [dim for dim in ("test", "pool", "predictor") if dim in result.coords]
    rows = (
        [*(str(row[dim]) for dim in labels), *(estimate(row, name) for name in names)]
        for row in records(result, names, *labels)
        if not _is_unmatched(row, "mean_gap")
    )
    print_estimates([*labels, *(f"{name} " for name in names)], rows)
    over = "k" if "k" in result.coords else "positions"
    bayes = result.attrs.get("bayes", "bayes")
    note(f"These are means over {over}{where}, ± one standard error, against {bayes}.")
    note_clauses([*notes_on_means(result, names), *notes_on_leaks(result)])
    if "matched" in result["predictor"].values:
        note(f"Here {bayes} is that of the training prior, and matched is the test's own Bayes.")
    if "cumulative_regret" in result and "pool" not in result.coords:
        _print_regrets(result, labels)
    for name, wording in json.loads(result.attrs.get("wording", "{}")).items():
        if name in result["predictor"].values:
            share = result["mean_elsewhere"].sel(predictor=name).mean().item()
            note(f"{name} reads {wording['example']!r}, and puts about {share:.0%} on other words.")
    if "mean_crps" in result:
        _print_distributions(result, labels)
    if is_unfinished(result.attrs):
        note(f"This run is unfinished, at step {progress(result.attrs)}.")
    if "mixture_weight" in result:
        for test, last in _by_test(result.isel(step=-1), "mixture_weight"):
            for pool in last["pool"].values if "pool" in last.dims else [None]:
                place = "" if test is None else f", in the test {test}"
                place += f", on {pool} members" if pool else ""
                fit = last.sel(pool=pool) if pool else last
                if test is None or fit["mixture_weight"].notnull().any():
                    print(f"\nThe network as a mixture of the references{place}:")
                    print_mixture(fit)


def _print_regrets(result: xr.Dataset, labels: list[str]) -> None:
    last = result.isel(position=-1, missing_dims="ignore")
    rows = (
        [
            *(str(row[dim]) for dim in labels),
            estimate(row, "cumulative_regret"),
            f"{row['impossible']:.0f}",
        ]
        for row in records(last, ["cumulative_regret", "impossible"], *labels)
        if not _is_unmatched(row, "cumulative_regret")
    )
    print()
    print_estimates([*labels, "cumulative_regret ", "impossible"], rows)
    note(
        f"These are nats lost to the true source over {last['position'].item():,} predictions, and "
        "the sequences that a predictor rules out."
    )


def _print_distributions(result: xr.Dataset, labels: list[str]) -> None:
    names = "mean_log_loss", "mean_excess_log_loss", "mean_crps", "mean_coverage"
    rows = (
        [*(str(row[dim]) for dim in labels), *(estimate(row, name) for name in names)]
        for row in records(result.sel(level=_LEVEL, drop=True), names, *labels)
        if not math.isnan(row["mean_log_loss"])
    )
    print()
    print_estimates([*labels, *(f"{name} " for name in names)], rows)
    note(f"These score whole distributions. The coverage is that of {_LEVEL:.0%} intervals.")
    if not (is_own := result["on_own_prior"]).all():
        tests = result["test"].values[~is_own.values] if "test" in is_own.dims else ()
        place = f"The prompts of {', '.join(tests)}" if len(tests) else "These prompts"
        note(
            f"{place} are not known to come from the prior that Bayes assumes, so Bayes is no "
            "floor, and need not be calibrated."
        )


def _is_unmatched(row: Mapping[str, Any], name: str) -> bool:
    """Whether this is the row of `matched` in a test that has no Bayes of its own."""
    return row["predictor"] == "matched" and math.isnan(row.get(name, 0))


def _by_test(result: xr.Dataset, name: str) -> Iterator[tuple[str | None, xr.Dataset]]:
    """Each test's part of a result, without `matched` where that has no values of `name`."""
    if "test" not in result[name].dims:
        yield None, result
        return
    for test in result["test"].values.tolist():
        part = result.sel(test=test, drop=True)
        is_matched = part["predictor"] == "matched"
        if "predictor" in part[name].dims and part[name].where(is_matched).isnull().all():
            part = part.isel(predictor=~is_matched)
        yield test, part


def under_headings(result: xr.Dataset, name: str) -> Iterator[xr.Dataset]:
    """Each test's part of a result, after a heading that names the test."""
    for index, (test, part) in enumerate(_by_test(result, name)):
        if test is not None:
            print("\n" * bool(index) + f"Test {test}:")
        yield part


def is_unfinished(attributes: Mapping[Any, Any]) -> bool:
    return bool(attributes.get("step", 0) < attributes.get("planned_steps", 0))


def progress(attributes: Mapping[Any, Any]) -> str:
    planned = f" of {attributes['planned_steps']:,}" if is_unfinished(attributes) else ""
    return f"{attributes['step']:,}{planned}"


def print_mixture(fit: xr.Dataset, every_row: bool = False) -> None:
    rows = []
    for row in records(fit, ["mixture_weight", "merged_into"]):
        if not isinstance(row["merged_into"], str) or not row["merged_into"]:
            continue  # It is a reference of another test.
        if row["merged_into"] != row["reference"]:
            rows.append([row["reference"], "", f"merged into {row['merged_into']}"])
        else:
            interval = f"{row['mixture_weight_low']:.3f} to {row['mixture_weight_high']:.3f}"
            rows.append([row["reference"], f"{row['mixture_weight']:.3f}", interval])
    print_table(["reference", "weight", "95% interval"], rows)
    share, error = (fit[f"mixture_unexplained{end}"].item() for end in ("", "_stderr"))
    verdict = ", so the weights say little" if share > _POOR_FIT else ""
    print(f"That leaves {share:.1%} ± {error:.1%} of its variance unexplained{verdict}.")


def _print_by_k(result: xr.Dataset, columns: Mapping[str, tuple[str, str]]) -> None:
    """Each column is one predictor's values of one variable."""
    cells = (
        [estimate(row, name, "#.4g") for row in records(result.sel(predictor=predictor), [name])]
        for predictor, name in columns.values()
    )
    rows = zip(map(str, result["k"].values), *cells, strict=True)
    print_estimates(["k", *(f"{heading} " for heading in columns)], rows)


def print_evaluation(result: xr.Dataset, every_row: bool = False) -> None:
    for part in under_headings(result, "learning_risk"):
        _print_by_k(part, {name: (name, "learning_risk") for name in part["predictor"].values})
    note("These are learning risks, ± one standard error. -o saves the other variables too.")
    print()
    print_scores(result)


def print_regression_comparison(result: xr.Dataset, every_row: bool = False) -> None:
    for part in under_headings(result, "learning_risk"):
        columns = {
            f"{name}_{mode}": (name, f"{mode}_risk")
            for mode in ("learning", "retrieval")
            for name in ("model", "bayes")
            if part[f"{mode}_risk"].notnull().any()
        }
        _print_by_k(part, columns | {"gap": ("model", "gap")})
    note("These are risks, and the model's gap to Bayes, ± one standard error.")
    if result["beyond_training"].any():
        note("Some k are beyond the length that the network was trained on.")
    print()
    print_scores(result)


def print_pools(result: xr.Dataset, every_row: bool = False) -> None:
    names = "mean_kl", "mean_excess_kl", "mean_reverse_kl"
    last = result.isel(position=-1)
    labels = [dim for dim in ("test", "pool", "predictor") if dim in result.coords]
    rows = (
        [
            *(str(row[dim]) for dim in labels),
            *(estimate(row, name, ".5f") for name in names),
            f"{row['impossible']:.0f}",
        ]
        for row in records(last, [*names, "impossible"], *labels)
        if not math.isnan(row["mean_kl"]) or "test" not in labels
    )
    print_estimates([*labels, *(f"{name} " for name in names), "impossible"], rows)
    note("These are nats per token against the truth, ± one standard error.")
    if result["impossible"].any():
        note("A KL is infinite where a predictor rules out a token that the truth allows.")
    if result.sizes["position"] >= result.attrs.get("trained_length", float("inf")):
        note("Some positions are beyond the length that the network was trained on.")
    print()
    print_scores(result)
