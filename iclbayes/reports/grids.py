"""The report of a grid: a sweep of `evaluate` or `train`, or a comparison of several runs."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from iclbayes.averages.rows import mean_names, score_rows
from iclbayes.averages.summary_table import for_display
from iclbayes.reports.scores import progress
from iclbayes.reports.text import estimate, note, note_clauses, print_estimates
from iclbayes.result_kinds import kind_of

_MAX_ROWS = 200


def print_grid(result: xr.Dataset, every_row: bool = False) -> None:
    """The summary table, with as few of its columns as tell the story."""
    result = for_display(result)
    others = "mean_gap", "mean_model_gap", "mean_excess_log_loss"
    wanted = dict.fromkeys((str(kind_of(result).headline), *others))
    summary = score_rows(result, [name for name in wanted if name in mean_names(result)])
    frame, values = summary.frame, summary.values
    plain = [name for name in (*summary.labels, *summary.scope) if name != "planned_steps"]
    counts = [name for name in ("parameters", "runs") if name in frame]
    rows = (
        [
            *(_plain(row, name) for name in plain),
            *("diverged " if row.get("diverged") else estimate(row, n) for n in values or [""]),
            *(_plain(row, name) for name in counts),
        ]
        for row in frame[: None if every_row else _MAX_ROWS].to_dict("records")
    )
    print_estimates([*plain, *(f"{name} " for name in values or ["mean_gap"]), *counts], rows)
    if len(frame) > _MAX_ROWS and not every_row:
        note(f"These are the first {_MAX_ROWS} of {len(frame):,} rows; summarize --all prints all.")
    if values:
        over = result.attrs.get("averaged_over")
        note(
            f"These are means, ± one standard error{f', averaged over {over}' if over else ''}. "
            "The result holds the curves, and export --summary writes the other means too."
        )
    note_clauses(summary.notes)


def _plain(row: Mapping[str, Any], name: str) -> str:
    value = row[name]
    if pd.isna(value) or value == "":
        return "-"
    if name == "step":
        return progress({"step": value, "planned_steps": row.get("planned_steps") or 0})
    if name == "runs" and row.get("diverged_runs"):
        return f"{value} of {value + row['diverged_runs']}"
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)


def print_divergence(result: xr.Dataset, every_row: bool = False) -> None:
    print(f"This point of a sweep has no numbers: {result.attrs['reason']}")
