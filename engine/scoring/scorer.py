"""From predictions to a dataset: each metric's moments, flags and mean over positions.

Moments have the axes (predictor, ..., column). The columns are the positions, and then one more
for each prompt's own mean over them, which gives the mean over positions its true error.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from engine.core.moments import Moments
from engine.problems.inputs import Vectors
from engine.problems.protocol import Arrays
from engine.scoring.calibration import OWN_PRIOR, OWN_PRIOR_LONG_NAME
from engine.scoring.design import design_of
from engine.scoring.flags import infinite_variance, inherited, unreliable_mean
from engine.scoring.metrics import METRICS, Answers, Metric
from engine.scoring.prompt_sets import Batch, PromptSet

_ENDINGS = "", "_stderr", "_unreliable"
_LONG_NAMES = {
    "predictor": "predictor",
    "other": "the other predictor",
    "level": "probability of the central interval",
    "bin": "centre of a bin of the predicted CDF at the label",
    OWN_PRIOR: OWN_PRIOR_LONG_NAME,
    "k": "in-context examples",
    "position": "pairs or tokens seen",
    "in_means": "whether means over positions include this one; a query of 0 tests nothing",
}


class Tally(dict[str, Moments]):
    """The moments of every quantity, by name."""

    def joined(self, other: "Tally") -> "Tally":
        return Tally({name: moments.joined(other[name]) for name, moments in self.items()})


class Scorer:
    """Scores some predictors on one set of prompts. The first batch decides which metrics apply."""

    def __init__(
        self,
        prompt_set: PromptSet,
        first: Batch,
        predictors: Mapping[str, Any],
        bayes: str,
        metrics: Sequence[Metric] = METRICS,
    ) -> None:
        self.prompt_set = prompt_set
        self.names = list(predictors)
        self.bayes = bayes
        self.metrics = [
            each for each in metrics if each.suits(prompt_set.inputs, first, self.names)
        ]
        self.in_means = _tests_something(first, prompt_set.positions)
        design = prompt_set.design
        if design is None and isinstance(prompt_set.inputs, Vectors):
            design = design_of(first.prompts["x"], first.prompts["y"])
        declared = np.array(
            [infinite_variance(*each, prompt_set.positions, design) for each in predictors.items()]
        )
        in_the_mean = declared[:, self.in_means].any(axis=1, keepdims=True)
        self._has_infinite_variance = np.hstack([declared, in_the_mean])

    def tally(self, batch: Batch, predictions: Arrays, details: Mapping[str, Any]) -> Tally:
        inputs, bayes = self.prompt_set.inputs, predictions[self.bayes]
        answers = {
            name: Answers(inputs, batch, predictions[name], bayes, predictions, details.get(name))
            for name in self.names
        }
        tally = Tally({name: self._moments(values) for name, values in batch.statistics.items()})
        for metric in self.metrics:
            values = {name: metric.values(each) for name, each in answers.items()}
            shape = len(batch.observed), *([len(metric.axis[1])] if metric.axis else [])
            tally[metric.name] = self._by_predictor(values.values(), shape)
            if metric.excess:
                excesses = (_excess_over(values[self.bayes], own) for own in values.values())
                tally[metric.excess] = self._by_predictor(excesses, shape)
        return tally

    def _by_predictor(self, values: Iterable[np.ndarray | None], shape: tuple[int, ...]) -> Moments:
        """`shape` is that of a predictor's values, without the positions."""
        blank = np.full((*shape[1:], len(self.in_means) + 1), np.nan)
        none = Moments(shape[0], blank, blank, blank)
        sizes, *arrays = zip(
            *(none if v is None else self._moments(v) for v in values), strict=True
        )
        return Moments(sizes[0], *map(np.stack, arrays))

    def _moments(self, values: np.ndarray) -> Moments:
        values = np.ascontiguousarray(values)  # In one memory order, equal values give equal bits.
        counted = values if self.in_means.all() else values[..., self.in_means]
        means = counted.sum(axis=-1, keepdims=True) / counted.shape[-1]
        size, *parts = Moments.of(values)
        both = zip(parts, Moments.of(means)[1:], strict=True)
        return Moments(size, *(np.concatenate(each, axis=-1) for each in both))

    def dataset(self, tally: Tally) -> xr.Dataset:
        dim, flags = self.prompt_set.dim, self._flags(tally)
        variables: dict[str, Any] = {}

        def add(name: str, long_name: str, dims: tuple[str, ...], *estimate: np.ndarray) -> None:
            for end, values in zip(_ENDINGS, estimate, strict=True):
                own, mean = ({} if end else {"long_name": text} for text in _names(long_name, dim))
                variables[name + end] = (*dims, dim), values[..., :-1], own
                variables[f"mean_{name}{end}"] = dims, values[..., -1], mean

        for metric in self.metrics:
            moments = tally[metric.name]
            dims: tuple[str, ...] = ("predictor", "other") if metric.is_pairwise else ("predictor",)
            dims += metric.axis[:1] if metric.axis else ()
            if metric.is_count:
                counts = np.rint(moments.mean[..., :-1] * moments.size).astype(np.int64)
                variables[metric.name] = (*dims, dim), counts, {"long_name": metric.long_name}
                continue
            # The moments of a sample that holds infinity are not numbers.
            is_infinite = moments.largest == np.inf
            estimate = (np.where(is_infinite, np.inf, a) for a in (moments.mean, moments.stderr))
            add(metric.name, metric.long_name, dims, *estimate, flags[metric.name])
            for end in () if metric.has_mean else _ENDINGS:
                del variables[f"mean_{metric.name}{end}"]
            if metric.excess:
                long_name = f"{metric.name} minus that of Bayes, prompt by prompt"
                excess = self._excess(tally[metric.excess], moments.largest)
                add(metric.excess, long_name, dims, *excess, flags[metric.excess])
        for name, moments in tally.items():
            if name not in variables:  # One of the batches' own statistics.
                add(name, name, (), moments.mean, moments.stderr, flags[name])

        coordinates = {"predictor": self.names, dim: self.prompt_set.positions}
        coordinates.update(metric.axis for metric in self.metrics if metric.axis)
        if "log_loss" in tally:
            variables[OWN_PRIOR] = (), self.prompt_set.on_own_prior
        if any(metric.is_pairwise for metric in self.metrics):
            coordinates["other"] = self.names
        if isinstance(self.prompt_set.inputs, Vectors):
            variables["in_means"] = dim, self.in_means
        result = xr.Dataset(variables, coordinates, {"bayes": self.bayes})
        for name in _LONG_NAMES.keys() & result.variables.keys():
            result[name].attrs["long_name"] = _LONG_NAMES[name]
        return result

    def _excess(self, moments: Moments, largest: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where both losses are infinite, the excess is 0 with an infinite error."""
        is_infinite, is_scored = largest == np.inf, ~np.isnan(largest)
        of_bayes = is_infinite[self.names.index(self.bayes)]
        cases = [is_infinite & of_bayes, is_infinite, np.broadcast_to(of_bayes, is_infinite.shape)]
        is_scored = is_scored & is_scored[self.names.index(self.bayes)]
        mean = np.where(is_scored, np.select(cases, [0, np.inf, -np.inf], moments.mean), np.nan)
        is_unknown = (is_infinite | of_bayes) & (moments.stderr != 0) & is_scored
        return mean, np.where(is_unknown, np.inf, moments.stderr)

    def _flags(self, tally: Tally) -> Arrays:
        bayes = self.names.index(self.bayes)
        is_same = np.eye(len(self.names), dtype=bool)[..., None]
        rounding = self.prompt_set.inputs.rounding
        flags = {name: unreliable_mean(m) & (m.mean >= rounding) for name, m in tally.items()}
        by_position = {
            name: Moments(size, *(array[..., :-1] for array in arrays))
            for name, (size, *arrays) in tally.items()
        }
        subject = self.prompt_set.foreseen_for
        subject_index = self.names.index(subject) if subject in self.names else bayes
        for name, foreseen in self.prompt_set.foreseen_flags(by_position, subject_index).items():
            if name in flags:
                flags[name][..., :-1] |= foreseen
        for metric in (each for each in self.metrics if not each.inherits_from):
            is_scored = ~np.isnan(tally[metric.name].largest)
            if metric.needs_details:
                flags[metric.name] = metric.is_unreliable(tally[metric.name])
            else:
                flags[metric.name] |= self._has_infinite_variance & is_scored
            if metric.excess:
                own = flags[metric.name]
                flags[metric.excess] = inherited(own, own[bayes], is_same[bayes])
                if metric.needs_details:
                    flags[metric.excess] |= metric.is_unreliable(tally[metric.excess])
                    flags[metric.excess] &= is_scored & is_scored[bayes]
        for metric in (each for each in self.metrics if each.inherits_from):
            parts = np.any([flags[name] for name in metric.inherits_from if name in flags], axis=0)
            pairs = inherited(parts[:, None], parts[None], is_same)
            other = self.names.index(metric.measured_from or self.bayes)
            flags[metric.name] |= pairs if metric.is_pairwise else pairs[:, other]
        # The labels' noise hides a long tail in the loss, which the paired difference still has.
        flags["excess_loss"] |= flags["gap"]
        is_infinite = tally["loss"].largest == np.inf  # Two such losses have no known difference.
        flags["excess_loss"] |= is_infinite & is_infinite[bayes] & ~is_same[bayes]
        return flags


def _tests_something(batch: Batch, positions: np.ndarray) -> np.ndarray:
    """By position. Where a shift has left every query 0, every predictor is right."""
    if "query" not in batch.prompts:
        return np.ones(len(positions), bool)
    return np.asarray(batch.prompts["query"][:, positions].any(axis=(0, 2)))


def _excess_over(best: np.ndarray | None, values: np.ndarray | None) -> np.ndarray | None:
    """Values minus themselves are 0, even if they are infinite."""
    if best is None or values is None:
        return None
    return np.where(np.isnan(values), np.nan, 0.0) if values is best else values - best


def _names(long_name: str, dim: str) -> tuple[str, str]:
    return long_name, f"{long_name}, mean over {'k' if dim == 'k' else 'positions'}"
