"""Merging clusters in a stored table of the distances between them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust._backend import Array, chunks, constant, namespace, require_memory, to_host
from gpuclust._kernels import cpu
from gpuclust._kernels.linkage import LanceWilliamsUpdate, MergeTerms, Pairing, Triangle
from gpuclust._ops.chunked import each_chunk
from gpuclust._ops.dispatch import operation

__all__ = ["Pairing", "Triangle", "build_triangle", "merge_in_table"]

# This changes only speed.
_MIN_BLOCK_ROWS = 128

_ADVICE = 'The "ward", "single", "centroid" and "median" linkages of the rows need no table.'


def build_triangle(
    block: Callable[[slice], Array], n_clusters: int, dtype: Any, like: Array
) -> Triangle:
    """Store half of a symmetric table on the device of ``like``, or refuse if it cannot fit.

    ``block(part)`` returns ``table[part, : part.stop]``.
    """
    xp = namespace(like)
    parts = list(chunks(n_clusters, 8 * n_clusters, like, _MIN_BLOCK_ROWS))
    row_lengths = np.concatenate([np.full(part.stop - part.start, part.stop) for part in parts])
    row_ends = np.cumsum(row_lengths)
    row_starts = row_ends - row_lengths
    n_cells = int(row_ends[-1])
    what = f"Half a table of {n_clusters:,} x {n_clusters:,} values"
    require_memory(n_cells * xp.finfo(dtype).bits // 8, like, what, _ADVICE)
    cells = xp.empty(n_cells, dtype=dtype, device=like.device)

    def fill(part: slice) -> None:
        start, stop = int(row_starts[part.start]), int(row_ends[part.stop - 1])
        cells[start:stop] = xp.reshape(block(part), (-1,))

    each_chunk(fill, parts, like)
    return Triangle(cells, row_starts)


def _work(cells: Array, row_starts: Array, pairing: Pairing, update: LanceWilliamsUpdate) -> float:
    """Return the size of a job. No size suffices for an update that the kernel does not know."""
    return -math.inf if update.compiled_as is None else int(cells.size)


@operation(cpu=lambda: cpu.linkage_table.merge_in_table, work=_work)
def merge_in_table(
    cells: Array, row_starts: Array, pairing: Pairing, update: LanceWilliamsUpdate
) -> tuple[Triangle, Array, Array]:
    """Make the merges of ``pairing`` in a `Triangle`, which may be overwritten.

    Returns the new triangle and, on the host, each cluster's nearest other and the distance to it.
    The update must need nothing of a merge but its fraction.
    """
    xp = namespace(cells)
    n_before, n_after = len(row_starts), len(pairing.kept)
    # A cluster that is in no pair merges with itself, which changes none of its distances.
    absorbed = np.arange(n_before)
    absorbed[pairing.firsts] = pairing.seconds
    fractions = np.zeros(n_before)
    fractions[pairing.firsts] = pairing.fractions

    kept = constant(pairing.kept, cells)
    absorbed = constant(absorbed[pairing.kept], cells)
    fractions = constant(fractions[pairing.kept], cells, cells.dtype)
    starts = constant(row_starts, cells)
    columns = xp.arange(n_before, device=cells.device)
    nearest: dict[int, tuple[Array, Array]] = {}  # by the first row of each block

    def whole_rows(rows: Array) -> Array:
        along_row = xp.take(starts, rows)[:, None] + columns
        down_column = starts + rows[:, None]
        places = xp.where(columns <= rows[:, None], along_row, down_column)
        return xp.reshape(xp.take(cells, xp.reshape(places, (-1,))), places.shape)

    def merged_block(part: slice) -> Array:
        row_terms = MergeTerms(fractions[part][:, None])
        block = update(whole_rows(kept[part]), whole_rows(absorbed[part]), row_terms)
        to_kept, to_absorbed = xp.take(block, kept, axis=1), xp.take(block, absorbed, axis=1)
        block = update(to_kept, to_absorbed, MergeTerms(fractions))
        to_others = xp.where(columns[part][:, None] == columns[:n_after], xp.inf, block)
        nearest[part.start] = xp.argmin(to_others, axis=1), xp.min(to_others, axis=1)
        return block[:, : part.stop]

    triangle = build_triangle(merged_block, n_after, cells.dtype, cells)
    partners, costs = zip(*(nearest[start] for start in sorted(nearest)), strict=True)
    return triangle, to_host(xp.concat(partners)), to_host(xp.concat(costs))
