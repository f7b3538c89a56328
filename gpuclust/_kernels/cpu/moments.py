"""Weighted sums of gaps and their squares, over only the rows that count toward a component."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import simd, tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.queues import enqueue, first_lanes
from gpuclust._kernels.cpu.simd import lanes_for
from gpuclust._kernels.cpu.tiles import COLUMNS

RUN = 256  # rows that are summed in their own dtype, before the total goes on in float64


class Adder:
    def __init__(self, X: Array, anchors: Array, full: bool, negligible: float) -> None:
        self._X, self._anchors, self._full, self._negligible = X, frozen(anchors), full, negligible
        self._lanes = lanes_for(X.dtype)
        self._padded = round_up(X.shape[1], max(self._lanes, COLUMNS))

    def new_sums(self) -> tuple[Array, Array, Array]:
        count, width = self._anchors.shape
        height = round_up(width, COLUMNS) if self._full else 1
        squares = aligned((count, height, self._padded), float)
        return np.zeros(count), aligned((count, self._padded), float), squares

    def new_scratch(self) -> tuple[Array, ...]:
        """The rows of a run that count; how much; and, for full squares, their gaps twice."""
        dtype, lanes = self._X.dtype, self._lanes
        gaps = weighted = None
        if self._full:
            gaps = aligned((self._padded // lanes, RUN, lanes), dtype)
            weighted = aligned((RUN, self._padded + lanes), dtype)  # odd strides share no cache set
        return np.empty(RUN, np.uint32), aligned((RUN,), dtype), gaps, weighted

    def add(
        self, sums: Any, scratch: Any, table: Array, rows: slice, weights: Array | None
    ) -> None:
        """Add ``X[rows]``, which count by their (panels, k, lanes) ``table`` times ``weights``."""
        padded = np.zeros(0 if weights is None else len(table) * self._lanes, table.dtype)
        if weights is not None:
            padded[: len(weights)] = weights
        _add_rows(*sums, self._X[rows], self._anchors, table, padded, self._negligible, *scratch)

    def unpadded(self, weights: Array, offsets: Array, squares: Array) -> tuple[Array, ...]:
        width = self._X.shape[1]
        if not self._full:
            return weights, offsets[:, :width], squares[:, 0, :width]
        upper = np.triu(squares[:, :width, :width])
        return weights, offsets[:, :width], upper + np.triu(upper, 1).mT


@kernel
def _add_rows(
    totals: Array,
    offsets: Array,
    squares: Array,
    X: Array,
    anchors: Array,
    table: Array,
    weights: Array,
    negligible: float,
    queue: Array,
    counts: Array,
    gaps: Array,
    weighted: Array,
) -> None:
    (n_rows, width), lanes = X.shape, simd.lanes_of(X)
    for run in range(0, n_rows, RUN):
        for j in range(len(anchors)):
            waiting, total = 0, simd.zeros_like(X)
            for row in range(run, min(run + RUN, n_rows), lanes):
                count = simd.load(table, row * len(anchors) + j * lanes)
                due = simd.bits(count > negligible) & first_lanes(n_rows - row)
                waiting = enqueue(queue, waiting, row - run, due)
                if len(weights):
                    count = count * simd.load(weights, row)
                simd.store(counts, row - run, count)
            if not waiting:
                continue

            for column in range(0, width, lanes):
                anchor = simd.load_first(anchors, j * width + column, width - column)
                total = first = second = simd.zeros_like(X)
                for place in range(waiting):
                    i = queue[place]
                    gap = simd.load_first(X, (run + i) * width + column, width - column) - anchor
                    pull = gap * counts[i]
                    total, first = total + counts[i], first + pull
                    if gaps is None:
                        second = simd.fma(pull, gap, second)
                    else:
                        simd.store(gaps, column * RUN + place * lanes, gap)
                        simd.store(weighted, place * weighted.shape[1] + column, pull)
                simd.add_to(offsets, j * offsets.shape[1] + column, first)
                if gaps is None:
                    simd.add_to(squares, j * offsets.shape[1] + column, second)
                else:
                    _add_products(squares, j, column, gaps, weighted, waiting)
            totals[j] += simd.total(total) / lanes  # every lane holds the same sum


@inlined
def _add_products(
    squares: Array, j: int, column: int, gaps: Array, weighted: Array, depth: int
) -> None:
    """One vector's worth of columns of component j's squares, down to the diagonal."""
    _, height, padded = squares.shape
    for row in range(0, min(column + gaps.shape[2], height), COLUMNS):
        tile = tiles.products(gaps, column * RUN, weighted, row, 1, weighted.shape[1], depth)
        for offset in range(COLUMNS):
            at = (j * height + row + offset) * padded + column
            simd.add_to(squares, at, tiles.column_of(tile, offset))
