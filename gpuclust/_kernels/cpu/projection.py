"""Rows are centred as they are packed, so each is read once."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, kernel, round_up
from gpuclust._kernels.cpu.search.queues import fetch_next_panel, line_up_next
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES, lanes_for


def project(X: Array, origin: Array, axes: Array, shift: Array | float = 0.0) -> Array:
    scores = np.empty((len(X), len(axes)), X.dtype)
    padded = np.pad(axes, ((0, round_up(len(axes), COLUMNS) - len(axes)), (0, 0)))
    inputs = frozen(X), frozen(origin), frozen(padded), np.full(len(axes), shift, X.dtype)

    def fill(start: int, stop: int) -> None:
        panel, spill = (
            tiles.new_panel(X.shape[1], X.dtype),
            aligned((len(padded), lanes_for(X.dtype)), X.dtype),
        )
        _fill_scores(scores, *inputs, start, stop, panel, spill, np.empty(LANES, np.int32))

    over_spans(fill, len(X), balanced_span(len(X), (len(axes) + 16) * X.shape[1], LANES))
    return scores


@kernel
def _fill_scores(
    scores: Array,
    X: Array,
    origin: Array,
    axes: Array,
    shift: Array,
    start: int,
    stop: int,
    panel: Array,
    spill: Array,
    queue: Array,
) -> None:
    lanes, width = simd.lanes_of(panel), X.shape[1]
    for first in range(start, stop, lanes):
        line_up_next(queue, first, stop)
        tiles.pack(panel, X, queue, 0, origin, 1.0)
        fetch_next_panel(X, first)
        for block in range(0, len(axes), COLUMNS):
            tiles.spill(
                spill, block, tiles.products(panel, 0, axes, block * width, width, 1, width)
            )
        for lane in range(min(lanes, stop - first)):
            for j in range(scores.shape[1]):
                scores[np.uint64(first + lane), j] = spill[j, lane] + shift[j]
