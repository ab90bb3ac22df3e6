"""The project's compilation options, and a disk cache that cannot go stale."""

import hashlib
import inspect
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core.caching import FunctionCache

from engine.simd.helper_compiler import HelperCompiler

MAX_LANES = 32
COMPILING = "Compiling kernels for this CPU, which takes some seconds. Later runs reuse them."


def _cpu() -> tuple[str, str]:
    """The name and the features of the CPU that Numba compiles for."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = binding.get_host_cpu_features().flatten()
    return numba.config.CPU_NAME or binding.get_host_cpu_name(), features


def _lanes() -> int:
    """Choose the number of lanes: enough to hide latency, but few enough to stay in registers."""
    if (chosen := os.environ.get("ICLBAYES_LANES")) in ("16", "32"):
        return int(chosen)
    return MAX_LANES if "+avx512f" in CPU_FEATURES.split(",") else 16


CPU_NAME, CPU_FEATURES = _cpu()
LANES = _lanes()

# Kernels allocate nothing, so they run without reference counting. Fused multiply-add is the
# only liberty taken with arithmetic: the other fast-math flags break tests for infinity.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_HELPER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": HelperCompiler}


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper into each kernel that calls it."""
    return numba.njit(forceinline=True, **_OPTIONS, **_HELPER)(function)


def subroutine(function: Callable[..., Any]) -> Any:
    """Compile a helper that is too large or too rarely used to copy into its callers."""
    return numba.njit(**_OPTIONS, **_HELPER)(function)


@cache
def _announce_compilation() -> None:
    logging.getLogger("iclbayes").info(COMPILING)


class _ForgivingCache(FunctionCache):
    """A cache that compiles again if its files are damaged or unwritable, and does not fail."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            compiled = super().load_overload(signature, context)
        except Exception:  # Unpickling a damaged file can raise any exception.
            with suppress(OSError):
                self.flush()
            compiled = None
        if compiled is None:
            _announce_compilation()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point that releases the GIL, cached on disk where that is possible."""
    # Numba names cache files after the function, so we put a digest of the CPU and the sources in
    # its name. Otherwise an edited callee would go unnoticed, and different machines that share a
    # home folder would overwrite each other's files.
    folders = (Path(__file__).parent, Path(inspect.getfile(function)).parent)
    function.__qualname__ += f"_{LANES}_{_cache_key(folders)}"
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # Neither the package nor the user's cache folder is writable.
        compiled._cache = _ForgivingCache(function)
    return compiled


@cache
def _cache_key(folders: tuple[Path, ...]) -> str:
    """A digest of the CPU and of the sources in these folders."""
    digest = hashlib.sha256(f"{CPU_NAME} {CPU_FEATURES} {numba.__version__}".encode())
    for source in sorted({path for folder in folders for path in folder.glob("*.py")}):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:12]
