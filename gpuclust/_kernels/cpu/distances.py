"""Distances on the CPU, straight from differences, which need no centring and cannot cancel."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import metrics, tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel
from gpuclust._kernels.cpu.search.work_lists import first_lanes, line_up_next
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import DOUBLES, LANES
from gpuclust._kernels.metric import EUCLIDEAN, Metric

# These change only speed.
# Y is packed a strip at a time: as much as stays in cache, for long runs of writes to the table.
_STRIP_BYTES = 1 << 18
# A thread with a span of X packs all of Y. If X has fewer rows than this, threads split Y instead.
_MIN_ROWS_TO_SPLIT_X = 1024
# For rows this long, copying an entry across the diagonal is cheaper than computing it.
_MIN_ROW_BYTES_TO_MIRROR = 512
_MIRROR_BLOCK = 256  # the side of a square that is transposed in cache


def distances(X: Array, Y: Array, metric: Metric = EUCLIDEAN) -> Array:
    """Return the (n_samples, n_others) table, whose rows or columns are split among threads."""
    mirrors = X is Y and X[0].nbytes >= _MIN_ROW_BYTES_TO_MIRROR
    X, Y = frozen(X), frozen(Y)
    n_samples, n_features = X.shape
    n_others = len(Y)
    table = np.empty((n_samples, n_others), X.dtype)
    kernel_metric = metrics.for_kernels(metric)
    limits = np.finfo(X.dtype)
    min_accurate = limits.smallest_normal / limits.eps  # below it, terms may have underflowed
    strip_shape = _strip_shape(X, n_others)

    def fill(top: int, bottom: int, left: int, right: int) -> None:
        panels = aligned(strip_shape, X.dtype)
        indexes = np.empty(LANES, np.int32)
        tile = aligned((COLUMNS * LANES,), X.dtype)
        region = top, bottom, left, right
        _fill_table(table, X, Y, kernel_metric, *region, min_accurate, panels, indexes, tile)

    def fill_and_mirror(left: int, right: int) -> None:
        fill(left, n_samples, left, right)
        for top in range(right, n_samples, _MIRROR_BLOCK):
            below = slice(top, top + _MIRROR_BLOCK)
            table[left:right, below] = table[below, left:right].T

    cost = metrics.pair_cost(metric, n_features)
    if mirrors:
        span = min(_MIRROR_BLOCK, balanced_span(n_samples, n_samples * cost // 2, LANES))
        over_spans(fill_and_mirror, n_samples, span)
    elif n_samples >= min(n_others, _MIN_ROWS_TO_SPLIT_X):
        span = balanced_span(n_samples, n_others * cost, COLUMNS)
        over_spans(lambda top, bottom: fill(top, bottom, 0, n_others), n_samples, span)
    else:
        span = balanced_span(n_others, (n_samples + 8) * cost, LANES)  # packing costs about 8 rows
        over_spans(lambda left, right: fill(0, n_samples, left, right), n_others, span)
    return table


def _strip_shape(X: Array, n_others: int) -> tuple[int, int, int]:
    """Return the shape (n_panels, padded features, lanes) of the rows of Y packed at one time."""
    padded_features, lanes = tiles.new_panel(X.shape[1], X.dtype).shape
    if len(X) <= 2 * COLUMNS:  # too few rows would reuse a longer strip
        return 1, padded_features, lanes
    strip_rows = min(_STRIP_BYTES // (X.itemsize * padded_features), n_others)
    return 1 + strip_rows // lanes, padded_features, lanes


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
    min_accurate: float,
    panels: Array,
    indexes: Array,
    tile: Array,
) -> None:
    """Fill ``table[top:bottom, left:right]``. The last three arguments are scratch space.

    Rows of Y have the lanes, so that a vector is a piece of a row of the table. A sum of squares
    that overflows, or is below ``min_accurate``, is recomputed in float64.
    """
    lanes = simd.lanes_of(panels)
    for strip in range(left, right, len(panels) * lanes):
        n_panels = min(len(panels), (right - strip + lanes - 1) // lanes)
        for p in range(n_panels):
            line_up_next(indexes, strip + p * lanes, right)
            tiles.pack(panels[p], Y, indexes, 0, None, None)
        for first in range(top, bottom, COLUMNS):
            for p in range(n_panels):
                tiles.spill(tile, 0, metrics.accumulate_tile(metric, panels[p], X, first))
                j = strip + p * lanes
                for i in range(first, min(first + COLUMNS, bottom)):
                    totals = simd.load(tile, (i - first) * lanes)
                    values = metrics.finish_vector(metric, totals)
                    if j + lanes <= right:
                        simd.store(table, i * len(Y) + j, values)
                    else:
                        simd.store(tile, 0, values)  # the tile's first vector is no longer needed
                        for lane in range(right - j):
                            table[i, j + lane] = tile[lane]
                    out_of_range = simd.bits(totals < min_accurate) | simd.bits(totals == np.inf)
                    out_of_range &= first_lanes(right - j)
                    while metric.has_squares and out_of_range:
                        column = j + simd.lowest_bit(out_of_range)
                        total = exact_square(X, i, Y, column)
                        table[i, column] = metrics.finish_scalar(metric, total)
                        out_of_range &= out_of_range - 1


def paired_squared_distances(X: Array, Y: Array, labels: Array) -> Array:
    """Return the (n_samples,) float64 values of |X[i] - Y[labels[i]]|^2."""
    X, Y, labels = frozen(X), frozen(Y), frozen(labels)
    squares = np.empty(len(X))
    span = balanced_span(len(X), 16 * (X.shape[1] + 8))
    over_spans(lambda start, stop: _fill_pairs(squares, X, Y, labels, start, stop), len(X), span)
    return squares


@kernel
def _fill_pairs(squares: Array, X: Array, Y: Array, labels: Array, start: int, stop: int) -> None:
    """Fill ``squares[start:stop]`` with each row's squared distance to its label's row of Y."""
    for i in range(start, stop):
        squares[i] = exact_square(X, i, Y, np.int64(labels[i]))


@inlined
def exact_square(X: Array, i: int, Y: Array, j: int) -> float:
    """Return |X[i] - Y[j]|^2, from float64 differences."""
    n_features = X.shape[1]
    squares = others = simd.zero_doubles()  # in turns, so that no add waits for the last
    for feature in range(0, n_features, DOUBLES):
        x = simd.load_doubles(X, i * n_features + feature, n_features - feature)
        y = simd.load_doubles(Y, j * n_features + feature, n_features - feature)
        difference = x - y
        squares, others = others, simd.fma(difference, difference, squares)
    total: float = simd.total(squares + others)
    return total
