"""A k-d tree: the one spatial index.

It is a complete binary tree in an array. Node i has children 2i and 2i + 1, and the second half of
the nodes are leaves of ``LEAF_SIZE`` consecutive points. Leaves past the last point are empty.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import frozen, inlined, kernel
from gpuclust._kernels.cpu.search.selection import quickselect
from gpuclust._kernels.cpu.threads import over_spans

# These change only speed.
LEAF_SIZE = 16
_SAMPLED_POINTS = 16  # from which a node's widest column is judged
_POINTS_PER_THREAD = 1 << 13


class KDTree(NamedTuple):
    """The points in the order of the leaves, and the bounding box of each node."""

    order: Array  # (n_samples,): the row of X at each place
    points: Array  # (n_samples, n_features)
    lows: Array  # (n_nodes, n_features)
    highs: Array  # (n_nodes, n_features)

    @classmethod
    def build(cls, X: Array) -> "KDTree":
        """Return the tree of the rows of X."""
        X = frozen(X)
        order = np.arange(len(X), dtype=np.int32)
        keys = np.empty(len(X), X.dtype)
        # Large nodes are split a level at a time. Below them, each thread takes whole subtrees.
        size = _n_leaves(len(X)) * LEAF_SIZE
        while size > _POINTS_PER_THREAD:
            over_spans(partial(_split_nodes, X, order, keys, size, size // 2), len(X), size)
            size //= 2
        over_spans(partial(_split_nodes, X, order, keys, size, LEAF_SIZE), len(X), size)
        points = X.take(order, axis=0)
        return cls(order, frozen(points), *node_ranges(points))


def node_ranges(values: Array) -> tuple[Array, Array]:
    """Return each node's minima and maxima of (n_samples, n_columns) ``values`` in tree order."""
    shape = 2 * _n_leaves(len(values)), values.shape[1]
    lows = np.full(shape, np.inf, values.dtype)
    highs = np.full(shape, -np.inf, values.dtype)
    _fill_ranges(frozen(values), lows, highs)
    return lows, highs


def _n_leaves(n_samples: int) -> int:
    """Return the smallest power of two of leaves that holds this many points."""
    return 1 << ((n_samples - 1) // LEAF_SIZE).bit_length()


@kernel
def _fill_ranges(values: Array, lows: Array, highs: Array) -> None:
    """Widen each leaf's range to its values, and then each node's to its children's."""
    for i in range(len(values)):
        leaf = len(lows) // 2 + i // LEAF_SIZE
        for column in range(values.shape[1]):
            lows[leaf, column] = min(lows[leaf, column], values[i, column])
            highs[leaf, column] = max(highs[leaf, column], values[i, column])
    for node in range(len(lows) // 2 - 1, 0, -1):
        for column in range(values.shape[1]):
            lows[node, column] = min(lows[2 * node, column], lows[2 * node + 1, column])
            highs[node, column] = max(highs[2 * node, column], highs[2 * node + 1, column])


@kernel
def _split_nodes(
    X: Array, order: Array, keys: Array, size: int, final_size: int, start: int, stop: int
) -> None:
    """Halve the nodes of ``size`` places along their widest columns, down to ``final_size``."""
    while size > final_size:
        for first in range(start, stop - size // 2, size):
            last = min(first + size, stop)
            column = _widest_column(X, order, first, last)
            for place in range(first, last):
                keys[place] = X[np.uint32(order[place]), column]
            quickselect(keys, order, first, last, first + size // 2)
        size //= 2


@inlined
def _widest_column(X: Array, order: Array, first: int, last: int) -> int:
    """Return the column of greatest range in a sample of the places ``first`` to ``last``."""
    widest, max_range = 0, -1.0
    for column in range(X.shape[1]):
        low = high = X[order[first], column]
        for place in range(first, last, max(1, (last - first) // _SAMPLED_POINTS)):
            value = X[np.uint32(order[place]), column]
            low, high = min(low, value), max(high, value)
        if high - low > max_range:
            widest, max_range = column, high - low
    return widest
