"""Finding out whether CuPy has a GPU to work with."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

_MIN_TRITON_CAPABILITY = 80  # the kernels need TF32 and float64 tensor cores


@cache
def why_unavailable() -> str | None:
    """Return why no GPU can be used, or None if one can."""
    try:
        import cupy

        # The import succeeds without a driver or a compiler; running a kernel does not.
        (cupy.arange(2) + 1).get()
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            return "CuPy is not installed (it comes with the cuda12 and cuda13 extras)"
        detail = " ".join(str(error).split())
        return f"CuPy cannot reach a GPU ({type(error).__name__}: {detail})"
    return None


if hasattr(os, "register_at_fork"):  # a child cannot use the CUDA context that it inherits
    os.register_at_fork(after_in_child=why_unavailable.cache_clear)


def current() -> tuple[Any, Any]:
    """Return CuPy's Array API namespace and its current device."""
    import array_api_compat.cupy
    import cupy

    return array_api_compat.cupy, cupy.cuda.Device()


@cache
def has_triton() -> bool:
    """Return whether Triton is installed, without importing it."""
    return sys.platform == "linux" and find_spec("triton") is not None


def runs_triton(device: Any) -> bool:
    """Return whether the Triton kernels can run on this CuPy device."""
    return has_triton() and int(device.compute_capability) >= _MIN_TRITON_CAPABILITY


def capacity(device: Any) -> int:
    """Return the bytes that CuPy may use on the device: its pool's limit, or all the memory."""
    import cupy

    with device:
        return int(cupy.get_default_memory_pool().get_limit() or device.mem_info[1])


def free_bytes(device: Any) -> int:
    """Return the bytes that can still be allocated on the device, with CuPy's idle blocks."""
    import cupy

    with device:
        pool = cupy.get_default_memory_pool()
        free = int(device.mem_info[0] + pool.free_bytes())
        if limit := pool.get_limit():
            return min(free, int(limit - pool.used_bytes()))
        return free


def describe() -> list[str]:
    """Return the name, architecture and memory of each visible GPU."""
    import cupy

    runtime = cupy.cuda.runtime
    cards = (runtime.getDeviceProperties(index) for index in range(runtime.getDeviceCount()))
    return [
        f"{card['name'].decode()}, sm_{card['major']}{card['minor']}, "
        f"{card['totalGlobalMem'] / 2**30:.0f} GiB"
        for card in cards
    ]
