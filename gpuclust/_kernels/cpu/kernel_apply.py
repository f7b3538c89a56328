"""Reductions of distances. Rows of X have the lanes, and meet Y a window at a time."""

from functools import partial
from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import metrics, tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.search.queues import line_up_next
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES, lanes_for
from gpuclust._kernels.metric import Metric

# A window stays in cache, and is short enough to be summed in the rows' own dtype.
_WINDOW = 256


def kernel_apply(X: Array, Y: Array, V: Array, metric: Metric) -> Array:
    count = V.shape[1]
    V = frozen(np.pad(V, ((0, 0), (0, round_up(count, COLUMNS) - count))))
    product = aligned((V.shape[1], _padded(X)), float)

    _over_rows(partial(_add_products, product, V), X, Y, metric, count)
    return product[:count, : len(X)].T


def label_reductions(X: Array, Y: Array, starts: Array, metric: Metric) -> Array:
    reduced = aligned((3, len(starts) - 1, _padded(X)), float)
    reduced[1], starts = np.inf, frozen(starts.astype(np.int64))
    _over_rows(partial(_reduce, reduced, starts), X, Y, metric, 0)
    return reduced[:, :, : len(X)]


def _padded(X: Array) -> int:
    return round_up(len(X), 2 * LANES) + LANES  # an odd stride keeps lines in different cache sets


def _over_rows(fill: Any, X: Array, Y: Array, metric: Metric, extra_work: int) -> None:
    inputs = frozen(X), frozen(Y), metrics.for_kernels(metric)

    def run(start: int, stop: int) -> None:
        values = aligned((_WINDOW, lanes_for(X.dtype)), X.dtype)
        fill(
            *inputs,
            start,
            stop,
            values,
            tiles.new_panel(X.shape[1], X.dtype),
            np.empty(LANES, np.int32),
        )

    work_per_row = len(Y) * (metrics.pair_cost(metric, X.shape[1]) + extra_work)
    over_spans(run, len(X), balanced_span(len(X), work_per_row, LANES))


@inlined
def _fill_window(
    values: Array,
    X: Array,
    row: int,
    stop: int,
    Y: Array,
    window: int,
    metric: Any,
    panel: Array,
    queue: Array,
) -> None:
    """The gauge between one panel of X, from ``row``, and each row of a window of Y."""
    line_up_next(queue, row, stop)
    tiles.pack(panel, X, queue, 0, None, None)
    lanes = simd.lanes_of(panel)
    for first in range(0, min(_WINDOW, len(Y) - window), COLUMNS):
        tiles.spill(values, first, metrics.folded(metric, panel, Y, window + first))
        for at in range(first * lanes, (first + COLUMNS) * lanes, lanes):
            simd.store(values, at, metrics.finished(metric, simd.load(values, at)))


@kernel
def _add_products(
    product: Array,
    V: Array,
    X: Array,
    Y: Array,
    metric: Any,
    start: int,
    stop: int,
    values: Array,
    panel: Array,
    queue: Array,
) -> None:
    lanes, count = simd.lanes_of(panel), V.shape[1]
    for window in range(0, len(Y), _WINDOW):
        depth = min(_WINDOW, len(Y) - window)
        for row in range(start, stop, lanes):
            _fill_window(values, X, row, stop, Y, window, metric, panel, queue)
            for first in range(0, count, COLUMNS):
                tile = tiles.products(values, 0, V, window * count + first, 1, count, depth)
                for offset in range(COLUMNS):
                    at = (first + offset) * product.shape[1] + row
                    simd.add_to(product, at, tiles.column_of(tile, offset))


@kernel
def _reduce(
    reduced: Array,
    starts: Array,
    X: Array,
    Y: Array,
    metric: Any,
    start: int,
    stop: int,
    values: Array,
    panel: Array,
    queue: Array,
) -> None:
    lanes, (_, n_labels, stride) = simd.lanes_of(panel), reduced.shape
    first_label = 0
    for window in range(0, len(Y), _WINDOW):
        window_end = min(window + _WINDOW, len(Y))
        while starts[first_label + 1] <= window:
            first_label += 1
        for row in range(start, stop, lanes):
            _fill_window(values, X, row, stop, Y, window, metric, panel, queue)
            label = first_label
            while starts[label] < window_end:
                total = most = simd.zeros_like(panel)
                least = total + np.inf
                for j in range(max(starts[label], window), min(starts[label + 1], window_end)):
                    value = simd.load(values, (j - window) * lanes)
                    total += value
                    least, most = simd.minimum(value, least), simd.maximum(value, most)
                simd.add_to(reduced, label * stride + row, total)
                simd.lower_to(reduced, (n_labels + label) * stride + row, least)
                simd.raise_to(reduced, (2 * n_labels + label) * stride + row, most)
                label += 1
