"""Titles that name a result's problem and its test in words."""

import json
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from engine.core.config.documents import in_sections
from engine.regression.config.presets import PRESETS
from engine.regression.config.resolve import load_prior
from engine.regression.model import Prior, same_prior
from engine.regression.prompts.shifts import DEFAULT_SCALE
from iclbayes.plotting.style import as_text, short_number

_NO_NOISE = 1e-6  # The presets' sigma_y that stands for none.
_SHIFTS = {
    "skewed": "skewed inputs",
    "half-subspace": "inputs in half the dimensions",
    "scaled-x": "inputs scaled{by}",
    "scaled-w": "weights scaled{by}",
    "noisy": "noisy labels",
    "random-quadrants": "examples in one orthant",
    "opposite-quadrants": "queries in the opposite orthant",
    "orthogonal": "orthogonal queries",
    "overlapping": "queries among the examples",
}
_SOURCES = {
    "ngram": "fresh n-grams",
    "context_tree": "fresh context trees",
    "switching": "switching urns",
    "hmm": "Mess3",
}
# Whether a title may give the value that these keys set.
MaySay = Callable[..., bool]


def describe_problem(config: Mapping[str, Any], unsaid: Collection[str] = ()) -> str:
    """The problem of an evaluation's or a run's config, or "" if it names none.

    `unsaid` holds dotted keys whose values are left out, such as those that a grid sweeps.
    """
    config, may_say = in_sections(config), _may_say(unsaid)
    if "problem" in config:
        return as_text(config["problem"]["name"]) if may_say("problem.name") else ""
    if "markov" in config or "urns" in config:
        return _describe_pool(config, may_say)
    if "gp" in config:
        return _describe_gp(config["gp"], may_say)
    for name in config.keys() & _SOURCES.keys():
        return _describe_source(name, config[name], may_say)
    if "ginc" in config or "documents" in config:
        return _describe_ginc(config.get("ginc", config), may_say)
    if "prior" in config:
        return _describe_prior(_prior(config["prior"]), may_say)
    return ""


def describe_test(config: Mapping[str, Any], unsaid: Collection[str] = ()) -> str:
    """Where a regression config's prompts come from, or "" if it has no `task`."""
    config, may_say = in_sections(config), _may_say(unsaid)
    if not (task := config.get("task")):
        return ""
    prior = _prior(config.get("prior") or {})
    is_own = task.get("prior") == "own"
    source = prior if is_own else _prior(task["prior"]) if task.get("prior") else None
    is_own = same_prior(source, prior)
    noise = task.get("label_noise")
    usual_noise = (None, source.sigma_y if source else 0)
    scale = (task.get("scale") or DEFAULT_SCALE) if may_say("task.scale") else None
    spread = task.get("tau_x")
    is_spread_changed = spread not in (None, source.sigma_x if source else 1)
    changes = {
        "shift": describe_shift(task.get("shift"), scale),
        "x_covariance": task.get("x_covariance") is not None and "anisotropic inputs",
        "tau_x": is_spread_changed and f"inputs of spread {spread:g}",
        "labels": task.get("labels", "clean") != "clean" and f"{task['labels']} labels",
        "label_noise": noise not in usual_noise and f"label noise {noise:g}",
        "label_bias": task.get("label_bias") and f"label bias {task['label_bias']:g}",
        "query_shift": np.any(task.get("query_shift")) and "shifted queries",
        "query_tau_x": task.get("query_tau_x") and f"queries of spread {task['query_tau_x']:g}",
    }
    words = [text for key, text in changes.items() if text and may_say(f"task.{key}")]
    if not may_say("task.prior"):
        tasks = ""
    elif source is None:
        tasks = "one task"
    elif is_own:
        tasks = "the pool's tasks" if _is_pool(prior) else "" if words else "tasks from the prior"
    elif _is_pool(prior) and _is_gaussian(source):
        tasks = "new tasks"
    else:
        other = _describe_prior(source, lambda *keys: may_say(*(f"task.{key}" for key in keys)))
        tasks = f"new tasks ({other})"
    return ", ".join(filter(None, (tasks, *words)))


def has_one_centre(result: xr.Dataset) -> bool:
    """Whether a regression result's prior is a single Gaussian."""
    return _prior(json.loads(result.attrs["config"])["prior"]).components == 1


def has_tasks_to_retrieve(result: xr.Dataset) -> bool:
    """Whether the centres of w differ, in the prior that a regression result's tasks come from."""
    config = json.loads(result.attrs["config"])
    section = config.get("task", {}).get("prior")
    source = _prior(section if isinstance(section, Mapping) else config["prior"])
    return bool(np.ptp(source.w, axis=0).any())


def is_noiseless(result: xr.Dataset) -> bool:
    return _prior(json.loads(result.attrs["config"])["prior"]).sigma_y <= _NO_NOISE


def describe_shift(shift: str, scale: float | None = None) -> str:
    return _SHIFTS.get(shift, "").format(by=f" by {scale:g}" if scale else "")


def describe_sampling(result: xr.Dataset) -> str:
    config = json.loads(result.attrs["config"])
    if precision := config.get("precision"):
        tolerance = f" or tolerance {config['tolerance']:g}" if config.get("tolerance") else ""
        return f"precision {precision:g}{tolerance}, 95% bands"
    return f"{int(result['prompts'].max()):,} prompts, 95% bands"


def describe(result: xr.Dataset, subject: str = "") -> str:
    """A regression result's problem, its test, and its prompts, after any `subject`."""
    config = json.loads(result.attrs["config"])
    return title_of(
        subject,
        describe_problem(config),
        "your own prompts" if "own_data" in result.attrs else describe_test(config),
        describe_sampling(result) if "prompts" in result else "",
    )


def title_of(*parts: str) -> str:
    """The parts that are not empty. Our first word gets a capital, and a user's name does not."""
    title = "; ".join(filter(None, parts))
    return (
        title[0].upper() + title[1:]
        if title.startswith(("a ", "the ", "sparse", "fresh ", "switching ", "your "))
        else title
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _may_say(unsaid: Collection[str]) -> MaySay:
    """A key is also unsaid along with its section, or with any key under it."""
    hidden = [f"{key.removeprefix('ginc.')}." for key in unsaid]
    return lambda *keys: (
        not any(
            f"{key}.".startswith(each) or each.startswith(f"{key}.")
            for key in keys
            for each in hidden
        )
    )


def _prior(section: Mapping[str, Any]) -> Prior:
    return load_prior({"prior": section})


def _is_pool(prior: Prior) -> bool:
    return prior.w_covariance is None and not prior.sigma_w and not prior.mu.any()


def _is_gaussian(prior: Prior) -> bool:
    return prior.components == 1 and not _is_pool(prior)


def _sparsity(prior: Prior) -> int | None:
    """The nonzero coordinates of w, if the prior has a component for each such support."""
    if prior.w_covariance is None or prior.components == 1 or prior.w.any():
        return None
    rank = prior.w_roots.shape[2]
    is_on_supports = np.count_nonzero(prior.w_covariance) == prior.components * rank
    return rank if is_on_supports and prior.components == math.comb(prior.dim, rank) else None


def _preset_of(prior: Prior) -> str | None:
    """A resolved config holds a preset's centres, and not its name."""
    for name, preset in PRESETS.items():
        if preset.is_benchmark or preset.sizes not in ((), ("dim",)):
            continue
        if preset.sizes and prior.dim == 1 and name == "basis":
            continue
        centres = preset.geometry(*[prior.dim for _ in preset.sizes])
        if centres.mu.shape == prior.mu.shape and np.allclose(centres[:2], (prior.mu, prior.w)):
            return name
    return None


def _describe_prior(prior: Prior, may_say: MaySay) -> str:
    if not may_say("preset", "prior.preset", "prior.mu", "prior.w"):
        return "regression"
    space = f" in {counted(prior.dim, 'dimension')}" if may_say("prior.dim") else ""
    has_count = may_say("prior.components")
    if sparsity := _sparsity(prior):
        if may_say("prior.sparsity"):
            words = f"sparse, {sparsity} of {prior.dim}" if space else f"sparse, {sparsity} nonzero"
        else:
            words = f"sparse{space}"
    elif _is_pool(prior):
        words = f"a pool of {counted(prior.components, 'task') if has_count else 'tasks'}{space}"
    elif _is_gaussian(prior) and has_count:
        shape = "" if prior.w_covariance is None else "anisotropic "
        words = f"{shape}Gaussian tasks{space}"
    else:
        if name := _preset_of(prior):
            words = f"the {name} prior{space if PRESETS[name].sizes else ''}"
        else:
            count = f"{prior.components:,} " if has_count else ""
            words = f"a mixture of {count}Gaussians{space}"
        return ", ".join([words, *_variance_ratios(prior, may_say)])
    if prior.sigma_y > _NO_NOISE and may_say("prior.sigma_y"):
        words += f", noise {prior.sigma_y:g}"
    return words


def _variance_ratios(prior: Prior, may_say: MaySay) -> list[str]:
    """The ratios that set a mixture's regime. A ratio to no noise says nothing."""
    ratios = {}
    if may_say(*(f"prior.{key}" for key in ("delta", "delta_mu", "sigma_mu", "sigma_x"))):
        ratios[r"$\delta_\mu$"] = short_number(prior.delta_mu)
    has_ratio = prior.w_covariance is None and prior.sigma_y > _NO_NOISE
    if has_ratio and may_say(*(f"prior.{k}" for k in ("delta", "delta_w", "sigma_w", "sigma_y"))):
        ratios[r"$\delta_w$"] = short_number(prior.delta_w)
    if len(ratios) == 2 and len(values := set(ratios.values())) == 1:
        return [rf"$\delta$ = {values.pop()}"]
    return [f"{symbol} = {value}" for symbol, value in ratios.items() if value != "0"]


def _describe_pool(config: Mapping[str, Any], may_say: MaySay) -> str:
    key, members, symbols, noun = (
        ("markov", "chains", "states", "Markov chain")
        if "markov" in config
        else ("urns", "urns", "colours", "urn")
    )
    section = config[key]
    own_key = "transitions" if key == "markov" else "probabilities"
    if (own := section.get(own_key)) is not None:
        section = {members: len(own), symbols: len(own[0])}
    count, size = (
        section.get(name) if may_say("preset", f"{key}.{name}", f"{key}.{own_key}") else None
        for name in (members, symbols)
    )
    words = f"a pool of {counted(count, noun) if count else f'{noun}s'}"
    return f"{words} with {size:,} {symbols}" if size else words


def _describe_gp(section: Mapping[str, Any], may_say: MaySay) -> str:
    words = "a Gaussian process"
    if may_say("preset", "gp.kernels") and (entries := section.get("kernels")):
        count = sum(np.size(each.get("length")) * np.size(each.get("scale")) for each in entries)
        words = f"a mixture of {count:,} Gaussian processes" if count > 1 else words
    if may_say("preset", "gp.dim") and "dim" in section:
        words += f" in {counted(section['dim'], 'dimension')}"
    has_noise = may_say("preset", "gp.noise") and "noise" in section
    return f"{words}, noise {section['noise']:.3g}" if has_noise else words


def _describe_source(name: str, section: Mapping[str, Any], may_say: MaySay) -> str:
    if "emissions" in section:
        return "your own HMM"
    said = (
        f"{key} {value:g}"
        for key, value in section.items()
        if np.ndim(value) == 0 and may_say(f"{name}.{key}")
    )
    return ", ".join([_SOURCES[name], *said])


def _describe_ginc(config: Mapping[str, Any], may_say: MaySay) -> str:
    model, documents, prompts = (config.get(key, {}) for key in ("model", "documents", "prompts"))
    tokens, concepts = model.get("vocabulary"), documents.get("concepts")
    asked = counted(prompts["concepts"], "concept") if "concepts" in prompts else "all"
    parts = {
        "model.vocabulary": tokens and f"{tokens:,} tokens",
        "documents.random_tokens": documents.get("random_tokens") and "documents of random tokens",
        "documents.concepts": concepts and f"documents from {counted(concepts, 'concept')}",
        "prompts.concepts": (concepts or "concepts" in prompts) and f"prompts from {asked}",
        "model.entity_stickiness": model.get("entity_stickiness") == 0 and "fast entities",
    }
    said = (text for key, text in parts.items() if text and may_say("preset", key))
    return ", ".join(["GINC", *said])
