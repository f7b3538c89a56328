"""HDBSCAN's condensed tree, and the choice of clusters from it (Campello and colleagues, 2015).

As the density level lambda = 1 / height rises, a cluster sheds rows, until it splits into parts of
at least ``min_cluster_size`` rows or has none left. Its stability, or excess of mass, is

    S(C) = sum over the rows x of C of (the lambda at which x leaves C) - (that at which C is born)

Merges of one height are taken as a single merge of many parts. Otherwise a row that ties between
two clusters would go to one or the other by the order of the rows.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.host_loops import run_loop

ROOT = 0
# The table that the hdbscan package's ``condensed_tree_.to_numpy()`` gives.
RECORD = np.dtype([("parent", "i8"), ("child", "i8"), ("lambda_val", "f8"), ("child_size", "i8")])

# This changes results. Heights or stabilities within this fraction of each other tie, so that
# float64's rounding of values such as 0.1 decides nothing.
_TIED = 1e-10


@dataclass(frozen=True)
class CondensedTree:
    """The clusters, each after its parent, and the last one that each row belongs to."""

    parents: Array  # (n_clusters,); the root is its own
    births: Array  # (n_clusters,): the lambda at which each cluster parts from its parent
    sizes: Array  # (n_clusters,); rows that are infinitely far from all do not count
    row_clusters: Array  # (n_samples,)
    row_lambdas: Array  # (n_samples,): where each row leaves; infinite for many equal rows

    @classmethod
    def condense(cls, matrix: Array, min_cluster_size: int) -> "CondensedTree":
        """Return the condensed tree of a single linkage matrix."""
        n_samples = len(matrix) + 1
        max_clusters = 2 * n_samples // min_cluster_size + 1
        parents = np.zeros(max_clusters, np.int64)
        heights = np.full(max_clusters, np.inf)
        sizes = np.full(max_clusters, n_samples)
        clusters = np.zeros(2 * n_samples - 1, np.int64)
        exits = np.full(2 * n_samples - 1, -1.0)
        tops = np.arange(n_samples - 1)
        n_large_parts = np.zeros(n_samples - 1, np.int64)
        arrays = tops, n_large_parts, clusters, exits, parents, heights, sizes
        n_clusters = run_loop(_condense, n_samples, matrix, min_cluster_size, *arrays)
        with np.errstate(divide="ignore", over="ignore"):
            births, row_lambdas = 1 / heights[:n_clusters], 1 / exits[:n_samples]
        sizes[ROOT] = np.count_nonzero(row_lambdas)
        return cls(
            parents[:n_clusters], births, sizes[:n_clusters], clusters[:n_samples], row_lambdas
        )

    @classmethod
    def from_records(cls, records: Array) -> "CondensedTree":
        """Return the tree that `records` describes."""
        n_samples = int(records["parent"].min())
        rows, clusters = records[:n_samples], records[n_samples:]
        return cls(
            parents=np.r_[ROOT, clusters["parent"] - n_samples],
            births=np.r_[0.0, clusters["lambda_val"]],
            sizes=np.r_[np.count_nonzero(rows["lambda_val"]), clusters["child_size"]],
            row_clusters=rows["parent"] - n_samples,
            row_lambdas=rows["lambda_val"],
        )

    def records(self) -> Array:
        """Return an edge to each row, and then to each cluster c but the root, as n_samples + c."""
        n_samples = len(self.row_clusters)
        records = np.empty(n_samples + len(self.parents) - 1, RECORD)
        records["parent"] = n_samples + np.r_[self.row_clusters, self.parents[1:]]
        records["child"] = np.r_[:n_samples, n_samples + 1 : len(records) + 1]
        records["lambda_val"] = np.r_[self.row_lambdas, self.births[1:]]
        records["child_size"] = np.r_[np.ones(n_samples, np.int64), self.sizes[1:]]
        return records

    @cached_property
    def stabilities(self) -> Array:
        """The (n_clusters,) excess of mass."""
        n_clusters = len(self.parents)
        lifetimes = self.row_lambdas - self.births[self.row_clusters]
        of_rows = np.bincount(self.row_clusters, lifetimes, n_clusters)
        until_split = self.sizes * (self.births - self.births[self.parents])
        return of_rows + np.bincount(self.parents, until_split, n_clusters)

    @cached_property
    def deaths(self) -> Array:
        """The largest finite lambda at which a row or a part leaves each cluster."""
        deaths = self.births.copy()
        is_finite = self.row_lambdas < np.inf
        np.maximum.at(deaths, self.row_clusters[is_finite], self.row_lambdas[is_finite])
        np.maximum.at(deaths, self.parents, self.births)
        return deaths

    @cached_property
    def is_leaf(self) -> Array:
        return np.bincount(self.parents[1:], minlength=len(self.parents)) == 0

    def by_excess_of_mass(self, max_size: float, allow_root: bool) -> Array:
        """Mark each cluster that is at least as stable as the best choice among its descendants."""
        parents, stabilities = self.parents.tolist(), self.stabilities.tolist()
        is_marked = self.sizes <= max_size
        is_marked[ROOT] &= allow_root
        best_below = [0.0] * len(parents)
        for cluster in reversed(range(len(parents))):
            is_marked[cluster] &= stabilities[cluster] >= best_below[cluster] * (1 - _TIED)
            best = stabilities[cluster] if is_marked[cluster] else best_below[cluster]
            best_below[parents[cluster]] += best
        return is_marked

    def by_leaves(self, allow_root: bool) -> Array:
        """Mark each cluster that never splits."""
        is_marked = self.is_leaf.copy()
        is_marked[ROOT] &= allow_root
        return is_marked

    def merged_below(self, is_marked: Array, epsilon: float, allow_root: bool) -> Array:
        """Move each mark on a cluster that is born below the height ``epsilon`` to an ancestor.

        That is the first one born above it (Malzer and Baum, 2020).
        """
        # For each cluster, the first of its line that is born above epsilon, or that must stop.
        ancestors = np.arange(len(self.parents))
        for cluster in np.flatnonzero(self.births * epsilon >= 1):
            if allow_root or self.parents[cluster] != ROOT:
                ancestors[cluster] = ancestors[self.parents[cluster]]
        moved = is_marked.copy()
        moved[ancestors[is_marked & (self.births * epsilon > 1)]] = True
        return moved

    def highest_marked(self, is_marked: Array) -> Array:
        """Return, for each cluster, the highest marked one among it and its ancestors, or -1."""
        highest = np.where(is_marked, np.arange(len(is_marked)), -1).tolist()
        for cluster, parent in enumerate(self.parents.tolist()):
            if highest[parent] >= 0:
                highest[cluster] = highest[parent]
        return np.array(highest)

    def outlier_scores(self) -> Array:
        """Return each row's GLOSH score: 1 - its lambda over the largest beneath its cluster."""
        peaks, parents = self.deaths.tolist(), self.parents.tolist()
        for cluster in reversed(range(len(parents))):
            peaks[parents[cluster]] = max(peaks[parents[cluster]], peaks[cluster])
        return 1 - relative_density(self.row_lambdas, np.array(peaks)[self.row_clusters])


def relative_density(lambdas: Array, peaks: Array) -> Array:
    """Return ``lambdas / peaks``, or 1 if that is more, or 0 for a row that is infinitely far."""
    is_below = lambdas < peaks
    return np.divide(lambdas, peaks, out=(lambdas > 0).astype(float), where=is_below)


def _condense(
    matrix: Array,
    min_size: int,
    tops: Array,
    n_large_parts: Array,
    clusters: Array,
    exits: Array,
    parents: Array,
    heights: Array,
    sizes: Array,
) -> int:
    """Fill the last five arrays in two passes down the matrix, and return the number of clusters.

    Tied merges share the highest as their ``top``. Each node of the dendrogram gets its cluster,
    and once it is too small to be one, the height of its ``exit``.
    """
    n_samples = len(matrix) + 1
    for merge in range(n_samples - 2, -1, -1):
        top = tops[merge]
        for side in range(2):
            below = int(matrix[merge, side]) - n_samples
            if below >= 0 and matrix[below, 2] >= matrix[top, 2] * (1 - _TIED):
                tops[below] = top
            elif below >= 0 and matrix[below, 3] >= min_size:
                n_large_parts[top] += 1

    n_clusters = 1
    for merge in range(n_samples - 2, -1, -1):
        node, top = n_samples + merge, tops[merge]
        for side in range(2):
            part = int(matrix[merge, side])
            below = part - n_samples
            clusters[part] = clusters[node]
            exits[part] = exits[node]
            if exits[node] >= 0 or (below >= 0 and tops[below] == top):
                continue
            if below < 0 or matrix[below, 3] < min_size:
                exits[part] = matrix[top, 2]
            elif n_large_parts[top] > 1:
                clusters[part] = n_clusters
                parents[n_clusters] = clusters[node]
                heights[n_clusters] = matrix[top, 2]
                sizes[n_clusters] = matrix[below, 3]
                n_clusters += 1
    return n_clusters
