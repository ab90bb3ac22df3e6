"""Any predictors against the true next-token distribution, on the pool and on new members."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr

from engine.core.config.schema import check_arguments, checked
from engine.core.config.value_types import Count, Seed
from engine.core.errors import InputError
from engine.core.io.results import labelled
from engine.core.moments import Moments, combine
from engine.core.progress import progress_bar
from engine.core.resources import check_memory
from engine.core.seeds import NEW_MEMBERS, TEST, generator
from engine.pools.config import PoolConfig
from engine.pools.pool import Sequences
from engine.pools.predictors import Reference
from engine.pools.settings import Length, Prompts
from engine.problems import batches
from engine.problems.predictors import call_predictor, named_predictors
from engine.scoring.any_problem import warn_of_a_leak
from engine.scoring.flags import inherited, never_seen, unreliable_mean

POOLS = ("seen", "new")
PoolName = Literal["seen", "new"]

_ENTRIES_PER_BATCH = 2**19
_DIVERGENCES = {
    "kl": "KL(truth, prediction) in nats: the expected excess log loss",
    "reverse_kl": "KL(prediction, truth) in nats",
    "bayes_gap": "KL(Bayes, prediction) in nats",
}
_EXCESSES = {
    "excess_kl": "kl minus that of Bayes, prompt by prompt",
    "excess_reverse_kl": "reverse_kl minus that of Bayes, prompt by prompt",
}
_MEANS = _DIVERGENCES | _EXCESSES
# The quantities that are tallied after those. The doubt is 1 minus the true member's posterior.
_IMPOSSIBLE, _POSTERIOR, _DOUBT = range(len(_MEANS), len(_MEANS) + 3)
LONG_NAMES = {
    **_MEANS,
    **{f"mean_{name}": f"{name}, mean over positions" for name in _MEANS},
    **{
        f"{name}_unreliable": "a few rare prompts dominate the mean, or one of its parts"
        for name in (*_MEANS, "true_member_posterior")
    },
    "true_member_posterior": "posterior probability of the prompt's own chain or urn",
    "impossible": "prompts so far to which the predictor gives probability 0",
    "predictor": "predictor",
    "pool": "whether the prompts come from the pool's members, or from new ones",
    "position": "tokens seen",
    "prompts": "prompts of each kind",
}


@check_arguments
def evaluate_pool(
    problem: Any,
    own: Any = None,
    *,
    length: Length | None = None,
    prompts: Prompts | None = None,
    seed: Seed | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """A user's predictors, if any, and then the references."""
    config = resized(problem.config, length=length, prompts=prompts, seed=seed)
    references = problem.predictors()
    named = named_predictors(
        {} if own is None else own, tuple(references), lambda n, given: references[n].is_like(given)
    )
    for name, predictor in named.items():
        _check_context(name, predictor, config.length)
    predictors = {**named, **references}
    needed = 8 * config.length * (8 * config.pool.symbols + 280 * len(predictors))
    check_memory(needed, f"prompts of {config.length:,} tokens")

    def by_batch(pool: str) -> Iterator[Moments]:
        for sequences in sequences_of(config, pool):
            yield _scores(predictors, sequences)
            advance(len(sequences.tokens))

    # Where a KL is infinite its moments are not numbers, and `_dataset` fills them in.
    with (
        progress_bar("prompts", 2 * config.prompts, progress) as advance,
        np.errstate(invalid="ignore"),
    ):
        moments = [combine(by_batch(pool)) for pool in POOLS]
    for name, predictor in named.items():
        if not isinstance(predictor, Reference):
            tokens = next(sequences_of(config, "seen")).tokens
            warn_of_a_leak(problem, name, predictor, {"tokens": tokens})
    sizes = {"length": config.length, "prompts": config.prompts, "seed": config.seed}
    result = _dataset(list(predictors), moments)
    return labelled(result, "pool-evaluation", problem.settings() | sizes, LONG_NAMES)


def resized(config: PoolConfig, **sizes: Any) -> PoolConfig:
    return config._replace(**{name: size for name, size in sizes.items() if size is not None})


def sequences_of(config: PoolConfig, pool: str) -> Iterator[Sequences]:
    """The config's prompts, in batches of a few megabytes."""
    members, length = config.pool, config.length
    size = max(1, _ENTRIES_PER_BATCH // ((length + members.rows.shape[1]) * members.symbols))
    for index, first in enumerate(range(0, config.prompts, size)):
        count = min(size, config.prompts - first)
        if pool == "seen":
            tokens, member = members.draw((config.seed, TEST), range(first, first + count), length)
            yield Sequences(tokens, member, members.truth(member, tokens))
        else:
            rng = generator((config.seed, NEW_MEMBERS, index))
            yield members.draw_new(rng, config.alpha, count, length)


def next_tokens(name: str, predictor: Any, sequences: Sequences) -> np.ndarray:
    """A predictor's checked probabilities. A row of zeros says that the prefix is impossible."""
    if isinstance(predictor, Reference) and predictor.pool.symbols == sequences.truth.shape[2]:
        return predictor(sequences.tokens)
    found = call_predictor(name, predictor, "token_predictor", sequences.tokens)
    return batches.checked_probabilities(name, found, sequences.truth.shape)


def _check_context(name: str, predictor: Any, length: int) -> None:
    context = getattr(predictor, "context", None)
    if context is not None and length > checked(f"predictor {name!r}: context", Count, context):
        raise InputError(f"length: is {length:,}; predictor {name!r} takes up to {context} tokens")


def _scores(predictors: Mapping[str, Any], sequences: Sequences) -> Moments:
    """Moments with axes (predictor, quantity, position), and one more position for the mean.

    The quantities are those of `_MEANS`, and then `_IMPOSSIBLE`, `_POSTERIOR` and `_DOUBT`.
    """
    tokens, member, truth = sequences
    if member[0] >= 0:
        bayes, posterior = predictors["bayes"].with_posterior(tokens, member)
    else:
        bayes, posterior = predictors["bayes"](tokens), np.zeros(tokens.shape)
    of_bayes = batches.kl_divergence(truth, bayes), batches.kl_divergence(bayes, truth)
    parts = []
    for name, predictor in predictors.items():
        if name == "bayes":
            own, (kl, reverse), gap = bayes, of_bayes, np.zeros(tokens.shape)
            excesses = [gap, gap]
        else:
            own = next_tokens(name, predictor, sequences)
            kl, reverse = batches.kl_divergence(truth, own), batches.kl_divergence(own, truth)
            gap = batches.kl_divergence(bayes, own)
            excesses = [kl - of_bayes[0], reverse - of_bayes[1]]
        others = _ruled_out(own, tokens), posterior, np.maximum(1 - posterior, 0)
        values = np.stack([kl, reverse, gap, *excesses, *others], 1)
        parts.append(Moments.of(np.concatenate([values, values.mean(axis=2, keepdims=True)], 2)))
    sizes, *arrays = zip(*parts, strict=True)
    return Moments(sizes[0], *map(np.stack, arrays))


def _ruled_out(predicted: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """By (prompt, position): whether the predictor has given the tokens so far probability 0."""
    ruled_out = np.einsum("pts->pt", predicted) == 0
    ruled_out[:, 1:] |= np.take_along_axis(predicted[:, :-1], tokens[:, 1:, None], 2)[..., 0] == 0
    return np.logical_or.accumulate(ruled_out, axis=1)


def _flags(moments: Moments, bayes: int) -> np.ndarray:
    """By (quantity, predictor, pool, position). `bayes` is the index of that predictor."""
    flags = unreliable_mean(moments)
    kls, gap, excesses = flags[:2], flags[2], flags[len(_DIVERGENCES) : len(_MEANS)]
    flags[_POSTERIOR] |= flags[_DOUBT]
    # Certainty from the first token on is exact. Later, it only means that no prompt misled.
    is_certain = never_seen(moments.mean[_DOUBT, bayes, 0])
    kls[:, bayes, 0, is_certain] = flags[_POSTERIOR, :, 0, is_certain] = not is_certain.all()
    is_bayes = (np.arange(len(gap)) == bayes)[:, None, None]
    excesses[:] = inherited(kls, kls[:, [bayes]], is_bayes)
    gap |= excesses[0]
    return flags


def _dataset(names: list[str], by_pool: list[Moments]) -> xr.Dataset:
    sizes, *arrays = zip(*by_pool, strict=True)
    moments = Moments(sizes[0], *(np.stack(each).transpose(2, 1, 0, 3) for each in arrays))
    mean, stderr = moments.mean.copy(), moments.stderr  # By (quantity, predictor, pool, position).
    is_infinite = moments.largest[: len(_DIVERGENCES)] == np.inf
    for index, infinite in enumerate(is_infinite):
        mean[index][infinite] = stderr[index][infinite] = np.inf
    for index, infinite in enumerate(is_infinite[: len(_EXCESSES)], len(_DIVERGENCES)):
        of_bayes = infinite[names.index("bayes")]
        signs = [infinite & ~of_bayes, ~infinite & of_bayes, infinite & of_bayes]
        mean[index] = np.select(signs, [np.inf, -np.inf, 0], mean[index])
        stderr[index][~np.isfinite(stderr[index]) | np.isinf(mean[index])] = np.inf

    positions = np.arange(1, mean.shape[-1])
    result = xr.Dataset(coords={"predictor": names, "pool": list(POOLS), "position": positions})
    dims = "predictor", "pool", "position"
    for index, name in enumerate(_MEANS):
        for end, values in (("", mean[index]), ("_stderr", stderr[index])):
            result[name + end] = dims, values[..., :-1]
            result[f"mean_{name}{end}"] = dims[:2], values[..., -1]
    flags = _flags(moments, names.index("bayes"))
    for index, name in enumerate(_MEANS):
        result[f"{name}_unreliable"] = dims, flags[index, ..., :-1]
    result["impossible"] = (
        dims,
        np.rint(mean[_IMPOSSIBLE, ..., :-1] * moments.size).astype(np.int64),
    )
    for end, values in (("", mean), ("_stderr", stderr), ("_unreliable", flags)):
        result[f"true_member_posterior{end}"] = "position", values[_POSTERIOR, 0, 0, :-1]
    result["prompts"] = moments.size
    return result
