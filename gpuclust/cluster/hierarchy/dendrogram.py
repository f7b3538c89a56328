"""Cutting SciPy's linkage matrix into flat clusters."""

import numpy as np
from scipy.cluster.hierarchy import maxdists

from gpuclust._backend import Array
from gpuclust._linalg.union_find import in_order_of_appearance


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
    roots = np.arange(2 * n_samples - 1)
    roots[matrix[merges, :2].astype(np.int64)] = n_samples + merges[:, None]
    while not np.array_equal(ancestors := roots[roots], roots):  # pointer jumping
        roots = ancestors
    return in_order_of_appearance(roots[:n_samples])
