"""A network against its problem's reference predictors, on the same prompts."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import xarray as xr
from torch import nn

from engine.core.config.documents import to_json
from engine.core.config.stack import load_stack
from engine.core.errors import InputError
from engine.core.gather import gather
from engine.core.io.paths import PathLike, real_path
from engine.problems.inputs import takes_vectors
from engine.problems.protocol import Problem, Trained, applicable_options
from engine.problems.table import ProblemTable
from engine.scoring.any_problem import compare_by_position
from lightning_models.analysis.sources import is_run_directory, open_source
from lightning_models.devices.choice import device_record
from lightning_models.devices.torch_settings import torch_settings
from lightning_models.networks.adapters import TokenPredictor, regression_predictor
from lightning_models.networks.hugging_face import context_of
from lightning_models.runs.directory import RunDirectory


def compare(
    problems: ProblemTable,
    folder: PathLike | Sequence[PathLike] | nn.Module | Mapping[int, Any],
    *,
    problem: Any = None,
    offset: int | str | None = None,
    vocabulary: int | str | None = None,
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
        to those, whose last is the "model". See docs/models.md.
    problem : Problem, str, path or mapping, optional
        For a network of your own: anything that `load_problem` accepts. For a run: your own
        problem, if it was trained on one. A run stores no code, so the problem must be passed
        again, with the same settings. See docs/problems.md.
    offset : int, optional
        For a token network of your own: its id of the problem's token 0, as in `token_predictor`.
    vocabulary : int, optional
        For one whose vocabulary is padded: the problem's number of tokens. Later ids are dropped.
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
        The number of CPU threads. The default is every available core.
    progress : bool, default True
        Whether to report progress: a bar on a terminal, or else a log line now and then.

    Returns
    -------
    xarray.Dataset
        The variables of `evaluate` for the run's problem, with the snapshots'
        `checkpoint_mean_gap`, and those of `fit_mixture` by step. docs/results.md lists the rest.
    """
    # These are read once for all the runs, since either may be a pipe.
    problem = None if problem is None else problems.load(problem)
    task = load_stack(task) if isinstance(task, str | os.PathLike) else task
    options = {"k": k, "task": task, "data": data, "kind": kind, "length": length}
    options |= {"prompts": prompts, "seed": seed}
    ids = {"offset": offset, "vocabulary": vocabulary}
    one = partial(
        _compare, problems, problem, ids, checkpoints, accelerator, threads, progress, options
    )
    if isinstance(folder, str | os.PathLike | Mapping | nn.Module) or not isinstance(
        folder, Iterable
    ):
        return one(folder)
    listed = list(folder)
    if not all(isinstance(each, str | os.PathLike) for each in listed):
        raise InputError("folder: a list holds run directories; give networks as {step: network}")
    names = [os.fspath(each) for each in listed]
    if not names or len(set(map(real_path, names))) < len(names):
        raise InputError("folder: expected one or more run directories, each given once")
    ours = [name for name in names if is_run_directory(name, problem)]
    kinds = {type(RunDirectory(name).read_config(problems).problem): name for name in ours}
    if len(kinds) > 1:
        raise InputError(f"folder: {' and '.join(kinds.values())} are of different problems")
    runs = xr.Dataset(coords={"run": ("run", names, {"long_name": "run directory"})})
    return gather([one(name) for name in names], {"run": len(names)}, runs, {"runs": names})


def comparison_of(problem: Problem) -> Callable[..., xr.Dataset]:
    return getattr(problem, "compare", partial(compare_by_position, problem))


def _compare(
    problems: ProblemTable,
    problem: Any,
    ids: Mapping[str, Any],
    checkpoints: bool,
    accelerator: str,
    threads: int | str | None,
    progress: bool,
    options: dict[str, Any],
    given: Any,
) -> xr.Dataset:
    source = open_source(problems, given, problem, ids, checkpoints, accelerator)
    if source.config and problem is not None:
        config = replace(source.config, problem=problem)
        remedy = "pass the problem that it was trained on"
        RunDirectory(given).check_same_run(source.config, config, remedy)
        source = replace(source, problem=config.problem, config=config)
    as_predictor = regression_predictor if takes_vectors(source.problem) else TokenPredictor

    def saved() -> Iterator[tuple[int, Any]]:
        return ((step, as_predictor(network)) for step, network in source.snapshots())

    trained = Trained(as_predictor(source.network), saved, None, context_of(source.network), 100)
    planned_steps = 0
    if run := source.config:
        sizes, planned_steps = run.run.data, run.run.training.steps or 0
        trained = trained._replace(length=sizes.length, validation_size=sizes.validation_size)
        if run.own_data and options["data"] is None and options["task"] is None:
            raise InputError(
                "this run was trained on your own prompts; give data= or a task to test it on"
            )
    comparison = comparison_of(source.problem)
    options = applicable_options(comparison, **options)
    with torch_settings(threads):
        result: xr.Dataset = comparison(trained, **options, progress=progress)
    return result.assign_attrs(
        evaluation_config=result.attrs.get("config", "{}"),
        config=to_json(source.settings(problems)),
        step=source.step,
        planned_steps=planned_steps,
        **device_record(source.network),
    )
