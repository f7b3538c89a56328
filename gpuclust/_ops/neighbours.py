"""The nearest other rows of the same table, by exact search."""

import math
from collections.abc import Callable
from typing import Any

import array_api_extra as xpx
import numpy as np

from gpuclust._backend import Array, as_float64, chunks, constant, namespace, to_host
from gpuclust._kernels import cpu, gpu
from gpuclust._kernels.neighbour_rules import (
    MutualReachability,
    NeighbourCache,
    PairCost,
    Rules,
    WardCost,
)
from gpuclust._ops.dispatch import operation, pair_work
from gpuclust._ops.distances import Metric, distances, metric_variant, trial_rows

__all__ = [
    "MutualReachability",
    "NeighbourCache",
    "PairCost",
    "Rules",
    "WardCost",
    "cheapest_in_table",
    "kth_neighbour",
    "neighbours",
    "search_work",
]

# These change only speed.
# A linkage makes many small searches, yet all of them take less time than loading a kernel.
_WORK_DISCOUNT = 8
_MAX_IN_REGISTERS = 64  # beyond which a GPU picks neighbours from a stored tile of distances


def search_work(X: Array) -> int:
    """Return the size of any search of X, so that all of them take the same form."""
    return pair_work(X.shape[0], *X.shape) // _WORK_DISCOUNT


def _work(X: Array, queries: Array, n_neighbors: int, rules: Rules, *_: Any) -> float:
    """Return the size of a search. No size suffices for a cost that the kernel does not know."""
    return search_work(X) if rules.has_fused_form else -math.inf


def _trial(form: Callable[..., Any], X: Array, n_neighbors: int, metric: Metric) -> Array:
    """Return the costs that ``form`` finds in searches with groups, under each known cost."""
    X = trial_rows(X, metric)
    rows = np.arange(X.shape[0], dtype=np.int32)
    plain = form(X, rows[::5], n_neighbors, Rules(metric))[1]
    costs = WardCost(1.0 + rows % 3), MutualReachability(plain.mean() * (rows % 7) / 4)
    searches = (Rules(metric, cost, groups=rows // 4) for cost in costs)
    return np.stack([plain, *(form(X, rows[::5], n_neighbors, rules)[1] for rules in searches)])


def _variant(queries: Array, n_neighbors: int, rules: Rules, *_: Any) -> tuple[int, Metric] | None:
    """Return the list length and metric that Triton compiles for, or None if it cannot serve."""
    capacity = max(2, 1 << (n_neighbors - 1).bit_length())
    if capacity > _MAX_IN_REGISTERS or not rules.has_fused_form:
        return None
    return (capacity, *metric_variant(rules.metric))


@operation(
    cpu=lambda: cpu.neighbours.neighbours,
    gpu=lambda: gpu.neighbours.neighbours,
    work=_work,
    trial=_trial,
    variant=_variant,
)
def neighbours(
    X: Array, queries: Array, n_neighbors: int, rules: Rules, cache: NeighbourCache | None = None
) -> tuple[Array, Array]:
    """Return the indexes and float64 costs of the cheapest other rows of each row in ``queries``.

    Queries and results are on the host. Results are (n_queries, n_neighbors), cheapest first and
    then by index, with -1 and infinity where there is none. Squared differences must be within
    the range of the dtype. Calls on the same X may share a ``cache``.
    """
    xp, n_samples = namespace(X), X.shape[0]
    groups = constant(np.arange(n_samples) if rules.groups is None else rules.groups, X)
    indexes = np.empty((len(queries), n_neighbors), np.int32)
    costs = np.empty((len(queries), n_neighbors))
    for part in chunks(len(queries), n_samples, X):
        rows = constant(queries[part], X)
        table = as_float64(distances(xp.take(X, rows, axis=0), X, rules.metric))
        if rules.cost is not None:
            table = rules.cost(table, queries[part])
        table = xp.where(xp.take(groups, rows)[:, None] == groups, xp.inf, table)
        indexes[part], costs[part] = cheapest_in_table(table, n_neighbors)
    return indexes, costs


@operation(cpu=lambda: cpu.neighbours.kth_neighbour, work=lambda X, *_: search_work(X))
def kth_neighbour(
    X: Array, rank: int, metric: Metric, cache: NeighbourCache | None = None
) -> tuple[Array, Array]:
    """Return the last column of `neighbours` for every row, without keeping or sorting the others.

    Among equally near rows, the index may be that of any.
    """
    n_samples = X.shape[0]
    indexes, costs = np.empty(n_samples, np.int32), np.empty(n_samples)
    for part in chunks(n_samples, rank, X):
        found = neighbours(X, np.arange(part.start, part.stop), rank, Rules(metric), cache)
        indexes[part], costs[part] = (table[:, -1] for table in found)
    return indexes, costs


def cheapest_in_table(table: Array, n_neighbors: int) -> tuple[Array, Array]:
    """Return the results of `neighbours`, given the (n_queries, n_samples) table of costs."""
    chosen = _cheapest_columns(table, n_neighbors)
    costs = to_host(namespace(table).take_along_axis(table, chosen, axis=1))
    return np.where(costs < np.inf, to_host(chosen), -1), costs


def _cheapest_columns(table: Array, n_neighbors: int) -> Array:
    """Return the columns of each row's smallest entries, in order of value and then of index."""
    xp = namespace(table)
    if n_neighbors == 1:
        return xp.argmin(table, axis=1, keepdims=True)
    cutoff = xpx.partition(table, n_neighbors - 1, axis=1, xp=xp)[:, n_neighbors - 1 : n_neighbors]
    below = table < cutoff
    n_ties_wanted = n_neighbors - xp.count_nonzero(below, axis=1, keepdims=True)
    ties = table == cutoff
    ties &= xp.cumulative_sum(xp.astype(ties, xp.int64), axis=1) <= n_ties_wanted
    chosen = xp.reshape(xp.nonzero(below | ties)[1], (-1, n_neighbors))
    order = xp.argsort(xp.take_along_axis(table, chosen, axis=1), axis=1, stable=True)
    return xp.take_along_axis(chosen, order, axis=1)
