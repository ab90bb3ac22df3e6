"""The baselines, and a trained regression network, against Bayes on the same prompts."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.documents import to_json
from engine.core.config.layers import ConfigLayer, merge
from engine.core.config.stack import Stack
from engine.core.errors import InputError, unknown, warn
from engine.core.io.results import labelled
from engine.core.moments import Moments
from engine.problems.protocol import Trained
from engine.regression.config.merging import RISK_RULES, read_risk_stack
from engine.regression.config.resolve import (
    RiskConfig,
    config_layer,
    flag_layer,
    load_prior,
    resolve,
)
from engine.regression.evaluate import (
    EVALUATION_NAMES,
    evaluate_layers,
    predictions_on,
    resolve_evaluation,
)
from engine.regression.model import same_prior
from engine.regression.predictors.fitted_baselines import gradient_descent, lasso
from engine.regression.predictors.references import baselines, bayes_predictor
from engine.regression.prompts.own_prompts import checked_prompts
from engine.scoring.any_problem import USUAL_LENGTH, longest_sequence
from engine.scoring.mixture_fit import MIXTURE_NAMES, MixtureFit, prompts_to_fit

_DEFAULT_PROMPTS = 20_000
_LONG_NAMES = {
    **EVALUATION_NAMES,
    **MIXTURE_NAMES,
    "bayes_gap": "mean squared difference between the model's prediction and that of Bayes",
    "beyond_training": "more examples than any training sequence had",
    "checkpoint_gap": "bayes_gap of the checkpoint",
}


def compare_regression(
    problem: Any,
    trained: Trained,
    *,
    k: Any = None,
    task: Any = None,
    data: Any = None,
    prompts: Any = None,
    seed: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    if data is not None and task is not None:
        raise InputError("data: contradicts task; give only one of them")
    longest = longest_sequence(problem, trained.context)
    length = trained.length or min(USUAL_LENGTH, longest or USUAL_LENGTH)
    if data is not None and not callable(data):
        data = checked_prompts(data, problem.prior.dim)
        length = min(length, data.y.shape[1])
    own = problem._given or ConfigLayer({})
    given = [key for key in own.values if not (trained.length and own.is_from_preset(key))]
    if k is None and "k" not in given:
        k = range(length)
    if prompts is None and (data is None or callable(data)) and "prompts" not in given:
        prompts = _DEFAULT_PROMPTS
    flags = flag_layer(k=k, prompts=prompts, seed=seed)
    layer = merge([config_layer(problem), _task_layer(task, problem), flags], RISK_RULES)
    if longest and (last := layer.values["k"][-1]) >= longest:
        limit = f"this network's context holds up to {longest - 1} examples"
        raise InputError(f"k: goes to {last}; {limit}")
    references = _references(layer)
    predictors = {"model": trained.predictor, **references}
    result = evaluate_layers(predictors, layer, flags, data, None, progress)
    for name in ("bayes_gap", "bayes_gap_stderr", "bayes_gap_unreliable"):
        result[name] = result[name].sel(predictor="model", drop=True)
    result["beyond_training"] = result.k >= (trained.length or np.inf)
    result = result.assign(_snapshots(references, trained, *resolve_evaluation(layer, flags, data)))
    return labelled(result, "regression-comparison", json.loads(result.config), _LONG_NAMES)


def _snapshots(
    predictors: Mapping[str, Any], trained: Trained, config: RiskConfig, data: Any
) -> xr.Dataset:
    """Each snapshot's gap to Bayes, and its fit as a mixture of the references."""
    config = replace(config, prompts=prompts_to_fit(config.prompts, len(config.k)))
    references = {n: predictions_on(config, data, n, p) for n, p in predictors.items()}
    mixture, fits, gaps = MixtureFit(references), {}, []
    for step, predictor in trained.checkpoints():
        own = predictions_on(config, data, "model", predictor)
        fits[step] = mixture.fit(own)
        gaps.append(Moments.of(np.square(own - references["bayes"])))
    return mixture.by_step(fits).assign(
        checkpoint_gap=(("step", "k"), [gap.mean for gap in gaps]),
        checkpoint_gap_stderr=(("step", "k"), [gap.stderr for gap in gaps]),
    )


def evaluate_regression(
    problem: Any,
    *,
    predictors: Sequence[str] | None = None,
    delta: Any = None,
    shift: str | None = None,
    k: Any = None,
    prompts: Any = None,
    seed: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """The baselines against Bayes. The slow ones run only if they are named."""
    layer = problem._given or config_layer(problem)
    flags = flag_layer(
        delta=delta, shift=shift, k=k, prompts=prompts, seed=seed, predictors=predictors
    )
    given = merge([layer, flags], RISK_RULES)
    result = evaluate_layers(_references(given), layer, flags, None, None, progress)
    if names := given.values.get("predictors"):
        result.attrs["config"] = to_json(json.loads(result.config) | {"predictors": names})
    return result


def _references(layer: ConfigLayer) -> dict[str, Any]:
    """Bayes, and the baselines that the config names. The slow ones run only if they are named."""
    prior = resolve(layer).prior
    usual = {"bayes": bayes_predictor(prior), **baselines(prior)}
    known = {**usual, "lasso": lasso(), "gradient_descent": gradient_descent()}
    names = layer.values.get("predictors") or usual
    for name in names:
        if name not in known:
            raise layer.error("predictors", unknown("predictor", name, known))
    return {name: known[name] for name in ("bayes", *names)}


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
