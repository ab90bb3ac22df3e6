"""The table of our own problems. A new one needs only its row here."""

from typing import Any

from engine.gp.problem import GP
from engine.pools.problem import MARKOV, URN
from engine.problems.own_code import CodeLike
from engine.problems.protocol import Problem
from engine.problems.recorded import NamedProblem
from engine.problems.table import ProblemTable
from engine.regression.problem import REGRESSION
from engine.scoring.own_problem import OWN
from engine.sequences.problems import CONTEXT_TREE, NGRAM, SWITCHING
from hmm_ginc.any_hmm.problem import HMM
from hmm_ginc.problem import GINC

PROBLEMS = ProblemTable(REGRESSION, GINC, MARKOV, URN, GP, NGRAM, CONTEXT_TREE, SWITCHING, HMM, OWN)


def load_problem(
    config: Any = None, *, preset: str | None = None, code: CodeLike = None
) -> Problem:
    """Load the problem that a config or a preset describes.

    Parameters
    ----------
    config : str, path, mapping or object, optional
        Any preset's name; any problem's config, a training config, or its file; a GINC dataset's
        folder; or a `Prior`, `RiskConfig`, `GincModel` or `GincConfig`. A `Problem` is checked and
        returned. The default is regression on the tetrahedron.
    preset : str, optional
        The preset to start from: any name that `presets` lists.
    code : str, path, module or mapping, optional
        Supplies the class that a config names under `problem`. See docs/own-code.md.

    Returns
    -------
    Problem
        The problem. It also serves as a config for `evaluate`, and for its own kind's functions.
    """
    problem: Any = PROBLEMS.with_code(code).load(config, preset)
    return problem.instance if isinstance(problem, NamedProblem) else problem
