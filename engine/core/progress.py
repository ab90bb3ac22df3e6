"""Log messages and progress: a bar on a terminal, and elsewhere a line now and then."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

LOG = logging.getLogger("iclbayes")
SECONDS_BETWEEN_LINES = 30.0


class Bar:
    """Call it with each amount of finished work. Without a label it does nothing."""

    def __init__(self, display: Any = None, label: str = "", total: float = 0) -> None:
        self._display = display
        self._label = label
        self._done, self._total = 0.0, total
        self._started = self._logged = time.monotonic()
        self._task = display and display.add_task(label, total=total)

    def __call__(self, amount: float) -> None:
        self._done += amount
        if self._display:
            self._display.advance(self._task, amount)
        elif self._label and (now := time.monotonic()) - self._logged >= SECONDS_BETWEEN_LINES:
            self._logged = now
            share = self._done / max(self._total, self._done, 1)
            spent = timedelta(seconds=round(now - self._started))
            LOG.info("%s: %.0f%% after %s", self._label, 100 * share, spent)

    def expect(self, remaining: float) -> None:
        self._total = self._done + remaining
        if self._display:
            self._display.update(self._task, total=self._total)


@contextmanager
def progress_bar(label: str, total: float, shown: bool = True) -> Iterator[Bar]:
    if not (shown and sys.stderr and sys.stderr.isatty()):
        yield Bar(None, label if shown else "", total)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        yield Bar(display, label, total)


@contextmanager
def kept_if_interrupted(what: Callable[[], str | None]) -> Iterator[None]:
    """If the block is interrupted, add a note to the KeyboardInterrupt that says what was saved."""
    try:
        yield
    except KeyboardInterrupt as interruption:
        if kept := what():
            interruption.add_note(f"{kept}, and the same command continues from there")
        raise
