"""A summary table as Markdown or LaTeX, ready to paste."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from iclbayes.averages.rows import Summary

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "_&%$#{}"},
        # After the end of a row, LaTeX would read these as that command's options.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "|": r"\textbar{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
    }
)
# An underscore inside a word is no emphasis, so names such as mean_gap stay as they are.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*{}\[\]<>#|$^~&]|(?<![^\W_])_|_(?![^\W_])")
_MARK_MEANINGS = {
    "flag": "A few rare prompts dominate this number, so its error is too small.",
    "end": "The span meets an end of the range of k, so the true k may lie beyond.",
}


class _Markup(NamedTuple):
    text: Callable[[str], str]
    estimate: Callable[[str, str | None, int], str]  # A value, its error and their power of ten.
    infinity: str
    marks: Mapping[str, str]
    plus_minus: str


def _markdown_text(text: str) -> str:
    return "<br>".join(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", text).splitlines())


def _markdown_estimate(value: str, error: str | None, power: int) -> str:
    if error is None:
        return f"{value}e{power}" if power else value
    return f"({value} ± {error})e{power}" if power else f"{value} ± {error}"


def _latex_text(text: str) -> str:
    return " ".join(text.translate(_LATEX_ESCAPES).split()).replace("--", "-{}-{}")


def _latex_estimate(value: str, error: str | None, power: int) -> str:
    both = value if error is None else rf"{value} \pm {error}"
    if power:
        both = rf"{both if error is None else f'({both})'} \times 10^{{{power}}}"
    return f"${both}$"


_MARKDOWN = _Markup(_markdown_text, _markdown_estimate, "∞", {"flag": "†", "end": "‡"}, "±")
_LATEX = _Markup(
    _latex_text,
    _latex_estimate,
    r"\infty",
    {"flag": r"\textsuperscript{\dag}", "end": r"\textsuperscript{\ddag}"},
    r"$\pm$",
)


def as_markdown(summary: Summary, averaged_over: str) -> str:
    cells, notes = _typeset(summary, averaged_over, _MARKDOWN)
    align = ["left" if at < len(summary.labels) else "right" for at in range(cells.shape[1])]
    table = cells.to_markdown(index=False, disable_numparse=True, colalign=align)
    return "\n\n".join([table, *notes]) + "\n"


def as_latex(summary: Summary, averaged_over: str) -> str:
    cells, notes = _typeset(summary, averaged_over, _LATEX)
    align = ("l" * len(summary.labels)).ljust(cells.shape[1], "r")
    with pd.option_context("styler.render.max_elements", 2 * cells.size + 1):  # It would drop rows.
        table = cells.to_latex(index=False, escape=False, column_format=align)
    lines = "\n".join(notes)
    return f"% Needs \\usepackage{{booktabs}}.\n{table}\n{{\\footnotesize\n{lines}\n\\par}}\n"


def _typeset(
    summary: Summary, averaged_over: str, markup: _Markup
) -> tuple[pd.DataFrame, list[str]]:
    """The cells and the notes, as text in this markup."""
    frame, rows = summary.frame, summary.frame.to_dict("records")
    scope, constant = _scope_columns(summary)
    counts = [name for name in ("parameters", "runs") if name in frame]
    if "left_out" in frame and frame["diverged_runs"].any():
        counts.append("left_out")
    elif not summary.values:
        counts.append("diverged")

    def plain(names: list[str]) -> dict[str, list[str]]:
        return {name: [markup.text(_plain(row[name])) for row in rows] for name in names}

    values = {name: [_cell(row, name, markup) for row in rows] for name in summary.values}
    cells = pd.DataFrame(plain([*summary.labels, *scope]) | values | plain(counts))

    over = markup.text(f", averaged over {averaged_over}") if averaged_over else ""
    notes = [f"Values are means {markup.plus_minus} one standard error{over}."]
    clauses = [f"in every row, {', '.join(constant)}"] if constant else []
    if {"best_k", "peak_k"} & set(summary.values):
        clauses.append("in brackets are the k that the error bars allow, with 95% confidence")
    clauses += summary.notes
    notes += [markup.text(f"{each[0].upper()}{each[1:]}.") for each in clauses]
    for key, mark in markup.marks.items():
        if any(mark in cell for column in values.values() for cell in column):
            notes.append(f"{mark} {_MARK_MEANINGS[key]}")
    return cells.rename(columns=markup.text), notes


def _scope_columns(summary: Summary) -> tuple[list[str], list[str]]:
    """The scope's columns that differ between rows, and the values of the others, for a note."""
    frame, varying, constant = summary.frame, [], []
    sound = frame[~frame["diverged"]] if "diverged" in frame else frame
    for name in summary.scope:
        if name == "planned_steps" and not (sound[name] > sound["step"]).any():
            continue
        if len(found := sound[name].unique()) > 1:
            varying.append(name)
        elif len(found):
            constant.append(f"{name} = {_plain(found[0])}")
    return varying, constant


def _plain(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _cell(row: Mapping[str, Any], name: str, markup: _Markup) -> str:
    value = row[name]
    if row.get("diverged"):
        return "diverged"
    if isinstance(value, bool):
        text = "yes" if value else "no"
    elif isinstance(value, int):
        text = f"{value} ({row[f'{name}_low']} to {row[f'{name}_high']})"
    elif math.isnan(value):
        return ""
    elif math.isinf(value):
        text = markup.estimate("-" * (value < 0) + markup.infinity, None, 0)
    elif (
        row.get(f"{name}_stderr") == math.inf
    ):  # As for the excess of one infinite loss on another.
        text = markup.estimate(f"{value:.4g}", markup.infinity, 0)
    else:
        text = markup.estimate(*rounded(value, row.get(f"{name}_stderr", math.nan)))
    endings = {"flag": "_unreliable", "end": "_at_end"}
    return text + "".join(markup.marks[key] for key, end in endings.items() if row.get(name + end))


def rounded(value: float, error: float) -> tuple[str, str | None, int]:
    """A value and its error to the error's second digit, and a power of ten that they share."""
    has_error = 0 < error < math.inf
    size = max(abs(value), error if has_error else 0)
    if not size:
        return "0", None, 0
    leading = _exponent(size, 3)
    last = max(_exponent(error, 1) - 1, leading - 6) if has_error else leading - 3
    power = leading if leading < -3 or leading > 5 or last > 0 else 0
    decimals = power - last
    # A tiny error is rounded up, since 0 would claim an exact value.
    shown = f"{max(_shifted(error, power), 10.0**-decimals):.{decimals}f}" if has_error else None
    return f"{_shifted(value, power):z.{decimals}f}", shown, power


def _exponent(number: float, decimals: int) -> int:
    return int(f"{number:.{decimals}e}".partition("e")[2])


def _shifted(number: float, power: int) -> float:
    """The number over 10 to this power, which itself may underflow."""
    digits, _, exponent = f"{number:.16e}".partition("e")
    return float(f"{digits}e{int(exponent) - power}")
