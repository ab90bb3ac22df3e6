"""Whether a model is Bayesian at all, under any exchangeable prior."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field

from engine.coherence.experiment import LONG_NAMES, Experiment, Sizes, check_exchangeable
from engine.core.config.documents import to_json
from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Integer, Seed, Switch
from engine.core.errors import InputError, warn
from engine.core.io.paths import PathLike, check_not_an_input, check_writable, user_path
from engine.core.io.results import check_result_path, labelled
from engine.core.io.score_file import ScoreFile
from engine.core.progress import LOG, kept_if_interrupted, progress_bar
from engine.core.resources import thread_limit
from engine.problems.chosen_predictors import choose_predictors
from engine.problems.inputs import context_of, takes_vectors
from engine.problems.own_code import CodeLike
from engine.problems.table import ProblemTable
from engine.regression.config.resolve import config_layer
from engine.regression.problem import RegressionProblem
from iclbayes.installation import require_training
from iclbayes.problems import PROBLEMS
from iclbayes.saving import save_result

_USUAL_LENGTH, _USUAL_ROLLOUT_LENGTH, _USUAL_ROLLOUT_PROMPTS = 16, 64, 4


@check_arguments
def coherence(
    model: Any,
    problem: Any = None,
    output: PathLike | None = None,
    *,
    code: CodeLike = None,
    length: Annotated[Integer, Field(ge=2, le=10**4)] | None = None,
    prompts: Annotated[Integer, Field(ge=4, le=10**6)] = 200,
    orders: Annotated[Integer, Field(ge=2, le=1000)] = 8,
    rollouts: Annotated[Integer, Field(ge=4, le=10**4)] | None = None,
    rollout_length: Annotated[Integer, Field(ge=1, le=10**5)] | None = None,
    rollout_prompts: Annotated[Integer, Field(ge=1, le=10**4)] | None = None,
    seed: Seed = 0,
    words: str | Sequence[str] | None = None,
    prefix: str | None = None,
    separator: str | None = None,
    chat: Switch | None = None,
    offset: int | str | None = None,
    vocabulary: int | str | None = None,
    accelerator: str = "auto",
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Test whether a model predicts as a Bayesian with some exchangeable prior would.

    Parameters
    ----------
    model : str, path, torch.nn.Module or callable
        A run directory; any network that `compare` takes; a language model, with `words`; or a
        predictor, as in `evaluate`, or its name in `code`.
    problem : Problem, str, path or mapping, optional
        Anything that `load_problem` accepts, if it is exchangeable. It gives Bayes, and the prompts
        are those of its training, whatever its task, sizes or seed.
        For a run, the default is its own.
    output : str or path, optional
        Where to save the result. Finished rollouts, and a language model's scores, are then kept
        in `OUTPUT.scores`, and the same call continues from them.
    code : str, path, module or mapping, optional
        Supplies a problem, a network or a predictor that is named. See docs/own-code.md.
    length : int, optional
        The examples in a prompt. The default is 16, or fewer if the model's context needs that.
    prompts : int, default 200
        The number of prompts to average.
    orders : int, default 8
        The random orders of each prompt's examples.
    rollouts : int, optional
        How often the model continues each of a few prompts. By default it does not.
    rollout_length, rollout_prompts : int, optional
        The examples that a rollout adds, by default 64 or as many as fit; and the number of
        prompts, by default 4.
    seed : int, default 0
        The seed of the prompts, their orders and the rollouts.
    words, prefix, separator, chat : optional
        For a language model: its wording, as in `text_predictor`.
    offset, vocabulary : int, optional
        For a token network of your own, as in `token_predictor`.
    accelerator : {"auto", "cpu", "cuda", "mps"}, default "auto"
        Where to run a network that is loaded from files.
    threads : int, optional
        The number of CPU threads. The default is every available core.
    progress : bool, default True
        Whether to report progress on standard error.

    Returns
    -------
    xarray.Dataset
        By predictor, for "model" and "bayes", each with a `_stderr`: `order_spread` and
        `martingale_gap`, which are 0 for any such Bayesian; for tokens, `implied_alpha`,
        `implied_decay` and `implied_unexplained`; and with rollouts, `energy_distance`, between
        `implied_posterior` and `exact_posterior`. docs/coherence.md explains them.

    Examples
    --------
    >>> def forgetful(tokens):
    ...     heads = (tokens + 1) / 3
    ...     return np.stack([1 - heads, heads], axis=-1)
    >>> result = coherence(forgetful, "coin", prompts=20)
    >>> result.implied_decay.values.round(2)
    array([0., 1.])
    """
    if rollouts is None and (rollout_length or rollout_prompts):
        raise InputError("rollouts: is missing, and without it there are no rollouts to size")
    scores = None
    if output is not None:
        check_not_an_input(output, (problem, code))
        check_result_path(output)
        check_writable(scores := user_path(f"{os.fspath(output)}.scores"))
    problems = PROBLEMS.with_code(code)
    if isinstance(model, str) and problems.code.defines(model):
        if user_path(model).exists():
            raise InputError(
                f"model: {model} is in the code and on disk; for the run, write ./{model}"
            )
        model = choose_predictors(problems.code, model).own[model].value
    if problem is not None:  # Before a model is loaded.
        check_exchangeable(problem := problems.load(problem))
        _warn_of_an_unused_task(problem)
    ids = {"words": words, "prefix": prefix, "separator": separator, "chat": chat}
    given = {**ids, "offset": offset, "vocabulary": vocabulary}
    with (
        thread_limit(threads),
        _opened(problems, model, problem, given, accelerator, threads, scores) as subject,
    ):
        check_exchangeable(subject.problem)
        wanted = length, (rollout_length if rollouts else 0)
        length, later = _lengths(*wanted, subject.longest, takes_vectors(subject.problem))
        few = (rollout_prompts or _USUAL_ROLLOUT_PROMPTS) if rollouts else 0
        sizes = Sizes(length, prompts, orders, seed, rollouts, later, few)
        experiment = Experiment(subject.problem, subject.predictor, sizes)
        passes = experiment.announce()
        saved = subject.saved or (ScoreFile(scores) if scores and rollouts else None)
        with (
            kept_if_interrupted(lambda: f"the finished work is in {saved.path}" if saved else None),
            progress_bar("predictions", experiment.work, progress) as advance,
        ):
            result = experiment.run(_memory(saved, subject.identity, experiment), advance)
    if saved and saved.reused:
        LOG.info("used the work that was saved in %s", saved.path)
    result.attrs.update(subject.attributes, passes=passes)
    if wording := getattr(subject.predictor, "wording", None):
        result.attrs["wording"] = to_json({"model": wording})
    config = {
        **subject.settings,
        **problems.sections_of(subject.problem),
        "coherence": asdict(sizes),
    }
    if "task" in config:
        config["task"] = {"prior": "own"}
    result = labelled(result, "coherence", config, LONG_NAMES)
    if output is not None:
        save_result(result, output)
    return result


def _warn_of_an_unused_task(problem: Any) -> None:
    if isinstance(problem, RegressionProblem):
        given = config_layer(problem).section("task.")
        if given not in ({}, {"prior": "own"}):
            warn("task: is left out, since coherence draws its prompts as training does")


@contextmanager
def _opened(
    problems: ProblemTable,
    model: Any,
    problem: Any,
    ids: Mapping[str, Any],
    accelerator: str,
    threads: Any,
    scores: Path | None,
) -> Iterator[Any]:
    """A plain predictor needs no torch."""
    is_a_module = "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)
    if not callable(model) or is_a_module or hasattr(model, "wording"):
        require_training("coherence of a network")
        from lightning_models.analysis.subjects import open_subject

        with open_subject(problems, model, problem, ids, accelerator, threads, scores) as opened:
            yield opened
        return
    for name in (name for name, value in ids.items() if value is not None):
        raise InputError(
            f"{name}: applies to a network or a language model, and this is a predictor"
        )
    if problem is None:
        raise InputError("problem: a predictor needs its problem, as a config or a preset's name")
    longest = None if takes_vectors(problem) else context_of("model", model)
    empty: dict[str, Any] = {"settings": {}, "attributes": {}, "saved": None, "identity": None}
    yield SimpleNamespace(predictor=model, problem=problem, longest=longest, **empty)


def _lengths(
    length: int | None, rollout_length: int | None, longest: int | None, has_query: bool
) -> tuple[int, int]:
    """The examples in a prompt and in a rollout. Only the defaults are cut to fit."""
    if not longest:
        later = _USUAL_ROLLOUT_LENGTH if rollout_length is None else rollout_length
        return length or _USUAL_LENGTH, later
    # The martingale adds one example, and a rollout of tokens never reads its last.
    most, total = longest - 1 - has_query, longest + (not has_query)
    usual = min(_USUAL_LENGTH, most if rollout_length == 0 else total // 2)
    length = length or max(2, usual)
    if length > most:
        raise InputError(f"length: the model takes up to {longest:,} examples, so at most {most:,}")
    if rollout_length is None:
        return length, min(_USUAL_ROLLOUT_LENGTH, total - length)
    if length + rollout_length > total:
        raise InputError(
            f"rollout_length: the model takes up to {longest:,} examples, which leaves "
            f"{total - length:,} after a prompt of {length:,}"
        )
    return length, rollout_length


def _memory(
    saved: ScoreFile | None, identity: Any, experiment: Experiment
) -> Callable[[Any, Callable[[], np.ndarray]], np.ndarray]:
    if saved is None or not experiment.sizes.rollouts:
        return lambda key, compute: compute()
    known_as = identity or experiment.behaviour()
    return lambda key, compute: saved.kept([known_as, key], compute)
