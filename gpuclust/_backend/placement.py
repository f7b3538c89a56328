"""Where a job runs, and in what form its results go back to the caller."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import array_api_compat as compat
import numpy as np

from gpuclust._backend import gpu
from gpuclust._backend.arrays import Array, Namespace, is_host, namespace, to_host
from gpuclust._backend.fallback import fall_back
from gpuclust._backend.workload import Workload
from gpuclust.exceptions import JobTooLargeError

BACKENDS = ("auto", "numpy", "cupy")

# ``cupy.asarray`` goes through a pinned copy of the whole, which its pool then keeps.
_MOST_PINNED_BYTES = 1 << 24
# The rows, a screening copy of them and temporaries; and each row's labels, queue and padding.
_GPU_BYTES_PER_INPUT_BYTE, _GPU_BYTES_PER_ROW = 3, 96
_DLPACK_CUDA = 2


@dataclass(frozen=True)
class Device:
    """A namespace and one of its devices."""

    xp: Namespace = np
    handle: Any = "cpu"  # what the namespace calls the device

    @classmethod
    def of(cls, data: Any) -> "Device":
        """Where the caller keeps ``data``: NumPy for all that is not an Array API array."""
        if compat.is_array_api_obj(data) and not (is_host(data) or compat.is_dask_array(data)):
            return cls(namespace(data), data.device)
        return cls()

    @property
    def name(self) -> str:
        return str(self.xp.__name__.removeprefix("array_api_compat."))

    def active(self) -> AbstractContextManager[Any]:
        """CuPy launches on its current device, whichever one the arrays are on."""
        return self.handle if self.name == "cupy" else nullcontext()

    def has_room_for(self, n_rows: int, n_bytes: int) -> bool:
        """For rows from the host that take this many bytes in all."""
        return self.xp is np or _gpu_bytes(n_rows, n_bytes) <= gpu.free_bytes(self.handle)

    def put(self, array: Array, dtype: Any = None) -> Array:
        """``array`` in this place, copied only if it has to be."""
        source = Device.of(array)
        with self.active():
            if self.xp is not source.xp:
                stays_on_gpu = self.xp is not np and _is_on_cuda(array)
                array = self.xp.from_dlpack(array) if stays_on_gpu else to_host(array)
            is_large = isinstance(array, np.ndarray) and array.nbytes > _MOST_PINNED_BYTES
            if is_large and self.name == "cupy":
                array = self._uploaded(array)
            array = self.xp.asarray(array, device=self.handle)
            return array if dtype is None else self.xp.astype(array, dtype, copy=False)

    def _uploaded(self, array: Array) -> Array:
        on_device = self.xp.empty(array.shape, dtype=array.dtype)
        on_device.set(np.ascontiguousarray(array))
        return on_device


def device_array(data: Any) -> Array | None:
    """``data`` as an array that is computed on outside NumPy, or None for host data.

    PyTorch, JAX and bare DLPack arrays are viewed through NumPy or CuPy, to get the fused kernels.
    """
    if is_host(data) or not hasattr(data, "__dlpack__"):
        return None
    foreign = compat.is_torch_array(data) or compat.is_jax_array(data)
    if compat.is_array_api_obj(data) and not foreign:
        return data
    if _is_on_cuda(data) and gpu.why_unavailable() is None:
        return gpu.current()[0].from_dlpack(data)
    return None


def place(X: Array, backend: str, work: Workload, dtype: Any, in_blocks: bool = False) -> Device:
    """Choose where to do the ``work`` on ``X`` as ``dtype``, whole or ``in_blocks``."""
    here = Device.of(X)
    if backend == "numpy":
        return Device()
    if here.name == "cupy":
        return here
    (n_rows, width), itemsize = X.shape, here.xp.finfo(dtype).bits // 8
    if backend == "auto" and not (is_host(X) and work.repays_a_gpu(n_rows, width, itemsize)):
        return here
    if reason := gpu.why_unavailable():
        fall_back(f'backend="cupy" was asked for, but {reason}', "running on the CPU")
        return Device()

    card, size = Device(*gpu.current()), (n_rows, X.size * itemsize)
    if card.has_room_for(*size):
        return card
    if backend == "auto":
        streams = in_blocks and work.repays_a_gpu(n_rows, width, itemsize, uploads=work.passes)
        return card if streams else here
    if in_blocks:
        return card
    needed, free = _gpu_bytes(*size), gpu.free_bytes(card.handle)
    raise JobTooLargeError(
        f"This job needs {needed / 1e9:,.1f} GB on the GPU, but {free / 1e9:,.1f} GB is free. "
        'Use float32, fewer rows, or backend="numpy".'
    )


def _gpu_bytes(n_rows: int, n_bytes: int) -> int:
    return _GPU_BYTES_PER_INPUT_BYTE * n_bytes + _GPU_BYTES_PER_ROW * n_rows


def _is_on_cuda(array: Any) -> bool:
    return not is_host(array) and bool(array.__dlpack_device__()[0] == _DLPACK_CUDA)
