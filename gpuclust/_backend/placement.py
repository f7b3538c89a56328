"""Devices, moving arrays between them, and choosing the one on which a call runs."""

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

# These change only speed, and which calls are taken to fit on a GPU.
# ``cupy.asarray`` goes through a pinned copy of the whole, which its pool then keeps.
_MAX_PINNED_BYTES = 1 << 24
_GPU_BYTES_PER_INPUT_BYTE = 3  # X, its low-precision copy, and temporaries
_GPU_BYTES_PER_SAMPLE = 96  # labels, bounds, work lists and padding

_DLPACK_CUDA = 2  # DLPack's code for the type of device


@dataclass(frozen=True)
class Device:
    """A namespace and one of its devices."""

    xp: Namespace = np
    handle: Any = "cpu"  # what the namespace calls the device

    @classmethod
    def of(cls, data: Any) -> "Device":
        """Return the device that holds the data, or the host if it is no Array API array."""
        if compat.is_array_api_obj(data) and not (is_host(data) or compat.is_dask_array(data)):
            return cls(namespace(data), data.device)
        return cls()

    @property
    def name(self) -> str:
        """The name of the array library, such as "numpy" or "cupy"."""
        return str(self.xp.__name__.removeprefix("array_api_compat."))

    def active(self) -> AbstractContextManager[Any]:
        """Return a context that makes this device current, as CuPy launches only on that one."""
        return self.handle if self.name == "cupy" else nullcontext()

    def has_room_for(self, n_samples: int, n_bytes: int) -> bool:
        """Return whether an X of ``n_bytes`` can be moved here from the host, and worked on."""
        return self.xp is np or _gpu_bytes(n_samples, n_bytes) <= gpu.free_bytes(self.handle)

    def put(self, array: Array, dtype: Any = None) -> Array:
        """Return the array on this device, and in ``dtype`` if given, copying only if need be."""
        source = Device.of(array)
        with self.active():
            if self.xp is not source.xp:
                stays_on_gpu = self.xp is not np and _is_on_cuda(array)
                array = self.xp.from_dlpack(array) if stays_on_gpu else to_host(array)
            is_large = isinstance(array, np.ndarray) and array.nbytes > _MAX_PINNED_BYTES
            if is_large and self.name == "cupy":
                array = self._uploaded(array)
            array = self.xp.asarray(array, device=self.handle)
            return array if dtype is None else self.xp.astype(array, dtype, copy=False)

    def _uploaded(self, array: Array) -> Array:
        """Return a copy of a host array on this GPU, made without a pinned copy between."""
        on_device = self.xp.empty(array.shape, dtype=array.dtype)
        on_device.set(np.ascontiguousarray(array))
        return on_device


def device_array(data: Any) -> Array | None:
    """Return the data as an array to compute on outside NumPy, or None if it is host data.

    PyTorch, JAX and bare DLPack arrays are viewed through NumPy or CuPy, to get the fused kernels.
    """
    if is_host(data) or not hasattr(data, "__dlpack__"):
        return None
    is_torch_or_jax = compat.is_torch_array(data) or compat.is_jax_array(data)
    if compat.is_array_api_obj(data) and not is_torch_or_jax:
        return data
    if _is_on_cuda(data) and gpu.why_unavailable() is None:
        return gpu.current()[0].from_dlpack(data)
    return None


def place(X: Array, backend: str, work: Workload, dtype: Any, in_blocks: bool = False) -> Device:
    """Return the device on which to do the ``work`` on X as ``dtype``.

    A call that can take X ``in_blocks`` may go to a GPU that cannot hold all of it.
    """
    source = Device.of(X)
    if backend == "numpy":
        return Device()
    if source.name == "cupy":
        return source
    n_samples, n_features = X.shape
    itemsize = source.xp.finfo(dtype).bits // 8
    if backend == "auto":
        is_worth_moving = is_host(X) and work.repays_a_gpu(n_samples, n_features, itemsize)
        if not is_worth_moving:
            return source
    if reason := gpu.why_unavailable():
        fall_back(f'backend="cupy" was asked for, but {reason}', "running on the CPU")
        return Device()

    gpu_device = Device(*gpu.current())
    n_bytes = X.size * itemsize
    if gpu_device.has_room_for(n_samples, n_bytes):
        return gpu_device
    if backend == "auto":
        # Streaming uploads X again in every pass.
        if in_blocks and work.repays_a_gpu(n_samples, n_features, itemsize, n_uploads=work.passes):
            return gpu_device
        return source
    if in_blocks:
        return gpu_device
    needed = _gpu_bytes(n_samples, n_bytes)
    free = gpu.free_bytes(gpu_device.handle)
    raise JobTooLargeError(
        f"This job needs {needed / 1e9:,.1f} GB on the GPU, but {free / 1e9:,.1f} GB is free. "
        'Use float32, fewer rows, or backend="numpy".'
    )


def _gpu_bytes(n_samples: int, n_bytes: int) -> int:
    """Return the GPU memory that a call needs for an X of ``n_bytes``."""
    return _GPU_BYTES_PER_INPUT_BYTE * n_bytes + _GPU_BYTES_PER_SAMPLE * n_samples


def _is_on_cuda(array: Any) -> bool:
    """Return whether an array with the DLPack protocol is on a CUDA device."""
    return not is_host(array) and bool(array.__dlpack_device__()[0] == _DLPACK_CUDA)
