"""`evaluate` and `compare` for pools: on prompts of the pool's members, and of new ones."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr

from engine.core.config.schema import check_arguments
from engine.core.config.value_types import Seed
from engine.core.io.results import labelled, renamed_mean
from engine.core.moments import Moments
from engine.core.resources import check_memory
from engine.core.seeds import LAST_TOKENS, NEW_MEMBERS, TEST, generator, uniform_rows
from engine.pools.config import PoolConfig
from engine.pools.pool import PoolSequences
from engine.pools.predictors import Bayes
from engine.pools.settings import Length, Prompts
from engine.problems.inputs import Tokens
from engine.problems.predictors import named_predictors, with_others
from engine.problems.protocol import Arrays, Trained
from engine.scoring.across_tests import without_match
from engine.scoring.flags import never_seen, unreliable_mean
from engine.scoring.loop import released_gap, score
from engine.scoring.mixture_fit import prompts_to_fit
from engine.scoring.prompt_sets import MATCHED, Batch, PromptSet
from engine.scoring.snapshots import score_snapshots

POOLS = ("seen", "new")
PoolName = Literal["seen", "new"]

_ENTRIES_PER_BATCH = 2**19
_MAX_PROMPTS_PER_SNAPSHOT = 500
_POSTERIOR = "true_member_posterior"
_DOUBT = "doubt"  # 1 minus that posterior. It is tallied only for the flags.
_LONG_NAMES = {
    _POSTERIOR: "posterior probability of the prompt's own chain or urn",
    "pool": "whether the prompts come from the pool's members, or from new ones",
    "position": "tokens seen",
    "prompts": "prompts of each kind",
}


@check_arguments
def evaluate_pool(
    problem: Any,
    own: Any = None,
    *,
    test: Any = None,
    length: Length | None = None,
    prompts: Prompts | None = None,
    seed: Seed | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Score the references, and any predictors passed as `own`."""
    config = resized(problem.config, length=length, prompts=prompts, seed=seed)
    references = problem.predictors()
    prompt_sets, matched = _under_test(config, references["bayes"], test)
    result = _scores(prompt_sets, {} if own is None else own, references | matched, progress)
    return labelled(result, "pool-evaluation", config.settings(), _LONG_NAMES)


@check_arguments
def compare_pool(
    problem: Any,
    trained: Trained,
    *,
    test: Any = None,
    length: Length | None = None,
    prompts: Prompts | None = None,
    seed: Seed | None = None,
    progress: bool = True,
) -> xr.Dataset:
    config, references = problem.config, with_others(problem.predictors(), trained.others)
    if not trained.length:
        length = length or min(config.length, trained.context or config.length)
    elif not config.has_own_length:
        length = length or trained.length - 1  # A training sequence's last token is only a target.
    config = resized(config, length=length, prompts=prompts, seed=seed)
    prompt_sets, matched = _under_test(config, references["bayes"], test)
    result = _scores(prompt_sets, trained.predictor, references | matched, progress)
    fewer = min(config.prompts, _MAX_PROMPTS_PER_SNAPSHOT)
    fewer = prompts_to_fit(fewer, config.length * config.pool.symbols)
    result = result.assign(score_snapshots(prompt_sets, trained, references, fewer))
    if trained.length:
        result.attrs["trained_length"] = trained.length
    return labelled(result, "pool-comparison", config.settings(), _LONG_NAMES)


def resized(config: PoolConfig, **sizes: Any) -> PoolConfig:
    return config._replace(**{name: size for name, size in sizes.items() if size is not None})


def sequences_of(config: PoolConfig, pool: str) -> Iterator[PoolSequences]:
    """The config's prompts, in batches of a few megabytes."""
    members, length = config.pool, config.length
    size = max(1, _ENTRIES_PER_BATCH // ((length + members.rows.shape[1]) * members.symbols))
    for index, first in enumerate(range(0, config.prompts, size)):
        count = min(size, config.prompts - first)
        if pool == "seen":
            tokens, member = members.draw((config.seed, TEST), range(first, first + count), length)
            yield PoolSequences(tokens, member, members.truth(member, tokens))
        else:
            rng = generator((config.seed, NEW_MEMBERS, index))
            yield members.draw_new(rng, config.alpha, count, length)


def _under_test(
    config: PoolConfig, bayes: Bayes, test: Any
) -> tuple[list[PromptSet], dict[str, Bayes]]:
    """The prompts of the test's pool, and that pool's own Bayes if it differs."""
    if test is None:
        return _prompt_sets(config, bayes), {}
    tested = resized(test.config, length=config.length, prompts=config.prompts, seed=config.seed)
    if bayes.is_like(own := test.predictors()["bayes"]):
        return _prompt_sets(tested, bayes), {}
    return _prompt_sets(tested, own), {MATCHED: own}


def _scores(
    prompt_sets: list[PromptSet], own: Any, references: Mapping[str, Any], progress: bool
) -> xr.Dataset:
    named = named_predictors(own, tuple(references), lambda n, each: references[n].is_like(each))
    predictors = {**named, **references}
    symbols, length = prompt_sets[0].inputs.size, len(prompt_sets[0].positions)
    per_token = (8 + len(predictors)) * symbols + 350 * len(predictors)
    check_memory(8 * length * per_token, f"prompts of {length:,} tokens")
    result = score(prompt_sets, predictors, "bayes", progress)
    if MATCHED in references and isinstance(references[MATCHED], Bayes):
        result = without_match(result, pool="new")
    posterior = renamed_mean(result.sel(pool="seen", drop=True), _POSTERIOR, _POSTERIOR)
    statistics = [name for name in result if _POSTERIOR in str(name) or _DOUBT in str(name)]
    result = result.drop_vars(statistics).assign(posterior).assign(released_gap(result))
    earlier = renamed_mean(result, "mean_gap", "mean_bayes_gap", "an earlier name for mean_gap")
    return result.assign(earlier).assign(prompts=prompt_sets[0].count)


def _prompt_sets(config: PoolConfig, bayes: Bayes) -> list[PromptSet]:
    def prompt_set(pool: str) -> PromptSet:
        return PromptSet(
            Tokens(config.pool.symbols),
            np.arange(1, config.length + 1),
            config.prompts,
            lambda count: _batches(resized(config, prompts=count), pool, bayes),
            labels={"pool": pool},
            foreseen_flags=_foreseen_flags if pool == "seen" else lambda *_: {},
            foreseen_for=MATCHED,
        )

    return [prompt_set(pool) for pool in POOLS]


def _batches(config: PoolConfig, pool: str, bayes: Bayes) -> Iterator[Batch]:
    first = 0
    for tokens, member, truth in sequences_of(config, pool):
        # The last prediction needs a token to be scored on. It has a stream of its own.
        rows = range(first, first := first + len(tokens))
        uniforms = uniform_rows((config.seed, LAST_TOKENS, POOLS.index(pool)), rows, 1)
        sums = truth[:, -1].cumsum(axis=1)
        last = (sums <= uniforms * sums[:, -1:]).sum(axis=1, keepdims=True)
        known, posterior = {}, np.zeros(tokens.shape)
        if pool == "seen":
            known[id(bayes)], posterior = bayes.with_posterior(tokens, member)
        statistics = {_POSTERIOR: posterior, _DOUBT: np.maximum(1 - posterior, 0)}
        observed = np.hstack([tokens[:, 1:], last])
        yield Batch({"tokens": tokens}, observed, {"truth": truth}, statistics, known)


def _foreseen_flags(moments: Mapping[str, Moments], bayes: int) -> Arrays:
    # Certainty from the first token on is exact. Later, it only means that no prompt misled.
    is_certain = never_seen(moments[_DOUBT].mean)
    lacks_rare_prompts = is_certain & ~is_certain.all()
    of_bayes = np.zeros(moments["kl"].mean.shape, bool)
    of_bayes[bayes] = lacks_rare_prompts
    of_posterior = lacks_rare_prompts | (unreliable_mean(moments[_DOUBT]) & ~is_certain)
    return {"kl": of_bayes, "reverse_kl": of_bayes, _POSTERIOR: of_posterior}
