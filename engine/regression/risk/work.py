"""Pieces of an estimate that can run on any thread or worker, in any order."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from engine.core.progress import Bar
from engine.core.resources import ordered_map

# A rough speed, used only to size pieces of work. Estimates shown to users come from timing.
OPERATIONS_PER_SECOND = 1.5e10
# About 10 ms: long enough to hide Python's overhead, and short enough to balance the threads.
OPERATIONS_PER_CHUNK = 2e8


class Work(NamedTuple):
    function: Callable[[np.ndarray], Any]  # It takes a stop flag, and can be pickled.
    operations: float


# A runner takes pieces of work and their total operations, and yields their results in order.
Runner: TypeAlias = Callable[[Iterable[Work], float], Iterator[Any]]


def on_threads(threads: int, bar: Bar) -> Runner:
    def run(pieces: Iterable[Work], operations: float) -> Iterator[Any]:
        bar.expect(operations)
        with ordered_map(lambda w, stop: (w.function(stop), w.operations), pieces, threads) as done:
            for result, amount in done:
                bar(amount)
                yield result

    return run
