"""Regression under a named test: its prompts, and its own Bayes predictor."""

from dataclasses import replace
from typing import Any

from engine.core.config.documents import Document
from engine.core.config.layers import ConfigLayer
from engine.core.errors import InputError, warn
from engine.problems.batches import checked_batch
from engine.regression.config.merging import read_risk_layer
from engine.regression.config.resolve import RiskConfig
from engine.regression.config.settings import MAX_SCALE
from engine.regression.model import Prior, Task, same_prior
from engine.regression.prompts.own_prompts import checked_prompts
from engine.regression.prompts.samplers import Prompts
from engine.regression.prompts.shifts import NOT_GAUSSIAN
from engine.scoring.across_tests import matched_to

_UNKNOWN: Any = None


def layers_of_a_test(change: Document) -> list[ConfigLayer]:
    """The references keep their prior, so a test's `prior` only says where its tasks come from."""
    layer = read_risk_layer(change.without(["prior"]))
    if (prior := change.data.get("prior")) is None:
        return [layer]
    if "task.w" in layer.values or "task.mu" in layer.values:
        warn("a test that gives its task's mu or w has no use for its prior")
        return [layer]
    lines = {f"task.{key}": line for key, line in change.lines.items()}
    afresh, drawn_from = (
        read_risk_layer(replace(change, data={"task": {"prior": each}}, lines=lines))
        for each in ("own", prior)
    )
    return [afresh, drawn_from, replace(layer, whole_sections=())]


def under_test(config: RiskConfig, data: Any, test: Any) -> tuple[RiskConfig, Any, dict[str, Any]]:
    """The config and the data that give a test's prompts, and any predictor matched to them."""
    if test is None:
        return config, data, {}
    if not isinstance(test, RiskConfig):
        own_task = Task(prior=config.prior)
        return replace(config, task=own_task), _prompts_of(test, config), matched_to(test)
    task = test.task
    if task.prior is None:
        task = replace(task)._with_target(config.prior)
    elif same_prior(task.prior, config.prior):
        task = replace(task, prior=config.prior)
    is_new = not same_prior(prior_of_prompts(task), config.prior)
    return replace(config, task=task), None, matched_to(test) if is_new else {}


def _prompts_of(problem: Any, config: RiskConfig) -> Prompts:
    size, length = config.prompts, max(2, int(config.k[-1]) + 1)
    drawn = problem.validation_set(seed=config.seed, size=size, length=length, context=None)
    batch = checked_batch(problem, "validation_set", drawn, size, length, "truth")
    x, y = batch["x"], batch["y"]
    return checked_prompts(Prompts(x, y, x, batch.get("truth", y), *[_UNKNOWN] * 4), x.shape[2])


def prior_of_prompts(task: Task) -> Prior | None:
    """The prior whose Bayes predictor is the best on a task's prompts, if one of ours is."""
    if task.prior is None or task.labels != "clean" or task.label_bias:
        return None
    tasks = replace(task.distribution, sigma_y=max(task.label_noise, 1 / MAX_SCALE))
    if (tasks.mu == tasks.mu[0]).all():  # The inputs say nothing about w, however they are drawn.
        return tasks
    if task.shifts_query or task.shift in NOT_GAUSSIAN:
        return None
    try:
        return replace(tasks, sigma_x=task.tau_x, x_covariance=task.x_covariance)
    except InputError:  # The inputs are singular.
        return None
