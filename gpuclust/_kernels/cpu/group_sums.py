"""Group sums in float64, as one partial table for each fixed span of samples."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.caches import GroupSumsCache
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.search.work_lists import enqueue, first_lanes
from gpuclust._kernels.cpu.threads import sum_over_spans
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import DOUBLES, LANES

# These change results, though only by rounding. They set the spans, which depend on the shapes
# alone and never on the thread count.
_MAX_SPANS = 16  # enough for most machines' cores, and few partial tables to add
_MIN_SPAN_VALUES = 1 << 20  # repays waking a thread
_MIN_SPAN_SAMPLES_PER_GROUP = 48  # repays clearing and adding a partial table

# These change only speed.
_BATCH_SIZE = 8192
_PREFETCHED_VALUES = 512

# Empty arrays stand for None, so that one compiled variant serves all calls.
_NO_WEIGHTS = frozen(np.empty(0))
_NO_LABELS = frozen(np.empty(0, np.int32))


def group_table(
    X: Array,
    labels: Array,
    anchors: Array,
    weights: Array | None,
    previous: Array | None,
    cache: GroupSumsCache | None = None,
) -> Array:
    """Return the (n_groups, n_features + 2) table of `group_sums`. The CPU needs no cache."""
    n_samples, n_features = X.shape
    n_groups = len(anchors)
    inputs = (
        frozen(X),
        frozen(anchors),
        _NO_WEIGHTS if weights is None else frozen(weights),
        frozen(labels),
        _NO_LABELS if previous is None else frozen(previous),
    )

    def partial_table(start: int, stop: int) -> list[Array]:
        # The two scalars get a vector's room of their own: mixed-size stores stall the next load.
        table = aligned((n_groups, round_up(n_features, DOUBLES) + DOUBLES), np.float64)
        _add_span(table, *inputs, np.empty(_BATCH_SIZE, np.uint32), start, stop)
        return [table]

    span = max(
        n_samples // _MAX_SPANS + 1,
        _MIN_SPAN_VALUES // (n_features + 8),
        _MIN_SPAN_SAMPLES_PER_GROUP * n_groups,
    )
    (table,) = sum_over_spans(partial_table, n_samples, span)
    table[:, n_features : n_features + 2] = table[:, -2:]
    return table[:, : n_features + 2]


@kernel
def _add_span(
    table: Array,
    X: Array,
    anchors: Array,
    weights: Array,
    labels: Array,
    previous: Array,
    work_list: Array,
    start: int,
    stop: int,
) -> None:
    """Add samples ``start:stop`` to their groups, and subtract them from their previous ones."""
    n_prefetched = 1 + _PREFETCHED_VALUES // X.shape[1]
    no_group = np.int32(-1)
    for first in range(start, stop, _BATCH_SIZE):
        last = min(first + _BATCH_SIZE, stop)
        n_listed = _list_changed(work_list, labels, previous, first, last)
        for position in range(n_listed):
            simd.prefetch_rows(X, work_list[min(position + n_prefetched, n_listed - 1)], 1)
            i = work_list[position]
            group = labels[i]
            old_group = previous[i] if len(previous) else no_group
            weight = weights[i] if len(weights) else 1.0
            # A loop of up to two turns, so that `_add_sample` is inlined only once.
            while group != old_group:
                if group >= 0:
                    _add_sample(table, X, i, anchors, group, weight)
                group = old_group
                old_group = no_group
                weight = -weight


@inlined
def _list_changed(work_list: Array, labels: Array, previous: Array, start: int, stop: int) -> int:
    """List the samples of ``start:stop`` whose label may have changed, and return their number."""
    n_listed = 0
    for i in range(start, stop, LANES):
        changed = first_lanes(stop - i)
        if len(previous) and i + LANES <= stop:
            changed &= ~simd.bits(simd.load(labels, i) == simd.load(previous, i))
        n_listed = enqueue(work_list, n_listed, i, changed)
    return n_listed


@inlined
def _add_sample(table: Array, X: Array, i: int, anchors: Array, group: int, weight: float) -> None:
    """Add sample i, with this weight, to one group's row of the table."""
    n_features = X.shape[1]
    squares = simd.zero_doubles()
    for feature in range(0, n_features, DOUBLES):
        n_left = n_features - feature
        at = group * table.shape[1] + feature
        x = simd.load_doubles(X, i * n_features + feature, n_left)
        difference = x - simd.load_doubles(anchors, group * n_features + feature, n_left)
        simd.store(table, at, simd.fma(difference, weight, simd.load_doubles(table, at, DOUBLES)))
        squares = simd.fma(difference, difference, squares)
    table[group, -2] += weight
    table[group, -1] += weight * simd.total(squares)
