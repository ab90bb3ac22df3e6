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
from engine.scoring.design import design_of
from engine.scoring.flags import infinite_variance, inherited, unreliable_mean
from engine.scoring.metrics import METRICS, Answers, Metric
from engine.scoring.prompt_sets import Batch, PromptSet

_LONG_NAMES = {
    "predictor": "predictor",
    "other": "the other predictor",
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

    def tally(self, batch: Batch, predictions: Mapping[str, np.ndarray]) -> Tally:
        inputs, bayes = self.prompt_set.inputs, predictions[self.bayes]
        answers = {
            n: Answers(inputs, batch, predictions[n], bayes, predictions) for n in self.names
        }
        tally = Tally({name: self._moments(values) for name, values in batch.statistics.items()})
        for metric in self.metrics:
            values = {name: metric.values(each) for name, each in answers.items()}
            tally[metric.name] = _stacked(map(self._moments, values.values()))
            if metric.excess:
                best = values[self.bayes]
                excesses = (_itself(v) if v is best else v - best for v in values.values())
                tally[metric.excess] = _stacked(map(self._moments, excesses))
        return tally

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
            for end, values in zip(("", "_stderr", "_unreliable"), estimate, strict=True):
                own, mean = ({} if end else {"long_name": text} for text in _names(long_name, dim))
                variables[name + end] = (*dims, dim), values[..., :-1], own
                variables[f"mean_{name}{end}"] = dims, values[..., -1], mean

        for metric in self.metrics:
            moments = tally[metric.name]
            dims = ("predictor", "other") if metric.is_pairwise else ("predictor",)
            if metric.is_count:
                counts = np.rint(moments.mean[..., :-1] * moments.size).astype(np.int64)
                variables[metric.name] = (*dims, dim), counts, {"long_name": metric.long_name}
                continue
            # The moments of a sample that holds infinity are not numbers.
            is_infinite = moments.largest == np.inf
            estimate = (np.where(is_infinite, np.inf, a) for a in (moments.mean, moments.stderr))
            add(metric.name, metric.long_name, dims, *estimate, flags[metric.name])
            if metric.excess:
                long_name = f"{metric.name} minus that of Bayes, prompt by prompt"
                excess = self._excess(tally[metric.excess], is_infinite)
                add(metric.excess, long_name, dims, *excess, flags[metric.excess])
        for name, moments in tally.items():
            if name not in variables:  # One of the batches' own statistics.
                add(name, name, (), moments.mean, moments.stderr, flags[name])

        coordinates = {"predictor": self.names, dim: self.prompt_set.positions}
        if any(metric.is_pairwise for metric in self.metrics):
            coordinates["other"] = self.names
        if isinstance(self.prompt_set.inputs, Vectors):
            variables["in_means"] = dim, self.in_means
        result = xr.Dataset(variables, coordinates, {"bayes": self.bayes})
        for name in _LONG_NAMES.keys() & result.variables.keys():
            result[name].attrs["long_name"] = _LONG_NAMES[name]
        return result

    def _excess(self, moments: Moments, is_infinite: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where both losses are infinite, the excess is 0 with an infinite error."""
        of_bayes = is_infinite[self.names.index(self.bayes)]
        cases = [is_infinite & of_bayes, is_infinite, np.broadcast_to(of_bayes, is_infinite.shape)]
        mean = np.select(cases, [0, np.inf, -np.inf], moments.mean)
        is_unknown = (is_infinite | of_bayes) & (moments.stderr != 0)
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
            own = flags[metric.name]
            own |= self._has_infinite_variance & ~np.isnan(tally[metric.name].largest)
            if metric.excess:
                flags[metric.excess] = inherited(own, own[bayes], is_same[bayes])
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


def _itself(values: np.ndarray) -> np.ndarray:
    """Values minus themselves. That is 0 even if they are infinite."""
    return np.where(np.isnan(values), np.nan, 0.0)


def _stacked(parts: Iterable[Moments]) -> Moments:
    sizes, *arrays = zip(*parts, strict=True)
    return Moments(sizes[0], *map(np.stack, arrays))


def _names(long_name: str, dim: str) -> tuple[str, str]:
    return long_name, f"{long_name}, mean over {'k' if dim == 'k' else 'positions'}"
