"""How kernels are compiled and cached, and how arrays are handed to them."""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock

from gpuclust._backend import Array
from gpuclust._backend.forks import compiler_locks
from gpuclust._kernels.cpu.cache import KernelCache
from gpuclust._kernels.cpu.failure import BuildError, building
from gpuclust._kernels.cpu.vector.llvm import CACHE_LINE

# Kernels allocate nothing, so they do without reference counts (`_nrt`).
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
INLINED = {**OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
IS_DISABLED = bool(numba.config.DISABLE_JIT)

_SOURCES = hashlib.sha256(
    b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
).hexdigest()[:12]

compiler_locks.extend([global_compiler_lock, ffi.lib._lock])


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the machine code on disk.

    A call raises `BuildError` if that cannot be done for its arguments.
    """
    if IS_DISABLED:
        return _refuse
    # Numba notices changes to the function's own file only. Its cache is filed by name, so a
    # name that depends on all the helpers' files can never find stale code.
    function.__qualname__ += f"_{_SOURCES}"
    dispatcher = numba.njit(**OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no folder for a cache is writable
        dispatcher._cache = KernelCache(function)
    # Numba calls this only for new types of arguments, so other calls pay nothing for the wrapper.
    name = f"{function.__module__}.{function.__name__}"
    dispatcher._compile_for_args = building(name)(dispatcher._compile_for_args)
    return dispatcher


def _refuse(*_: Any) -> None:
    raise BuildError("Numba is switched off by NUMBA_DISABLE_JIT")


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(**INLINED)(function)


def frozen(array: Array) -> Array:
    """A contiguous read-only view, so that one compiled variant serves every caller's arrays."""
    view = np.require(np.asarray(array), requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


def aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line, as vectors that straddle two are slow."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % CACHE_LINE
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
