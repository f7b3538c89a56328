"""Running a compiled Triton kernel on CuPy's current device and stream."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from gpuclust._backend import Array, namespace
from gpuclust._kernels.gpu import proofs
from gpuclust._kernels.gpu.compiler import ALIGNMENT, HIDDEN_POINTERS, Argument, Variant, build

Runner = Callable[[int, tuple[Array, ...]], None]

_SHARED_BYTES_WITHOUT_ASKING = 48 * 1024
_NULLS = (np.uint64(0),) * HIDDEN_POINTERS
_runners: dict[Hashable, Runner] = {}


def ready(array: Array, dtype: Any = None) -> Array:
    """``array`` as a kernel takes it: C-contiguous and aligned. It is copied only if need be."""
    array = namespace(array).ascontiguousarray(array, dtype=dtype)
    return array.copy() if array.data.ptr % ALIGNMENT else array


def launch(kernel: Any, programs: int, *args: Array, warps: int = 4, **constants: Any) -> None:
    """Run a kernel on CuPy arrays that are `ready`, and on NumPy scalars, whose size is explicit.

    Raises `KernelError` if it cannot run, which makes the operation fall back.
    """
    import cupy

    for value in args:
        if not isinstance(value, np.generic) and (
            value.data.ptr % ALIGNMENT or not value.flags.c_contiguous
        ):
            raise ValueError("Triton kernels index arrays as aligned and C-contiguous")
    device = cupy.cuda.Device()
    # Much quicker to make and to hash than a `Variant`.
    key = kernel.fn, device.id, warps, *constants.items(), *[value.dtype for value in args]
    proofs.admit(key, kernel.fn.__name__)
    try:
        if key not in _runners:
            arguments = (Argument(a.dtype.name, not isinstance(a, np.generic)) for a in args)
            capability = int(device.compute_capability)
            variant = Variant(kernel, capability, tuple(arguments), tuple(constants.items()), warps)
            _runners[key] = load(variant)
        _runners[key](programs, args)
    except MemoryError:
        raise
    except Exception as error:
        raise proofs.KernelError(f"{type(error).__name__}: {error}") from error


def load(variant: Variant) -> Runner:
    """Build a variant and load it on the current device."""
    import cupy

    binary = build(variant)
    function = cupy.RawModule(path=binary.path).get_function(binary.name)
    if binary.shared_bytes > _SHARED_BYTES_WITHOUT_ASKING:
        function.max_dynamic_shared_size_bytes = binary.shared_bytes  # raises if the card has less

    def run(programs: int, args: tuple[Array, ...]) -> None:
        function((programs,), (binary.threads,), (*args, *_NULLS), shared_mem=binary.shared_bytes)

    return run
