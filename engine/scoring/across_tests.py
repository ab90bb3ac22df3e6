"""One evaluation or comparison for each named test, joined along the dimension `test`.

A problem's `evaluate` and `compare` take one test as `test`, which is another problem. They draw
its prompts, keep their own references, and add its own Bayes predictor as `MATCHED`.
"""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.documents import to_json
from engine.core.config.stack import MADE_WITH
from engine.core.errors import InputError
from engine.core.gather import gather
from engine.problems.batches import references
from engine.problems.named_tests import NamedTests
from engine.problems.protocol import Problem
from engine.problems.table import ProblemTable
from engine.problems.tests_section import TESTS
from engine.scoring.calibration import OWN_PRIOR
from engine.scoring.prompt_sets import MATCHED

_ROUNDING = 1e-10  # A gap below this share of the loss is no difference.
_SAME_IN_EVERY_TEST = ("beyond_training",)


def matched_to(test: Any) -> dict[str, Any]:
    """The Bayes predictor of a test's prompts, under its name, if it is known."""
    if hasattr(test, "test_bayes"):  # Its tests do not come from the prior that it trains on.
        return {MATCHED: found} if (found := test.test_bayes()) else {}
    return {MATCHED: next(iter(references(test).values()))}


def needs_common_ground(problem: Problem, tests: NamedTests | None) -> bool:
    """Whether a test lacks what the problem's own scores need, such as a pool's members."""
    takes = getattr(problem, "takes_test", lambda test: True)
    return tests is not None and not all(map(takes, tests.problems.values()))


def with_sizes_of(
    problems: ProblemTable, problem: Problem, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The options, with the config's sizes for those that are left out."""
    built_in = problems.built_in_of(problem)
    settings = built_in.evaluation_settings(problem) if built_in else {}
    sizes = {key: settings.get(key) for key in ("length", "prompts", "seed")}
    given = {name: value for name, value in options.items() if value is not None}
    return {key: size for key, size in sizes.items() if isinstance(size, int)} | given


def check_goes_with_tests(options: Mapping[str, Any], predictors: Collection[str]) -> None:
    for name in (name for name in ("task", "data") if options.get(name) is not None):
        raise InputError(f"{name}: contradicts tests; make it one of them")
    if MATCHED in predictors:
        raise InputError(f"predictors: with tests, the name {MATCHED!r} is taken; choose another")


def across_tests(score: Callable[..., xr.Dataset], tests: NamedTests | None) -> xr.Dataset:
    if tests is None:
        return score()
    results = [_without_needless_match(score(test=each)) for each in tests.problems.values()]
    names = list(tests.problems)
    labels = xr.Dataset(coords={"test": ("test", names, {"long_name": "test distribution"})})
    joined = gather(results, {"test": len(names)}, labels, {}).drop_vars("point_attributes")
    first = results[0]
    joined.update({name: first[name] for name in _SAME_IN_EVERY_TEST if name in first})
    joined.attrs = {name: value for each in results[::-1] for name, value in each.attrs.items()}
    config = _with_tests(json.loads(first.attrs["config"]), tests)
    return joined.assign_attrs(config=to_json(config), tests=to_json(tests.sections))


def _without_needless_match(result: xr.Dataset) -> xr.Dataset:
    if MATCHED not in result["predictor"]:
        return result
    matched = result.sel(predictor=MATCHED)
    losses = matched["loss"].values
    if matched["gap"].max() > _ROUNDING * losses.max(where=np.isfinite(losses), initial=0):
        return result
    if OWN_PRIOR in result:  # The same means may come with other spreads.
        if np.abs(matched["excess_log_loss"]).max() > _ROUNDING:
            return result
        result = result.assign({OWN_PRIOR: result[OWN_PRIOR].copy(data=True)})
    return result.drop_sel({dim: MATCHED for dim in ("predictor", "other") if dim in result.dims})


def without_match(result: xr.Dataset, **where: str) -> xr.Dataset:
    """Blank `matched` at some labels, whose prompts it is not the Bayes predictor of."""
    if MATCHED in result["predictor"]:
        result = result.copy(deep=True)
        for variable in (each for each in result.values() if "predictor" in each.dims):
            blank = np.nan if variable.dtype.kind == "f" else 0
            variable.loc[{"predictor": MATCHED, **where}] = blank
    return result


def _with_tests(config: dict[str, Any], tests: NamedTests) -> dict[str, Any]:
    """The config that reruns the result."""
    if not tests.are_changes:
        made_with = {"function": "evaluate", **config.get(MADE_WITH, {})}
        return config | {MADE_WITH: made_with | {TESTS: list(tests.problems)}}
    changes = {
        name: {key: section for key, section in sections.items() if section != config.get(key)}
        for name, sections in tests.sections.items()
    }
    return config | {TESTS: changes}
