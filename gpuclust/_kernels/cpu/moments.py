"""Weighted sums of the gaps from each component's anchor, and of their products."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.components import SecondMoments
from gpuclust._kernels.cpu import tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.search.queues import enqueue, first_lanes
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import lanes_for

RUN = 256  # rows that are summed in their own dtype, before the total goes on in float64


class Adder:
    def __init__(self, X: Array, anchors: Array, squares: SecondMoments, negligible: float) -> None:
        self._X, self._anchors, self._negligible = X, frozen(anchors), negligible
        self._full = squares is SecondMoments.FULL
        self._dense = squares is SecondMoments.NONE and not negligible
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
        inputs = self._X[rows], self._anchors, table, padded
        if self._dense:
            _add_all_rows(*sums[:2], *inputs)
        else:
            _add_rows(*sums, *inputs, self._negligible, *scratch)

    def unpadded(self, weights: Array, offsets: Array, squares: Array) -> tuple[Array, ...]:
        width = self._X.shape[1]
        if not self._full:
            return weights, offsets[:, :width], squares[:, 0, :width]
        upper = squares[:, :width, :width]
        return weights, offsets[:, :width], np.where(np.tri(width, dtype=bool), upper.mT, upper)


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


@kernel
def _add_all_rows(
    totals: Array, offsets: Array, X: Array, anchors: Array, table: Array, weights: Array
) -> None:
    """Weights and offsets alone, where every row counts: four components share each load."""
    (n_rows, width), (n_panels, k, _), lanes = X.shape, table.shape, simd.lanes_of(X)
    for lane in range(n_rows - (n_panels - 1) * lanes, lanes):
        for j in range(k):
            table[-1, j, lane] = 0
    for run in range(0, n_rows, RUN):
        end = min(run + RUN, n_rows)
        for j in range(k):
            total = simd.zeros_like(X)
            for row in range(run, end, lanes):
                count = simd.load(table, row * k + j * lanes)
                if len(weights):
                    count = count * simd.load(weights, row)
                    simd.store(table, row * k + j * lanes, count)
                total += count
            totals[j] += simd.total(total)
        for column in range(0, width, lanes):
            left = width - column
            for a in range(0, k, 4):
                b, c, d = min(a + 1, k - 1), min(a + 2, k - 1), min(a + 3, k - 1)
                at_a = simd.load_first(anchors, a * width + column, left)
                at_b = simd.load_first(anchors, b * width + column, left)
                at_c = simd.load_first(anchors, c * width + column, left)
                at_d = simd.load_first(anchors, d * width + column, left)
                to_a = to_b = to_c = to_d = simd.zeros_like(X)
                for p in range(run // lanes, -(-end // lanes)):
                    for lane in range(min(lanes, end - p * lanes)):
                        x = simd.load_first(X, (p * lanes + lane) * width + column, left)
                        to_a = simd.fma(x - at_a, table[p, a, lane], to_a)
                        to_b = simd.fma(x - at_b, table[p, b, lane], to_b)
                        to_c = simd.fma(x - at_c, table[p, c, lane], to_c)
                        to_d = simd.fma(x - at_d, table[p, d, lane], to_d)
                for j, pull in zip(range(a, k), (to_a, to_b, to_c, to_d)):  # noqa: B905
                    simd.add_to(offsets, j * offsets.shape[1] + column, pull)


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
