"""The table of metrics. A new row here reaches every evaluation and comparison that it suits."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from engine.core.moments import Moments
from engine.distributions.base import LabelScores
from engine.problems.inputs import Inputs, Tokens, Vectors
from engine.problems.kernels.divergence import kl_divergences
from engine.scoring import calibration
from engine.scoring.flags import unreliable_mean
from engine.scoring.prompt_sets import Batch


@dataclass(frozen=True)
class Answers:
    """One predictor's answers to a batch, with all that a metric may compare them to."""

    inputs: Inputs
    batch: Batch
    own: np.ndarray
    bayes: np.ndarray
    everyones: Mapping[str, np.ndarray]
    # What only some predictors give: the `LabelScores` of distributions, whose means `own` holds;
    # or a language model's probability of other words.
    details: Any = None

    @cached_property
    def kl_both_ways(self) -> np.ndarray:
        return kl_divergences(self.batch.targets["truth"], self.own)


class Metric(NamedTuple):
    """A variable of a result. It also gets its `_stderr`, its `_unreliable` and its `mean_`."""

    name: str
    long_name: str
    values: Callable[[Answers], np.ndarray | None]  # By (row, position). None gives NaN.
    inputs: type[Inputs] | None = None  # The kind of input that it needs, if it matters.
    target: str | None = None  # The entry of a batch's `targets` that it needs.
    excess: str | None = None  # The name for its difference from Bayes's, prompt by prompt.
    # For a distance between two predictors: it is flagged where any of these is, for either one.
    inherits_from: tuple[str, ...] = ()
    measured_from: str | None = None  # The other of those two, which it needs. By default, Bayes.
    is_pairwise: bool = False  # Its values are by (row, other predictor, position).
    is_count: bool = False  # It is summed over the prompts, and has no error or mean.
    has_mean: bool = True  # Whether a mean over positions says anything.
    needs_details: bool = False  # Then it is left out unless some predictor gives them.
    axis: tuple[str, np.ndarray] | None = None  # The name and labels of an axis before position.
    # The usual rule is for values that are never negative.
    is_unreliable: Callable[[Moments], np.ndarray] = unreliable_mean

    def suits(self, inputs: Inputs, batch: Batch, predictors: Collection[str]) -> bool:
        has_predictor = self.measured_from is None or self.measured_from in predictors
        has_target = self.target is None or self.target in batch.targets
        return has_predictor and has_target and self.inputs in (None, type(inputs))


def _loss(answers: Answers) -> np.ndarray:
    return answers.inputs.loss(answers.own, answers.batch.observed)


def _gap(answers: Answers) -> np.ndarray:
    if answers.own is answers.bayes:  # Even where it gives an impossible prefix no distribution.
        return np.zeros(answers.batch.observed.shape)
    return answers.inputs.distance(answers.bayes, answers.own)


def _model_gap(answers: Answers) -> np.ndarray:
    return _gap(replace(answers, own=answers.everyones["model"], bayes=answers.own))


def _distance_from(target: str) -> Callable[[Answers], np.ndarray]:
    return lambda answers: answers.inputs.distance(answers.batch.targets[target], answers.own)


def _pairwise_gaps(answers: Answers) -> np.ndarray:
    others = answers.everyones.values()
    return np.stack([answers.inputs.distance(other, answers.own) for other in others], axis=1)


def _of_distributions(
    name: str, long_name: str, values: Callable[[LabelScores], np.ndarray], **options: Any
) -> Metric:
    def if_any(answers: Answers) -> np.ndarray | None:
        return None if answers.details is None else values(answers.details)

    return Metric(name, long_name, if_any, Vectors, needs_details=True, **options)


def _is_impossible(answers: Answers) -> np.ndarray:
    """Whether the predictor has given the tokens so far the probability 0."""
    own, following = answers.own, answers.batch.observed[:, :-1, None]
    if own.min() > 0:
        return np.zeros(own.shape[:2])
    ruled_out = np.einsum("pts->pt", own) == 0
    ruled_out[:, 1:] |= np.take_along_axis(own[:, :-1], following, 2)[..., 0] == 0
    return np.logical_or.accumulate(ruled_out, axis=1).astype(float)


_ERRORS = ("loss", "learning_risk", "kl")

METRICS = (
    Metric(
        "loss",
        "squared error of the observed label, or nats of the observed token",
        _loss,
        excess="excess_loss",
    ),
    Metric(
        "gap",
        "squared difference from the Bayes prediction, or KL(Bayes, prediction) in nats",
        _gap,
        inherits_from=_ERRORS,
    ),
    Metric(
        "model_gap",
        "the model's squared difference from this predictor, or KL(this predictor, model) in nats",
        _model_gap,
        inherits_from=_ERRORS,
        measured_from="model",
    ),
    Metric(
        "learning_risk",
        "task-learning risk",
        _distance_from("truth"),
        Vectors,
        "truth",
        excess="learning_excess",
    ),
    Metric(
        "retrieval_risk",
        "task-retrieval risk",
        _distance_from("retrieval_target"),
        Vectors,
        "retrieval_target",
        excess="retrieval_excess",
    ),
    Metric(
        "pairwise_gap",
        "mean squared difference between the two predictors' predictions",
        _pairwise_gaps,
        Vectors,
        inherits_from=_ERRORS,
        is_pairwise=True,
    ),
    _of_distributions(
        "log_loss",
        "negative log density of the observed label, in nats",
        lambda scores: scores.log_loss,
        excess="excess_log_loss",
        is_unreliable=calibration.one_dominates,
    ),
    _of_distributions("crps", "continuous ranked probability score", lambda scores: scores.crps),
    _of_distributions(
        "coverage",
        "share of labels inside the central interval",
        lambda scores: calibration.is_covered(scores.pit),
        axis=("level", calibration.LEVELS),
        is_unreliable=calibration.too_few_events,
    ),
    _of_distributions(
        "pit_histogram",
        "share of labels at which the predicted CDF falls in the bin",
        lambda scores: calibration.is_in_bin(scores.pit),
        axis=("bin", calibration.BINS),
        is_unreliable=calibration.too_few_events,
    ),
    Metric(
        "kl",
        "KL(truth, prediction) in nats",
        lambda answers: answers.kl_both_ways[0],
        Tokens,
        "truth",
        excess="excess_kl",
    ),
    Metric(
        "reverse_kl",
        "KL(prediction, truth) in nats",
        lambda answers: answers.kl_both_ways[1],
        Tokens,
        "truth",
        excess="excess_reverse_kl",
    ),
    Metric(
        "cumulative_regret",
        "KL(truth, prediction) in nats, summed over the positions so far",
        lambda answers: answers.kl_both_ways[0].cumsum(axis=-1),
        Tokens,
        "truth",
        has_mean=False,
    ),
    Metric(
        "elsewhere",
        "probability that a language model gave to none of the words",
        lambda answers: answers.details,
        Tokens,
        needs_details=True,
    ),
    Metric(
        "impossible",
        "prompts so far to which the predictor gives probability 0",
        _is_impossible,
        Tokens,
        "truth",
        is_count=True,
    ),
)
