"""Handling Ctrl-C and SIGTERM, and keeping them out of code that cannot be interrupted safely."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


@contextmanager
def signal_handlers(
    handler: Callable[[int, Any], Any], numbers: Iterable[int] = STOP_SIGNALS
) -> Iterator[Callable[..., None]]:
    """Handle these signals inside the block, and yield a function that reinstalls the handler."""
    is_main = threading.current_thread() is threading.main_thread()  # Only it receives signals.
    before = {number: signal.getsignal(number) for number in numbers if is_main}

    def install(*_: Any) -> None:
        for number in before:
            signal.signal(number, handler)

    try:
        install()
        yield install
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextmanager
def deferred_signals() -> Iterator[None]:
    """Run the Python handlers of Ctrl-C and SIGTERM only once the block has ended.

    A handler can raise its exception between any two lines. Inside a library, that can leave a lock
    held, and the library's clean-up then waits for it forever.
    """
    handled = [number for number in STOP_SIGNALS if callable(signal.getsignal(number))]
    received: list[int] = []
    try:
        with signal_handlers(lambda number, frame: received.append(number), handled):
            yield
    finally:
        for number in received:
            signal.raise_signal(number)
