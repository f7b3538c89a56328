"""Merging clusters in a stored table of the distances between them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._backend import Array, chunks, constant, namespace, require_memory, to_host
from gpuclust._kernels import cpu
from gpuclust._kernels.pairing import BLEND, GREATEST, LEAST, Pairing, Triangle
from gpuclust._ops.chunked import each_chunk
from gpuclust._ops.dispatch import operation

__all__ = ["BLEND", "GREATEST", "LEAST", "Pairing", "Triangle", "merge_in_table", "triangle_of"]

_LEAST_ROWS = 128
_ADVICE = 'The "ward", "single", "centroid" and "median" linkages of the rows need no table.'


def triangle_of(block: Callable[[slice], Array], count: int, dtype: Any, like: Array) -> Triangle:
    """From ``block(part)``, which is ``table[part, : part.stop]``."""
    xp, parts = namespace(like), list(chunks(count, 8 * count, like, _LEAST_ROWS))
    widths = np.concatenate([np.full(part.stop - part.start, part.stop) for part in parts])
    ends = np.cumsum(widths)
    what = f"Half a table of {count:,} x {count:,} values"
    require_memory(int(ends[-1]) * xp.finfo(dtype).bits // 8, like, what, _ADVICE)
    table = Triangle(xp.empty(int(ends[-1]), dtype=dtype, device=like.device), ends - widths)

    def fill(part: slice) -> None:
        own = slice(int(table.lines[part.start]), int(ends[part.stop - 1]))
        table.cells[own] = xp.reshape(block(part), (-1,))

    each_chunk(fill, parts, like)
    return table


@operation(
    cpu=lambda: cpu.linkage_table.merge_in_table,
    work=lambda cells, *_: cells.size,
)
def merge_in_table(cells: Array, lines: Array, pairing: Pairing, rule: int) -> tuple[Any, ...]:
    """Combine the distances of merged clusters by ``rule``. The given `Triangle` is spoilt.

    Gives the new one; and, on the host, each cluster's nearest other and the distance to it.
    """
    xp, before, after = namespace(cells), len(lines), len(pairing.kept)
    absorbed, shares = np.arange(before), np.zeros(before)
    absorbed[pairing.firsts], shares[pairing.firsts] = pairing.seconds, pairing.shares
    kept, absorbed = constant(pairing.kept, cells), constant(absorbed[pairing.kept], cells)
    shares, starts = constant(shares[pairing.kept], cells, cells.dtype), constant(lines, cells)
    columns, found = xp.arange(before, device=cells.device), {}

    def whole_rows(numbers: Array) -> Array:
        own = xp.take(starts, numbers)[:, None] + columns
        places = xp.where(columns <= numbers[:, None], own, starts + numbers[:, None])
        return xp.reshape(xp.take(cells, xp.reshape(places, (-1,))), places.shape)

    def combined(first: Array, second: Array, share: Array) -> Array:
        if rule == BLEND:
            return first + share * (second - first)
        return xp.minimum(first, second) if rule == LEAST else xp.maximum(first, second)

    def merged_rows(part: slice) -> Array:
        rows = combined(whole_rows(kept[part]), whole_rows(absorbed[part]), shares[part][:, None])
        rows = combined(xp.take(rows, kept, axis=1), xp.take(rows, absorbed, axis=1), shares)
        others = xp.where(columns[part][:, None] == columns[:after], xp.inf, rows)
        found[part.start] = xp.argmin(others, axis=1), xp.min(others, axis=1)
        return rows[:, : part.stop]

    table = triangle_of(merged_rows, after, cells.dtype, cells)
    nearest = zip(*(found[start] for start in sorted(found)), strict=True)
    return table, *(to_host(xp.concat(parts)) for parts in nearest)
