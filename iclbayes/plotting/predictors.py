"""Each predictor's colour and its name in words, which are the same in every plot."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

from iclbayes.plotting.style import COLOURS, as_text

# By name: the words, the colour and the dashes.
_KNOWN = {
    "model": ("model", COLOURS[0], "-"),
    "bayes": ("Bayes", "black", "--"),
    "ridge": ("ridge", COLOURS[1], "-"),
    "least_squares": ("least squares", COLOURS[2], "-"),
    "discrete_mmse": ("discrete MMSE", COLOURS[3], "-"),
    "nearest_neighbours": ("nearest neighbours", COLOURS[4], "-"),
    "averaging": ("averaging", COLOURS[5], "-"),
    "lasso": ("lasso", COLOURS[6], "-"),
    "gradient_descent": ("gradient descent", COLOURS[7], "-"),
    "one_step": ("one gradient step", COLOURS[5], "-."),
    "inference": ("inference from counts", COLOURS[1], "-"),
    "unigram_retrieval": ("unigram retrieval", COLOURS[2], "-"),
    "unigram_inference": ("unigram inference", COLOURS[3], "-"),
    "strict": ("strict Bayes", COLOURS[3], ":"),
    "smoothed": ("smoothed Bayes", "black", "--"),
    "prompt_aware": ("prompt-aware Bayes", COLOURS[1], "-."),
    "bigram": ("bigram", COLOURS[2], "-"),
}


def in_words(name: Any) -> str:
    return _KNOWN[name][0] if name in _KNOWN else as_text(name)


def predictor_styles(names: Iterable[Any], bayes: str = "bayes") -> dict[str, dict[str, Any]]:
    """Users' predictors take the colours that ours leave free, and then dotted lines too."""
    looks: dict[str, Any] = {str(name): _KNOWN.get(name, (None, None, None))[1:] for name in names}
    if bayes in looks:
        looks[bayes] = _KNOWN["bayes"][1:]
    every = ((colour, dashes) for dashes in ("-", ":", "-.") for colour in COLOURS)
    taken = {colour for colour, _ in looks.values()}
    free = cycle([look for look in every if look[0] not in taken or look[1] != "-"])
    for name in looks:
        looks[name] = looks[name] if looks[name][0] else next(free)
    return {n: {"label": in_words(n), "color": c, "ls": dashes} for n, (c, dashes) in looks.items()}
