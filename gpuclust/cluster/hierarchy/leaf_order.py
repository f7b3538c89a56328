"""The order of a tree's leaves with the minimum total distance between neighbours.

This is the dynamic programme of Bar-Joseph, Gifford and Jaakkola (2001), on the host. A path
through a cluster visits all of one child and then all of the other, so its two ends are in
different children, and each pair of leaves is the ends of paths through just one cluster.
"""

import numpy as np

from gpuclust._backend import Array, require_memory
from gpuclust._ops.min_plus import min_plus

_BYTES_PER_PAIR = 24  # the distances, a reordered copy, and the temporaries of the last merge


def require_ordering_memory(n_samples: int) -> None:
    """Refuse an optimal ordering that cannot fit on the host."""
    what = f"The optimal ordering of {n_samples:,} rows"
    advice = "Pass optimal_ordering=False, or fewer rows."
    require_memory(_BYTES_PER_PAIR * n_samples**2, np.empty(0), what, advice)


def optimally_ordered(matrix: Array, distances: Array) -> Array:
    """Return the linkage matrix with some merges' two clusters swapped, given square distances."""
    if len(matrix) < 2:
        return matrix
    paths = _ShortestPaths(matrix, distances)
    for cluster in paths.children:
        paths.measure(cluster)
    swapped = np.array(paths.swapped_clusters(), np.int64) - len(distances)
    ordered = matrix.copy()
    ordered[swapped, :2] = matrix[swapped, 1::-1]
    return ordered


class _ShortestPaths:
    """The table of the dynamic programme.

    Leaves are numbered by their places in the given tree, so each cluster is a slice of them.
    Distances stay below the diagonal. Above it goes the length of the shortest path with two ends.
    """

    def __init__(self, matrix: Array, distances: Array) -> None:
        n_samples = len(distances)
        self.children = dict(enumerate(matrix[:, :2].astype(int).tolist(), n_samples))
        self.root = 2 * n_samples - 2
        sizes = [1] * n_samples + matrix[:, 3].astype(int).tolist()
        self.leaves = {self.root: slice(0, n_samples)}
        for cluster, (left, right) in reversed(self.children.items()):
            start, stop = self.leaves[cluster].start, self.leaves[cluster].stop
            self.leaves[left] = slice(start, start + sizes[left])
            self.leaves[right] = slice(start + sizes[left], stop)

        order = np.argsort([self.leaves[leaf].start for leaf in range(n_samples)])
        self.table = distances[np.ix_(order, order)].astype(np.float64, copy=False)
        np.fill_diagonal(self.table, 0)

    def measure(self, cluster: int) -> None:
        """Find the shortest paths through a cluster whose children have been measured."""
        left, right = self.children[cluster]
        crossings = self.table[self.leaves[right], self.leaves[left]]
        # Every path crosses once, so this changes no choice. It keeps a huge crossing, as to an
        # extreme value, from rounding the rest of the path away.
        crossings -= crossings.min()
        lengths = self._extended(left, self._extended(right, crossings).T)
        self.table[self.leaves[left], self.leaves[right]] = lengths

    def swapped_clusters(self) -> list[int]:
        """Return the clusters whose right child comes first on the root's shortest path."""
        left, right = self._leaves_of_children(self.root)
        root_lengths = self.table[left, right]
        first, last = divmod(int(root_lengths.argmin()), root_lengths.shape[1])
        swapped = []
        pending = [(self.root, first, right.start + last)]  # clusters, and the ends of their paths
        while pending:
            cluster, first, last = pending.pop()
            if cluster not in self.children:
                continue
            head, tail = self.children[cluster]
            is_swapped = first > last
            if is_swapped:
                swapped.append(cluster)
                head, tail = tail, head
            exits, to_exits = self._other_ends(head, first)
            entries, from_entries = self._other_ends(tail, last)
            crossings = self.table[exits, entries] if is_swapped else self.table[entries, exits].T
            lengths = to_exits[:, None] + crossings + from_entries
            i, j = divmod(int(lengths.argmin()), lengths.shape[1])
            pending += [(head, first, exits.start + i), (tail, entries.start + j, last)]
        return swapped

    def _extended(self, cluster: int, onward: Array) -> Array:
        """Return the shortest lengths from each leaf, through the cluster, to each target.

        ``onward`` holds the (n_leaves, n_targets) lengths from a path's last leaf to the targets.
        """
        if cluster not in self.children:
            return onward
        left, right = self._leaves_of_children(cluster)
        lengths = self.table[left, right]
        n_left = len(lengths)
        return np.vstack([min_plus(lengths, onward[n_left:]), min_plus(lengths.T, onward[:n_left])])

    def _other_ends(self, cluster: int, end: int) -> tuple[slice, Array]:
        """Return where a path from ``end`` through the cluster can finish, and its lengths."""
        if cluster not in self.children:
            return self.leaves[cluster], np.zeros(1)
        left, right = self._leaves_of_children(cluster)
        if end < left.stop:
            return right, self.table[end, right]
        return left, self.table[left, end]

    def _leaves_of_children(self, cluster: int) -> tuple[slice, slice]:
        """Return the leaves of a cluster's left child, and those of its right."""
        left, right = self.children[cluster]
        return self.leaves[left], self.leaves[right]
