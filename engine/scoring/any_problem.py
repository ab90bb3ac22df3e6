"""The default comparison for any problem: a network against its references, at each position."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field
from scipy.special import stdtrit

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Integer, Seed
from engine.core.errors import InputError, warn
from engine.core.io.results import labelled, mean_by
from engine.core.moments import Moments
from engine.problems import batches
from engine.problems.causality import first_leak
from engine.problems.predictors import named_predictors
from engine.problems.protocol import Arrays, Problem, Trained
from engine.scoring.flags import infinite_variance, inherited, unreliable_mean
from engine.scoring.mixture_fit import MIXTURE_NAMES, MixtureFit, prompts_to_fit

_Prompts = Annotated[Integer, Field(ge=2, le=10**8)]
_Length = Annotated[Integer, Field(ge=2, le=10**5)]
USUAL_LENGTH = 32
_FALSE_ALARMS = 1e-4  # The chance of doubting a true Bayes predictor, over all the comparisons.
_ROUNDING = 1e-6  # As a share of the first reference's greatest loss. Predictors may use float32.
_MEANS = {
    "loss": "squared error of the label, or nats of the next token",
    "excess_loss": "loss minus that of the first reference predictor, sequence by sequence",
    "bayes_gap": "squared difference, or KL divergence, from the first reference predictor",
}
_LONG_NAMES = {
    **_MEANS,
    **{
        f"{name}_unreliable": "a few rare prompts dominate the mean, or one of its parts"
        for name in _MEANS
    },
    "predictor": "predictor",
    "position": "pairs or tokens seen",
    **MIXTURE_NAMES,
    "checkpoint_gap": "bayes_gap of the checkpoint, mean over positions",
}


@check_arguments
def compare_by_position(
    problem: Problem,
    trained: Trained,
    *,
    length: _Length | None = None,
    prompts: _Prompts = 2000,
    seed: Seed = 0,
    progress: bool = True,
) -> xr.Dataset:
    longest = longest_sequence(problem, trained.context)
    if length and longest and length > longest:
        raise InputError(f"length: is {length:,}; this network's context holds up to {longest:,}")
    length = length or trained.length or min(USUAL_LENGTH, longest or USUAL_LENGTH)
    batch = _test_set(problem, prompts, length, trained.context, seed)
    is_causal = trained.length is not None  # Our own networks are tested for causality.
    result = _by_position(problem, {"model": trained.predictor}, batch, is_causal)
    result = result.assign(snapshot_fits(problem, trained, batch))
    return labelled(result, "comparison", {"prompts": prompts, "seed": seed}, _LONG_NAMES)


@check_arguments
def evaluate_by_position(
    problem: Problem,
    own: Any = None,
    *,
    length: _Length = USUAL_LENGTH,
    prompts: _Prompts = 2000,
    seed: Seed = 0,
    progress: bool = True,
) -> xr.Dataset:
    """The references, after any predictors of the user's."""
    taken = tuple(batches.references(problem))
    named = named_predictors({} if own is None else own, taken, lambda *_: False)
    batch = _test_set(problem, prompts, length, None, seed)
    result = _by_position(problem, named, batch, own_are_causal=False)
    return labelled(result, "comparison", {"prompts": prompts, "seed": seed}, _LONG_NAMES)


def longest_sequence(problem: Problem, context: int | None) -> int | None:
    """The most pairs or tokens that fit. The last label or token is only a target."""
    if context is None:
        return None
    return (context + 1) // 2 if batches.takes_vectors(problem) else context + 1


def snapshot_fits(problem: Problem, trained: Trained, batch: Arrays) -> xr.Dataset:
    """Each snapshot's `checkpoint_gap`, and its fit as a mixture, on the batch's first rows."""
    count, length = batch["y" if batches.takes_vectors(problem) else "tokens"].shape
    fewer = prompts_to_fit(count, length * problem.inputs.get("vocabulary", 1))
    parts = list(batches.in_parts(problem, {name: a[:fewer] for name, a in batch.items()}))

    def predictions(name: str, predictor: Any) -> np.ndarray:
        return np.concatenate([batches.predictions(problem, name, predictor, p) for p in parts])

    references = {name: predictions(name, p) for name, p in batches.references(problem).items()}
    mixture, bayes = MixtureFit(references), next(iter(references.values()))
    fits, gaps = {}, {}
    for step, predictor in trained.checkpoints():
        own = predictions("model", predictor)
        fits[step], gaps[step] = mixture.fit(own), _gap(bayes, own).mean(axis=1)
    return mixture.by_step(fits).assign(mean_by("step", "checkpoint_gap", gaps))


def _test_set(problem: Problem, size: int, length: int, context: int | None, seed: int) -> Arrays:
    drawn = problem.validation_set(seed=seed, size=size, length=length, context=context)
    return batches.checked_batch(problem, "validation_set", drawn, size, None)


def _by_position(
    problem: Problem, own: Mapping[str, Any], batch: Arrays, own_are_causal: bool
) -> xr.Dataset:
    parts = list(batches.in_parts(problem, batch))
    references = batches.references(problem)
    bayes = [batches.predictions(problem, *next(iter(references.items())), p) for p in parts]

    def scores(name: str, predictor: Any) -> np.ndarray:
        """The quantities in `_MEANS`, by (sequence, quantity, position and then their mean)."""
        rows = []
        for part, best in zip(parts, bayes, strict=True):
            found = batches.predictions(problem, name, predictor, part)
            loss = batches.losses(found, part)
            rows.append(np.stack([loss, loss - batches.losses(best, part), _gap(best, found)], 1))
        values = np.concatenate(rows)
        return np.concatenate([values, values.mean(axis=2, keepdims=True)], axis=2)

    predictors = {**own, **references}
    with np.errstate(invalid="ignore"):  # A predictor that rules out a token has infinite loss.
        moments = {name: Moments.of(scores(name, each)) for name, each in predictors.items()}
    first, is_regression = next(iter(references)), batches.takes_vectors(problem)
    unchecked = references if own_are_causal else predictors
    leaks = [n for n, each in unchecked.items() if warn_of_a_leak(problem, n, each, parts[0])]
    rivals = {name: each for name, each in moments.items() if name not in (first, *leaks)}
    _warn_if_beaten(first, moments[first], rivals, is_regression)

    positions = np.arange(moments[first].mean.shape[1] - 1) + (0 if is_regression else 1)
    mean = np.stack([each.mean[:, :-1] for each in moments.values()], axis=1)
    stderr = np.stack([each.stderr[:, :-1] for each in moments.values()], axis=1)
    flags = np.stack([unreliable_mean(each)[:, :-1] for each in moments.values()], axis=1)
    flags[0] |= [infinite_variance(*each, positions) for each in predictors.items()]
    is_first = np.arange(len(predictors)) == len(own)
    flags[1] = inherited(flags[0], flags[0, is_first], is_first[:, None])
    flags[2] |= flags[1]
    result = xr.Dataset(attrs={"bayes": first})
    for index, name in enumerate(_MEANS):
        for end, values in (("", mean), ("_stderr", stderr), ("_unreliable", flags)):
            result[name + end] = ("predictor", "position"), values[index]
    return result.assign_coords(predictor=list(predictors), position=positions)


@np.errstate(invalid="ignore")
def _warn_if_beaten(
    first: str, of_first: Moments, rivals: Mapping[str, Moments], is_regression: bool
) -> None:
    """Nothing beats the Bayes predictor on average, at any position or over all of them."""
    losses, size = of_first.mean[0], of_first.size
    chance = _FALSE_ALARMS / max(1, len(rivals) * len(losses))
    rounding = _ROUNDING * losses.max(where=np.isfinite(losses), initial=0)
    for name, moments in rivals.items():
        gain, stderr = -moments.mean[1], moments.stderr[1]
        is_clear = gain > np.maximum(-stdtrit(size - 1, chance) * stderr, rounding)
        if not is_regression:
            # A rival that rules out a rare token wins steadily until that token turns up. But by
            # Markov's inequality, its likelihood ratio against Bayes seldom exceeds 1 / chance.
            tokens = size * np.append(np.ones(len(gain) - 1), len(gain) - 1)
            is_clear &= tokens * gain > -np.log(chance)
        if (is_clear := is_clear | (gain == np.inf)).any():
            best = np.where(is_clear, gain, 0).argmax()
            margin = (
                "infinitely" if gain[best] == np.inf else f"{gain[best]:.3g} ± {stderr[best]:.1g}"
            )
            warn(
                f"the first reference, {first!r}, is not the Bayes predictor: the loss of {name!r} "
                f"is up to {margin} lower. excess_loss and bayes_gap are measured from the first, "
                "so list the best reference first"
            )
            return


def _gap(bayes: np.ndarray, own: np.ndarray) -> np.ndarray:
    return np.square(own - bayes) if bayes.ndim == 2 else batches.kl_divergence(bayes, own)


def warn_of_a_leak(problem: Problem, name: str, predictor: Any, batch: Arrays) -> bool:
    """Return whether the predictor reads entries that should be hidden from it."""
    if batches.takes_vectors(problem):
        arrays = [batch["x"], batch["y"]]
        first_hidden = [1, 0]
    else:
        arrays = [batch["tokens"]]
        first_hidden = [1]
    position = first_leak(predictor, arrays, first_hidden, np.arange(arrays[0].shape[1]))
    if position is not None:
        warn(f"predictor {name!r} is not causal: its prediction at {position} reads later entries")
    return position is not None
