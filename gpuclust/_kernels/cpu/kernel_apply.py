"""Reductions of distances on the CPU.

Rows of X have the lanes. Their distances to one window of consecutive rows of Y are computed into a
small buffer, and reduced while that is in cache.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import metrics, tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.search.work_lists import line_up_next
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES, lanes_for
from gpuclust._kernels.metric import Metric

# This changes results, by rounding. A window is summed in the dtype of the rows, which for so few
# loses only a few bits, and its distances fit in the L1 cache.
_WINDOW_ROWS = 256


def kernel_apply(X: Array, Y: Array, V: Array, metric: Metric) -> Array:
    """Return ``distances(X, Y, metric) @ V`` as an (n_samples, n_vectors) float64 array."""
    n_vectors = V.shape[1]
    padding = round_up(n_vectors, COLUMNS) - n_vectors
    V = frozen(np.pad(V, ((0, 0), (0, padding))))
    transposed = aligned((V.shape[1], _padded_length(X)), float)
    _run_on_spans(partial(_add_products, transposed, V), X, Y, metric, extra_work=n_vectors)
    return transposed[:n_vectors, : len(X)].T


def label_reductions(X: Array, Y: Array, starts: Array, metric: Metric) -> Array:
    """Return the (3, n_labels, n_samples) sum, min and max of the distances to each label."""
    starts = frozen(starts.astype(np.int64))
    reductions = aligned((3, len(starts) - 1, _padded_length(X)), float)
    reductions[1] = np.inf
    _run_on_spans(partial(_reduce_by_label, reductions, starts), X, Y, metric, extra_work=0)
    return reductions[:, :, : len(X)]


def _padded_length(X: Array) -> int:
    """Return room for one value for each row, as an odd number of vectors.

    That keeps the lines of an output out of each other's cache sets.
    """
    return round_up(len(X), 2 * LANES) + LANES


def _run_on_spans(
    reduce: Callable[..., None], X: Array, Y: Array, metric: Metric, extra_work: int
) -> None:
    """Run one of the two kernels, with its first two arguments bound, on every span of X.

    ``extra_work`` is the number of multiply-adds that the reduction spends on each distance.
    """
    inputs = frozen(X), frozen(Y), metrics.for_kernels(metric)

    def run(start: int, stop: int) -> None:
        values = aligned((_WINDOW_ROWS, lanes_for(X.dtype)), X.dtype)
        panel = tiles.new_panel(X.shape[1], X.dtype)
        indexes = np.empty(LANES, np.int32)
        reduce(*inputs, start, stop, values, panel, indexes)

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
    indexes: Array,
) -> None:
    """Fill ``values[t]`` with the distances from the panel ``X[row:stop]`` to ``Y[window + t]``."""
    line_up_next(indexes, row, stop)
    tiles.pack(panel, X, indexes, 0, None, None)
    lanes = simd.lanes_of(panel)
    for first in range(0, min(_WINDOW_ROWS, len(Y) - window), COLUMNS):
        tiles.spill(values, first, metrics.accumulate_tile(metric, panel, Y, window + first))
        for at in range(first * lanes, (first + COLUMNS) * lanes, lanes):
            simd.store(values, at, metrics.finish_vector(metric, simd.load(values, at)))


@kernel
def _add_products(
    transposed: Array,
    V: Array,
    X: Array,
    Y: Array,
    metric: Any,
    start: int,
    stop: int,
    values: Array,
    panel: Array,
    indexes: Array,
) -> None:
    """Add the distances of ``X[start:stop]`` times V to those columns of the transposed product."""
    lanes = simd.lanes_of(panel)
    n_vectors = V.shape[1]
    for window in range(0, len(Y), _WINDOW_ROWS):
        depth = min(_WINDOW_ROWS, len(Y) - window)
        for row in range(start, stop, lanes):
            _fill_window(values, X, row, stop, Y, window, metric, panel, indexes)
            for first in range(0, n_vectors, COLUMNS):
                tile = tiles.products(values, 0, V, window * n_vectors + first, 1, n_vectors, depth)
                for offset in range(COLUMNS):
                    at = (first + offset) * transposed.shape[1] + row
                    simd.add_to(transposed, at, tiles.column_of(tile, offset))


@kernel
def _reduce_by_label(
    reductions: Array,
    starts: Array,
    X: Array,
    Y: Array,
    metric: Any,
    start: int,
    stop: int,
    values: Array,
    panel: Array,
    indexes: Array,
) -> None:
    """Merge the distances of ``X[start:stop]`` into their sum, min and max for each label."""
    lanes = simd.lanes_of(panel)
    _, n_labels, stride = reductions.shape
    first_label = 0
    for window in range(0, len(Y), _WINDOW_ROWS):
        window_end = min(window + _WINDOW_ROWS, len(Y))
        while starts[first_label + 1] <= window:
            first_label += 1
        for row in range(start, stop, lanes):
            _fill_window(values, X, row, stop, Y, window, metric, panel, indexes)
            label = first_label
            while starts[label] < window_end:
                total = simd.zeros_like(panel)
                minimum = total + np.inf
                maximum = simd.zeros_like(panel)
                for j in range(max(starts[label], window), min(starts[label + 1], window_end)):
                    value = simd.load(values, (j - window) * lanes)
                    total += value
                    minimum = simd.minimum(value, minimum)
                    maximum = simd.maximum(value, maximum)
                simd.add_to(reductions, label * stride + row, total)
                simd.store_min(reductions, (n_labels + label) * stride + row, minimum)
                simd.store_max(reductions, (2 * n_labels + label) * stride + row, maximum)
                label += 1
