"""Pictures of results. Nothing here touches pyplot or the user's matplotlib settings."""

import importlib
from typing import TYPE_CHECKING

from engine.errors import InputError, quoted
from engine.io.results import ResultLike, load_result
from engine.io.text import PathLike
from iclbayes.plotting.style import paper_style, save_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# By a result's kind: the module whose `draw` plots it.
_DRAWN_BY = {
    "risk": "risk",
    "bounds": "bounds",
    "evaluation": "evaluation",
    "scalar-demo": "scalar_demo",
}


def plot(result: ResultLike, path: PathLike | None = None) -> "Figure":
    """Draw a result, or a result file, and save the picture if `path` is given.

    Bands are 95% intervals. The format follows the path's ending: PNG, PDF or SVG.
    """
    dataset = load_result(result)
    source = "the dataset" if dataset is result else result
    kind = str(dataset.attrs["kind"])
    if kind not in _DRAWN_BY:
        raise InputError(f"{source}: there is no plot for a result of kind {quoted(kind)}")
    with paper_style():
        try:
            figure: Figure = importlib.import_module(f"{__name__}.{_DRAWN_BY[kind]}").draw(dataset)
        except KeyError as missing:
            raise InputError(f"{source}: not a whole {kind} result: {missing.args[0]}") from None
        if path is not None:
            save_figure(figure, path)
    return figure
