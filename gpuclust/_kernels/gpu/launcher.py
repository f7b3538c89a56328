"""Running a compiled Triton kernel on CuPy's current device and stream."""

from functools import cache
from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.gpu.compiler import HIDDEN_POINTERS, Argument, Variant, build

_SHARED_BYTES_WITHOUT_ASKING = 48 * 1024
_NULLS = (np.uint64(0),) * HIDDEN_POINTERS


def launch(kernel: Any, programs: int, *args: Array, warps: int = 4, **constants: Any) -> None:
    """``args`` are C-contiguous CuPy arrays and NumPy scalars, whose size is explicit."""
    import cupy

    device = cupy.cuda.Device()
    arguments = tuple(map(_describe, args))
    capability = int(device.compute_capability)
    variant = Variant(kernel, capability, arguments, tuple(constants.items()), warps)
    binary = build(variant)
    _loaded(variant, device.id)(
        (programs,), (binary.threads,), (*args, *_NULLS), shared_mem=binary.shared_bytes
    )


def _describe(value: Array) -> Argument:
    if isinstance(value, np.generic):
        return Argument(value.dtype.name, is_array=False, is_aligned=False)
    if not value.flags.c_contiguous:
        raise ValueError("Triton kernels index arrays as C-contiguous")
    return Argument(value.dtype.name, is_array=True, is_aligned=value.data.ptr % 16 == 0)


@cache
def _loaded(variant: Variant, device_id: int) -> Any:
    import cupy

    binary = build(variant)
    function = cupy.RawModule(path=binary.path).get_function(binary.name)
    if binary.shared_bytes > _SHARED_BYTES_WITHOUT_ASKING:
        function.max_dynamic_shared_size_bytes = binary.shared_bytes  # raises if the card has less
    return function
