"""Bayes's whole distribution of each label, for any problem of vectors that has one."""

from typing import Any

from engine.core.config.stack import Stack
from engine.core.errors import InputError
from engine.core.resources import thread_limit
from engine.distributions.base import Distribution
from engine.problems.batches import references
from engine.problems.inputs import takes_vectors
from engine.regression.config.resolve import load_prior
from engine.regression.predictors.references import bayes_predictor
from engine.regression.problem import REGRESSION
from iclbayes.problems import PROBLEMS


def predictive(config: Any, x: Any, y: Any, *, threads: int | str | None = None) -> Distribution:
    """Give the exact distribution of every label, given its input and the pairs before it.

    Parameters
    ----------
    config : str, path, mapping, object or None
        A regression prior or a Gaussian process: anything that `load_problem` accepts. None is the
        tetrahedron.
    x : array_like, shape (prompts, K, d) or (K, d)
        The inputs.
    y : array_like, shape (prompts, K) or (K,)
        The labels. The last one is never used, and may be left out.
    threads : int, optional
        The number of CPU threads. The default is every available core.

    Returns
    -------
    Distribution
        It has the arrays `mean` and `variance`, and the methods `log_prob(values)`, `cdf(values)`,
        `quantile(levels)` and `sample(count, seed=0)`, all by (prompt, k). Each is computed when it
        is asked for, a few prompts at a time. A predictor may return it.

    Examples
    --------
    >>> predictive(None, [[0, 0, -1], [0, 0, -2]], [1.0]).quantile(0.9).round(2)
    array([1.97, 3.4 ])
    """
    with thread_limit(threads):
        bayes = _bayes_of(config)
        found = getattr(bayes, "distribution", bayes)(x, y)
    if not isinstance(found, Distribution):
        raise InputError("config: this problem's first reference gives no distribution of ours")
    return found


def _bayes_of(config: Any) -> Any:
    if hasattr(config, "training_batch"):
        problem = config
    else:
        found = PROBLEMS.identify(config, None)
        if found.built_in is REGRESSION and not found.is_for_training:  # It needs no task.
            given = found.config
            return bayes_predictor(
                load_prior(given.without(["tests"]) if isinstance(given, Stack) else given)
            )
        problem = PROBLEMS.load_identified(found, None)
    if not takes_vectors(problem):
        raise InputError("config: has tokens, and its predictors() already give distributions")
    return next(iter(references(problem).values()))
