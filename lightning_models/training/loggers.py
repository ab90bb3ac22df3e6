"""Passing a run's metrics to a user's Lightning loggers."""

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from pytorch_lightning.loggers import Logger

from engine.core.errors import InputError, quoted
from lightning_models.runs.directory import RunDirectory
from lightning_models.runs.metrics import METRICS, read_metrics
from lightning_models.training.config import TrainConfig

_SECONDS_BETWEEN_READS = 1.0


def checked_loggers(given: Any) -> list[Any]:
    """They are judged by their methods, since `lightning` has its own copy of each class."""
    if given is None or given is False:
        return []
    loggers = list(given) if isinstance(given, list | tuple) else [given]
    for each in loggers:
        if isinstance(each, type) or not all(hasattr(each, n) for n in Logger.__abstractmethods__):
            raise InputError(f"logger: expected a Lightning logger, got {quoted(each)}")
    return loggers


@contextmanager
def logging_to(
    loggers: Sequence[Any], config: TrainConfig, directory: RunDirectory, steps: range
) -> Iterator[None]:
    """Pass on each new row of `metrics.csv`.

    Reading the file serves any number of ranks, and leaves the loggers in the caller's process.
    """
    if not loggers or not steps:
        yield
        return
    finished = threading.Event()

    def forward() -> None:
        last, is_final = steps.start, False
        while not is_final:
            is_final = finished.wait(_SECONDS_BETWEEN_READS)
            for step, *values in [row for row in read_metrics(directory.metrics) if row[0] > last]:
                last = int(step)
                for logger in loggers:
                    logger.log_metrics(dict(zip(METRICS[1:], values, strict=True)), last)
                    logger.save()

    for logger in loggers:
        logger.log_hyperparams(config.fingerprint())
    status = "failed"
    with ThreadPoolExecutor(1) as pool:
        forwarding = pool.submit(forward)
        try:
            yield
            status = "success"
        finally:
            finished.set()
            forwarding.result()
            for logger in loggers:
                logger.finalize(status)
