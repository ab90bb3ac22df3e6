"""The project's compilation options, and a disk cache that cannot go stale."""

import hashlib
import inspect
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

MOST_LANES = 32


def _lanes() -> int:
    """Prompts side by side: enough registers' worth to hide latency, and too few to spill."""
    if (chosen := os.environ.get("ICLBAYES_LANES")) in ("16", "32"):
        return int(chosen)
    features = numba.config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return MOST_LANES if "+avx512f" in features.split(",") else 16


LANES = _lanes()

# Kernels allocate nothing, so they run without reference counting. Fused multiply-add is the
# only liberty taken with arithmetic: the other fast-math flags break tests for infinity.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper into each kernel that calls it."""
    return numba.njit(forceinline=True, **_OPTIONS, **_NO_WRAPPERS)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a helper that is too large or too rarely used to copy into its callers."""
    return numba.njit(**_OPTIONS, **_NO_WRAPPERS)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point that releases the GIL, cached on disk where that is possible."""
    # Numba checks only the entry point's own file, so an edited callee would go unnoticed.
    # The cache files are named after the function, hence the digest in its name.
    folders = (Path(__file__).parent, Path(inspect.getfile(function)).parent)
    function.__qualname__ += f"_{LANES}_{_source_digest(folders)}"
    options = {"nogil": True, "no_cfunc_wrapper": True, **_OPTIONS}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the package nor the user's cache folder is writable.
        return numba.njit(**options)(function)


@cache
def _source_digest(folders: tuple[Path, ...]) -> str:
    sources = sorted({path for folder in folders for path in folder.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
