"""Any predictors against Bayes, on the same prompts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.layers import ConfigLayer, merge
from engine.core.errors import InputError, warn
from engine.core.io.results import labelled
from engine.core.moments import Moments, combine
from engine.core.progress import progress_bar
from engine.core.resources import thread_limit
from engine.problems.causality import first_leak
from engine.problems.predictors import call_predictor, named_predictors
from engine.regression.config.merging import RISK_RULES
from engine.regression.config.resolve import (
    PriorLike,
    RiskConfig,
    config_layer,
    flag_layer,
    resolve,
)
from engine.regression.design import design_of, design_of_task
from engine.regression.model import Prior, same_prior
from engine.regression.predictors.fitted_baselines import FitEachPrefix
from engine.regression.predictors.references import Predictor, bayes_predictor, default_prior
from engine.regression.prompts import own_prompts
from engine.regression.prompts.own_prompts import PromptData
from engine.regression.prompts.samplers import Prompts, draw_prompts
from engine.regression.risk.reliability import (
    looks_unreliable,
    prompts_for_coincidences,
)
from engine.regression.risk.run import LONG_NAMES
from engine.scoring.flags import infinite_variance, inherited, unreliable_mean

DEFAULT_PROMPTS = 10_000
MAX_EXAMPLES = 100_000
_ENTRIES_PER_BATCH = 2**19
_MEANS = {
    "learning_risk": LONG_NAMES["learning_risk"],
    "retrieval_risk": LONG_NAMES["retrieval_risk"],
    "bayes_gap": "mean squared difference from the Bayes prediction",
    "learning_excess": "learning risk minus that of Bayes, prompt by prompt",
    "retrieval_excess": "retrieval risk minus that of Bayes, prompt by prompt",
}
EVALUATION_NAMES = {
    **LONG_NAMES,
    **_MEANS,
    "predictor": "predictor",
    "other": "the other predictor",
    "pairwise_gap": "mean squared difference between the two predictors' predictions",
    **{
        f"{name}_unreliable": "rare prompts dominate this mean, or the risk of either predictor"
        for name in ("bayes_gap", "pairwise_gap", "learning_excess", "retrieval_excess")
    },
}


def evaluate(
    predictors: Mapping[str, Predictor] | Predictor,
    config: PriorLike = None,
    *,
    data: PromptData | None = None,
    preset: str | None = None,
    delta: float | str | None = None,
    k: str | int | Sequence[int] | np.ndarray | None = None,
    prompts: float | str | None = None,
    seed: int | str | None = None,
    threads: int | str | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """The regression part of `iclbayes.evaluate`."""
    layer = config_layer(
        {"prior": config, "task.prior": "own"} if isinstance(config, Prior) else config
    )
    flags = flag_layer(preset, delta, k=k, prompts=prompts, seed=seed)
    result = evaluate_layers(predictors, layer, flags, data, threads, progress)
    if data is not None and config is None and preset is None:
        warn("with no config, bayes assumes the tetrahedron; name the prior that suits your data")
    return result


def evaluate_layers(
    predictors: Mapping[str, Predictor] | Predictor,
    layer: ConfigLayer,
    flags: ConfigLayer,
    data: PromptData | None,
    threads: int | str | None,
    progress: bool,
) -> xr.Dataset:
    config, data = resolve_evaluation(layer, flags, data)
    named = named_predictors(
        predictors,
        ("bayes",),
        lambda _, given: same_prior(getattr(given, "prior", None), config.prior),
    )
    named["bayes"] = bayes_predictor(config.prior)
    with (
        thread_limit(threads),
        default_prior(config.prior),
        progress_bar("prompts", config.prompts, progress) as advance,
    ):
        first: list[Prompts] = []
        declared = np.zeros((len(named), len(config.k)), bool)

        def by_batch() -> Iterator[Moments]:
            batches = _batches(config, data)
            for batch in own_prompts.watched_for_repeats(batches) if callable(data) else batches:
                if not first:
                    first.append(batch)
                    declared[:] = _declared(named, config, batch if callable(data) else data)
                yield _losses(named, batch, config.k)
                advance(len(batch.x))

        moments = combine(by_batch())
        # This comes last, so that the extra calls do not change a random predictor's draws.
        _warn_of_leaks(named, first[0], config.k)
    return _dataset(list(named), moments, _flags(moments, declared, config, data), config, data)


def resolve_evaluation(layer: ConfigLayer, flags: ConfigLayer, data: Any) -> tuple[RiskConfig, Any]:
    """The config, and the user's prompts if there are any, after checking both."""
    given = merge([ConfigLayer({"prompts": DEFAULT_PROMPTS}), layer, flags], RISK_RULES)
    if data is not None:
        given = given.without(key for key in given.values if key.startswith("task."))
        given = merge([given, ConfigLayer({"task.prior": "own"})], RISK_RULES)
    config = _resolved(given)
    if data is not None and not callable(data):
        data = own_prompts.checked_prompts(data, config.prior.dim)
        config = _sized_by(data, config, given, flags)
    if config.precision:
        raise given.error(
            "precision", "is for the risk engine; give predictors a number of prompts"
        )
    if config.k[-1] > MAX_EXAMPLES:
        raise given.error(
            "k", f"goes to {config.k[-1]:,}; predictors get up to {MAX_EXAMPLES:,} examples"
        )
    return config, data


def predictions_on(config: RiskConfig, data: Any, name: str, predictor: Predictor) -> np.ndarray:
    """One predictor's answers (prompts, k) to the prompts of a resolved evaluation."""
    return np.vstack([_predictions(name, predictor, b, config.k) for b in _batches(config, data)])


def _resolved(given: ConfigLayer) -> RiskConfig:
    if unused := [key for key in ("diagnostics", "bounds") if given.values.get(key)]:
        warn(f"evaluate leaves out the {' and '.join(unused)} that this config asks for; use risk")
    return resolve(given.without(unused))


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


def _declared(
    predictors: Mapping[str, Predictor], config: RiskConfig, own: Prompts | None
) -> np.ndarray:
    """By (predictor, k): where a predictor says that its loss has infinite variance."""
    design = design_of_task(config) if own is None else design_of(own)
    return np.array([infinite_variance(*each, config.k, design) for each in predictors.items()])


def _flags(moments: Moments, declared: np.ndarray, config: RiskConfig, data: Any) -> np.ndarray:
    """With the axes of `_losses`."""
    flags = unreliable_mean(moments)
    risks, gaps = flags[:, :2], flags[:, len(_MEANS) :]
    risks |= looks_unreliable(config, moments)[:, :2] | declared[:, None]
    if data is None:
        stderr = moments.stderr[-1, :2].T
        risks[-1] |= prompts_for_coincidences(config, config.k, config.prompts, stderr).T > 0
    risks &= ~np.isnan(moments.mean[:, :2])
    is_same = np.eye(len(flags), dtype=bool)[..., None]
    gaps |= inherited(risks[:, None, 0], risks[None, :, 0], is_same)
    excesses = inherited(risks, risks[-1], is_same[:, -1:])
    return np.hstack([risks, gaps[:, -1:], excesses, gaps])


def _dataset(
    names: list[str], moments: Moments, flags: np.ndarray, config: RiskConfig, data: Any
) -> xr.Dataset:
    places: dict[str, int | slice] = {name: index for index, name in enumerate(_MEANS)}
    result = xr.Dataset(coords={"predictor": names, "other": names, "k": config.k})
    for name, place in (places | {"pairwise_gap": slice(len(_MEANS), None)}).items():
        dims = ("predictor", "k") if name in _MEANS else ("predictor", "other", "k")
        result[name] = dims, moments.mean[:, place]
        result[f"{name}_stderr"] = dims, moments.stderr[:, place]
        result[f"{name}_unreliable"] = dims, flags[:, place]
        if result[name].isnull().all():
            result[name].attrs["reason"] = "these prompts come with no retrieval target"
    result["prompts"] = "k", np.full(len(config.k), moments.size)
    settings = config.settings()
    if data is not None:
        del settings["task"]
        result.attrs["own_data"] = (
            getattr(data, "__name__", "callable") if callable(data) else "arrays"
        )
    return labelled(result, "evaluation", settings, EVALUATION_NAMES)


def _is_built_in(predictor: Predictor) -> bool:
    return str(getattr(predictor, "__module__", "")).startswith("engine.")


def _warn_of_leaks(predictors: Mapping[str, Predictor], prompts: Prompts, ks: np.ndarray) -> None:
    for name, predictor in predictors.items():
        if _is_built_in(predictor):  # The tests already check that those are causal.
            continue
        predict = partial(call_predictor, name, predictor, "regression_predictor")
        if (k := first_leak(predict, (prompts.x, prompts.y), (1, 0), ks)) is not None:
            warn(
                f"predictor {name!r} is not causal, so its risks are too low to compare: its "
                f"prediction at k = {k} changes with the label y[:, {k}] or with later examples"
            )


def _batches(config: RiskConfig, data: Any) -> Iterator[Prompts]:
    length = int(config.k[-1]) + 1
    dim = config.prior.dim
    size = max(1, _ENTRIES_PER_BATCH // ((length + dim) * (dim + 1)))
    for index, start in enumerate(range(0, config.prompts, size)):
        count, seed = min(size, config.prompts - start), (config.seed, index)
        if data is None:
            yield draw_prompts(config.prior, config.task, count, length, seed)
        elif callable(data):
            yield own_prompts.draw(data, dim, seed, count, length)
        else:
            yield own_prompts.cut(data, slice(start, start + count), length)


def _losses(predictors: Mapping[str, Predictor], prompts: Prompts, k: np.ndarray) -> Moments:
    """The batch's moments with axes (predictor, those of `_MEANS` and then each other's gap, k)."""
    targets = np.stack([prompts.learning_target[:, k], prompts.retrieval_target[:, k]], axis=1)
    every = np.stack([_predictions(*each, prompts, k) for each in predictors.items()], axis=1)
    bayes_losses = (every[:, -1:] - targets) ** 2
    parts = []
    for index in range(len(predictors)):
        losses, gaps = ((every[:, [index]] - others) ** 2 for others in (targets, every))
        parts.append(Moments.of(np.hstack([losses, gaps[:, -1:], losses - bayes_losses, gaps])))
    sizes, *arrays = zip(*parts, strict=True)
    return Moments(sizes[0], *map(np.stack, arrays))


def _predictions(name: str, predictor: Predictor, prompts: Prompts, ks: np.ndarray) -> np.ndarray:
    def call(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        out = call_predictor(name, predictor, "regression_predictor", x, y)
        if out.shape != y.shape:
            raise InputError(f"predictor {name!r}: returned shape {out.shape}; expected {y.shape}")
        return out

    x, y, query = prompts[:3]
    prefixes = ((np.hstack([x[:, :k], query[:, [k]]]), y[:, : k + 1]) for k in ks)
    if isinstance(predictor, FitEachPrefix):
        out = np.stack([predictor.predict_last(*prefix) for prefix in prefixes], axis=1)
    elif query is x:
        out = call(x, y)[:, ks]
    else:  # A shifted query cannot serve as the next example, so each k needs its own call.
        out = np.stack([call(*prefix)[:, -1] for prefix in prefixes], axis=1)
    if not (finite := np.isfinite(out).all(axis=0)).all():
        raise InputError(f"predictor {name!r}: returned NaN or infinity at k = {ks[~finite][0]}")
    return out
