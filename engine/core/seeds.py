"""Random generators from seeds."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from engine.core.config.schema import checked
from engine.core.config.value_types import Seed, as_list

SeedLike: TypeAlias = int | Sequence[int]

# Stream ids, so that each use of a run's seed gets independent draws.
TRAINING, VALIDATION, DROPOUT, TEST, NEW_MEMBERS, LAST_TOKENS = 1, 2, 3, 4, 5, 6
# These ids are huge so that they cannot equal a batch number, which `evaluate` uses as its id.
TASK_POOL, SHIFT_BASIS, POOL_WEIGHTS = 2**62, 2**62 + 1, 2**62 + 2


def generator(seed: SeedLike) -> np.random.Generator:
    """Make a generator from a seed, optionally followed by ids that select a separate stream."""
    root, *path = (checked("seed", Seed, part) for part in as_list(seed) or [None])
    return np.random.default_rng(np.random.SeedSequence(root, spawn_key=path))


def uniform_rows(seed: SeedLike, rows: range, width: int) -> np.ndarray:
    """Return the given rows of a seed's endless table of uniforms on [0, 1), skipping the rest."""
    rng, first = generator(seed), min(rows)
    rng.bit_generator.advance(first * width)  # type: ignore[attr-defined]
    return rng.random((max(rows) - first + 1, width))[:: rows.step]
