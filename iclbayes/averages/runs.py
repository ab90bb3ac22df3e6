"""A swept result, averaged over some of its dimensions."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from engine.core.errors import InputError, quoted, unknown, warn
from engine.core.io.results import ResultLike, load_result
from iclbayes.averages.seeds import (
    is_scored_on_documents,
    may_share_prompts,
    seed_dimensions,
    swept_dimensions,
    swept_keys,
)
from iclbayes.averages.statistics import NORMAL_QUANTILE, mean_of_present, mean_of_runs

_RECORDS = {
    "runs": "runs in the average",
    "diverged_runs": "runs that diverged, and are left out of the average",
    "left_out": "which runs diverged, and are left out of the average",
}
_TRUE_OF_EVERY_RUN = ("precision_reached",)  # Any other boolean is true if it is for any run.
_SHARES = ("mixture_weight", "mixture_unexplained", "accuracy")
_MAX_LISTED = 8


def average(result: ResultLike, over: str | Sequence[str] = "seed") -> xr.Dataset:
    """Average a swept result over seeds, or over any other swept dimensions.

    With n runs, the square of `_stderr` is their sample variance over n. Where the runs share their
    prompts, as training seeds do, it also holds the mean of their squared errors over prompts.
    docs/sweeps.md gives the details.

    Parameters
    ----------
    result : xarray.Dataset, str or path
        A result of `sweep`, or of `compare` on several runs or networks; or its file.
    over : str or list of str, default "seed"
        The swept dimensions to average, by their names or their whole keys.

    Returns
    -------
    xarray.Dataset
        A result of the same kind without those dimensions. Each estimate gains `_low` and `_high`,
        a 95% interval by Student's t, and keeps any run's flag. `runs` counts the runs. Those that
        diverged are left out, and `left_out` names them. With one run the spread is unknown, so
        the interval is NaN and `_stderr` is the prompts' error alone. Both cases give a warning.

    Examples
    --------
    >>> from iclbayes.sweeps import sweep
    >>> mean = average(sweep({"sweep": {"seed": "0..2"}}, k="0..7", prompts=1000))
    >>> int(mean.runs), mean.learning_risk_high.dims
    (3, ('k',))
    """
    result = load_result(result)
    mean = average_quietly(result, dimensions_named(result, over))
    for text in notes_on_average(mean):
        warn(text)
    return mean


def notes_on_average(result: xr.Dataset) -> list[str]:
    """Clauses that must go with an average, wherever it is shown."""
    return list(json.loads(result.attrs.get("average_notes", "[]")))


def dimensions_named(result: xr.Dataset, over: Any, argument: str = "over") -> list[str]:
    """The swept dimensions that a user's names or keys stand for."""
    names = list(over) if isinstance(over, Iterable) and not isinstance(over, str) else [over]
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"{argument}: expected names of swept dimensions, got {quoted(over)}")
    swept, seeds = swept_dimensions(result), seed_dimensions(result)
    owners = {n: dim for dim in swept for pair in swept_keys(result, dim).items() for n in pair}
    dims = []
    for name in names:
        dim = name if name in swept else owners.get(name)
        if dim is None:
            raise InputError(f"{argument}: {_why_not_swept(result, name)}")
        if dim != name and len(swept_keys(result, dim)) > 1 and dim not in seeds:
            raise InputError(f"{argument}: {name} moves with other keys; give their group, {dim!r}")
        dims.append(dim)
    return list(dict.fromkeys(dims))


def _why_not_swept(result: xr.Dataset, name: str) -> str:
    if name in result.attrs.get("averaged_over", "").split(", "):
        return f"this result is already averaged over {name}"
    if swept := swept_dimensions(result):
        return unknown("swept dimension", name, swept)
    return f"this {result.attrs['kind']} result has no swept dimension; sweep {quoted(name)} first"


def average_quietly(result: xr.Dataset, dims: list[str]) -> xr.Dataset:
    """`average`, which leaves its warnings in `notes_on_average`."""
    mean = result.drop_dims(dims)
    for name in _RECORDS.keys() & mean.coords.keys():
        raise InputError(f"an average needs the name {name!r}; rename that group of the sweep")
    for dim in (dim for dim in dims if not result.sizes[dim]):
        raise InputError(f"{dim}: is empty, so there is nothing to average")
    runs = _Runs(result, dims)
    estimates = [str(name) for name in result if _is_estimate(result, str(name))]
    errors = {name + end for name in estimates for end in ("_stderr", "_low", "_high")}
    variables: dict[str, xr.Variable] = {}
    for name in map(str, result):
        if name in errors or name in _RECORDS or name in mean:
            continue
        variables |= runs.estimate(name) if name in estimates else {name: runs.plain(name)}
    mean = mean.assign(variables | runs.records())
    earlier = [result.attrs["averaged_over"]] if "averaged_over" in result.attrs else []
    notes = [*notes_on_average(result), *runs.notes(mean["runs"])]
    return mean.assign_attrs(
        averaged_over=", ".join(earlier + dims),
        average_notes=json.dumps(list(dict.fromkeys(notes))),
    )


def _is_estimate(result: xr.Dataset, name: str) -> bool:
    return f"{name}_stderr" in result or (f"{name}_low" in result and f"{name}_high" in result)


def _margin(result: xr.Dataset, name: str) -> xr.DataArray:
    """The longer side of a variable's interval."""
    above, below = result[f"{name}_high"] - result[name], result[name] - result[f"{name}_low"]
    return above.clip(min=below).drop_attrs()


class _Runs:
    """A result's runs along some dimensions, and how each kind of variable is averaged."""

    def __init__(self, result: xr.Dataset, dims: list[str]) -> None:
        self.result, self.dims, self.axes = result, dims, tuple(range(len(dims)))
        self.others = [dim for dim in swept_dimensions(result) if dim not in dims]
        sizes = {dim: result.sizes[dim] for dim in (*dims, *self.others)}
        is_kept = xr.Variable(tuple(sizes), np.ones(tuple(sizes.values()), bool))
        if "diverged" in result:
            is_kept = is_kept & (result["diverged"].variable == 0)
        self.is_kept = xr.DataArray(is_kept)
        self.is_ragged = False
        self._may_share = cache(lambda each: may_share_prompts(result, dims, self.is_kept, each))

    def estimate(self, name: str) -> dict[str, xr.Variable]:
        result, rest = self.result, self._rest(name)
        if f"{name}_stderr" in result:
            error = result[f"{name}_stderr"]
        else:
            error = _margin(result, name) / NORMAL_QUANTILE
        is_kept = self._array(self.is_kept, rest)
        values = np.where(is_kept, self._array(result[name], rest), np.nan)
        is_missing = np.isnan(values)
        self.is_ragged |= bool((is_missing & is_kept & ~is_missing.all(self.axes)).any())
        is_shared = self._may_share(is_scored_on_documents(result, name))
        is_shared = is_shared.variable.set_dims({dim: result.sizes[dim] for dim in rest})
        mean, stderr, low, high = mean_of_runs(
            values, self._array(error, rest), is_shared.values, len(self.dims)
        )
        if "averaged_over" in result.attrs and f"{name}_high" in result:
            # A second average removes none of the doubt that a few runs left in the first.
            earlier = np.where(is_kept, self._array(_margin(result, name), rest), np.nan)
            margin = np.nan_to_num(mean_of_present(earlier, self.axes))
            low, high = np.minimum(low, mean - margin), np.maximum(high, mean + margin)
        if name.endswith(_SHARES):
            low, high = low.clip(0, 1), high.clip(0, 1)

        def described(text: str) -> dict[str, str]:
            return {"long_name": f"{text} of {name}'s average over {', '.join(self.dims)}"}

        return {
            name: xr.Variable(rest, mean, result[name].attrs),
            f"{name}_stderr": xr.Variable(rest, stderr, error.attrs | described("standard error")),
            f"{name}_low": xr.Variable(rest, low, described("lower end of the 95% interval")),
            f"{name}_high": xr.Variable(rest, high, described("upper end of the 95% interval")),
        }

    def plain(self, name: str) -> xr.Variable:
        """A variable without an error: a flag, a text, a count or a setting."""
        variable, rest = self.result[name], self._rest(name)
        values, is_kept = self._array(variable, rest), self._array(self.is_kept, rest)
        combined: Any
        if name == "diverged":
            combined = ~is_kept.any(self.axes)
        elif name == "point_attributes":
            combined = self._texts(values, is_kept, _least_trained)
        elif name in _TRUE_OF_EVERY_RUN:
            combined = (values == 1).all(self.axes, where=is_kept)
        elif variable.dtype == bool or name.endswith("_unreliable"):
            combined = (values == 1).any(self.axes, where=is_kept)
        elif variable.dtype.kind in "iuf":
            combined = mean_of_present(np.where(is_kept, values, np.nan), self.axes)
            if variable.dtype.kind != "f" and not np.nansum(combined % 1):
                combined = np.nan_to_num(combined).astype(variable.dtype)  # A grid pads with 0.
        else:
            combined = self._texts(values, is_kept, _distinct)
        return xr.Variable(rest, combined, variable.attrs)

    def records(self) -> dict[str, xr.Variable]:
        """The counts of runs. They add up those of an earlier average."""
        is_kept, result = self.is_kept, self.result
        records = {"runs": self._array(result.get("runs", is_kept), self.others).sum(self.axes)}
        if "diverged" in result:
            diverged = self._array(result.get("diverged_runs", ~is_kept), self.others)
            records["diverged_runs"] = diverged.sum(self.axes)
            labels = np.full(diverged.shape, "", object)
            for place in zip(*diverged.nonzero(), strict=True):
                at = dict(zip((*self.dims, *self.others), place, strict=True))
                earlier = (
                    result["left_out"][at].item().split("; ") if "left_out" in result else [""]
                )
                own = self._label(at, self.dims)
                labels[place] = "; ".join(_distinct([own, each]) for each in earlier)
            records["left_out"] = self._texts(labels, diverged > 0, "; ".join)
        return {
            n: xr.Variable(self.others, r, {"long_name": _RECORDS[n]}) for n, r in records.items()
        }

    def notes(self, counts: xr.DataArray) -> list[str]:
        notes, over = [], " and ".join(self.dims)
        if "runs" not in self.result and not self.is_kept.all():
            places = np.argwhere(~self.is_kept.values)
            dims = list(map(str, self.is_kept.dims))
            listed = [self._label(dict(zip(dims, at, strict=True)), dims) for at in places]
            more = "; and more, named in left_out" if len(listed) > _MAX_LISTED else ""
            notes.append(
                f"{len(listed):,} of {self.is_kept.size:,} runs diverged, and the average leaves "
                f"out: {'; '.join(listed[:_MAX_LISTED])}{more}"
            )
        if lone := int((self.is_kept.sum(self.dims) == 1).sum()):
            where = "" if lone == counts.size else f" at {lone:,} of {counts.size:,} points"
            notes.append(
                f"with one run{where}, the spread over {over} is unknown: there is no interval, "
                "and the standard error leaves that spread out"
            )
        if self.is_ragged:
            notes.append(
                f"the runs along {over} differ in their k, positions, steps or predictors, so some "
                "values average fewer runs, and their means may cover different ranges"
            )
        return notes

    def _rest(self, name: str) -> list[str]:
        own = map(str, self.result[name].dims)
        return [dim for dim in dict.fromkeys((*self.others, *own)) if dim not in self.dims]

    def _array(self, variable: xr.DataArray, rest: list[str]) -> np.ndarray:
        sizes = {dim: self.result.sizes[dim] for dim in (*self.dims, *rest)}
        return variable.variable.set_dims(sizes).values

    def _texts(self, values: np.ndarray, is_kept: np.ndarray, join: Callable[..., str]) -> Any:
        shape = values.shape[len(self.dims) :]
        cells = ((..., *place) for place in np.ndindex(shape))
        return np.array([join(values[at][is_kept[at]].tolist()) for at in cells]).reshape(shape)

    def _label(self, at: dict[str, Any], dims: list[str]) -> str:
        return ", ".join(
            f"{name}={self.result[name].values[at[dim]]}"
            for dim in dims
            for name in swept_keys(self.result, dim)
        )


def _distinct(texts: list[Any]) -> str:
    return ", ".join(dict.fromkeys(str(text) for text in texts if text))


def _least_trained(attributes: list[str]) -> str:
    """One run's attributes stand for them all. An unfinished run is chosen, so that it shows."""

    def steps_left(text: str) -> int:
        own = json.loads(text)
        return max(0, int(own.get("planned_steps", 0) - own.get("step", 0)))

    return max(attributes, key=steps_left, default="{}")
