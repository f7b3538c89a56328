"""The nearest centre: from every distance, until a search with bounds would repay setting it up."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.distances import exact_square
from gpuclust._kernels.cpu.search.bounded_search import BoundedSearch
from gpuclust._kernels.cpu.search.queues import fetch_next_panel, first_lanes, line_up_next
from gpuclust._kernels.cpu.search.screens import ranked
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES

# In bytes of each column of the centres: what setting up bounds and a screen costs, and what
# any call costs for reading the rows.
_SETUP, _LEAST_CALL = 384, 128
_TRIVIAL_CENTRE_BYTES = 512  # meeting these is faster than looking at a row's bounds
_FEW_MULTIPLY_ADDS = 1 << 23


def nearest(X: Array, centres: Array, memory: dict[str, Any] | None = None) -> Array:
    memory = {} if memory is None else memory
    if centres.nbytes <= _TRIVIAL_CENTRE_BYTES or len(X) * centres.size < _FEW_MULTIPLY_ADDS:
        return _by_every_distance(X, centres)
    if "search" not in memory:
        memory["spent"] = memory.get("spent", 0) + max(centres[:, 0].nbytes, _LEAST_CALL)
        if memory["spent"] <= _SETUP:
            return _by_every_distance(X, centres)
        memory["search"] = BoundedSearch(X)
    return memory["search"](centres)


def _by_every_distance(X: Array, centres: Array) -> Array:
    (n_rows, width), limits = X.shape, np.finfo(X.dtype)
    labels = np.empty(round_up(n_rows, LANES), np.int32)
    padded = np.full((round_up(len(centres), COLUMNS), width), np.inf, X.dtype)
    padded[: len(centres)] = centres
    # Rounding moves a sum of squared differences by a share of itself, or it underflows.
    margin = 1 + (width + 8) * float(limits.eps), float(limits.smallest_normal / limits.eps)
    inputs = labels, frozen(X), frozen(padded), *margin

    def label(start: int, stop: int) -> None:
        _label(*inputs, start, stop, tiles.new_panel(width, X.dtype), np.empty(LANES, np.int32))

    over_spans(label, n_rows, balanced_span(n_rows, (len(centres) + 16) * (width + 8), LANES))
    return labels[:n_rows]


@kernel
def _label(
    labels: Array,
    X: Array,
    centres: Array,
    stretch: float,
    floor: float,
    start: int,
    stop: int,
    panel: Array,
    queue: Array,
) -> None:
    lanes, zeros = simd.lanes_of(panel), simd.zeros_like(panel)
    for first in range(start, stop, lanes):
        line_up_next(queue, first, stop)
        tiles.pack(panel, X, queue, 0, None, None)
        fetch_next_panel(X, first)
        ranking = zeros, zeros + np.inf, zeros + np.inf
        for block in range(0, len(centres), COLUMNS):
            tile = tiles.squared_gaps(panel, centres, block)
            for offset in range(COLUMNS):
                ranking = ranked(ranking, tiles.column_of(tile, offset), block + offset)
        winner, best, second = ranking
        simd.store(labels, first, winner)
        doubtful = ~simd.bits(second > simd.fma(best, stretch, floor))
        doubtful &= first_lanes(min(lanes, stop - first))
        while doubtful:
            i = first + simd.lowest_bit(doubtful)
            labels[i] = _exactly_nearest(X, i, centres)
            doubtful &= doubtful - 1


@inlined
def _exactly_nearest(X: Array, i: int, centres: Array) -> int:
    best, least = 0, np.inf
    for j in range(len(centres)):
        square = exact_square(X, i, centres, j)
        if square < least:
            best, least = j, square
    return best
