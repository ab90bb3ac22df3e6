"""Each predictor's colour and its name in words, which are the same in every plot."""

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from engine.core.leaks import notes_on_leaks
from iclbayes.plotting.style import COLOURS, USERS_COLOURS, as_text, curve

MATCHED = "matched"
_EXACT = "bayes", MATCHED, "discrete_mmse"  # Once they know the task, their errors vanish.
# By name: the words, the colour and the dashes.
_KNOWN = {
    "model": ("model", COLOURS[0], "-"),
    "bayes": ("Bayes", "black", "--"),
    MATCHED: ("the test's own Bayes", "#777777", "-."),
    "ridge": ("ridge", COLOURS[1], "-"),
    "least_squares": ("least squares", COLOURS[2], "-"),
    "discrete_mmse": ("discrete MMSE", COLOURS[3], "-"),
    "nearest_neighbours": ("nearest neighbours", COLOURS[4], "-"),
    "averaging": ("averaging", COLOURS[5], "-"),
    "lasso": ("lasso", COLOURS[6], "-"),
    "gradient_descent": ("gradient descent", COLOURS[7], "-"),
    "one_step": ("one gradient step", COLOURS[8], "-."),
    "likeliest_kernel": ("likeliest kernel", COLOURS[3], "-"),
    "inference": ("inference from counts", COLOURS[1], "-"),
    "unigram_retrieval": ("unigram retrieval", COLOURS[2], "-"),
    "unigram_inference": ("unigram inference", COLOURS[3], "-"),
    "strict": ("strict Bayes", COLOURS[3], ":"),
    "smoothed": ("smoothed Bayes", "black", "--"),
    "prompt_aware": ("prompt-aware Bayes", COLOURS[1], "-."),
    "uniform": ("uniform", COLOURS[4], "-"),
    "unigram": ("unigram", COLOURS[1], "-"),
    "bigram": ("bigram", COLOURS[2], "-"),
    "trigram": ("trigram", COLOURS[3], "-"),
    **{f"{n}_gram": (f"{n}-gram", COLOURS[5 + n % 4], "-" if n < 8 else ":") for n in range(4, 27)},
    "decayed_counts": ("counts with the best decay", COLOURS[3], "-"),
}


def in_words(name: Any) -> str:
    return _KNOWN[name][0] if name in _KNOWN else as_text(name)


def predictor_styles(names: Iterable[Any], bayes: str = "bayes") -> dict[str, dict[str, Any]]:
    """By name, the label, colour and dashes. `bayes` names the predictor that stands for Bayes."""
    labels = {str(name): in_words(name) for name in names}
    looks = {name: _KNOWN[name][1:] for name in labels if name in _KNOWN}
    if bayes in labels:
        looks[bayes] = _KNOWN["bayes"][1:]
        if MATCHED in labels:
            labels[bayes] = f"the training prior's {labels[bayes]}"
    looks |= _users_looks(labels.keys() - looks.keys())
    return {
        name: {"label": label, "color": looks[name][0], "ls": looks[name][1]}
        for name, label in labels.items()
    }


def predictors_of(result: xr.Dataset) -> list[str]:
    """The predictors' names, without `matched` where it does not apply."""
    names = [str(name) for name in result["predictor"].values]
    if MATCHED in names:
        scores = (each for each in result.values() if "predictor" in each.dims)
        numbers = (each.sel(predictor=MATCHED) for each in scores if each.dtype.kind == "f")
        if all(np.isnan(each).all() for each in numbers):
            names.remove(MATCHED)
    return names


def note_on_bayes(result: xr.Dataset) -> str:
    """Any reason why a curve may lie below that of Bayes."""
    notes = [as_text(note) for note in notes_on_leaks(result)]
    if MATCHED in predictors_of(result):
        notes.append("the training prior's Bayes is no floor on this test")
    return "; ".join(notes)


def predictor_curves(
    axes: Axes, result: xr.Dataset, name: str, bayes: str = "bayes", with_bayes: bool = True
) -> list[Line2D]:
    """Draw a curve for each predictor. Return those that may plunge, for `log_y`."""
    lines = {
        predictor: curve(axes, result.sel(predictor=predictor), name, **style)
        for predictor, style in predictor_styles(predictors_of(result), bayes).items()
        if with_bayes or predictor != bayes
    }
    return [line for predictor, line in lines.items() if predictor in (bayes, *_EXACT)]


def _users_looks(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """A name decides its colour. Of two that want the same, the later in the alphabet moves on."""
    wanted = {name: zlib.crc32(name.encode()) % len(USERS_COLOURS) for name in sorted(names)}
    keepers = {place: name for name, place in reversed(wanted.items())}
    looks = {name: (USERS_COLOURS[place], "-") for place, name in keepers.items()}
    for name in (name for name in wanted if name not in looks):
        colours = USERS_COLOURS[wanted[name] :] + USERS_COLOURS[: wanted[name]]
        choices = [(colour, dashes) for dashes in ("-", ":", "-.") for colour in colours]
        looks[name] = min(choices, key=list(looks.values()).count)
    return looks
