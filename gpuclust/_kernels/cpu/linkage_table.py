"""Each row of the table is mended where it lies, and only in the columns that merged or moved."""

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import inlined, kernel
from gpuclust._kernels.cpu.least import place_of_least
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.pairing import BLEND, LEAST, Pairing


def merge_in_table(table: Array, lines: Array, pairing: Pairing, rule: int) -> tuple[Array, ...]:
    firsts, seconds, shares, kept, asking = pairing
    pair_of, asks = np.full(len(lines), -1), np.zeros(len(kept), bool)
    pair_of[firsts], asks[asking] = np.arange(len(firsts)), True
    gaps = np.flatnonzero(kept != np.arange(len(kept)))
    columns = [numbers.astype(np.uint32) for numbers in (firsts, seconds, gaps, kept[gaps])]
    partners, costs = np.empty(len(kept), np.int64), np.empty(len(kept))
    inputs = table, lines, kept, pair_of[kept], asks, *columns, shares.astype(table.dtype), rule
    span = balanced_span(len(kept), 32 * len(lines))
    over_spans(lambda start, stop: _merge(*inputs, partners, costs, start, stop), len(kept), span)
    return lines[kept], partners[asking], costs[asking]


@inlined
def combined(first: float, second: float, share: float, rule: int) -> float:
    if rule == BLEND:
        return first + share * (second - first)
    return min(first, second) if rule == LEAST else max(first, second)


@kernel
def _merge(
    table: Array,
    lines: Array,
    kept: Array,
    pair_of: Array,
    asks: Array,
    firsts: Array,
    seconds: Array,
    gaps: Array,
    fillers: Array,
    shares: Array,
    rule: int,
    partners: Array,
    costs: Array,
    start: int,
    stop: int,
) -> None:
    for number in range(start, stop):
        row, pair = table[lines[kept[number]]], pair_of[number]
        if pair >= 0:
            other, share = table[lines[seconds[pair]]], shares[pair]
            for column in range(len(lines)):
                row[column] = combined(row[column], other[column], share, rule)
        for p in range(len(firsts)):
            row[firsts[p]] = combined(row[firsts[p]], row[seconds[p]], shares[p], rule)
        for g in range(len(gaps)):
            row[gaps[g]] = row[fillers[g]]
        if asks[number]:
            row[number] = np.inf
            partners[number] = place_of_least(row, len(kept))
            costs[number] = row[partners[number]]
        row[number] = 0
