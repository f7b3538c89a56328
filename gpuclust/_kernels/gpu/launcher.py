"""Running a compiled Triton kernel on CuPy's current device and stream."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from gpuclust._backend import Array, namespace
from gpuclust._kernels.gpu import proofs
from gpuclust._kernels.gpu.compiler import ALIGNMENT, HIDDEN_POINTERS, Argument, Variant, build

Runner = Callable[[int, tuple[Array, ...]], None]

_DEFAULT_MAX_SHARED_BYTES = 48 * 1024
_NULL_POINTERS = (np.uint64(0),) * HIDDEN_POINTERS
_runners: dict[Hashable, Runner] = {}


def ready(array: Array, dtype: Any = None) -> Array:
    """Return the array C-contiguous and aligned, as kernels take it, copying only if need be."""
    array = namespace(array).ascontiguousarray(array, dtype=dtype)
    return array.copy() if array.data.ptr % ALIGNMENT else array


def launch(kernel: Any, n_programs: int, *args: Array, warps: int = 4, **constants: Any) -> None:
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
            arguments = tuple(
                Argument(value.dtype.name, is_array=not isinstance(value, np.generic))
                for value in args
            )
            capability = int(device.compute_capability)
            variant = Variant(kernel, capability, arguments, tuple(constants.items()), warps)
            _runners[key] = load(variant)
        _runners[key](n_programs, args)
    except MemoryError:
        raise
    except Exception as error:
        raise proofs.KernelError(f"{type(error).__name__}: {error}") from error


def load(variant: Variant) -> Runner:
    """Build a variant, load it on the current device, and return ``run(n_programs, args)``."""
    import cupy

    binary = build(variant)
    function = cupy.RawModule(path=binary.path).get_function(binary.name)
    if binary.shared_bytes > _DEFAULT_MAX_SHARED_BYTES:
        function.max_dynamic_shared_size_bytes = binary.shared_bytes  # raises if the card has less

    def run(n_programs: int, args: tuple[Array, ...]) -> None:
        function(
            (n_programs,),
            (binary.threads,),
            (*args, *_NULL_POINTERS),
            shared_mem=binary.shared_bytes,
        )

    return run
