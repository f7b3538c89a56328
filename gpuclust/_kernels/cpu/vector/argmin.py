"""The vectorised argmin that the sequential kernels share."""

from typing import Any

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.vector import simd


@inlined
def first_argmin(values: Array, count: int) -> Any:
    """Return the index of the minimum of ``values[:count]``, and the lowest such index in a tie."""
    lanes = simd.lanes_of(values)
    min_value = values[0]
    min_index = 0
    for at in range(0, count, lanes):
        # Most vectors hold nothing lower, and are passed over with one comparison.
        if simd.bits(simd.load_first(values, at, count - at) < min_value):
            for index in range(at, min(at + lanes, count)):
                if values[index] < min_value:
                    min_value = values[index]
                    min_index = index
    return min_index
