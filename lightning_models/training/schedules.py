"""The learning rate's schedule, and the number of steps that it spans."""

import math

from pytorch_lightning import Trainer

from engine.core.errors import InputError


def rate_factor(step: int, schedule: str, warmup: float, steps: float) -> float:
    """What multiplies the learning rate: a linear warm-up, then the schedule down to 0."""
    if step < warmup:
        return (step + 1) / warmup
    if schedule == "constant" or steps <= warmup:
        return 1.0
    left = max(0.0, (steps - step) / (steps - warmup))
    return left if schedule == "linear" else math.sin(math.pi * left / 2) ** 2


def planned_steps(trainer: Trainer) -> int:
    """The optimiser steps that a Trainer's `max_steps` and `max_epochs` allow."""
    limits = [trainer.max_steps]
    if (epochs := trainer.max_epochs or 0) > 0:
        # Lightning's estimate would start our stream of batches, before a resume has set its step.
        if not getattr(getattr(trainer, "datamodule", None), "is_endless", False):
            limits.append(trainer.estimated_stepping_batches)  # type: ignore[arg-type]
        elif not isinstance(batches := trainer.limit_train_batches, float):
            limits.append(epochs * math.ceil(batches / trainer.accumulate_grad_batches))
    if not (finite := [limit for limit in limits if 0 < limit < math.inf]):
        raise InputError(
            "schedule: needs to know the last step. Give the module steps, or give the Trainer "
            "max_steps, or max_epochs with limit_train_batches"
        )
    return int(min(finite))
