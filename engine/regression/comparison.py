"""`compare` for regression: a trained network against Bayes and the baselines."""

from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.layers import ConfigLayer, merge
from engine.core.config.stack import Stack
from engine.core.errors import InputError, warn
from engine.core.io.results import labelled
from engine.problems.inputs import inputs_of
from engine.problems.predictors import with_others
from engine.problems.protocol import Trained
from engine.regression.config.merging import RISK_RULES, read_risk_stack
from engine.regression.config.resolve import RiskConfig, config_layer, flag_layer, load_prior
from engine.regression.evaluate import references, resolve_evaluation, scores, stored_settings
from engine.regression.model import same_prior
from engine.regression.predictors.references import default_prior
from engine.regression.prompts.own_prompts import checked_prompts
from engine.regression.prompts.prompt_set import regression_prompts
from engine.regression.under_test import under_test
from engine.scoring.any_problem import USUAL_LENGTH
from engine.scoring.loop import released_gap
from engine.scoring.snapshots import score_snapshots, snapshot_prompts

_DEFAULT_PROMPTS = 20_000
_LONG_NAMES = {
    "bayes_gap": "an earlier name for the model's gap",
    "beyond_training": "more examples than any training sequence had",
}


def compare_regression(
    problem: Any,
    trained: Trained,
    *,
    test: Any = None,
    k: Any = None,
    task: Any = None,
    data: Any = None,
    predictors: Any = None,
    prompts: Any = None,
    seed: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    if data is not None and task is not None:
        raise InputError("data: contradicts task; give only one of them")
    longest = trained.context and inputs_of(problem).length_within(trained.context)
    length = trained.length or min(USUAL_LENGTH, longest or USUAL_LENGTH)
    if data is not None and not callable(data):
        data = checked_prompts(data, problem.prior.dim)
        length = min(length, data.y.shape[1])
    own = problem._given or ConfigLayer({})
    own_keys = [key for key in own.values if not (trained.length and own.is_from_preset(key))]
    if k is None and "k" not in own_keys:
        k = range(length)
    if prompts is None and (data is None or callable(data)) and "prompts" not in own_keys:
        prompts = _DEFAULT_PROMPTS
    flags = flag_layer(k=k, prompts=prompts, seed=seed, predictors=predictors)
    given = merge([config_layer(problem), _task_layer(task, problem), flags], RISK_RULES)
    if longest and (last := given.values["k"][-1]) >= longest:
        limit = f"this network's context holds up to {longest - 1} examples"
        raise InputError(f"k: goes to {last}; {limit}")
    config, data = resolve_evaluation(given, flags, data)

    known = with_others(references(config.prior, given), trained.others)
    config, data, matched = under_test(config, data, test)
    result = scores(config, data, {"model": trained.predictor, **known, **matched}, progress, test)
    result = result.assign(released_gap(result.sel(predictor="model", drop=True)))
    result["beyond_training"] = result.k >= (trained.length or np.inf)
    prompt_set = regression_prompts(config, data)
    with default_prior(config.prior):
        snapshots = score_snapshots([prompt_set], trained, known, snapshot_prompts(prompt_set))
    settings = stored_settings(config, given, test if data is None else data)
    return labelled(result.assign(snapshots), "regression-comparison", settings, _LONG_NAMES)


def _task_layer(task: Any, problem: RiskConfig) -> ConfigLayer:
    """The keys of a task, from a mapping, a `Task` or a risk config's file."""
    if not isinstance(task, Stack):
        return flag_layer(task=task)
    read_risk_stack(task)
    if not task.get("task"):
        raise InputError(f"{task.file.source}: has no 'task' section")
    if task.get("prior") and not same_prior(load_prior(task.only(["prior"])), problem.prior):
        raise task.error(
            "prior",
            "differs from the prior that the run was trained on, which Bayes keeps. Remove it, "
            "or move it under task.prior to draw the tasks from it",
        )
    if unused := [key for key in task.file.data if key not in ("task", "prior")]:
        warn(f"{task.file.source}: compare reads only the task, and leaves out {', '.join(unused)}")
    return read_risk_stack(task.only(["task"]))
