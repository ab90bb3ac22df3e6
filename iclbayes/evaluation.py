"""Scoring predictors on any problem: users' own, or the problem's references."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.documents import Level
from engine.core.config.reruns import records_arguments
from engine.core.config.stack import Stack
from engine.core.errors import InputError, quoted, warn
from engine.core.resources import thread_limit
from engine.problems.protocol import Problem, applicable_options
from engine.regression.prompts.own_prompts import PromptData
from engine.scoring.any_problem import evaluate_by_position
from iclbayes.problems import PROBLEMS


@records_arguments("config", "data")
def evaluate(
    predictors: Mapping[str, Callable[..., Any]] | Callable[..., Any],
    config: Any = None,
    *,
    data: PromptData | None = None,
    preset: str | None = None,
    delta: float | str | None = None,
    k: str | int | Sequence[int] | np.ndarray | None = None,
    length: int | str | None = None,
    prompts: float | str | None = None,
    seed: int | str | None = None,
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Score any predictors beside Bayes, on the same prompts of any problem.

    Parameters
    ----------
    predictors : callable or mapping of str to callable
        For regression, each maps x (prompts, K, d) and y (prompts, K) to predictions (prompts, K),
        where entry k predicts the label of `x[:, k]` from the k examples before it. For tokens,
        each maps ids (prompts, length) to probabilities (prompts, length, symbols), where row t has
        seen tokens 0 to t. They are called on batches. A single callable is named "model".
    config : str, path, mapping or object, optional
        Anything that `load_problem` accepts. The default is the tetrahedron. `data`, `delta` and
        `k` are for regression alone.
    data : Prompts, pair of arrays, or callable, optional
        Your own prompts, in place of the config's task: `Prompts`, a pair (x, y), or a callable
        `(rng, prompts, length)` that returns either. Arrays set the number of prompts, and the
        default k. With a pair, the learning risk is against y, and the retrieval risk is NaN.
        Bayes assumes the config's prior.
    preset : str, optional
        A named prior and task that replaces the config's. `presets` lists them.
    delta : float or str, optional
        Sets both variance ratios, delta_mu and delta_w. Text such as "1/16" is accepted.
    k : int, str or sequence of int, optional
        Numbers of in-context examples, up to 100,000, such as "0..31". The default is the config's.
    length : int, optional
        For chains, urns and your own problem: the tokens or pairs in a prompt.
    prompts : int, optional
        The number of prompts to average. The default is the config's, or else 10,000 for
        regression and 2,000 for the others.
    seed : int, optional
        The seed of the prompts. The default is the config's, or else 0.
    threads : int, optional
        The number of CPU threads. The default is every available core.
    progress : bool, default True
        Whether to report progress: a bar on a terminal, or else a log line now and then.

    Returns
    -------
    xarray.Dataset
        For every problem, `loss`, `excess_loss` (minus that of Bayes) and `gap` (from Bayes's
        prediction), by predictor and by k or position, and their means `mean_loss`,
        `mean_excess_loss` and `mean_gap`. Each has a `_stderr` and an `_unreliable`. Where the
        truth is known there are more, such as `learning_risk` or `kl`. docs/results.md lists them.

    Examples
    --------
    >>> result = evaluate(lambda x, y: 0 * y, k="0..7", prompts=1000)
    >>> result.predictor.values.tolist()
    ['model', 'bayes']
    """
    if predictors is None:
        raise InputError(f"predictors: expected names and callables, got {quoted(predictors)}")
    options: dict[str, Any] = {"own": predictors, "data": data, "delta": delta}
    options |= {"k": k, "length": length, "prompts": prompts, "seed": seed}
    result = _evaluate(config, preset, options, threads, progress)
    if data is not None and config is None and preset is None:
        warn("with no config, bayes assumes the tetrahedron; name the prior that suits your data")
    return result


def _evaluate(
    config: Any, preset: str | None, options: dict[str, Any], threads: Any, progress: bool
) -> xr.Dataset:
    if hasattr(config, "training_batch"):
        problem = PROBLEMS.load(config, preset)
    else:
        problem, options["seed"] = _load_under_flags(config, preset, options)
    built_in = PROBLEMS.built_in_of(problem)
    evaluation = built_in.evaluate if built_in else evaluate_by_position
    with thread_limit(threads):
        given = applicable_options(evaluation, **options)
        result: xr.Dataset = evaluation(problem, **given, progress=progress)
    return result


def _load_under_flags(
    config: Any, preset: str | None, options: Mapping[str, Any]
) -> tuple[Problem, Any]:
    """The problem, with the options as the last layer of its config, and the prompts' seed."""
    found = PROBLEMS.identify(config, preset)
    if isinstance(found.config, Stack):
        keys = {"seed": "seed"} if found.is_for_training else found.built_in.flag_keys
        flags = {name: value for name, value in options.items() if name in keys}
        found = found._replace(config=found.config.with_flags(keys, **flags))
    problem = PROBLEMS.load_identified(found, preset)
    if found.is_for_training:
        return problem, _seed_of_a_training_config(found.config, problem)
    return problem, options["seed"]


def _seed_of_a_training_config(stack: Stack, problem: Problem) -> Any:
    """Its `seed` draws the prompts. Its other keys are for training, so `--set` cannot use them."""
    used = {"preset", "seed", *PROBLEMS.sections}
    for document in stack:
        if document.level == Level.SET and (unused := [k for k in document.data if k not in used]):
            raise document.error(unused[0], "is for training, and does not change an evaluation")
    changes = [each for each in stack if each.level > Level.FILE and "seed" in each.data]
    if len(changes) > 1:
        raise InputError("--set seed: --seed sets it too")
    seed, own = stack.get("seed"), getattr(problem, "seed", 0)
    if own and seed is not None and not changes:
        if str(seed) != str(own):  # GINC's section has a seed of its own for the prompts.
            warn(f"the prompts have the dataset's seed {own}; for the seed {seed}, give --seed")
        return None
    return seed


@records_arguments("config")
def evaluate_references(
    config: Any = None,
    *,
    preset: str | None = None,
    predictors: str | Sequence[str] | None = None,
    delta: float | str | None = None,
    shift: str | None = None,
    k: Any = None,
    length: int | str | None = None,
    prompts: float | str | None = None,
    seed: int | str | None = None,
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Score a problem's reference predictors against each other, as `iclbayes evaluate` does.

    Parameters
    ----------
    config : str, path, mapping or object, optional
        Anything that `load_problem` accepts, your own problem included.
    preset : str, optional
        The preset to start from.
    predictors : str or sequence of str, optional
        For regression: the baselines to run, such as "ridge,lasso". "lasso" and "gradient_descent"
        run only if they are named, with their default settings.
    delta : float or str, optional
        For regression: both task-noise ratios, such as "1/16".
    shift : str, optional
        For regression: replaces `task.shift`.
    k : int, str or sequence of int, optional
        For regression: the numbers of in-context examples. The default is the config's.
    length : int, optional
        For chains, urns and your own problem: the tokens or pairs in a prompt. The default is the
        config's, or else 32.
    prompts : int, optional
        The number of prompts. The default is the config's, or else 10,000 for regression and 2,000
        for the others.
    seed : int, optional
        The seed of the prompts. The default is the config's, or else 0.
    threads : int, optional
        The number of CPU threads. The default is every available core.
    progress : bool, default True
        Whether to report progress: a bar on a terminal, or else a log line now and then.

    Returns
    -------
    xarray.Dataset
        The variables of `evaluate`.
    """
    options: dict[str, Any] = {"predictors": predictors, "delta": delta, "shift": shift}
    options |= {"k": k, "length": length, "prompts": prompts, "seed": seed}
    return _evaluate(config, preset, options, threads, progress)
