"""The sequences that probes are fitted and scored on, with their exact beliefs."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from engine.core.errors import InputError, quoted, warn
from engine.core.io.arrays import as_floats
from engine.core.resources import check_memory
from engine.core.seeds import TEST, generator
from engine.problems import batches
from engine.problems.protocol import Arrays
from engine.problems.recorded import name_of
from engine.scoring.read_outs import (
    LEAST_VARIANCE,
    ReadOut,
    Sums,
    fit_read_outs,
    r_squared,
    resampling_counts,
)
from lightning_models.analysis.probing.layers import rows_of

_TOKENS_AT_ONCE = 2**12
_SHARES = 0.6, 0.15  # The shares for fitting and for tuning the penalty. The rest is held out.


class Scores(NamedTuple):
    """The first axis holds R², and the ends of its interval."""

    overall: np.ndarray  # (3, target, layer)
    by_position: np.ndarray  # (3, target, layer, position)
    read_outs: dict[str, dict[str, ReadOut]]  # By layer and target.


class ProbeSequences:
    """Fresh training sequences, split into disjoint fitting, tuning and held-out sets."""

    def __init__(self, problem: Any, count: int, length: int, seed: int) -> None:
        if not hasattr(problem, "beliefs"):
            raise InputError(
                f"problem: {name_of(problem)} has no method beliefs(batch), so there is "
                "nothing to read out; see docs/own-code.md"
            )
        self.problem, self.count, self.length = problem, count, length
        self.rng = generator((seed, TEST))
        # It differs from the run's seed, so no network trained on these.
        own_seed = int(self.rng.integers(2**32))
        drawn = problem.training_batch(
            seed=own_seed, step=0, size=count, length=length, rows=slice(count)
        )
        self.batch = batches.checked_batch(problem, "training_batch", drawn, count, length, "")
        self.beliefs = self._beliefs()
        self.targets = {name: b for name, b in self.beliefs.items() if _varies(b)}
        if not self.targets:
            raise InputError("problem: its beliefs never vary, so there is nothing to read out")
        if constant := [name for name in self.beliefs if name not in self.targets]:
            warn(f"the belief about {' and '.join(constant)} never varies, so it is not probed")
        first, second = (np.cumsum(_SHARES) * count).astype(int)
        self.fitting, self.tuning = range(first), range(first, second)
        self.held_out = range(second, count)
        self._counts = resampling_counts(len(self.held_out), self.rng)

    def parts(self, rows: Any) -> Iterator[np.ndarray]:
        size = max(1, _TOKENS_AT_ONCE // self.length)
        return (np.asarray(rows[start : start + size]) for start in range(0, len(rows), size))

    def beliefs_of(self, batch: Arrays) -> Arrays:
        place = f"{name_of(self.problem)}.beliefs"
        given = self.problem.beliefs({name: array.copy() for name, array in batch.items()})
        if not isinstance(given, dict) or not given:
            raise InputError(f"{place}: expected arrays by name, got {quoted(given)}")
        found = {str(name): as_floats(place, belief) for name, belief in given.items()}
        shape = batch["tokens" if "tokens" in batch else "y"].shape
        for name, belief in found.items():
            if belief.shape[:-1] != shape or not np.isfinite(belief).all():
                raise InputError(
                    f"{place}: expected {name} to hold finite numbers, in the shape "
                    f"({shape[0]}, {shape[1]}, values); it has {belief.shape}"
                )
        return found

    def _beliefs(self) -> Arrays:
        size = sum(each.nbytes for each in self.beliefs_of(rows_of(self.batch, slice(1))).values())
        check_memory(3 * size * self.count, f"the beliefs on {self.count:,} prompts")
        parts = [
            self.beliefs_of(rows_of(self.batch, rows)) for rows in self.parts(range(self.count))
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def score(
        self, states_of: Callable[[Arrays], Arrays], advance: Callable[[int], None]
    ) -> Scores:
        """Fit a read-out from each layer to each target, over all positions, and score it."""

        def visit(rows: range) -> Iterator[tuple[Arrays, Arrays]]:
            for part in self.parts(rows):
                yield states_of(rows_of(self.batch, part)), rows_of(self.targets, part)
                advance(len(part))

        def sums(rows: range) -> dict[str, Sums]:
            found: dict[str, Sums] = {}
            for states, targets in visit(rows):
                for layer, state in states.items():
                    found.setdefault(layer, Sums()).add(state, targets)
            return found

        fitting, tuning = sums(self.fitting), sums(self.tuning)
        read_outs = {layer: fit_read_outs(fitting[layer], tuning[layer]) for layer in fitting}
        parts = [
            [
                [_squares(read_outs[layer][name](states[layer]) - target) for layer in read_outs]
                for name, target in targets.items()
            ]
            for states, targets in visit(self.held_out)
        ]
        errors = np.concatenate(parts, axis=2)  # (target, layer, sequence, position)
        overall, by_position = [], []
        for target, by_layer in zip(
            rows_of(self.targets, self.held_out).values(), errors, strict=True
        ):
            total = _squares(target - target.mean(axis=(0, 1))).sum(axis=1)
            local = _squares(target - target.mean(axis=0))
            overall.append([r_squared(e.sum(axis=1), total, self._counts) for e in by_layer])
            by_position.append([r_squared(e, local, self._counts) for e in by_layer])
        first, second = (np.moveaxis(np.array(each), 2, 0) for each in (overall, by_position))
        return Scores(first, second, read_outs)


def recent_features(problem: Any, count: int, batch: Arrays) -> Arrays:
    """Return the baseline's features, which describe only the last `count` tokens or pairs.

    Tokens are one-hot. For vectors, the features are the query, and each pair's x, y and xy.
    """

    def delayed(features: np.ndarray, lag: int) -> np.ndarray:
        return np.pad(features, ((0, 0), (lag, 0), (0, 0)))[:, : features.shape[1]]

    if "tokens" in batch:
        indicators = batch["tokens"][..., None] == np.arange(problem.inputs["vocabulary"])
        columns = [delayed(indicators, lag) for lag in range(count)]
    else:
        x, y = batch["x"], batch["y"][..., None]
        pairs = np.concatenate([x, y, x * y], axis=2)
        columns = [x, *(delayed(pairs, lag + 1) for lag in range(count))]
    return {"recent": np.concatenate(columns, axis=2, dtype=float)}


def _squares(differences: np.ndarray) -> np.ndarray:
    return np.asarray(np.square(differences).sum(axis=-1))


def _varies(belief: np.ndarray) -> bool:
    return bool(belief.var(axis=(0, 1)).sum() > LEAST_VARIANCE)
