"""What the methods behind `precision` have in common."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np

from engine.regression.config.resolve import RiskConfig
from engine.regression.risk.work import Runner, Work

SMALLEST_RISK = 1e-120  # Near here the kernels start to count the weights that matter as 0.


class Outcome(NamedTuple):
    mean: np.ndarray  # (risk,)
    stderr: np.ndarray
    unreliable: np.ndarray
    prompts: int


class Sampling(Protocol):
    """A sample at one k that grows in rounds."""

    def next_round(self) -> list[Work]:
        """The next round's work, or none if it is finished. Pass the results to `add`, in order."""

    def add(self, results: Iterable[Any]) -> None: ...

    def outcome(self) -> Outcome: ...


class Plan(NamedTuple):
    """A method at one k, as its pilot has tuned it."""

    start: Callable[[], Sampling]
    first_prompts: int
    prompts: float  # What it expects to need in all.
    operations_per_prompt: float
    is_final: bool  # Whether it finds rare prompts that the methods after it would miss.

    @property
    def operations(self) -> float:
        return self.operations_per_prompt * max(self.prompts, self.first_prompts)


class Method(NamedTuple):
    # By k, what its pilot costs, or infinity where the method does not apply.
    pilot_operations: Callable[[RiskConfig, np.ndarray], np.ndarray]
    # A plan for each k, given rough estimates of the smaller risk there.
    make_plans: Callable[[RiskConfig, np.ndarray, np.ndarray, Runner], Iterable[Plan]]


def stream_seed(config: RiskConfig, k: int, stream: int) -> int:
    sequence = np.random.SeedSequence(config.seed, spawn_key=(k, stream))
    return int(sequence.generate_state(1, np.uint64)[0])


def allowed_error(config: RiskConfig, risks: np.ndarray) -> np.ndarray:
    """The standard error that is enough: the precision's share of a risk, or the tolerance."""
    return np.asarray(np.maximum((config.precision or 1) * risks, config.tolerance or 0))
