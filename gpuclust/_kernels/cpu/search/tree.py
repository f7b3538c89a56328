"""A k-d tree: the one spatial index.

It is a complete binary tree in an array. Node i has children 2i and 2i + 1, and the second half of
the nodes are leaves of ``LEAF`` consecutive points. Leaves past the last point are empty.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import frozen, inlined, kernel
from gpuclust._kernels.cpu.threads import over_spans

LEAF = 16
_SAMPLED_POINTS = 16
_POINTS_TO_A_THREAD = 1 << 13


class Tree(NamedTuple):
    order: Array  # the row at each place
    points: Array
    lows: Array  # (nodes, d): each node's bounding box
    highs: Array

    @classmethod
    def of(cls, X: Array) -> "Tree":
        X, n_leaves = frozen(X), 1 << ((len(X) - 1) // LEAF).bit_length()
        order, keys = np.arange(len(X), dtype=np.int32), np.empty(len(X), X.dtype)
        top, fork = n_leaves * LEAF, min(n_leaves * LEAF, _POINTS_TO_A_THREAD)
        for size in (top >> level for level in range((top // fork).bit_length() - 1)):
            over_spans(partial(_divide, X, order, keys, size, size // 2), len(X), size)
        over_spans(partial(_divide, X, order, keys, fork, LEAF), len(X), fork)
        points = X.take(order, axis=0)
        return cls(order, frozen(points), *cls.extremes(points))

    @staticmethod
    def extremes(values: Array) -> tuple[Array, Array]:
        """For each node, the least and greatest of its points' (points, columns) ``values``."""
        shape = 2 << ((len(values) - 1) // LEAF).bit_length(), values.shape[1]
        lows, highs = np.full(shape, np.inf, values.dtype), np.full(shape, -np.inf, values.dtype)
        _fill_extremes(frozen(values), lows, highs)
        return lows, highs


@kernel
def _fill_extremes(values: Array, lows: Array, highs: Array) -> None:
    for i in range(len(values)):
        leaf = len(lows) // 2 + i // LEAF
        for column in range(values.shape[1]):
            lows[leaf, column] = min(lows[leaf, column], values[i, column])
            highs[leaf, column] = max(highs[leaf, column], values[i, column])
    for node in range(len(lows) // 2 - 1, 0, -1):
        for column in range(values.shape[1]):
            lows[node, column] = min(lows[2 * node, column], lows[2 * node + 1, column])
            highs[node, column] = max(highs[2 * node, column], highs[2 * node + 1, column])


@kernel
def _divide(
    X: Array, order: Array, keys: Array, size: int, least: int, start: int, stop: int
) -> None:
    """Halve the nodes of ``size`` places along their widest columns, until they have ``least``."""
    while size > least:
        for first in range(start, stop - size // 2, size):
            last = min(first + size, stop)
            column = _widest_column(X, order, first, last)
            for place in range(first, last):
                keys[place] = X[np.uint32(order[place]), column]
            _select(keys, order, first, last, first + size // 2)
        size //= 2


@inlined
def _widest_column(X: Array, order: Array, first: int, last: int) -> int:
    widest, most = 0, -1.0
    for column in range(X.shape[1]):
        low = high = X[order[first], column]
        for place in range(first, last, max(1, (last - first) // _SAMPLED_POINTS)):
            value = X[np.uint32(order[place]), column]
            low, high = min(low, value), max(high, value)
        if high - low > most:
            widest, most = column, high - low
    return widest


@inlined
def _select(keys: Array, order: Array, first: int, last: int, middle: int) -> None:
    """Quickselect, without branches on the keys, as those cannot be predicted."""
    draw = np.uint64(middle)
    while last - first > 1:
        draw = draw * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        pivot = keys[first + np.int64(draw >> np.uint64(33)) % (last - first)]
        split = _partition(keys, order, first, last, pivot, False)
        if split == first:  # the pivot is the least, so set all that equal it aside
            split = _partition(keys, order, first, last, pivot, True)
            if middle <= split:
                return
        first, last = (first, split) if middle < split else (split, last)


@inlined
def _partition(
    keys: Array, order: Array, first: int, last: int, pivot: float, or_equal: bool
) -> Any:
    split = np.uint64(first)
    for place in range(np.uint64(first), np.uint64(last)):
        key, row = keys[place], order[place]
        keys[place], order[place] = keys[split], order[split]
        keys[split], order[split] = key, row
        split += np.uint64((key < pivot) | (or_equal & (key == pivot)))
    return np.int64(split)
