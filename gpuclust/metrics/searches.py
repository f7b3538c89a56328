"""From a caller's table and metric to the `Space` that a method searches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gpuclust._backend import (
    Array,
    Workload,
    as_float64,
    constant,
    namespace,
    read_scalars,
    to_host,
)
from gpuclust._core.context import Context
from gpuclust._core.validation import check_option, count_rows
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.duplicates import Distinct, without_surplus_copies
from gpuclust._ops.neighbours import Rules
from gpuclust.metrics.metric import NAMES, as_options, check_options, resolve, suits_a_tree
from gpuclust.metrics.precomputed import check_distances, check_square, is_rounding
from gpuclust.metrics.spaces import (
    MAX_NEIGHBOURS_AT_ONCE,
    DenseDistances,
    Neighbours,
    Points,
    Space,
    SparseDistances,
)

_ORDERS = {"euclidean": 2, "l2": 2, "manhattan": 1, "cityblock": 1, "l1": 1, "chebyshev": np.inf}

# This changes only speed. New rows are searched with the known ones, and slow each other down.
_MIN_NEW_ROWS_AT_ONCE = 1 << 14


class Given(NamedTuple):
    """A caller's X, as `open_context` can take it."""

    table: Any  # for a sparse graph, a column that stands for it
    graph: scipy.sparse.csr_array | None


@dataclass(frozen=True)
class NamedMetric:
    """A metric as a caller names it, which may be "precomputed"."""

    name: str
    options: dict[str, Any]

    @classmethod
    def of(cls, name: Any, metric_params: Any, p: float | None = None) -> "NamedMetric":
        """Check scikit-learn's three arguments for a metric, and return it."""
        check_option("metric", name, (*NAMES, "precomputed"))
        options = as_options(metric_params)
        if p is not None and p != _ORDERS.get(name):
            options.setdefault("p", p)
        check_options(name, **options)
        return cls(name, options)

    @property
    def is_precomputed(self) -> bool:
        return self.name == "precomputed"

    def given(self, X: Any) -> Given:
        """Return X, with a sparse graph of distances checked and set apart."""
        if not (self.is_precomputed and scipy.sparse.issparse(X)):
            return Given(X, None)
        graph = scipy.sparse.csr_array(X, copy=True)
        graph.sum_duplicates()
        if not (graph.data >= 0).all():
            raise ValueError("Precomputed distances must not be negative or NaN.")
        return Given(np.zeros((graph.shape[0], 1)), graph)

    def workload(self, given: Given, n_others: int | None = None) -> Workload:
        """Describe a search among the given rows, or among others, for the choice of backend."""
        if self.is_precomputed:
            return Workload("sequential", 1)
        kind: Any = "tree" if suits_a_tree(self.name) else "pairs"
        return Workload(kind, n_others or count_rows(given.table))

    def space(self, context: Context, given: Given, in_float64: bool = False) -> Space:
        """Return the space of the rows that are open in ``context``."""
        if self.is_precomputed:
            space = stored_distances(context, given)
            if isinstance(space, DenseDistances):
                check_distances(space.table)
            else:
                check_square(space.graph)
            return space
        return self.points(context.X if in_float64 else context.in_safe_dtype().X, in_float64)

    def points(self, X: Array, in_float64: bool = False) -> Points:
        """Return the space of these rows of coordinates."""
        metric = resolve(self.name, [X], **self.options)
        return Points(
            metric.embed(X, namespace(X).float64 if in_float64 else None), metric.base_metric
        )


def stored_distances(context: Context, given: Given) -> DenseDistances | SparseDistances:
    """Return precomputed distances of any shape. They may be infinite, but not negative or NaN."""
    if given.graph is not None:
        return SparseDistances(given.graph)
    table, xp = context.X, namespace(context.X)
    (minimum,) = read_scalars(
        xp.min(by_rows(lambda rows: xp.min(rows, axis=1), table, table.dtype))
    )
    if np.isnan(minimum):
        raise ValueError("The precomputed distances contain NaN.")
    if minimum < 0 and not is_rounding(minimum, table):
        raise ValueError(f"Negative values in data: a precomputed distance is {minimum:g}.")
    return DenseDistances(table)


def thinned(space: Space, max_copies: int) -> tuple[Space, Distinct]:
    """Return the space with at most so many copies of a point, and where each row is in it.

    Equal points all tie as each other's neighbours, which would take a search quadratic time.
    """
    if not isinstance(space, Points):
        return space, Distinct(*[np.arange(space.n_samples)] * 2)
    kept = without_surplus_copies(space.X, max_copies)
    if len(kept.rows) == space.n_samples:
        return space, kept
    return Points(take_rows(space.X, kept.rows), space.metric), kept


def nearest_known(
    space: Points, n_known: int, n_neighbors: int, limit: float | None = None
) -> Iterator[Neighbours]:
    """Yield the neighbours of the later rows of ``space`` among its first ``n_known``, in batches.

    Those that cost more than ``limit`` may be left out.
    """
    xp = namespace(space.X)
    kept = without_surplus_copies(space.X[:n_known, :], n_neighbors).rows
    known = take_rows(space.X, kept)
    batch_size = min(
        max(len(kept), _MIN_NEW_ROWS_AT_ONCE), MAX_NEIGHBOURS_AT_ONCE // n_neighbors + 1
    )
    for start in range(n_known, space.n_samples, batch_size):
        new = space.X[start : min(start + batch_size, space.n_samples), :]
        batch = Points(xp.concat([known, new]), space.metric)
        is_new = np.arange(batch.n_samples) >= len(kept)
        limits = None if limit is None else np.full(batch.n_samples, limit)
        rules = Rules(groups=is_new.astype(np.int32), limits=limits)
        indexes, costs = batch.neighbours(np.flatnonzero(is_new), n_neighbors, rules)
        yield Neighbours(np.where(indexes >= 0, kept[indexes], -1), costs)


def joined_with(known: Array, context: Context) -> Array:
    """Return the known rows followed by those of ``context``, in float64 and on its device."""
    X = as_float64(context.X)
    return namespace(X).concat([context.rows_device.put(known, X.dtype), X])


def take_rows(X: Array, indexes: Array) -> Array:
    """Return the rows at host ``indexes``."""
    return namespace(X).take(X, constant(indexes, X), axis=0)


def lexicographic_order(X: Array) -> Array:
    """Return the host indexes that sort the rows by their first column, then by the second..."""
    return np.lexsort(to_host(X).T[::-1])
