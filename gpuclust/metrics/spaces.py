"""Rows that can be searched for what lies near them, whether by coordinates or by given distances.

Searches speak of costs, which rise with the distance and are cheaper, such as its square.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gpuclust._backend import Array, as_float64, chunks, constant, namespace, to_host
from gpuclust._ops.ball_search import Ball, ball_search, ball_search_in_table
from gpuclust._ops.chunked import each_chunk
from gpuclust._ops.distances import EUCLIDEAN, Metric, finished, paired_distances
from gpuclust._ops.neighbours import (
    NeighbourCache,
    Rules,
    cheapest_in_table,
    kth_neighbour,
    neighbours,
)

# These change only speed.
MAX_NEIGHBOURS_AT_ONCE = 1 << 22  # which bounds the memory
_MIN_WIDE_FEATURES = 6
_MIN_CHUNK_ROWS = 16


class Neighbours(NamedTuple):
    """Each query's cheapest rows, in order, as (n_queries, n_neighbors) host arrays."""

    indexes: Array  # -1 where there is none
    costs: Array

    @classmethod
    def concatenate(cls, batches: "Iterable[Neighbours]") -> "Neighbours":
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


class Space(ABC):
    """Rows with distances between them. All arguments and results are on the host.

    The space has its own metric, so that of `Rules` and of a `Ball` is not used.
    """

    n_samples: int
    searches_every_pair = True  # or nearly so, as no tree rules out most of them

    @abstractmethod
    def neighbours(self, queries: Array, n_neighbors: int, rules: Rules) -> Neighbours:
        """Return what the operation `neighbours` does."""

    @abstractmethod
    def ball_search(self, queries: Array, needed: Array, ball: Ball) -> tuple[Array, Array]:
        """Return what the operation `ball_search` does, for a radius that is a cost."""

    @abstractmethod
    def paired_distances(self, firsts: Array, seconds: Array) -> Array:
        """Return float64 distances. In calls of one size, a pair always gets the same bits."""

    def kth_neighbour(self, rank: int) -> tuple[Array, Array]:
        """Return the index and the cost of each row's neighbour of this rank."""
        rows = np.arange(self.n_samples)
        parts = np.array_split(rows, self.n_samples * rank // MAX_NEIGHBOURS_AT_ONCE + 1)
        found = [
            [table[:, -1].copy() for table in self.neighbours(part, rank, Rules())]
            for part in parts
        ]
        indexes, costs = map(np.concatenate, zip(*found, strict=True))
        return indexes, costs

    def to_costs(self, distances: Any) -> Array:
        return distances

    def to_distances(self, costs: Array) -> Array:
        return costs

    def radius(self, distance: float) -> float:
        """Return the radius of a `Ball` that holds the rows up to this distance."""
        return float(self.to_costs(distance))


class Points(Space):
    """Rows of coordinates, under a metric that the kernels know."""

    def __init__(self, X: Array, metric: Metric = EUCLIDEAN) -> None:
        self.X = X
        self.metric = metric
        self.n_samples = X.shape[0]
        self.searches_every_pair = X.shape[1] >= _MIN_WIDE_FEATURES
        self._cost_metric = metric._replace(finish="scale")
        self._cache = NeighbourCache()

    def neighbours(self, queries: Array, n_neighbors: int, rules: Rules) -> Neighbours:
        rules = rules._replace(metric=self._cost_metric)
        return Neighbours(*neighbours(self.X, queries, n_neighbors, rules, self._cache))

    def ball_search(self, queries: Array, needed: Array, ball: Ball) -> tuple[Array, Array]:
        ball = ball._replace(metric=self._cost_metric)
        return ball_search(self.X, queries, needed, ball, self._cache)

    def kth_neighbour(self, rank: int) -> tuple[Array, Array]:
        return kth_neighbour(self.X, rank, self._cost_metric, self._cache)

    def paired_distances(self, firsts: Array, seconds: Array) -> Array:
        rows = namespace(self.X).take(self.X, constant(firsts, self.X), axis=0)
        others = constant(seconds.astype(np.int32), self.X)
        return to_host(paired_distances(rows, self.X, others, self.metric))

    @np.errstate(over="ignore", invalid="ignore")
    def to_costs(self, distances: Any) -> Array:
        if self.metric.finish == "root":
            return np.square(distances)
        if self.metric.finish == "arc":  # which goes on rising beyond the antipode
            return np.where(distances < np.pi, (2 * np.sin(distances / 2)) ** 2, 2 * distances)
        return distances

    def to_distances(self, costs: Array) -> Array:
        if self.metric.finish == "scale":
            return costs
        return np.where(costs < np.inf, finished(costs, self.metric), np.inf)

    def radius(self, distance: float) -> float:
        if self.metric.accumulator != "unequal":
            return super().radius(distance)
        # Half way to the next count, since 3 * (1 / 10) is above 0.3.
        max_count = math.floor(min(distance, 1.0) / self.metric.scale + 1e-9)
        return (max_count + 0.5) * self.metric.scale


class DenseDistances(Space):
    """A table of distances from each row to each row, or from new rows to the known ones."""

    def __init__(self, table: Array) -> None:
        self.table = table
        self.n_samples = table.shape[0]

    def neighbours(self, queries: Array, n_neighbors: int, rules: Rules) -> Neighbours:
        xp = namespace(self.table)
        groups = np.arange(self.n_samples) if rules.groups is None else rules.groups

        def costs_of(rows: Array) -> Array:
            costs = self._rows(rows)
            if rules.cost is not None:
                costs = rules.cost(costs, rows)
            is_own = constant(groups[rows, None], costs) == constant(groups, costs)
            return xp.where(is_own, xp.inf, costs)

        return self._cheapest(costs_of, queries, n_neighbors)

    def nearest_columns(self, columns: Array, n_neighbors: int) -> Neighbours:
        """Return each row's nearest among these columns, as positions in ``columns``."""

        def costs_of(rows: Array) -> Array:
            return namespace(self.table).take(
                self._rows(rows), constant(columns, self.table), axis=1
            )

        return self._cheapest(costs_of, np.arange(self.n_samples), n_neighbors)

    def ball_search(self, queries: Array, needed: Array, ball: Ball) -> tuple[Array, Array]:
        is_enough, partners = np.empty(len(queries), bool), np.empty(len(queries), np.int32)

        def fill(part: slice) -> None:
            table = self._rows(queries[part])
            found = ball_search_in_table(table, queries[part], needed[part], ball)
            is_enough[part], partners[part] = found

        each_chunk(fill, self._chunks(queries), self.table)
        return is_enough, partners

    def paired_distances(self, firsts: Array, seconds: Array) -> Array:
        xp = namespace(self.table)
        i, j = (constant(ends.astype(np.int64), self.table) for ends in (firsts, seconds))
        smaller = xp.minimum(self.table[i, j], self.table[j, i])  # they may differ by rounding
        return np.maximum(to_host(as_float64(smaller)), 0.0)

    def _cheapest(
        self, costs_of: Callable[[Array], Array], queries: Array, n_neighbors: int
    ) -> Neighbours:
        """Return the cheapest columns in ``costs_of(queries)``, which is made in chunks."""
        shape = len(queries), n_neighbors
        indexes, costs = np.empty(shape, np.int32), np.empty(shape)

        def fill(part: slice) -> None:
            indexes[part], costs[part] = cheapest_in_table(costs_of(queries[part]), n_neighbors)

        each_chunk(fill, self._chunks(queries), self.table)
        return Neighbours(indexes, np.maximum(costs, 0.0))  # rounding may leave some below 0

    def _chunks(self, queries: Array) -> Iterator[slice]:
        return chunks(len(queries), self.table.shape[1], self.table, _MIN_CHUNK_ROWS)

    def _rows(self, rows: Array) -> Array:
        return namespace(self.table).take(self.table, constant(rows, self.table), axis=0)


class SparseDistances(Space):
    """A graph of distances on the host. A pair that it does not store is infinitely far apart."""

    def __init__(self, graph: csr_array) -> None:
        self.graph = graph
        self.n_samples = graph.shape[0]

    def neighbours(self, queries: Array, n_neighbors: int, rules: Rules) -> Neighbours:
        groups = np.arange(self.n_samples) if rules.groups is None else rules.groups

        def costs_of(rows: Array, columns: Array, costs: Array) -> Array:
            if rules.cores is not None:
                costs = np.maximum(np.maximum(costs, rules.cores[columns]), rules.cores[rows, None])
            return np.where(groups[rows, None] == groups[columns], np.inf, costs)

        return _cheapest_entries(self.graph, queries, n_neighbors, costs_of)

    def nearest_columns(self, columns: Array, n_neighbors: int) -> Neighbours:
        """Return each row's nearest among these columns, as positions in ``columns``."""
        graph = self.graph[:, columns].sorted_indices()
        rows = np.arange(self.n_samples)
        return _cheapest_entries(graph, rows, n_neighbors, lambda rows, columns, costs: costs)

    def ball_search(self, queries: Array, needed: Array, ball: Ball) -> tuple[Array, Array]:
        rows = self.graph[queries]
        rows.data = rows.data <= ball.radius
        slots, columns = rows.nonzero()
        groups = np.arange(self.n_samples) if ball.groups is None else ball.groups
        counts = (groups[queries][slots] != groups[columns]) & (ball.weights[columns] > 0)
        slots, columns = slots[counts], columns[counts]
        partners = np.full(len(queries), -1, np.int32)
        partners[slots] = columns
        return np.bincount(slots, ball.weights[columns], len(queries)) >= needed, partners

    def paired_distances(self, firsts: Array, seconds: Array) -> Array:
        return self.graph[firsts, seconds].astype(float)

    def symmetric(self) -> "SparseDistances":
        """Return the graph with each pair in both directions, at the smaller of its distances."""
        graph, mirrored = self.graph, self.graph.T.tocsr()
        if np.array_equal(graph.indptr, mirrored.indptr) and np.array_equal(
            graph.indices, mirrored.indices
        ):
            mirrored.data = np.minimum(graph.data, mirrored.data)
            return SparseDistances(mirrored)
        entries = graph.tocoo()
        rows = np.concatenate([entries.row, entries.col]).astype(np.int64)
        columns = np.concatenate([entries.col, entries.row])
        distances = np.tile(entries.data, 2)
        order = np.argsort(distances, kind="stable")
        kept = order[np.unique((rows * self.n_samples + columns)[order], return_index=True)[1]]
        return SparseDistances(
            csr_array((distances[kept], (rows[kept], columns[kept])), self.graph.shape)
        )


def _cheapest_entries(
    graph: csr_array, queries: Array, n_neighbors: int, costs_of: Callable[..., Array]
) -> Neighbours:
    """Return the queries' cheapest stored columns, under ``costs_of(rows, columns, distances)``.

    Rows of like lengths are padded to a dense table, a chunk at a time.
    """
    shape = len(queries), n_neighbors
    found = Neighbours(np.full(shape, -1, np.int32), np.full(shape, np.inf))
    lengths = np.diff(graph.indptr)[queries]
    size_classes = np.frexp(lengths)[1]
    for size_class in np.unique(size_classes[lengths > 0]):
        members = np.flatnonzero(size_classes == size_class)
        places = np.arange(max(lengths[members].max(), n_neighbors))
        for part in chunks(len(members), len(places), graph.data):
            slots = members[part]
            entries = graph.indptr[queries[slots], None] + places
            columns = graph.indices.take(entries, mode="clip")
            costs = costs_of(queries[slots], columns, graph.data.take(entries, mode="clip"))
            costs = np.where(places < lengths[slots, None], costs, np.inf)
            chosen, found.costs[slots] = cheapest_in_table(costs, n_neighbors)
            found.indexes[slots] = np.where(
                chosen < 0, -1, np.take_along_axis(columns, chosen, axis=1)
            )
    return found
