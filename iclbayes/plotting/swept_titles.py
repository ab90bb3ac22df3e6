"""The title of a swept result: its problem in words, and what a reader must know of its numbers."""

import json
from collections.abc import Mapping
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from iclbayes.averages.runs import notes_on_average
from iclbayes.averages.seeds import seed_dimensions, swept_dimensions, swept_keys
from iclbayes.plotting.style import CANVAS, as_text, interval
from iclbayes.plotting.sweep_labels import dimension_name
from iclbayes.plotting.titles import title_of

_NARROW_INCHES = 4.5
_NOTES_INCHES = 0.35


def titled(figure: Figure, subject: str, *notes: str) -> Figure:
    """Put the subject on a line above the notes, which join those that the title has gathered."""
    clauses = "; ".join(filter(None, (figure.get_suptitle(), *notes)))
    title = figure.suptitle("\n".join(filter(None, (subject, clauses))))
    if figure.get_figwidth() < _NARROW_INCHES:  # It takes several lines there.
        title.set_fontsize("small")
        if (size := CANVAS.get().size) and size[1] is None:
            figure.set_figheight(figure.get_figheight() + _NOTES_INCHES)
    return figure


def subject_of(who: str, problem: str, test: str) -> str:
    return title_of(f"{who} on {problem}" if problem else who, test and f"tested on {test}")


def varying_keys(result: xr.Dataset) -> list[str]:
    """Every key that was swept, including those that have been averaged or selected away."""
    keys = [key for dim in swept_dimensions(result) for key in swept_keys(result, dim).values()]
    swept = json.loads(result.attrs.get("config", "{}")).get("sweep") or {}
    return [*keys, *(key for name, values in swept.items() for key in _keys_under(name, values))]


def _keys_under(name: str, values: Any) -> list[str]:
    return list(values) if isinstance(values, Mapping) else [name]


def notes_on_runs(result: xr.Dataset, name: str, marks: str) -> list[str]:
    """What was averaged, what was left out, and what the `marks`, such as bands, mean."""
    ends = interval(result, name)
    has_interval = marks and ends is not None and ends[0].notnull().any()
    if "averaged_over" in result.attrs:
        counts = result["runs"].values[result["runs"].values > 0]
        least, most = (counts.min(), counts.max()) if counts.size else (0, 0)
        runs = f"{least:,}" if least == most else f"{least:,} to {most:,}"
        over = result.attrs["averaged_over"].replace(", ", " and ").replace("_", " ")
        mean = f"mean of {runs} seeds" if over == "seed" else f"mean of {runs} runs over {over}"
        notes = [mean if most > 1 else "", f"95% {marks}" if has_interval else ""]
        return [as_text(note) for note in (*notes, *notes_on_average(result)) if note]
    is_trained = has_networks(result)
    notes = [f"95% {marks}{' over prompts' if is_trained else ''}"] if has_interval else []
    seeds = [dim for dim in seed_dimensions(result) if result.sizes[dim] > 1]
    if is_trained and not seeds:
        notes.append("one run each: the spread over seeds is unknown")
    if "diverged" in result and result["diverged"].any():
        notes.append(f"diverged, and not drawn: {_diverged(result)}")
    return notes


def note_on_repeats(result: xr.Dataset, dims: tuple[Any, ...]) -> str:
    names = " and ".join(dimension_name(result, dim) for dim in dims)
    return names and f"each {names} is drawn"


def _diverged(result: xr.Dataset, most: int = 3) -> str:
    flags = result["diverged"]
    places = list(zip(*flags.values.nonzero(), strict=True)) if flags.ndim else []
    if not 0 < len(places) <= most:
        return f"{int(flags.sum()):,} of {flags.size:,} runs"
    runs = (
        ", ".join(
            f"{key}={result[key].values[index]}"
            for dim, index in zip(flags.dims, place, strict=True)
            for key in swept_keys(result, str(dim))
        )
        for place in places
    )
    return as_text(" and ".join(runs))


def has_networks(result: xr.Dataset) -> bool:
    """A user's problem gives the kind `comparison` even where only its references were scored."""
    points = result["point_attributes"].values.flat if "point_attributes" in result else ()
    return any('"evaluation_config"' in text for text in points)
