"""Each row of the triangle is mended where it lies: first the rows merge, then the columns."""

from typing import Any

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.least import place_of_least
from gpuclust._kernels.pairing import BLEND, LEAST, Pairing, Triangle

_AHEAD = 48  # rows, when reading down a column


def merge_in_table(cells: Array, lines: Array, pairing: Pairing, rule: int) -> tuple[Any, ...]:
    firsts, seconds, kept = (n.astype(np.uint32) for n in (*pairing[:2], pairing.kept))
    merges, count = (firsts, seconds, pairing.shares.astype(cells.dtype), rule), len(kept)
    homes = np.arange(len(lines))
    homes[seconds] = firsts
    span = balanced_span(len(firsts), 128 * len(lines))
    over_spans(lambda *pairs: _merge_rows(cells, lines, homes, *merges, *pairs), len(firsts), span)

    def finish(start: int, stop: int) -> tuple[Array, Array]:
        start, stop = count - stop, count - start  # the longest rows first, for an even finish
        partners, costs = np.zeros(count, np.int64), np.full(count, np.inf, cells.dtype)
        _finish_rows(cells, lines, kept, *merges, partners, costs, start, stop)
        return partners, costs

    span = balanced_span(count, 8 * count)
    partners, costs = map(np.stack, zip(*over_spans(finish, count, span)[::-1], strict=True))
    best = costs.argmin(axis=0), np.arange(count)
    return Triangle(cells, lines[kept]), partners[best], costs[best].astype(float)


@inlined
def combined(first: float, second: float, share: float, rule: int) -> float:
    if rule == BLEND:
        return first + share * (second - first)
    return min(first, second) if rule == LEAST else max(first, second)


@kernel
def _merge_rows(
    cells: Array,
    lines: Array,
    homes: Array,
    firsts: Array,
    seconds: Array,
    shares: Array,
    rule: int,
    start: int,
    stop: int,
) -> None:
    """A column whose cluster ends up past this row is left for that cluster's row to read."""
    for pair in range(start, stop):
        first, second, share = firsts[pair], seconds[pair], shares[pair]
        row, other = cells[lines[first] :], cells[lines[second] :]
        for j in range(second):
            own, merged = row[j], combined(row[j], other[j], share, rule)
            row[j] = merged if homes[j] < first else own
        for j in range(np.uint64(second + 1), np.uint64(first)):
            simd.prefetch(cells, lines[min(np.int64(j) + _AHEAD, len(lines) - 1)] + second)
            own, merged = row[j], combined(row[j], cells[np.uint64(lines[j] + second)], share, rule)
            row[j] = merged if homes[j] < first else own


@kernel
def _finish_rows(
    cells: Array,
    lines: Array,
    kept: Array,
    firsts: Array,
    seconds: Array,
    shares: Array,
    rule: int,
    partners: Array,
    costs: Array,
    start: int,
    stop: int,
) -> None:
    """Merge the columns, close the gaps, and find the least of each row and of each column."""
    lanes, n_pairs = simd.lanes_of(cells), 0
    for i in range(max(start, 1), stop):
        row = cells[lines[kept[i]] :]
        while n_pairs < len(firsts) and firsts[n_pairs] < kept[i]:
            n_pairs += 1
        for p in range(n_pairs):
            row[firsts[p]] = combined(row[firsts[p]], row[seconds[p]], shares[p], rule)
        for j in range(i if len(firsts) else 0):
            row[j] = row[kept[j]]
        partners[i] = place_of_least(row, i)
        costs[i] = row[partners[i]]
        for at in range(0, i, lanes):
            due = simd.bits(simd.load_first(row, at, i - at) < simd.load_first(costs, at, i - at))
            while due:
                j = at + simd.lowest_bit(due)
                partners[j], costs[j] = i, row[j]
                due &= due - 1
