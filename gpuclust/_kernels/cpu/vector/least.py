"""The argmin that the sequential kernels share."""

from typing import Any

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.vector import simd


@inlined
def place_of_least(values: Array, count: int) -> Any:
    """The first among equals."""
    lanes = simd.lanes_of(values)
    least, best = values[0], 0
    for at in range(0, count, lanes):
        lower = simd.bits(simd.load_first(values, at, count - at) < least)
        if lower:
            for place in range(at, min(at + lanes, count)):
                if values[place] < least:
                    least, best = values[place], place
    return best
