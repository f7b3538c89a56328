"""Neighbours on the CPU: a traversal of the k-d tree that keeps each query's cheapest rows."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import frozen, kernel
from gpuclust._kernels.cpu.distances import exact_square
from gpuclust._kernels.cpu.search.scanners import Int16Scanner
from gpuclust._kernels.cpu.search.selection import select_smallest
from gpuclust._kernels.cpu.search.traversal import Traversal
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.metric import Metric
from gpuclust._kernels.neighbour_rules import NeighbourCache, Rules

_ROUND_UP = 1 + 2.0**-20  # so that rounding hides no tie with a row beyond a shortlist

# These change only speed.
_SPARE_PLACES = 4  # in a shortlist
_MAX_INSERTED = 128  # in a sorted list, as each insertion moves many
_MAX_POOLED_ROWS = 1 << 22  # at a time


def neighbours(
    X: Array, queries: Array, n_neighbors: int, rules: Rules, cache: NeighbourCache | None = None
) -> tuple[Array, Array]:
    """Return the (n_queries, n_neighbors) indexes and costs of each query's cheapest other rows."""
    scale = rules.metric.scale
    traversal = Traversal.of(X, rules, len(queries), cache or NeighbourCache())
    is_plain = rules.cost is None and rules.limits is None
    if isinstance(traversal.scanner, Int16Scanner) and is_plain and n_neighbors > 1:
        indexes, costs = _by_shortlists(X, traversal, traversal.scanner, queries, n_neighbors)
    else:
        limits = np.inf
        if rules.limits is not None:
            limits = rules.limits[queries, None] / scale * (1 + 4 * np.finfo(X.dtype).eps)
        indexes, costs = _cheapest(traversal, queries, n_neighbors, limits)
    return indexes, np.where(indexes < 0, np.inf, costs * np.float64(scale))


def kth_neighbour(
    X: Array, rank: int, metric: Metric, cache: NeighbourCache | None = None
) -> tuple[Array, Array]:
    """Return the (n_samples,) index and distance of each row's neighbour of this rank."""
    queries = np.arange(len(X))
    traversal = Traversal.of(X, Rules(metric), len(X), cache or NeighbourCache())
    indexes, costs = np.empty(len(X), np.int32), np.empty(len(X))
    for slots, found, found_costs in _pooled(traversal, queries, rank, np.inf):
        indexes[slots], costs[slots] = found[:, -1], found_costs[:, -1]
    return indexes, costs * metric.scale


def _cheapest(
    traversal: Traversal, queries: Array, n_neighbors: int, limits: Array = np.inf
) -> "_SortedLists":
    """Return the queries' cheapest rows, of those that cost no more than the ``limits``."""
    shape = len(queries), n_neighbors
    dtype = traversal.tree.points.dtype
    lists = _SortedLists(np.full(shape, -1, np.int32), np.full(shape, limits, dtype))
    if n_neighbors <= _MAX_INSERTED:
        traversal.run(lists, queries)
        return lists
    for slots, indexes, costs in _pooled(traversal, queries, n_neighbors, lists.costs[:, 0]):
        order = np.lexsort((indexes, costs))
        lists.indexes[slots] = np.take_along_axis(indexes, order, axis=1)
        lists.costs[slots] = np.take_along_axis(costs, order, axis=1)
    return lists


def _pooled(
    traversal: Traversal, queries: Array, n_neighbors: int, limits: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield positions in ``queries``, some at a time, with their unsorted cheapest rows."""
    dtype, pool_size = traversal.tree.points.dtype, 2 * n_neighbors
    limits = np.broadcast_to(limits, len(queries))
    for slots in traversal.in_runs(queries, _MAX_POOLED_ROWS // pool_size + 1):
        shape = len(slots), pool_size
        indexes, costs = np.full(shape, -1, np.int32), np.full(shape, np.inf, dtype)
        pools = _Pools(indexes, costs, np.zeros(len(slots), np.int64), limits[slots].astype(dtype))
        traversal.run(pools, queries[slots])
        over_spans(
            partial(_finish_pools, pools), len(slots), balanced_span(len(slots), 64 * pool_size)
        )
        yield slots, indexes[:, :n_neighbors], costs[:, :n_neighbors]


def _by_shortlists(
    X: Array, traversal: Traversal, scanner: Int16Scanner, queries: Array, n_neighbors: int
) -> tuple[Array, Array]:
    """List a few more rows by their lower bounds, and refine only those.

    Most rows that enter a list leave it again, so refining each on entry takes several times as
    many distances. That is left for the queries whose shortlist proves too short.
    """
    n_listed = n_neighbors + _SPARE_PLACES + n_neighbors // 4
    by_bounds = traversal._replace(scanner=scanner._replace(refines=False))
    listed, bounds = _cheapest(by_bounds, queries, n_listed)
    squares = np.empty(listed.shape, X.dtype)
    arguments = squares, frozen(X), queries.astype(np.int64), listed
    span = balanced_span(len(queries), 16 * n_listed * X.shape[1])
    over_spans(lambda start, stop: _refine(*arguments, start, stop), len(queries), span)
    nearest = np.lexsort((listed, squares))[:, :n_neighbors]
    indexes, costs = (np.take_along_axis(table, nearest, axis=1) for table in (listed, squares))

    unsettled = np.flatnonzero((listed[:, -1] >= 0) & (bounds[:, -1] <= costs[:, -1] * _ROUND_UP))
    if len(unsettled):
        found = _cheapest(traversal, queries[unsettled], n_neighbors, costs[unsettled, -1:])
        indexes[unsettled], costs[unsettled] = found
    return indexes, costs


@kernel
def _refine(squares: Array, X: Array, queries: Array, listed: Array, start: int, stop: int) -> None:
    """Fill the squared distances from ``queries[start:stop]`` to their listed rows."""
    for slot in range(start, stop):
        for place in range(listed.shape[1]):
            j: Any = np.int64(listed[slot, place])
            squares[slot, place] = exact_square(X, queries[slot], X, j) if j >= 0 else np.inf


class _Pools(NamedTuple):
    """The goal for many neighbours: a pool of twice as many, halved whenever it is full."""

    indexes: Array
    costs: Array
    lengths: Array
    limits: Array

    def max_cost(self, slot: int) -> Any:
        return self.limits[slot]

    def offer(self, slot: int, index: int, cost: float) -> Any:
        length, pool_size = self.lengths[slot], self.costs.shape[1]
        self.indexes[slot, length] = index
        self.costs[slot, length] = cost
        length += self.costs[slot, length] <= self.limits[slot]
        if length == pool_size:
            length //= 2
            select_smallest(self.costs[slot], self.indexes[slot], pool_size, length)
            self.limits[slot] = self.costs[slot, length - 1]
        self.lengths[slot] = length
        return self.limits[slot]


@kernel
def _finish_pools(pools: _Pools, start: int, stop: int) -> None:
    """Leave the cheapest in the first half of each pool, with -1 for any that are lacking."""
    n_wanted = pools.costs.shape[1] // 2
    for slot in range(start, stop):
        length = pools.lengths[slot]
        pools.indexes[slot, length] = -1  # the last row that was offered in vain
        pools.costs[slot, length] = np.inf
        select_smallest(pools.costs[slot], pools.indexes[slot], max(length, n_wanted), n_wanted)


class _SortedLists(NamedTuple):
    """The goal of the traversal: each query's cheapest rows so far, in order."""

    indexes: Array
    costs: Array

    def max_cost(self, slot: int) -> Any:
        return self.costs[slot, -1]

    def offer(self, slot: int, index: int, cost: float) -> Any:
        """Insert the row in its place, if it has one."""
        indexes, costs = self.indexes, self.costs
        rounded = costs.dtype.type(cost)
        row = np.uint64(slot)
        n_neighbors = costs.shape[1]
        place = n_neighbors
        while place:
            before = np.uint64(place - 1)
            other = costs[row, before]
            if rounded > other:
                break
            # Unsigned, so that an empty place (-1) loses every tie.
            if rounded == other and np.uint32(index) > np.uint32(indexes[row, before]):
                break
            if place < n_neighbors:
                costs[row, np.uint64(place)] = other
                indexes[row, np.uint64(place)] = indexes[row, before]
            place -= 1
        if place < n_neighbors:
            costs[row, np.uint64(place)] = rounded
            indexes[row, np.uint64(place)] = index
        return costs[row, -1]
