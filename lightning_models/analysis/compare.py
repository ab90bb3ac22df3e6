"""`compare`: from a user's arguments to a `Comparison`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import xarray as xr
from torch import nn

from engine.core.config.stack import Stack, load_stack
from engine.core.errors import InputError
from engine.core.io.paths import PathLike
from engine.problems.chosen_predictors import choose_predictors, names_in
from engine.problems.named_tests import given_tests
from engine.problems.own_code import CodeLike
from engine.problems.table import ProblemTable
from engine.problems.tests_section import split_tests
from lightning_models.analysis.comparison import Comparison


def compare(
    problems: ProblemTable,
    folder: PathLike | Sequence[PathLike] | nn.Module | Mapping[int, Any] | None = None,
    *,
    networks: Mapping[str, Any] | None = None,
    problem: Any = None,
    code: CodeLike = None,
    predictors: str | Sequence[str] | Mapping[str, Any] | None = None,
    tests: Mapping[str, Any] | PathLike | None = None,
    offset: int | str | None = None,
    vocabulary: int | str | None = None,
    words: str | Sequence[str] | None = None,
    prefix: str | None = None,
    separator: str | None = None,
    chat: bool | None = None,
    k: Any = None,
    task: Any = None,
    data: Any = None,
    kind: str | None = None,
    length: int | str | None = None,
    prompts: int | str | None = None,
    seed: int | str | None = None,
    checkpoints: bool = True,
    accelerator: str = "auto",
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Compare a trained network, named "model", with Bayes and the baselines on the same prompts.

    Parameters
    ----------
    folder : str, path, sequence of them, torch.nn.Module or mapping
        A run directory written by `train`. Several runs, of one kind of problem, are compared in
        turn and joined along a dimension `run`. With `problem`, it may be any other network: a
        module, a Hugging Face model or its folder or hub name, or a mapping from training steps
        to those, whose last is the "model". See docs/comparing.md.
    networks : mapping of str to network, optional
        In place of `folder`: runs and any other networks, by name. They get the same prompts, and
        are joined along a dimension `network`. The default problem is that of the runs.
    problem : Problem, str, path or mapping, optional
        For a network of your own: anything that `load_problem` accepts. For a run: your own
        problem, if it was trained on one. A run stores no code, so the problem must be passed
        again, with the same settings. See docs/own-code.md.
    code : str, path, module or mapping, optional
        Supplies the problem, the network and the predictors that are named. See docs/own-code.md.
    predictors : str, sequence of str or mapping, optional
        Your own predictors to score too, by their names in `code` or as a mapping. For regression,
        it may also name the baselines to run.
    tests : mapping, str or path, optional
        Several test distributions by name, or a file with a section `tests`. Each is a change to
        the problem's config, or another problem with the same inputs. The references stay those
        of the problem, and the result gains a dimension `test`. See docs/comparing.md.
    offset : int, optional
        For a token network of your own: its id of the problem's token 0, as in `token_predictor`.
    vocabulary : int, optional
        For one whose vocabulary is padded: the problem's number of tokens. Later ids are dropped.
    words, prefix, separator, chat : optional
        For a language model: its wording, as in `text_predictor`.
    k : int, str or sequence of int, optional
        For regression: the numbers of in-context examples. The default is the trained range.
    task : Task, mapping, str or path, optional
        For regression: the task to test on. A mapping, or the `task` section of a risk config's
        file, replaces only the keys that it gives.
    data : Prompts, pair of arrays, or callable, optional
        For regression: your own prompts to test on, as in `evaluate`.
    kind : {"seen", "unseen", "ood"}, optional
        For GINC: the kind of prompts, as in `ginc_prompts`. The default is "seen".
    length : int, optional
        For chains, urns and your own problem: the tokens or pairs in a prompt. The default is the
        most seen in training, or for a network of your own the config's, cut to its context.
    prompts : int, optional
        The number of prompts. The default is 20,000 for regression, 500 per cell of the grid for
        GINC, and otherwise 2,000. A `problem` whose config gives a number replaces those.
    seed : int, optional
        The seed of the prompts. The default is that of the GINC dataset, or else 0.
    checkpoints : bool, default True
        Whether to score the earlier snapshots too.
    accelerator : {"auto", "cpu", "cuda", "mps"}, default "auto"
        Where to run the network. "auto" is CUDA if available, or else the CPU.
    threads : int, optional
        The number of CPU threads. The default is `OMP_NUM_THREADS`, or every available core.
    progress : bool, default True
        Whether to report progress: a bar on a terminal, or else a log line now and then.

    Returns
    -------
    xarray.Dataset
        The variables of `evaluate` for the run's problem, with the snapshots'
        `checkpoint_mean_gap`, the network's count of `parameters`, and those of
        `fit_mixture` by step. docs/results.md lists the rest.
    """
    problems = problems.with_code(code)
    # These are read once for all the networks, since either may be a pipe.
    task = load_stack(task) if isinstance(task, str | os.PathLike) else task
    problem, named, in_config = _parts_of_config(problems, problem)
    options = {"k": k, "task": task, "data": data, "kind": kind, "length": length}
    wording = {"words": words, "prefix": prefix, "separator": separator, "chat": chat}
    comparison = Comparison(
        problems,
        options | {"prompts": prompts, "seed": seed},
        choose_predictors(problems.code, named if predictors is None else predictors),
        problem,
        {"offset": offset, "vocabulary": vocabulary} | wording,
        given_tests(tests, in_config),
        checkpoints,
        accelerator,
        threads,
        progress,
    )
    if (folder is None) == (networks is None):
        raise InputError("folder: expected a run or a network here, or else several as networks=")
    if networks is not None:
        return comparison.of_named(networks)
    is_one = isinstance(folder, str | os.PathLike | Mapping | nn.Module)
    if is_one or not isinstance(folder, Iterable):
        return comparison.of_one(folder)
    return comparison.of_runs(list(folder))


def _parts_of_config(
    problems: ProblemTable, given: Any
) -> tuple[Any, list[str] | None, Stack | None]:
    """The problem, and any predictors and tests that its config names."""
    if given is None or hasattr(given, "training_batch"):
        return None if given is None else problems.load(given), None, None
    found = problems.identify(given, None)
    problem = problems.load_identified(found, None)
    if not isinstance(found.config, Stack):
        return problem, None, None
    return problem, names_in(found.config), split_tests(found.config)[1]
