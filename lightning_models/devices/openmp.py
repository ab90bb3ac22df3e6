"""OpenMP's environment, which it reads once, when torch is imported. Nothing here imports torch."""

import importlib.util
import os
from pathlib import Path

_WAITING_VARIABLES = "OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME", "KMP_LIBRARY"
# With these, GNU's threads spin as long as they do by default. When `threads.py` stops their
# spinning, they then sleep at once, where by default they would first spin 100 times.
_OUR_SETTINGS = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "300000"}


def user_chose_how_threads_wait() -> bool:
    given = {name: os.environ[name] for name in _WAITING_VARIABLES if os.environ.get(name)}
    return given not in ({}, _OUR_SETTINGS)


def prepare_openmp() -> None:
    """Set our variables if torch brings GNU's OpenMP. Under them, another would never spin."""
    torch = importlib.util.find_spec("torch")
    is_gnu = torch and torch.origin and any(Path(torch.origin).parent.glob("lib/libgomp*"))
    if is_gnu and not user_chose_how_threads_wait():
        os.environ.update(_OUR_SETTINGS)
