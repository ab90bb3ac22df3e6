"""A result's summary table, as a data frame and as a file."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from engine.core.config.schema import checked
from engine.core.config.value_types import Switch
from engine.core.errors import InputError, quoted, warn
from engine.core.io.csv_export import SEPARATORS, write_table
from engine.core.io.files import atomic_write
from engine.core.io.paths import PathLike, check_not_an_input, check_writable, user_path
from engine.core.io.results import ResultLike, load_result
from iclbayes.averages.rows import Summary, risk_rows, score_rows
from iclbayes.averages.runs import average_quietly, dimensions_named, notes_on_average
from iclbayes.averages.seeds import seed_dimensions
from iclbayes.averages.typeset import as_latex, as_markdown
from iclbayes.earlier_results import with_current_variables
from iclbayes.result_kinds import kind_of

TYPESETTERS = {".md": as_markdown, ".tex": as_latex}
_RISK_KINDS = "risk", "sweep"


def table(
    result: ResultLike,
    path: PathLike | None = None,
    *,
    average: bool = True,
    over: str | Sequence[str] | None = None,
    predictors: str | Sequence[str] | None = None,
    variables: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Summarize a result in a short table, averaged over seeds.

    Parameters
    ----------
    result : xarray.Dataset, str or path
        Risks, an evaluation, a comparison, or a sweep or grid of them; or its file.
    path : str or path, optional
        A file to write as well. `.csv` and `.tsv` get the data frame's columns. `.md` and `.tex`
        get each value with its error and its flag in one cell, and notes below.
    average : bool, default True
        Whether to average. If false, each seed has its own rows.
    over : str or list of str, optional
        The swept dimensions to average. The default is `seed_dimensions(result)`.
    predictors : str or list of str, optional
        The predictors that get rows, in order. The default is all.
    variables : str or list of str, optional
        The variables that get columns, in order, such as "mean_gap". The default is all.

    Returns
    -------
    pandas.DataFrame
        A row for each swept value, test, pool and predictor, with `mean_gap` and the other means.
        For risks, a row for each swept value, with `best_k` and `peak_k` as in `summarize`. Each
        variable has its `_stderr`, its 95% interval `_low` to `_high`, and its flag `_unreliable`.

    Examples
    --------
    >>> from iclbayes.sweeps import sweep
    >>> grid = sweep({"run": "evaluate", "sweep": {"seed": "0..2"}}, k="0..3", prompts=100)
    >>> table(grid, predictors="ridge,bayes")[["predictor", "runs"]]
      predictor  runs
    0     ridge     3
    1     bayes     3
    """
    if path is not None:
        _check_path(path, result)
    given = load_result(result)
    _check_kind(given)
    if checked("average", Switch, average):
        shown = for_display(given, None if over is None else _names("over", over))
    elif over is None:
        shown = with_current_variables(given)
    else:
        raise InputError("over: contradicts turning the average off; give only one of them")
    summary = _rows(shown, variables, predictors)
    for text in summary.notes:
        if text in notes_on_average(shown) and text not in notes_on_average(given):
            warn(text)
    if path is not None:
        _write(summary, shown.attrs.get("averaged_over", ""), path)
    return summary.frame


def for_display(result: xr.Dataset, over: list[str] | None = None) -> xr.Dataset:
    """The result with today's variables, averaged over its seeds or over these dimensions."""
    result = with_current_variables(result)
    dims = seed_dimensions(result) if over is None else dimensions_named(result, over)
    return average_quietly(result, dims) if dims else result


def _check_kind(result: xr.Dataset) -> None:
    kind = result.attrs["kind"]
    if kind not in (*_RISK_KINDS, "grid") and not kind_of(result).can_be_a_point:
        raise InputError(
            f"a result of kind {quoted(kind)} has no summary table, which is for risks, "
            "evaluations, comparisons and their sweeps; export its variables without --summary"
        )


def _check_path(path: PathLike, source: ResultLike) -> None:
    if user_path(path).suffix.lower() not in SEPARATORS | TYPESETTERS:
        raise InputError(f"{path}: a summary table is written as .csv, .tsv, .md or .tex")
    check_not_an_input(path, (source,))
    check_writable(path)


def _rows(result: xr.Dataset, variables: object, predictors: object) -> Summary:
    columns = None if variables is None else _names("variables", variables)
    if result.attrs["kind"] not in _RISK_KINDS:
        rows = None if predictors is None else _names("predictors", predictors, result)
        return score_rows(result, columns, rows)
    if predictors is not None:
        raise InputError("predictors: does not apply to risks, which are those of Bayes alone")
    return risk_rows(result, columns)


def _names(argument: str, given: object, result: xr.Dataset | None = None) -> list[str]:
    """A list of names, or names joined by commas. A predictor's own name may hold a comma."""
    if isinstance(given, str):
        is_whole = result is not None and given in result.indexes.get("predictor", ())
        given = [given] if is_whole else [name.strip() for name in given.split(",")]
    if not (isinstance(given, Sequence) and given and all(isinstance(n, str) for n in given)):
        raise InputError(f"{argument}: expected one or more names, got {quoted(given)}")
    return list(given)


def _write(summary: Summary, averaged_over: str, path: PathLike) -> None:
    ending = user_path(path).suffix.lower()
    with atomic_write(path) as draft:
        if ending in SEPARATORS:
            write_table(summary.frame, draft, SEPARATORS[ending])
        else:
            draft.write_text(TYPESETTERS[ending](summary, averaged_over), encoding="utf-8")
