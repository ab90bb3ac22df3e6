"""Pools of Markov chains and of urns, as problems to evaluate and to train on."""

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from engine.core.config.documents import Document
from engine.core.config.schema import check_arguments
from engine.core.config.stack import Stack, load_stack, stack_of
from engine.core.config.value_types import Choice, Count, Seed
from engine.core.errors import InputError
from engine.core.resources import check_memory
from engine.core.seeds import TRAINING, VALIDATION
from engine.pools import training_presets
from engine.pools.config import CHAINS, URNS, Family, PoolConfig, read_pool_stack, resolve
from engine.pools.evaluate import PoolName, compare_pool, evaluate_pool, resized, sequences_of
from engine.pools.pool import PoolSequences
from engine.pools.predictors import Reference, references
from engine.pools.settings import Length
from engine.problems.built_in import BuiltInProblem
from engine.problems.protocol import Arrays
from engine.problems.training_presets import TrainingPresets


class PoolProblem:
    """Each sequence comes from one member of the pool, chosen by the weights."""

    def __init__(self, config: PoolConfig) -> None:
        self.config = config

    @property
    def inputs(self) -> dict[str, int]:
        return {"vocabulary": self.config.pool.symbols}

    @property
    def weights(self) -> np.ndarray:
        return self.config.pool.weights.copy()

    @property
    def evaluation_prompts(self) -> int:
        return self.config.prompts

    def settings(self) -> dict[str, Any]:
        return {self.config.family.section: dict(self.config.section)}

    def training_batch(
        self, *, seed: int, step: int, size: int, length: int, rows: slice, noiseless: bool = False
    ) -> Arrays:
        pool = self.config.pool
        tokens, members = pool.draw((seed, TRAINING, step), range(size)[rows], length)
        target = {"target": pool.truth(members, tokens[:, :-1])} if noiseless else {}
        return {"tokens": tokens, **target}

    def validation_set(self, *, seed: int, size: int, length: int, context: int | None) -> Arrays:
        return {"tokens": self.config.pool.draw((seed, VALIDATION), range(size), length)[0]}

    def predictors(self) -> dict[str, Reference]:
        return dict(self._references)

    def beliefs(self, batch: Arrays) -> Arrays:
        return {"member": self.config.pool.posterior(batch["tokens"])}

    @cached_property
    def _references(self) -> dict[str, Reference]:
        return references(self.config.pool, self.config.alpha)

    @check_arguments
    def sample(
        self,
        prompts: Count,
        length: Length,
        *,
        pool: Choice[PoolName] = "seen",
        seed: Seed | None = None,
    ) -> PoolSequences:
        """The prompts that `evaluate` uses: their `tokens`, `member` (-1 if new) and `truth`."""
        check_memory(24 * prompts * length * self.config.pool.symbols, f"{prompts:,} prompts")
        config = resized(self.config, prompts=prompts, length=length, seed=seed)
        return PoolSequences(*map(np.concatenate, zip(*sequences_of(config, pool), strict=True)))

    def takes_test(self, test: Any) -> bool:
        return isinstance(test, PoolProblem)

    compare = compare_pool


class MarkovProblem(PoolProblem):
    why_not_exchangeable = "each token of a chain depends on the one before it"

    @property
    def transitions(self) -> np.ndarray:
        return self.config.pool.rows

    @property
    def stationary(self) -> np.ndarray:
        return self.config.pool.stationary.copy()


class UrnProblem(PoolProblem):
    is_exchangeable = True

    def sample_posterior(
        self, examples: Arrays, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws of the urn, given one prompt's tokens."""
        weights = self.config.pool.posterior(examples["tokens"][None])[0, -1]
        return self.probabilities[rng.choice(len(weights), count, p=weights)]

    @property
    def probabilities(self) -> np.ndarray:
        return self.config.pool.rows[:, 0]


def _checksum(problem: PoolProblem) -> float:
    pool = problem.config.pool
    return float(pool.weights @ np.square(pool.rows).sum(axis=(1, 2)))


def _built_in(
    family: Family, problem_class: type[PoolProblem], summary: str, presets: TrainingPresets
) -> BuiltInProblem:
    def from_stack(stack: Stack) -> PoolProblem:
        return problem_class(resolve(family, stack))

    def load(source: Any, preset: str | None) -> PoolProblem:
        if isinstance(source, problem_class) and preset is None:
            return source
        stack = load_stack(source).with_flags({}, preset=preset)
        if not stack.keys() & {"preset", family.section}:
            raise stack.file.error("", "names no problem; add a section `markov` or `urns`")
        return from_stack(stack)

    def from_record(sections: Document, record: Mapping[str, Any]) -> PoolProblem:
        problem = from_stack(stack_of(sections))
        # A run stores a drawn pool by its seed, and NumPy does not promise the same draws for ever.
        if not math.isclose(_checksum(problem), record["pool_checksum"], rel_tol=1e-10):
            raise InputError(
                f"{sections.source}: its settings no longer give the pool that the run was trained "
                "on. Undo any edit, or use the NumPy version of that run"
            )
        return problem

    return BuiltInProblem(
        name=family.section,
        inputs="vocabulary",
        problem_class=problem_class,
        load=load,
        recognises=lambda source, presets: isinstance(source, problem_class),
        evaluate=evaluate_pool,
        evaluation_settings=lambda problem: problem.config.settings(),
        command="evaluate",
        schema=family.schema,
        read=partial(read_pool_stack, family),
        flag_keys={name: name for name in ("preset", "length", "prompts", "seed")},
        presets={family.section: summary},
        preset_settings=partial(_defaults, family),
        training_presets=presets,
        sections={family.section: f"A pool of {family.members}, as in an evaluation's config"},
        read_sections=partial(read_pool_stack, family),
        from_sections=lambda preset, stack: from_stack(stack_of(preset, *stack)),
        to_sections=lambda problem: problem.settings(),
        to_record=lambda problem: {"pool_checksum": _checksum(problem)},
        from_record=from_record,
        changed=lambda problem, stack: from_stack(stack_of(Document(problem.settings()), *stack)),
    )


def _defaults(family: Family, preset: str) -> dict[str, Any]:
    return family.schema().model_dump(exclude={"preset"}, exclude_none=True)


MARKOV = _built_in(
    CHAINS, MarkovProblem, "Park et al.: a pool of Markov chains", training_presets.MARKOV
)
URN = _built_in(URNS, UrnProblem, "Wurgaft et al.: a pool of urns", training_presets.URNS)
