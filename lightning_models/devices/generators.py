"""Seeding torch's random generators, and giving the caller's state back.

`torch.manual_seed` seeds every device, and for CUDA it queues the seed until the first use. So we
never call it, and seed only the devices that we run on.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch

from lightning_models.devices.choice import as_current


def seed_generators(seed: int, devices: Iterable[torch.device] = ()) -> None:
    """Seed the generators of the CPU and of these devices."""
    torch.default_generator.manual_seed(seed)
    for device in _accelerators(devices):
        with as_current(device):
            torch.get_device_module(device).manual_seed(seed)


@contextmanager
def restored_generators(devices: Iterable[torch.device] = ()) -> Iterator[None]:
    """Restore the generators of the CPU and of these devices, and every CUDA one that is in use.

    Reading a CUDA generator would initialise CUDA in a process that may have no use for it.
    """
    in_use = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        for device in _accelerators([*devices, *(torch.device("cuda", each) for each in in_use)]):
            backend = torch.get_device_module(device)
            stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        yield


def _accelerators(devices: Iterable[torch.device]) -> set[torch.device]:
    return {device for device in devices if device.type not in ("cpu", "meta")}
