"""Refusing a job that cannot fit, before it allocates."""

import array_api_compat as compat
import psutil

from gpuclust._backend import gpu
from gpuclust._backend.arrays import Array
from gpuclust.exceptions import JobTooLargeError

_NOT_WORTH_ASKING = 1 << 26


def free_host_bytes() -> int:
    return psutil.virtual_memory().available


def require_memory(n_bytes: int, like: Array, what: str, advice: str) -> None:
    """Raise unless ``n_bytes`` are free on the device of ``like``."""
    if n_bytes < _NOT_WORTH_ASKING:
        return
    on_gpu = compat.is_cupy_array(like)
    free = gpu.free_bytes(like.device) if on_gpu else free_host_bytes()
    if n_bytes > free:
        raise JobTooLargeError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, but {free / 1e9:,.1f} GB of "
            f"{'GPU ' if on_gpu else ''}memory is free. {advice}"
        )
