"""SciPy's linkage matrix: writing one from merges, and cutting it."""

from functools import cache
from typing import Any

import numpy as np
from scipy.cluster.hierarchy import maxdists

from gpuclust._backend import Array
from gpuclust._kernels.cpu.failure import BuildError, announce, building
from gpuclust.cluster.hierarchy.rules import Merges

_COMPILE_WORTHY_ROWS = 2000


def linkage_matrix(merges: Merges, n_rows: int) -> Array:
    """Merges of clusters that are one already are passed over."""
    matrix, parents = np.empty((n_rows - 1, 4)), np.arange(2 * n_rows - 1)
    join = _compiled_join() if n_rows > _COMPILE_WORTHY_ROWS else _join
    join(matrix, parents, *merges)
    return matrix


@cache
def _compiled_join() -> Any:
    try:
        with building("the union-find"):
            from gpuclust._kernels.cpu.sequential import sequential
    except BuildError as error:
        announce(error)
        return _join
    return sequential(_join)


def _join(matrix: Array, parents: Array, firsts: Array, seconds: Array, heights: Array) -> None:
    """Union-find, in which a cluster's root is its number in the matrix."""
    n_rows, made = len(matrix) + 1, 0
    for merge in range(len(heights)):
        a, b = firsts[merge], seconds[merge]
        while parents[a] != a:
            parents[a] = a = parents[parents[a]]
        while parents[b] != b:
            parents[b] = b = parents[parents[b]]
        if a != b:
            parents[a] = parents[b] = n_rows + made
            matrix[made, 0], matrix[made, 1], matrix[made, 2] = min(a, b), max(a, b), heights[merge]
            matrix[made, 3] = matrix[a - n_rows, 3] if a >= n_rows else 1
            matrix[made, 3] += matrix[b - n_rows, 3] if b >= n_rows else 1
            made += 1


def cut_by_count(matrix: Array, n_clusters: int) -> Array:
    """Undo the last merges, which gives exactly that many clusters, whatever the heights."""
    return _labels(matrix, np.arange(len(matrix) + 1 - n_clusters))


def cut_by_distance(matrix: Array, threshold: float) -> Array:
    """Keep the merges that are below the threshold, and made only of such merges."""
    heights = maxdists(matrix) if np.any(np.diff(matrix[:, 2]) < 0) else matrix[:, 2]
    return _labels(matrix, np.flatnonzero(heights < threshold))


def _labels(matrix: Array, merges: Array) -> Array:
    """Numbered in the order in which the clusters first appear."""
    n_rows = len(matrix) + 1
    roots = np.arange(2 * n_rows - 1)
    roots[matrix[merges, :2].astype(np.int64)] = n_rows + merges[:, None]
    while not np.array_equal(higher := roots[roots], roots):
        roots = higher
    first_rows = np.full(len(roots), n_rows)
    np.minimum.at(first_rows, roots[:n_rows], np.arange(n_rows))
    leaders = first_rows[roots[:n_rows]]
    return (np.cumsum(leaders == np.arange(n_rows)) - 1)[leaders]
