"""Scoring predictors on any problem: users' own, or the problem's references."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.documents import Level, to_json
from engine.core.config.reruns import records_arguments
from engine.core.config.stack import Stack
from engine.core.errors import InputError, quoted, warn
from engine.core.io.paths import PathLike
from engine.core.resources import thread_limit
from engine.problems.chosen_predictors import ChosenPredictors, choose_predictors, names_in
from engine.problems.named_tests import NamedTests, given_tests, resolve_tests
from engine.problems.own_code import CodeLike
from engine.problems.predictors import named_predictors
from engine.problems.protocol import Problem, applicable_options, takes_option
from engine.problems.table import ProblemTable
from engine.problems.tests_section import split_tests
from engine.regression.prompts.own_prompts import PromptData
from engine.scoring.across_tests import (
    across_tests,
    check_goes_with_tests,
    needs_common_ground,
    with_sizes_of,
)
from engine.scoring.any_problem import evaluate_by_position
from iclbayes.problems import PROBLEMS


@records_arguments("config", "data")
def evaluate(
    predictors: Mapping[str, Callable[..., Any]] | Callable[..., Any],
    config: Any = None,
    *,
    code: CodeLike = None,
    tests: Mapping[str, Any] | PathLike | None = None,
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
    code : str, path, module or mapping, optional
        Supplies the problem and the predictors that the config names. See docs/own-code.md.
    tests : mapping, str or path, optional
        Several test distributions by name, or a file with a section `tests`. Each is a change to
        the problem's config, or another problem with the same inputs. The references stay those
        of the problem, and the result gains a dimension `test`. See docs/comparing.md.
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
    options |= {"k": k, "length": length, "prompts": prompts, "seed": seed, "tests": tests}
    result = _evaluate(PROBLEMS.with_code(code), config, preset, options, threads, progress)
    if data is not None and config is None and preset is None:
        warn("with no config, bayes assumes the tetrahedron; name the prior that suits your data")
    return result


def _evaluate(
    problems: ProblemTable,
    config: Any,
    preset: str | None,
    options: dict[str, Any],
    threads: Any,
    progress: bool,
) -> xr.Dataset:
    argument, stack = options.pop("tests"), None
    if hasattr(config, "training_batch"):
        problem = problems.load(config, preset)
    else:
        problem, options, stack = _load_under_flags(problems, config, preset, options)
    chosen = choose_predictors(problems.code, options.pop("predictors", None))
    given = given_tests(argument, split_tests(stack)[1] if stack else None)
    for name in ("delta", "shift") if given and not stack else ():
        if options.get(name) is not None:  # The tests would be changes to the object without it.
            raise InputError(f"{name}: with tests, put it in the config")
    tests = resolve_tests(problems, problem, given) if given else None
    return evaluate_problem(problem, chosen, tests, threads, progress, **options)


def evaluate_problem(
    problem: Problem,
    chosen: ChosenPredictors,
    tests: NamedTests | None,
    threads: Any,
    progress: bool,
    own: Any = None,
    **options: Any,
) -> xr.Dataset:
    """Score the predictors that were passed as `own`, and those that were chosen by name."""
    built_in = PROBLEMS.built_in_of(problem)
    evaluation = built_in.evaluate if built_in else evaluate_by_position
    if needs_common_ground(problem, tests):
        evaluation, options = evaluate_by_position, with_sizes_of(PROBLEMS, problem, options)
    if tests:
        check_goes_with_tests(options, [*chosen.own, *(own if isinstance(own, Mapping) else ())])
    options |= chosen.options_for(evaluation, problem)
    if takes_option(evaluation, "with_baselines"):
        options["with_baselines"] = own is None
    if chosen.own:
        passed = named_predictors({} if own is None else own, tuple(chosen.own), lambda *_: False)
        own = passed | chosen.callables
    with thread_limit(threads):
        given = applicable_options(evaluation, own=own, **options)
        result = across_tests(partial(evaluation, problem, **given, progress=progress), tests)
    if chosen.names:
        result.attrs["config"] = to_json(json.loads(result.config) | {"predictors": chosen.names})
    return result


def _load_under_flags(
    problems: ProblemTable, config: Any, preset: str | None, options: Mapping[str, Any]
) -> tuple[Problem, dict[str, Any], Stack | None]:
    """The problem with the options as its last layer, the options to use, and its config."""
    found, options = problems.identify(config, preset), dict(options)
    if isinstance(found.config, Stack):
        keys = {"seed": "seed"} if found.is_for_training else found.built_in.flag_keys
        flags = {name: options.get(name) for name in (*keys, "predictors") if name != "preset"}
        found = found._replace(config=found.config.with_flags(keys, **flags))
        options["predictors"] = names_in(found.config)
    problem = problems.load_identified(found, preset)
    if found.is_for_training:
        options["seed"] = _seed_of_a_training_config(found.config, problem)
    return problem, options, found.config if isinstance(found.config, Stack) else None


def _seed_of_a_training_config(stack: Stack, problem: Problem) -> Any:
    """Its `seed` draws the prompts. Its other keys are for training, so `--set` cannot use them."""
    used = {"preset", "seed", "predictors", "tests", *PROBLEMS.sections}
    for document in stack:
        if document.level == Level.SET and (unused := [k for k in document.data if k not in used]):
            raise document.error(unused[0], "is for training, and does not change an evaluation")
    changes = [each for each in stack if each.level > Level.FILE and "seed" in each.data]
    if len(changes) > 1:
        raise InputError("--set seed: --seed sets it too")
    is_ginc = "ginc" in PROBLEMS.sections_of(problem)
    seed, own = stack.get("seed"), problem.settings()["seed"] if is_ginc else 0
    if own and seed is not None and not changes:
        if str(seed) != str(own):  # GINC's section has a seed of its own for the prompts.
            warn(f"the prompts have the dataset's seed {own}; for the seed {seed}, give --seed")
        return None
    return seed


@records_arguments("config")
def evaluate_references(
    config: Any = None,
    *,
    code: CodeLike = None,
    tests: Mapping[str, Any] | PathLike | None = None,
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
    code : str, path, module or mapping, optional
        Supplies the problem and the predictors that are named. See docs/own-code.md.
    tests : mapping, str or path, optional
        Several test distributions by name, or a file with a section `tests`. Each is a change to
        the problem's config, or another problem with the same inputs. The references stay those
        of the problem, and the result gains a dimension `test`. See docs/comparing.md.
    preset : str, optional
        The preset to start from.
    predictors : str or sequence of str, optional
        For regression: the baselines to run, such as "ridge,lasso". "lasso" and "gradient_descent"
        run only if they are named, with their default settings, as does "one_step". For any
        problem: your own predictors in `code`.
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
    options |= {"k": k, "length": length, "prompts": prompts, "seed": seed, "tests": tests}
    return _evaluate(PROBLEMS.with_code(code), config, preset, options, threads, progress)
