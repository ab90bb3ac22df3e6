"""Scoring predictors on any problem: users' own, or the problem's references."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.documents import Level
from engine.core.config.reruns import records_arguments
from engine.core.config.stack import Stack
from engine.core.errors import warn
from engine.core.resources import thread_limit
from engine.problems.protocol import Problem, applicable_options
from engine.regression.config.resolve import RiskConfig
from engine.regression.evaluate import evaluate as evaluate_regression
from engine.regression.problem import REGRESSION
from engine.regression.prompts.own_prompts import PromptData
from engine.scoring.any_problem import evaluate_by_position
from lightning_models.any_problem import identify, load_identified, load_problem
from lightning_models.problems import built_in_of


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
        For regression, by (predictor, k): `learning_risk`, `retrieval_risk`, `bayes_gap` (the mean
        squared difference from Bayes), `learning_excess` and `retrieval_excess` (the risk minus
        that of Bayes); and `pairwise_gap` (predictor, other, k). The last predictor is "bayes".
        For chains and urns, `kl` (predictor, pool, position). For GINC, the variables of
        `ginc_evaluate`. Every mean has a `_stderr`, and docs/results.md lists the rest.

    Examples
    --------
    >>> result = evaluate(lambda x, y: 0 * y, k="0..7", prompts=1000)
    >>> result.predictor.values.tolist()
    ['model', 'bayes']
    """
    options: dict[str, Any] = {"delta": delta, "k": k, "prompts": prompts, "seed": seed}
    is_a_problem = hasattr(config, "training_batch") and not isinstance(config, RiskConfig)
    built_in, source, _ = (None, config, preset) if is_a_problem else identify(config, preset)
    if built_in is not REGRESSION:
        config, options = _with_options(source, preset, options | {"length": length})
        built_in, preset, length = built_in_of(config), None, options.pop("length")
    elif config is not None:
        config = source  # A pipe can be read only once.
    if built_in is REGRESSION or isinstance(config, RiskConfig):
        applicable_options(evaluate_regression, length=length)
        return evaluate_regression(
            predictors,
            config,
            data=data,
            preset=preset,
            **options,
            threads=threads,
            progress=progress,
        )
    return _evaluate(config, threads, progress, own=predictors, data=data, length=length, **options)


def _with_options(
    config: Any, preset: str | None, options: dict[str, Any]
) -> tuple[Problem, dict[str, Any]]:
    """The problem to evaluate, and the options, which a training config's seed may complete."""
    if hasattr(config, "training_batch"):
        return load_problem(config, preset=preset), options
    built_in, source, preset = identify(config, preset)
    if isinstance(source, Stack) and built_in:
        flags = {name: value for name, value in options.items() if name in built_in.flag_keys}
        source = source.with_flags(built_in.flag_keys, **flags)
    elif isinstance(source, Stack):
        source = source.with_flags({}, seed=options["seed"])
    problem = load_identified(built_in, source, preset)
    if built_in is None:
        options = options | {"seed": _seed_of_a_training_config(source, problem)}
    return problem, options


def _seed_of_a_training_config(stack: Stack, problem: Problem) -> Any:
    """Its `seed` draws the prompts. Its other keys are for training, so `--set` cannot use them."""
    built_in = built_in_of(problem)
    used = {"preset", "seed", *(built_in.sections if built_in else ())}
    for document in stack:
        if document.level == Level.SET and (unused := [k for k in document.data if k not in used]):
            raise document.error(unused[0], "is for training, and does not change an evaluation")
    seed, own = stack.get("seed"), getattr(problem, "seed", 0)
    if own and seed is not None and not any("seed" in each.data for each in list(stack)[1:]):
        if str(seed) != str(own):  # GINC's section has a seed of its own for the prompts.
            warn(f"the prompts have the dataset's seed {own}; for the seed {seed}, give --seed")
        return None
    return seed


def _evaluate(problem: Problem, threads: Any, progress: bool, **options: Any) -> xr.Dataset:
    evaluation = built_in.evaluate if (built_in := built_in_of(problem)) else evaluate_by_position
    with thread_limit(threads):
        given = applicable_options(evaluation, **options)
        result: xr.Dataset = evaluation(problem, **given, progress=progress)
    return result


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
    options = {"predictors": predictors, "delta": delta, "shift": shift}
    options |= {"k": k, "length": length, "prompts": prompts, "seed": seed}
    problem, options = _with_options(config, preset, options)
    return _evaluate(problem, threads, progress, **options)
