"""`evaluate` and `compare` for any problem, from the five members of its protocol alone."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field
from scipy.special import stdtrit

from engine.core.config.schema import check_arguments
from engine.core.config.stack import MADE_WITH
from engine.core.config.value_types import Integer, Seed
from engine.core.errors import InputError, warn
from engine.core.io.results import labelled
from engine.core.leaks import not_causal
from engine.core.resources import check_memory
from engine.problems.batches import checked_batch, references, warn_of_unused_entries
from engine.problems.inputs import Tokens, inputs_of
from engine.problems.predictors import is_ours, named_predictors, with_others
from engine.problems.protocol import Problem, Trained
from engine.problems.recorded import OWN_SECTION, NamedProblem, name_of, own_section
from engine.scoring.across_tests import matched_to
from engine.scoring.loop import released_gap, score
from engine.scoring.prompt_sets import PromptSet, prompt_set_of
from engine.scoring.snapshots import score_snapshots, snapshot_prompts

USUAL_LENGTH = 32
USUAL_PROMPTS = 2000
Prompts = Annotated[Integer, Field(ge=2, le=10**8)]
Length = Annotated[Integer, Field(ge=2, le=10**6)]
_FALSE_ALARMS = 1e-4  # The chance of doubting a true Bayes predictor, over all the comparisons.
_ROUNDING = 1e-6  # As a share of the first reference's greatest loss. Predictors may use float32.


@check_arguments
def evaluate_by_position(
    problem: Problem,
    own: Any = None,
    *,
    test: Any = None,
    length: Length = USUAL_LENGTH,
    prompts: Prompts = USUAL_PROMPTS,
    seed: Seed = 0,
    progress: bool = True,
) -> xr.Dataset:
    """Score the references, and any predictors passed as `own`."""
    prompt_set = _prompt_set(problem, test, prompts, length, None, seed)
    own = {} if own is None else own
    result = _scores(references(problem), own, _shifted(problem, test), prompt_set, progress)
    return labelled(result, "comparison", _settings(problem, length, prompts, seed), {})


@check_arguments
def compare_by_position(
    problem: Problem,
    trained: Trained,
    *,
    test: Any = None,
    length: Length | None = None,
    prompts: Prompts = USUAL_PROMPTS,
    seed: Seed = 0,
    progress: bool = True,
) -> xr.Dataset:
    longest = trained.context and inputs_of(problem).length_within(trained.context)
    if length and longest and length > longest:
        raise InputError(f"length: is {length:,}; this network's context holds up to {longest:,}")
    length = length or trained.length or min(USUAL_LENGTH, longest or USUAL_LENGTH)
    prompt_set = _prompt_set(problem, test, prompts, length, trained.context, seed)
    known = with_others(references(problem), trained.others)
    result = _scores(known, trained.predictor, _shifted(problem, test), prompt_set, progress)
    fewer = snapshot_prompts(prompt_set)
    result = result.assign(score_snapshots([prompt_set], trained, known, fewer))
    return labelled(result, "comparison", _settings(problem, length, prompts, seed), {})


def _settings(problem: Any, length: int, prompts: int, seed: int) -> dict[str, Any]:
    sizes = {"length": length, "prompts": prompts, "seed": seed}
    if isinstance(problem, NamedProblem):
        return {OWN_SECTION: own_section(problem), **sizes}
    return {**sizes, MADE_WITH: {"function": "evaluate", "problem": name_of(problem)}}


def _shifted(problem: Problem, test: Any) -> Any:
    """The test, unless its prompts are those that the problem's references were made for."""
    return None if test is problem and not hasattr(test, "test_prompts") else test


def _prompt_set(
    problem: Problem, test: Any, size: int, length: int, context: int | None, seed: int
) -> PromptSet:
    source = problem if test is None else test
    if hasattr(test, "test_prompts"):
        found = replace(test.test_prompts(size, length, seed), dim="position")
    elif is_ours(source) and hasattr(source, "prompt_set"):
        found = source.prompt_set(size, length, seed)
    else:
        drawn = source.validation_set(seed=seed, size=size, length=length, context=context)
        sequences = checked_batch(source, "validation_set", drawn, size, None, "truth")
        warn_of_unused_entries(source, "validation_set", drawn)
        found = prompt_set_of(inputs_of(source), sequences)
    return replace(found, on_own_prior=_shifted(problem, test) is None)


def _scores(
    known: dict[str, Any], own: Any, test: Any, prompt_set: PromptSet, progress: bool
) -> xr.Dataset:
    known = known if test is None else with_others(known, matched_to(test))

    def is_known(name: str, predictor: Any) -> bool:
        return predictor is known[name]

    predictors: Mapping[str, Any] = named_predictors(own, tuple(known), is_known) | known
    per_position = len(predictors) * (350 + 2 * prompt_set.inputs.size)
    length = len(prompt_set.positions)
    check_memory(8 * length * per_position, f"scores at {length:,} positions")
    result = score([prompt_set], predictors, next(iter(known)), progress)
    if test is None:
        _warn_if_beaten(result, prompt_set)
    return result.assign(released_gap(result))


@np.errstate(invalid="ignore")
def _warn_if_beaten(result: xr.Dataset, prompt_set: PromptSet) -> None:
    """Nothing causal beats the Bayes predictor on average, at any position or over all of them."""
    first, positions = result.attrs["bayes"], len(prompt_set.positions)
    excused = first, *not_causal(result)
    rivals = [name for name in result["predictor"].values if name not in excused]
    chance = _FALSE_ALARMS / max(1, len(rivals) * (positions + 1))
    losses = result["loss"].sel(predictor=first).values
    rounding = _ROUNDING * losses.max(where=np.isfinite(losses), initial=0)
    for name in rivals:
        one = result.sel(predictor=name)
        gain = -np.append(one["excess_loss"], one["mean_excess_loss"])
        stderr = np.append(one["excess_loss_stderr"], one["mean_excess_loss_stderr"])
        is_clear = gain > np.maximum(-stdtrit(prompt_set.count - 1, chance) * stderr, rounding)
        if isinstance(prompt_set.inputs, Tokens):
            # A rival that rules out a rare token wins steadily until that token turns up. But by
            # Markov's inequality, its likelihood ratio against Bayes seldom exceeds 1 / chance.
            tokens = prompt_set.count * np.append(np.ones(positions), positions)
            is_clear &= tokens * gain > -np.log(chance)
        if (is_clear := is_clear | (gain == np.inf)).any():
            best = np.where(is_clear, gain, 0).argmax()
            is_finite = np.isfinite(gain[best])
            margin = f"{gain[best]:.3g} ± {stderr[best]:.1g}" if is_finite else "infinitely"
            warn(
                f"the first reference, {first!r}, is not the Bayes predictor: the loss of "
                f"{str(name)!r} is up to {margin} lower. excess_loss and gap are measured from the "
                "first, so list the best reference first"
            )
            return
