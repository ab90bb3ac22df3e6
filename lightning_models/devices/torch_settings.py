"""The settings that torch has while we use it. The caller's own come back afterwards."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from engine.core.resources import thread_limit
from lightning_models.devices.choice import out_of_memory_as_error
from lightning_models.devices.generators import restored_generators
from lightning_models.devices.threads import torch_threads

_LIGHTNING = "pytorch_lightning", "lightning_fabric"


@contextmanager
def torch_settings(threads: int | str | None) -> Iterator[None]:
    """Run a network with limited threads and true float32, and without Lightning's tips."""
    with (
        thread_limit(threads),
        torch_threads(threads),
        restored_generators(),
        _true_float32(),
        _quiet_lightning(),
        out_of_memory_as_error(),
    ):
        yield


@contextmanager
def _true_float32() -> Iterator[None]:
    """Stop cuDNN, cuBLAS and oneDNN from rounding float32 to TF32 or bf16 in their products.

    torch has a switch for each operation, and two older ones. Reading an older one raises an
    error if it disagrees with the others, so we set them all.
    """
    cudnn: Any = torch.backends.cudnn
    onednn: Any = torch.backends.mkldnn
    operations = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn]
    operations += [onednn.matmul, onednn.conv, onednn.rnn]
    before = [each.fp32_precision for each in operations]
    for each in operations:
        each.fp32_precision = "ieee"
    matmul_before, cudnn_before = torch.get_float32_matmul_precision(), True
    with suppress(RuntimeError):  # It disagrees with "ieee" exactly if it is True.
        cudnn_before = cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    cudnn.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"  # The line above reset them.
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_before)
        cudnn.allow_tf32 = cudnn_before
        for each, precision in zip(operations, before, strict=True):
            each.fp32_precision = "none"  # It then follows the caller's general setting again.
            if each.fp32_precision != precision:
                each.fp32_precision = precision


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="|".join(_LIGHTNING))
        for logger in map(logging.getLogger, _LIGHTNING):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield
