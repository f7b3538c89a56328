"""Distances straight from differences, which need no centring and cannot cancel."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import metrics, tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel
from gpuclust._kernels.cpu.search.queues import first_lanes, line_up_next
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import DOUBLES, LANES
from gpuclust._kernels.metric import EUCLIDEAN, Metric

# Y is packed a strip at a time: as much as stays in cache, for long runs of writes to the table.
_STRIP_BYTES = 1 << 18
_ROWS_TO_REPAY_PACKING = 256
# From this width, copying an entry across the diagonal is cheaper than computing it.
_ROW_BYTES_TO_MIRROR, _MIRROR_BLOCK = 512, 256


def distances(X: Array, Y: Array, metric: Metric = EUCLIDEAN) -> Array:
    mirrored = X is Y and X[0].nbytes >= _ROW_BYTES_TO_MIRROR
    X, Y = frozen(X), frozen(Y)
    (n_rows, width), n_columns = X.shape, len(Y)
    table = np.empty((n_rows, n_columns), X.dtype)
    limits = np.finfo(X.dtype)
    least = limits.smallest_normal / limits.eps

    shape = tiles.new_panel(width, X.dtype).shape
    n_panels = (
        1
        + min(_STRIP_BYTES // (X.itemsize * shape[0]), n_columns * (n_rows > 2 * COLUMNS))
        // shape[1]
    )

    def fill(*region: int) -> None:
        panels = aligned((n_panels, *shape), X.dtype)
        scratch = np.empty(LANES, np.int32), aligned((COLUMNS * LANES,), X.dtype)
        _fill_table(table, X, Y, metrics.for_kernels(metric), *region, least, panels, *scratch)

    def fill_and_mirror(left: int, right: int) -> None:
        fill(left, n_rows, left, right)
        for top in range(right, n_rows, _MIRROR_BLOCK):
            below = slice(top, top + _MIRROR_BLOCK)
            table[left:right, below] = table[below, left:right].T

    cost = metrics.pair_cost(metric, width)
    if mirrored:
        over_spans(
            fill_and_mirror,
            n_rows,
            min(_MIRROR_BLOCK, balanced_span(n_rows, n_rows * cost // 2, LANES)),
        )
    elif n_rows >= min(n_columns, 4 * _ROWS_TO_REPAY_PACKING):
        span = balanced_span(n_rows, n_columns * cost, COLUMNS)
        over_spans(lambda start, stop: fill(start, stop, 0, n_columns), n_rows, span)
    else:
        span = balanced_span(n_columns, (n_rows + 8) * cost, LANES)
        over_spans(lambda start, stop: fill(0, n_rows, start, stop), n_columns, span)
    return table


def paired_squared_distances(X: Array, Y: Array, labels: Array) -> Array:
    X, Y, labels = frozen(X), frozen(Y), frozen(labels)
    squares = np.empty(len(X))
    span = balanced_span(len(X), 16 * (X.shape[1] + 8))
    over_spans(lambda start, stop: _fill_pairs(squares, X, Y, labels, start, stop), len(X), span)
    return squares


@inlined
def exact_square(X: Array, i: int, Y: Array, j: int) -> float:
    """|X[i] - Y[j]|^2 in float64."""
    width = X.shape[1]
    squares = simd.zero_doubles()
    for column in range(0, width, DOUBLES):
        x = simd.load_doubles(X, i * width + column, width - column)
        gap = x - simd.load_doubles(Y, j * width + column, width - column)
        squares = simd.fma(gap, gap, squares)
    square: float = simd.total(squares)
    return square


@kernel
def _fill_pairs(squares: Array, X: Array, Y: Array, labels: Array, start: int, stop: int) -> None:
    for i in range(start, stop):
        squares[i] = exact_square(X, i, Y, np.int64(labels[i]))


@kernel
def _fill_table(
    table: Array,
    X: Array,
    Y: Array,
    metric: Any,
    top: int,
    bottom: int,
    left: int,
    right: int,
    least: float,
    panels: Array,
    queue: Array,
    spill: Array,
) -> None:
    lanes = simd.lanes_of(panels)
    for strip in range(left, right, len(panels) * lanes):
        n_panels = min(len(panels), -((strip - right) // lanes))
        for p in range(n_panels):
            line_up_next(queue, strip + p * lanes, right)
            tiles.pack(panels[p], Y, queue, 0, None, None)
        for first in range(top, bottom, COLUMNS):
            for p in range(n_panels):
                tiles.spill(spill, 0, metrics.folded(metric, panels[p], X, first))
                j = strip + p * lanes
                for i in range(first, min(first + COLUMNS, bottom)):
                    folds = simd.load(spill, (i - first) * lanes)
                    values = metrics.finished(metric, folds)
                    if j + lanes <= right:
                        simd.store(table, i * len(Y) + j, values)
                    else:
                        simd.store(spill, 0, values)
                        for lane in range(right - j):
                            table[i, j + lane] = spill[lane]
                    out_of_range = simd.bits(folds < least) | simd.bits(folds == np.inf)
                    out_of_range &= first_lanes(right - j)
                    while metric.has_squares and out_of_range:
                        column = j + simd.lowest_bit(out_of_range)
                        square = exact_square(X, i, Y, column)
                        table[i, column] = metrics.finished_scalar(metric, square)
                        out_of_range &= out_of_range - 1
