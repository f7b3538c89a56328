"""Work lists: the indexes of the samples that need more work, built from bit masks of lanes."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import inlined
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES


@inlined
def first_lanes(n_lanes: int) -> int:
    """Return the bit mask of the first ``n_lanes`` lanes, or of all if there are fewer."""
    return (1 << min(n_lanes, LANES)) - 1


@inlined
def enqueue(work_list: Array, length: int, first: int, mask: int) -> int:
    """Append ``first + lane`` for each lane in the bit mask, and return the list's new length."""
    while mask:
        work_list[np.uint64(length)] = first + simd.lowest_bit(mask)
        length += 1
        mask &= mask - 1
    return length


@inlined
def line_up_next(work_list: Array, start: int, stop: int) -> None:
    """List ``LANES`` consecutive samples from ``start``, repeating the last if they run out."""
    for lane in range(LANES):
        work_list[lane] = min(start + lane, stop - 1)


@inlined
def fetch_next_panel(X: Array, start: int) -> None:
    """Prefetch the samples of the panel that follows the one from ``start``."""
    n_lanes = simd.lanes_of(X)
    simd.prefetch_rows(X, start + n_lanes, n_lanes)
