"""The table of our own problems. A new one needs only its row here."""

from typing import Any

from engine.pools.problem import MARKOV, URN
from engine.problems.protocol import Problem
from engine.problems.table import ProblemTable
from engine.regression.problem import REGRESSION
from hmm_ginc.problem import GINC

PROBLEMS = ProblemTable(REGRESSION, GINC, MARKOV, URN)


def load_problem(config: Any = None, *, preset: str | None = None) -> Problem:
    """Load the problem that a config or a preset describes.

    Parameters
    ----------
    config : str, path, mapping or object, optional
        Any preset's name; any problem's config, a training config, or its file; a GINC dataset's
        folder; or a `Prior`, `RiskConfig`, `GincModel` or `GincConfig`. A `Problem` is checked and
        returned. The default is regression on the tetrahedron.
    preset : str, optional
        The preset to start from: any name that `presets` lists.

    Returns
    -------
    Problem
        The problem. It also serves as a config for `evaluate`, and for its own kind's functions.
    """
    return PROBLEMS.load(config, preset)
