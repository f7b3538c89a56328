"""Group sums in float64, as one partial table for each fixed span of rows."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.search.queues import enqueue, first_lanes
from gpuclust._kernels.cpu.threads import sum_over_spans
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import DOUBLES, LANES

# Spans depend on the job alone, never on the thread count, so the rounding is always the same.
_MOST_SPANS = 16
_LEAST_VALUES = 1 << 20
_LEAST_ROWS_PER_GROUP = 48
_BATCH = 8192
_VALUES_AHEAD = 512

_NO_WEIGHTS = frozen(np.empty(0))
_NO_LABELS = frozen(np.empty(0, np.int32))


def group_table(
    X: Array,
    labels: Array,
    anchors: Array,
    weights: Array | None,
    previous: Array | None,
    memory: dict[str, Any] | None = None,
) -> Array:
    n_rows, width = X.shape
    inputs = (
        frozen(X),
        frozen(anchors),
        _NO_WEIGHTS if weights is None else frozen(weights),
        frozen(labels),
        _NO_LABELS if previous is None else frozen(previous),
    )

    def partial_table(start: int, stop: int) -> list[Array]:
        # The two scalars get a vector's room of their own: mixed-size stores stall the next load.
        table = aligned((len(anchors), round_up(width, DOUBLES) + DOUBLES), np.float64)
        _add_rows(table, *inputs, np.empty(_BATCH, np.uint32), start, stop)
        return [table]

    span = max(
        n_rows // _MOST_SPANS + 1,
        _LEAST_VALUES // (width + 8),
        _LEAST_ROWS_PER_GROUP * len(anchors),
    )
    (table,) = sum_over_spans(partial_table, n_rows, span)
    table[:, width : width + 2] = table[:, -2:]
    return table[:, : width + 2]


@kernel
def _add_rows(
    table: Array,
    X: Array,
    anchors: Array,
    weights: Array,
    labels: Array,
    previous: Array,
    queue: Array,
    start: int,
    stop: int,
) -> None:
    width = X.shape[1]
    ahead = 1 + _VALUES_AHEAD // width
    for first in range(start, stop, _BATCH):
        waiting = _line_up(queue, labels, previous, first, min(first + _BATCH, stop))
        for place in range(waiting):
            simd.prefetch_rows(X, queue[min(place + ahead, waiting - 1)], 1)
            i = queue[place]
            group, former = labels[i], previous[i] if len(previous) else np.int32(-1)
            weight = weights[i] if len(weights) else 1.0
            while group != former:  # join one group, then leave the other
                if group >= 0:
                    _add_row(table, X, i, anchors, group, weight)
                group, former, weight = former, np.int32(-1), -weight


@inlined
def _line_up(queue: Array, labels: Array, previous: Array, start: int, stop: int) -> int:
    """Queue the rows whose label may have changed."""
    waiting = 0
    for row in range(start, stop, LANES):
        due = first_lanes(stop - row)
        if len(previous) and row + LANES <= stop:
            due &= ~simd.bits(simd.load(labels, row) == simd.load(previous, row))
        waiting = enqueue(queue, waiting, row, due)
    return waiting


@inlined
def _add_row(table: Array, X: Array, i: int, anchors: Array, group: int, weight: float) -> None:
    width = X.shape[1]
    squares = simd.zero_doubles()
    for column in range(0, width, DOUBLES):
        left, at = width - column, group * table.shape[1] + column
        x = simd.load_doubles(X, i * width + column, left)
        gap = x - simd.load_doubles(anchors, group * width + column, left)
        simd.store(table, at, simd.fma(gap, weight, simd.load_doubles(table, at, DOUBLES)))
        squares = simd.fma(gap, gap, squares)
    table[group, -2] += weight
    table[group, -1] += weight * simd.total(squares)
