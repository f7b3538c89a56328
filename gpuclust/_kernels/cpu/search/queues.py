"""From a mask of lanes to a list of the rows that need more work."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES


@inlined
def first_lanes(count: int) -> int:
    """The bits of the first ``count`` lanes."""
    return (1 << min(count, LANES)) - 1


@inlined
def enqueue(queue: Array, waiting: int, row: int, lanes: int) -> int:
    """Append ``row`` plus each set bit of ``lanes``, and give the queue's new length."""
    while lanes:
        queue[np.uint64(waiting)] = row + simd.lowest_bit(lanes)
        waiting += 1
        lanes &= lanes - 1
    return waiting


@inlined
def line_up_next(queue: Array, start: int, stop: int) -> None:
    """Fill a queue of ``LANES`` with consecutive rows, repeating the last if they run out."""
    for lane in range(LANES):
        queue[lane] = min(start + lane, stop - 1)


@inlined
def fetch_next_panel(X: Array, start: int) -> None:
    """Have the panel after the one from ``start`` in cache by the time that it is packed."""
    lanes = simd.lanes_of(X)
    simd.prefetch_rows(X, start + lanes, lanes)
