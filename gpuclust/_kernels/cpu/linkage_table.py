"""Merges in a triangle of distances, in place: first the rows merge, and then the columns."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.argmin import first_argmin
from gpuclust._kernels.linkage import MEAN, MINIMUM, LanceWilliamsUpdate, Pairing, Triangle

# These change only speed.
_PREFETCH_ROWS = 48  # when reading down a column
_COLUMN_READ_COST = 128  # of a cell, in multiply-adds
_ROW_READ_COST = 8


def merge_in_table(
    cells: Array, row_starts: Array, pairing: Pairing, update: LanceWilliamsUpdate
) -> tuple[Triangle, Array, Array]:
    """Return the merged triangle, each cluster's nearest other, and the distance to it."""
    firsts = pairing.firsts.astype(np.uint32)
    seconds = pairing.seconds.astype(np.uint32)
    kept = pairing.kept.astype(np.uint32)
    merges = firsts, seconds, pairing.fractions.astype(cells.dtype), update.compiled_as
    n_before, n_after = len(row_starts), len(kept)
    merged_into = np.arange(n_before)
    merged_into[seconds] = firsts

    def merge_rows(start: int, stop: int) -> None:
        _merge_rows(cells, row_starts, merged_into, *merges, start, stop)

    def merge_columns(start: int, stop: int) -> tuple[Array, Array]:
        partners = np.zeros(n_after, np.int64)
        costs = np.full(n_after, np.inf, cells.dtype)
        rows = n_after - stop, n_after - start  # the longest first, so that threads end together
        _merge_columns(cells, row_starts, kept, *merges, partners, costs, *rows)
        return partners, costs

    over_spans(merge_rows, len(firsts), balanced_span(len(firsts), _COLUMN_READ_COST * n_before))
    by_span = over_spans(merge_columns, n_after, balanced_span(n_after, _ROW_READ_COST * n_after))
    partners, costs = map(np.stack, zip(*reversed(by_span), strict=True))
    best = costs.argmin(axis=0), np.arange(n_after)
    return Triangle(cells, row_starts[kept]), partners[best], costs[best].astype(float)


@inlined
def updated_distance(d_ik: float, d_jk: float, fraction: float, formula: int) -> float:
    """Return the Lance-Williams update for a ``formula`` of MINIMUM, MAXIMUM or MEAN."""
    if formula == MEAN:
        return d_ik + fraction * (d_jk - d_ik)
    return min(d_ik, d_jk) if formula == MINIMUM else max(d_ik, d_jk)


@kernel
def _merge_rows(
    cells: Array,
    row_starts: Array,
    merged_into: Array,
    firsts: Array,
    seconds: Array,
    fractions: Array,
    formula: int,
    start: int,
    stop: int,
) -> None:
    """Merge the second's distances into the first's row, for the pairs ``start`` to ``stop``.

    A column whose cluster ends up past this row is left for that cluster's row to read.
    """
    for pair in range(start, stop):
        i, j, fraction = firsts[pair], seconds[pair], fractions[pair]
        row_i, row_j = cells[row_starts[i] :], cells[row_starts[j] :]
        for k in range(j):
            d_ik = row_i[k]
            merged = updated_distance(d_ik, row_j[k], fraction, formula)
            row_i[k] = merged if merged_into[k] < i else d_ik
        for k in range(np.uint64(j + 1), np.uint64(i)):
            ahead = min(np.int64(k) + _PREFETCH_ROWS, len(row_starts) - 1)
            simd.prefetch(cells, row_starts[ahead] + j)
            d_ik = row_i[k]
            merged = updated_distance(d_ik, cells[np.uint64(row_starts[k] + j)], fraction, formula)
            row_i[k] = merged if merged_into[k] < i else d_ik


@kernel
def _merge_columns(
    cells: Array,
    row_starts: Array,
    kept: Array,
    firsts: Array,
    seconds: Array,
    fractions: Array,
    formula: int,
    partners: Array,
    costs: Array,
    start: int,
    stop: int,
) -> None:
    """Merge and compact the columns of the kept rows from ``start`` to ``stop``.

    The minimum of each row and each column of that band goes into ``partners`` and ``costs``.
    """
    lanes = simd.lanes_of(cells)
    n_pairs = 0  # whose columns lie within the row
    for i in range(max(start, 1), stop):
        row = cells[row_starts[kept[i]] :]
        while n_pairs < len(firsts) and firsts[n_pairs] < kept[i]:
            n_pairs += 1
        for pair in range(n_pairs):
            first, second = firsts[pair], seconds[pair]
            row[first] = updated_distance(row[first], row[second], fractions[pair], formula)
        if len(firsts):
            for j in range(i):
                row[j] = row[kept[j]]

        partners[i] = first_argmin(row, i)
        costs[i] = row[partners[i]]
        for at in range(0, i, lanes):
            lower = simd.bits(simd.load_first(row, at, i - at) < simd.load_first(costs, at, i - at))
            while lower:
                j = at + simd.lowest_bit(lower)
                partners[j], costs[j] = i, row[j]
                lower &= lower - 1
