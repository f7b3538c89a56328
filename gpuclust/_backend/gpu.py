"""Finding out whether CuPy has a GPU to work with."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from typing import Any

_OLDEST_TRITON_CARD = 80


@cache
def why_unavailable() -> str | None:
    """Why no GPU can be used, or None if one can."""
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
    """CuPy's Array API namespace and its current device."""
    import array_api_compat.cupy
    import cupy

    return array_api_compat.cupy, cupy.cuda.Device()


@cache
def has_triton() -> bool:
    return sys.platform == "linux" and find_spec("triton") is not None


def runs_triton(device: Any) -> bool:
    return has_triton() and int(device.compute_capability) >= _OLDEST_TRITON_CARD


def capacity(device: Any) -> int:
    """The bytes that CuPy may use on ``device`` in all: its pool's limit, or the card's memory."""
    import cupy

    with device:
        return int(cupy.get_default_memory_pool().get_limit() or device.mem_info[1])


def free_bytes(device: Any) -> int:
    """What can still be allocated on ``device``, counting the blocks that CuPy holds idle."""
    import cupy

    with device:
        pool = cupy.get_default_memory_pool()
        free = int(device.mem_info[0] + pool.free_bytes())
        return min(free, int(pool.get_limit() - pool.used_bytes())) if pool.get_limit() else free


def describe() -> list[str]:
    """One line for each visible GPU."""
    import cupy

    runtime = cupy.cuda.runtime
    cards = (runtime.getDeviceProperties(index) for index in range(runtime.getDeviceCount()))
    return [
        f"{card['name'].decode()}, sm_{card['major']}{card['minor']}, "
        f"{card['totalGlobalMem'] / 2**30:.0f} GiB"
        for card in cards
    ]
