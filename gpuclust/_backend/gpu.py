"""Finding out whether CuPy has a GPU to work with."""

import os
from functools import cache
from typing import Any

from gpuclust._backend.arrays import Namespace


@cache
def obstacle() -> str | None:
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
    os.register_at_fork(after_in_child=obstacle.cache_clear)


def current() -> tuple[Namespace, Any]:
    """CuPy's Array API namespace and its current device."""
    import array_api_compat.cupy
    import cupy

    return array_api_compat.cupy, cupy.cuda.Device()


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
