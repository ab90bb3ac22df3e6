"""The reports of risks, of a sweep of them, and of their bounds."""

import math

import numpy as np
import xarray as xr

from engine.regression.risk.summary import summarize
from iclbayes.averages.rows import risk_rows
from iclbayes.averages.seeds import seed_dimensions
from iclbayes.averages.summary_table import for_display
from iclbayes.reports.text import MAX_LINES, label, note, note_clauses, print_table, records

_BOUNDS = "learning_bound", "retrieval_bound"
_LIMITS = "learning_limit", "retrieval_limit"

_TINY_RISK = 1e-27  # Near rounding error, where more prompts would not help.


def print_risks(result: xr.Dataset, every_row: bool = False, other_lines: int = 0) -> None:
    """The table is thinned so that it fits in `MAX_LINES`, with its notes and the other lines."""
    if result["learning_risk"].dims != ("k",):  # A user has joined several.
        print_sweep(result, every_row)
        return
    summary = {str(name): value.item() for name, value in summarize(result).items()}
    bounds = [name for name in _BOUNDS if name in result]
    notes = [
        *_notes_on_bounds(result),
        *notes_on_the_cap(result),
        *_landmarks(summary, result.k.size),
    ]
    if result.learning_risk_unreliable.any() or result.retrieval_risk_unreliable.any():
        remedy = "" if "precision_reached" in result else " Use --precision."
        flagged = result.k[result.learning_risk_unreliable | result.retrieval_risk_unreliable]
        first, last = flagged.min().item(), flagged.max().item()
        where = f"k = {first}" if first == last else f"{flagged.size:,} k from {first} to {last}"
        notes.append(
            f"* At {where}, a few rare prompts dominate a risk, so its standard error is too "
            f"small.{remedy}"
        )
    room = MAX_LINES - other_lines - len(notes) - 1
    if result.k.size > room and not every_row:
        notes.insert(0, f"These are {room - 1} of {result.k.size:,} rows; --all prints every one.")
        result = _thinned(result, room - 1, [summary["best_k"], summary["peak_k"]])

    header, columns = ["k"], [[str(k) for k in result.k.values]]
    for name in ("learning_risk", "retrieval_risk"):
        errors = zip(
            result[f"{name}_stderr"].values, result[f"{name}_unreliable"].values, strict=True
        )
        header += [name, "stderr "]
        columns.append([f"{value:#.6g}" for value in result[name].values])
        columns.append([f"{error:.1e}{'*' if flagged else ' '}" for error, flagged in errors])
    header += bounds
    columns += [[f"{value:#.4g}" for value in result[name].values] for name in bounds]
    if "precision_reached" in result:
        header.append("prompts ")
        used = zip(result.prompts.values, result.precision_reached.values, strict=True)
        columns.append([f"{count}{' ' if enough else '!'}" for count, enough in used])
    print_table(header, zip(*columns, strict=True))
    for text in notes:
        note(text)


def print_bounds(result: xr.Dataset, every_row: bool = False) -> None:
    size = result.sizes["k"]
    shown = result if every_row or size <= MAX_LINES else _thinned(result, MAX_LINES, [])
    names = *_BOUNDS, "learning_asymptote"
    rows = ([str(row["k"]), *(f"{row[n]:#.4g}" for n in names)] for row in records(shown, names))
    print_table(["k", *names], rows)
    print("\nAs k grows: " + ", ".join(f"{name} {result[name]:.6g}" for name in _LIMITS))
    if shown is not result:
        note(f"These are {shown.sizes['k']} of {size:,} rows; --all prints every one.")
    for text in _notes_on_bounds(result):
        note(text)


def _notes_on_bounds(result: xr.Dataset) -> list[str]:
    reasons = {name: result[name].attrs.get("reason") for name in _BOUNDS if name in result}
    return [f"{name} is NaN: {reason}." for name, reason in reasons.items() if reason]


def _thinned(result: xr.Dataset, count: int, landmarks: list[int]) -> xr.Dataset:
    """The landmarks, both ends, and rows between that are densest where k is small."""
    size = result.k.size
    kept = set(np.flatnonzero(result.k.isin(landmarks))) | {0, size - 1}
    spread = np.arange(count) + (size - count) * np.linspace(0, 1, count) ** 3
    others = [row for row in spread.round().astype(int) if row not in kept]
    return result.isel(k=sorted({*kept, *others[: count - len(kept)]}))


def _landmarks(found: dict[str, int], size: int) -> list[str]:
    notes = []
    for name, wanted, text in (
        ("best_k", size > 1, "Retrieval is best at"),
        ("peak_k", found["early_ascent"], "The learning risk first rises, and peaks at"),
    ):
        if not wanted:
            continue
        span = f"{found[f'{name}_low']} to {found[f'{name}_high']} within the error bars"
        if found[f"{name}_unreliable"]:
            span += "; unreliable, as rare prompts dominate there"
        if found[f"{name}_at_end"]:
            span += "; that meets the end of the range of k, so it may lie beyond"
        notes.append(f"{text} k = {found[name]} ({span}).")
    return notes


def notes_on_the_cap(result: xr.Dataset) -> list[str]:
    if "precision_reached" not in result:
        return []
    short = ~result.precision_reached & result.learning_risk.notnull()
    is_tiny = (result.learning_risk < _TINY_RISK) | (result.retrieval_risk < _TINY_RISK)
    notes = []
    for missed, text in (
        (
            short & ~is_tiny,
            "The cap on prompts stopped {}, short of the precision; see --max-prompts, --tolerance",
        ),
        (
            short & is_tiny,
            "A risk is 0, or too small to compute to a relative error, in {}; see --tolerance",
        ),
    ):
        if missed.any():
            k = result.k.where(missed)
            count = f"{int(missed.sum()):,} of {missed.size:,} estimates"
            notes.append(
                "! " + text.format(f"{count}, at k from {k.min():.0f} to {k.max():.0f}") + "."
            )
    return notes


def print_sweep(result: xr.Dataset, every_row: bool = False) -> None:
    """A row for each point: its best k for retrieval, and the peak of its learning risk."""
    seeds = seed_dimensions(result)
    sizes = {d: n for d, n in result["learning_risk"].sizes.items() if d not in (*seeds, "k")}
    limit = None if every_row else MAX_LINES
    # A sweep may have millions of points, and only the first are needed here.
    first = result.isel({dim: slice(limit) for dim in sizes})
    averaged = for_display(first.drop_dims("component", errors="ignore"))
    summary, points = risk_rows(averaged), math.prod(sizes.values())
    keys, counts = summary.labels, ["runs"] if "runs" in summary.frame else []
    shown = summary.frame[:limit].to_dict("records")

    def span(point: dict[str, int], name: str) -> str:
        marks = star(point, name) + ("+" if point[f"{name}_at_end"] else "")
        return f"{point[name]} ({point[f'{name}_low']} to {point[f'{name}_high']}){marks}"

    def star(point: dict[str, int], name: str) -> str:
        return "*" if point[f"{name}_unreliable"] else ""

    def with_error(point: dict[str, int], name: str) -> str:
        return f"{point[name]:.4g} ± {point[f'{name}_stderr']:.1g}{star(point, name)}"

    rows = (
        [
            *(label(point[key]) for key in keys),
            span(point, "best_k"),
            with_error(point, "best_retrieval_risk"),
            span(point, "peak_k"),
            with_error(point, "peak_learning_risk"),
            ("yes" if point["early_ascent"] else "no") + star(point, "early_ascent"),
            *(str(point[name]) for name in counts),
        ]
        for point in shown
    )
    print_table(
        [*keys, "best_k", "retrieval_risk", "peak_k", "learning_risk", "early_ascent", *counts],
        rows,
    )
    if len(shown) < points:
        note(f"These are the first {len(shown)} of {points:,} points; summarize --all prints all.")
    if over := averaged.attrs.get("averaged_over"):
        note(f"The risks are averaged over {over}.")
    note_clauses(summary.notes)
    note(
        "In brackets are the k that the error bars allow. * Rare prompts dominate a risk there. "
        "+ The k meet an end of the range of k, so the true one may lie beyond."
    )
    for text in notes_on_the_cap(result):
        note(text)
