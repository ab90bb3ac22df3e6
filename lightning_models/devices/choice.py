"""Choosing the device and the precision, recording them, and running out of memory there."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import nn

from engine.core.config.schema import checked
from engine.core.errors import InputError
from engine.core.resources import WORKER_NUMBER
from lightning_models.networks.architectures import Architecture
from lightning_models.training.settings import Accelerator

BF16_RNN = (
    "bf16 does not work for an LSTM on CUDA, where cuDNN would switch to float16 without loss "
    "scaling; use float32"
)
# Only CUDA's own allocator raises OutOfMemoryError. The rest raise a RuntimeError with these words.
_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|_ALLOC_FAILED")
_REMEDY_FOR_INFERENCE = (
    "use shorter prompts, a smaller model or dtype, or a device with more memory, such as "
    "--accelerator cpu in place of a GPU"
)


def choose_accelerator(wanted: str, count: int = 1) -> str:
    """`auto` is CUDA if it works, or else the CPU.

    It is never MPS, where torch has given wrong LSTM dropout and attention (pytorch#190056,
    #180744 and #181133).
    """
    present = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": count,
    }
    if (name := str(checked("accelerator", Accelerator, wanted))) == "auto":
        name = "cuda" if present["cuda"] else "cpu"
    if present[name] < count:
        raise InputError(
            f"device: asked for {count} of {name}, and this machine has {present[name]}"
        )
    return name


def choose_precision(wanted: str, accelerator: str, architecture: Architecture) -> str:
    """Lightning's name for a config's precision."""
    is_recurrent = architecture.is_recurrent
    if accelerator == "cuda" and is_recurrent and wanted == "bf16":
        raise InputError(f"training.precision: {BF16_RNN}")
    # A user's class may hold recurrent layers, or need float32 for reasons of its own.
    if wanted == "auto" and accelerator == "cuda" and not (is_recurrent or architecture.code):
        wanted = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    return "bf16-mixed" if wanted == "bf16" else "32-true"


def as_current(device: torch.device) -> AbstractContextManager[Any]:
    """Make a GPU the current one inside the block. Other devices need nothing."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def device_name(device: torch.device) -> str:
    """Such as "cpu", or "cuda (NVIDIA H100)"."""
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def device_record(network: nn.Module) -> dict[str, str]:
    """The `device` and the `precision` that a network runs with, as a result's attributes."""
    weights: list[torch.Tensor] = [
        each for each in network.parameters() if each.is_floating_point()
    ]
    weights = weights or [torch.empty(0)]
    devices = {device_name(device) for device in {each.device for each in weights}}
    precisions = {str(each.dtype).removeprefix("torch.") for each in weights}
    return {"device": ", ".join(sorted(devices)), "precision": ", ".join(sorted(precisions))}


@contextmanager
def out_of_memory_as_error(remedy: str = _REMEDY_FOR_INFERENCE) -> Iterator[None]:
    """Report in one line that torch ran out of memory, on any device."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
            raise InputError(f"device: out of memory; {remedy}") from None
        raise


@cache
def claim_gpus(count: int) -> None:
    """Hide the GPUs of the host's other workers. That works only before CUDA is first used."""
    worker = os.environ.get(WORKER_NUMBER)
    if worker is None or (present := torch.cuda.device_count()) <= count:
        return
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else [str(index) for index in range(present)]
    first = int(worker) % (present // count) * count
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(names[first : first + count])
