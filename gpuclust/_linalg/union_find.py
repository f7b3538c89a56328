"""Joining sets along edges, for connected components and for SciPy's linkage matrix."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.host_loops import run_loop


class Edges(NamedTuple):
    """Weighted edges between rows, as host arrays of shape (n_edges,)."""

    firsts: Array
    seconds: Array
    costs: Array

    @classmethod
    def concatenate(cls, parts: "list[Edges]") -> "Edges":
        """Return all the edges of ``parts``, of which there may be none."""
        empty = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def renumbered(self, numbers: Array) -> "Edges":
        """Return the same edges with each end i called ``numbers[i]``."""
        return Edges(numbers[self.firsts], numbers[self.seconds], self.costs)

    def at(self, chosen: Array) -> "Edges":
        """Return the edges that indexes or a mask choose."""
        return Edges(self.firsts[chosen], self.seconds[chosen], self.costs[chosen])

    def sorted(self) -> "Edges":
        """Return the edges from the cheapest to the dearest, with ties in their present order."""
        return self.at(np.argsort(self.costs, kind="stable"))


def components(n_nodes: int, firsts: Array, seconds: Array) -> tuple[int, Array]:
    """Return the count and int32 labels of a graph's components, in order of their first nodes."""
    labels = np.arange(n_nodes, dtype=np.int32)
    ends = firsts.astype(np.int32, copy=False), seconds.astype(np.int32, copy=False)
    return run_loop(_label_components, n_nodes + len(firsts), labels, *ends), labels


def _label_components(parents: Array, firsts: Array, seconds: Array) -> int:
    """Turn ``parents`` into labels, and return their count. A parent is never above its child."""
    for edge in range(len(firsts)):
        a, b = firsts[edge], seconds[edge]
        while parents[a] != parents[b]:  # Rem's algorithm, which splices the two paths
            if parents[a] < parents[b]:
                a, b = b, a
            above = parents[a]
            parents[a] = parents[b]
            if above == a:
                break
            a = above
    n_components = 0
    for node in range(len(parents)):
        if parents[node] == node:
            parents[node] = n_components
            n_components += 1
        else:
            parents[node] = parents[parents[node]]
    return n_components


def in_order_of_appearance(labels: Array) -> Array:
    """Return the labels numbered from 0 as they first appear. Negative ones stay as they are."""
    members = np.flatnonzero(labels >= 0)
    first_members = np.full(labels.max(initial=-1) + 1, len(labels))
    np.minimum.at(first_members, labels[members], members)
    present = np.flatnonzero(first_members < len(labels))
    numbers = np.empty(len(first_members), np.int64)
    numbers[present[np.argsort(first_members[present])]] = np.arange(len(present))
    numbered = labels.astype(np.int64)
    numbered[members] = numbers[labels[members]]
    return numbered


def linkage_matrix(merges: Edges, n_samples: int) -> Array:
    """Return the (n_samples - 1, 4) matrix for merges that each name a sample on either side.

    They are taken in order, and any within one cluster is passed over.
    """
    matrix = np.empty((n_samples - 1, 4))
    run_loop(_fill_linkage_matrix, n_samples, matrix, np.arange(2 * n_samples - 1), *merges)
    return matrix


def _fill_linkage_matrix(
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
