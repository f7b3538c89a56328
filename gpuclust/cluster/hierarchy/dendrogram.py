"""SciPy's linkage matrix: writing one from merges, and cutting it."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.cluster.hierarchy import maxdists

from gpuclust._backend import Array
from gpuclust._kernels.cpu.failure import BuildError, announce, building
from gpuclust._linalg.spanning_tree import Edges

# This changes only speed.
_MAX_INTERPRETED_SAMPLES = 2000


def linkage_matrix(merges: Edges, n_samples: int) -> Array:
    """Return the (n_samples - 1, 4) matrix for merges that each name a sample on either side.

    They are taken in order, and any within one cluster is passed over.
    """
    matrix = np.empty((n_samples - 1, 4))
    parents = np.arange(2 * n_samples - 1)
    union_find = _compiled_union_find() if n_samples > _MAX_INTERPRETED_SAMPLES else _union_find
    union_find(matrix, parents, *merges)
    return matrix


@cache
def _compiled_union_find() -> Callable[..., None]:
    """Return `_union_find` compiled, or as it is if Numba cannot be imported."""
    try:
        with building("the union-find"):
            from gpuclust._kernels.cpu.sequential import sequential
    except BuildError as error:
        announce(error)
        return _union_find
    compiled: Callable[..., None] = sequential(_union_find)
    return compiled


def _union_find(
    matrix: Array, parents: Array, firsts: Array, seconds: Array, heights: Array
) -> None:
    """Fill the matrix, by union-find with path halving. A root is its cluster's number there."""
    n_samples = len(matrix) + 1
    row = 0
    for merge in range(len(heights)):
        a, b = firsts[merge], seconds[merge]
        while parents[a] != a:
            parents[a] = parents[parents[a]]
            a = parents[a]
        while parents[b] != b:
            parents[b] = parents[parents[b]]
            b = parents[b]
        if a != b:
            parents[a] = parents[b] = n_samples + row
            size_a = matrix[a - n_samples, 3] if a >= n_samples else 1
            size_b = matrix[b - n_samples, 3] if b >= n_samples else 1
            matrix[row, 0] = min(a, b)
            matrix[row, 1] = max(a, b)
            matrix[row, 2] = heights[merge]
            matrix[row, 3] = size_a + size_b
            row += 1


def cut_by_count(matrix: Array, n_clusters: int) -> Array:
    """Return the labels before the last merges: exactly that many, whatever the heights."""
    return _labels(matrix, np.arange(len(matrix) + 1 - n_clusters))


def cut_by_distance(matrix: Array, threshold: float) -> Array:
    """Return the labels after the merges that are below the threshold, with all beneath them."""
    has_inversions = np.any(np.diff(matrix[:, 2]) < 0)
    heights = maxdists(matrix) if has_inversions else matrix[:, 2]
    return _labels(matrix, np.flatnonzero(heights < threshold))


def _labels(matrix: Array, merges: Array) -> Array:
    """Return the labels after these rows of the matrix, numbered in order of first appearance."""
    n_samples = len(matrix) + 1
    samples = np.arange(n_samples)
    roots = np.arange(2 * n_samples - 1)
    roots[matrix[merges, :2].astype(np.int64)] = n_samples + merges[:, None]
    while not np.array_equal(ancestors := roots[roots], roots):  # pointer jumping
        roots = ancestors
    first_of_root = np.full(len(roots), n_samples)
    np.minimum.at(first_of_root, roots[:n_samples], samples)
    first_of_sample = first_of_root[roots[:n_samples]]
    return (np.cumsum(first_of_sample == samples) - 1)[first_of_sample]
