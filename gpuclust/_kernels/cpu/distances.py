"""Distances straight from differences, which need no centring and cannot cancel."""

import math

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import simd, tiles
from gpuclust._kernels.cpu.compiler import frozen, inlined, kernel
from gpuclust._kernels.cpu.queues import line_up_next
from gpuclust._kernels.cpu.simd import DOUBLES, LANES
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS

# Rows of X that meet each panel of Y: enough to repay packing it, few enough to stay in cache.
_ROWS_PER_PACKING = 256


def distances(X: Array, Y: Array) -> Array:
    X, Y = frozen(X), frozen(Y)
    (n_rows, width), n_columns = X.shape, len(Y)
    table = np.empty((n_rows, n_columns), X.dtype)
    limits = np.finfo(X.dtype)
    least = limits.smallest_normal / limits.eps

    def fill(*region: int) -> None:
        panel = tiles.new_panel(width, X.dtype)
        scratch = np.empty(LANES, np.int32), np.empty(LANES, X.dtype)
        _fill_table(table, X, Y, *region, least, panel, *scratch)

    if n_rows >= min(n_columns, 4 * _ROWS_PER_PACKING):
        span = balanced_span(n_rows, n_columns * (width + 16), COLUMNS)
        over_spans(lambda start, stop: fill(start, stop, 0, n_columns), n_rows, span)
    else:
        span = balanced_span(n_columns, (n_rows + 8) * (width + 16), LANES)
        over_spans(lambda start, stop: fill(0, n_rows, start, stop), n_columns, span)
    return table


def paired_squares(X: Array, Y: Array, labels: Array) -> Array:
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
    top: int,
    bottom: int,
    left: int,
    right: int,
    least: float,
    panel: Array,
    queue: Array,
    spill: Array,
) -> None:
    lanes = simd.lanes_of(panel)
    for block in range(top, bottom, _ROWS_PER_PACKING):
        for j in range(left, right, lanes):
            live = min(lanes, right - j)
            line_up_next(queue, j, right)
            tiles.pack(panel, Y, queue, 0, None, None)
            for first in range(block, min(block + _ROWS_PER_PACKING, bottom), COLUMNS):
                tile = tiles.squared_gaps(panel, X, first)
                for i in range(first, min(first + COLUMNS, bottom)):
                    squares = tiles.column_of(tile, i - first)
                    if live == lanes:
                        simd.store(table, i * len(Y) + j, simd.sqrt(squares))
                    else:
                        simd.store(spill, 0, simd.sqrt(squares))
                        for lane in range(live):
                            table[i, j + lane] = spill[lane]
                    out_of_range = simd.bits(squares < least) | simd.bits(squares == np.inf)
                    while out_of_range:
                        column = queue[simd.lowest_bit(out_of_range)]
                        table[i, column] = math.sqrt(exact_square(X, i, Y, np.int64(column)))
                        out_of_range &= out_of_range - 1
