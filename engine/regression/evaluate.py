"""`evaluate` for regression: which prompts, and which references, go to the scoring loop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.layers import ConfigLayer, merge
from engine.core.config.stack import MADE_WITH
from engine.core.errors import InputError, warn
from engine.core.io.results import labelled
from engine.problems.chosen_predictors import unknown_predictor
from engine.problems.predictors import named_predictors
from engine.regression.config.merging import RISK_RULES
from engine.regression.config.resolve import RiskConfig, config_layer, flag_layer, resolve
from engine.regression.model import Prior, same_prior
from engine.regression.predictors.fitted_baselines import gradient_descent, lasso
from engine.regression.predictors.one_step import one_step
from engine.regression.predictors.references import (
    Predictor,
    baselines,
    bayes_predictor,
    default_prior,
    is_baseline_for,
)
from engine.regression.prompts.own_prompts import PromptData, checked_prompts
from engine.regression.prompts.prompt_set import regression_prompts
from engine.regression.prompts.samplers import Prompts
from engine.regression.risk.run import LONG_NAMES
from engine.regression.under_test import under_test
from engine.scoring.loop import released_gap, score

DEFAULT_PROMPTS = 10_000
MAX_EXAMPLES = 100_000
_SLOW_BASELINES = {"lasso": lasso(), "gradient_descent": gradient_descent()}


def evaluate_regression(
    problem: RiskConfig,
    own: Any = None,
    *,
    test: Any = None,
    data: PromptData | None = None,
    predictors: Sequence[str] | None = None,
    with_baselines: bool = True,
    delta: Any = None,
    shift: str | None = None,
    k: Any = None,
    prompts: Any = None,
    seed: Any = None,
    progress: bool = True,
) -> xr.Dataset:
    """Score Bayes beside any predictors passed as `own`, and the named or the usual baselines."""
    flags = flag_layer(
        delta=delta, shift=shift, k=k, prompts=prompts, seed=seed, predictors=predictors
    )
    given = merge([problem._given or config_layer(problem), flags], RISK_RULES)
    config, data = resolve_evaluation(given, flags, data)
    known = references(config.prior, given, with_baselines)
    named = named_predictors(
        {} if own is None else own,
        tuple(known),
        lambda name, each: name == "bayes" and same_prior(getattr(each, "prior", 0), config.prior),
    )
    config, data, matched = under_test(config, data, test)
    result = scores(config, data, named | known | matched, progress, test)
    settings = stored_settings(config, given, test if data is None else data)
    # Without this, a rerun would score our own baseline under the name of the user's predictor.
    taken = named.keys() & {*baselines(config.prior), *_SLOW_BASELINES, "one_step"}
    if names := sorted(n for n in taken if not is_baseline_for(named[n], n, config.prior)):
        settings[MADE_WITH] = {"function": "evaluate", "predictors": names}
    return labelled(result, "evaluation", settings, {})


def resolve_evaluation(given: ConfigLayer, flags: ConfigLayer, data: Any) -> tuple[RiskConfig, Any]:
    """The config, and the user's prompts if there are any, after checking both."""
    given = merge([ConfigLayer({"prompts": DEFAULT_PROMPTS}), given], RISK_RULES)
    if data is not None:
        given = given.without(key for key in given.values if key.startswith("task."))
        given = merge([given, ConfigLayer({"task.prior": "own"})], RISK_RULES)
    if unused := [key for key in ("diagnostics", "bounds") if given.values.get(key)]:
        warn(f"evaluate leaves out the {' and '.join(unused)} that this config asks for; use risk")
    config = resolve(given.without(unused))
    if data is not None and not callable(data):
        data = checked_prompts(data, config.prior.dim)
        config = _sized_by(data, config, given, flags)
    if config.precision:
        reason = "is for the risk engine; give predictors a number of prompts"
        raise given.error("precision", reason)
    if config.k[-1] > MAX_EXAMPLES:
        reason = f"goes to {config.k[-1]:,}; predictors get up to {MAX_EXAMPLES:,} examples"
        raise given.error("k", reason)
    return config, data


def _sized_by(
    data: Prompts, config: RiskConfig, given: ConfigLayer, flags: ConfigLayer
) -> RiskConfig:
    count, length = data.y.shape
    if count < 2:
        raise InputError("data: holds one prompt; a standard error needs at least 2")
    if flags.values.get("prompts", count) != count:
        raise InputError(f"prompts: contradicts data, which holds {count:,}; slice the arrays")
    k = given.values.get("k", np.arange(length))
    if k[-1] >= length:
        raise given.error("k", f"goes to {k[-1]:,}; data of length {length} go to {length - 1}")
    return replace(config, k=k, prompts=count, precision=None)


def references(
    prior: Prior, given: ConfigLayer, with_baselines: bool = True
) -> dict[str, Predictor]:
    """Bayes, and the baselines that the config names, or else by default the quick ones."""
    quick = {"bayes": bayes_predictor(prior), **baselines(prior)}
    known = quick | _SLOW_BASELINES
    names = given.values.get("predictors") or (quick if with_baselines else ())
    names = [name.lower().replace("-", "_") for name in names]
    if "one_step" in names:  # It refuses most priors.
        known["one_step"] = one_step(prior)
    for name in names:
        if name not in known:
            raise given.error("predictors", unknown_predictor(name, [*known, "one_step"]))
    return {name: known[name] for name in ("bayes", *names)}


def scores(
    config: RiskConfig, data: Any, predictors: Mapping[str, Predictor], progress: bool, test: Any
) -> xr.Dataset:
    """Every metric, with Bayes as the last predictor."""
    in_order = {name: predictors[name] for name in sorted(predictors, key="bayes".__eq__)}
    with default_prior(config.prior):
        result = score([regression_prompts(config, data)], in_order, "bayes", progress)
    for name in ("retrieval_risk", "retrieval_excess"):
        if result[name].isnull().all():
            result[name].attrs["reason"] = "these prompts come with no retrieval target"
    counts = np.full(len(config.k), config.prompts)
    result["prompts"] = "k", counts, {"long_name": LONG_NAMES["prompts"]}
    if data is not None and test is None:
        is_drawn = callable(data)
        result.attrs["own_data"] = getattr(data, "__name__", "callable") if is_drawn else "arrays"
    return result.assign(released_gap(result))


def stored_settings(config: RiskConfig, given: ConfigLayer, other_prompts: Any) -> dict[str, Any]:
    settings = config.settings()
    if other_prompts is not None:
        del settings["task"]
    names = given.values.get("predictors")
    return settings | ({"predictors": names} if names else {})
