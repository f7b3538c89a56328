"""The nearest other rows of the same table, by exact search."""

import math
from collections.abc import Callable
from typing import Any

import array_api_extra as xpx
import numpy as np

from gpuclust._backend import Array, as_float64, chunks, constant, namespace, to_host
from gpuclust._kernels import cpu, gpu
from gpuclust._kernels.neighbour_rules import NeighbourCache, PairCost, Rules, WardCost
from gpuclust._ops.dispatch import operation, pair_work
from gpuclust._ops.distances import Metric, distances, metric_variant

__all__ = ["NeighbourCache", "PairCost", "Rules", "WardCost", "neighbours"]

# These change only speed.
# A linkage makes many small searches, yet all of them take less time than loading a kernel.
_WORK_DISCOUNT = 8
_MAX_IN_REGISTERS = 64  # beyond which a GPU picks neighbours from a stored tile of distances


def _work(X: Array, queries: Array, n_neighbors: int, rules: Rules, *_: Any) -> float:
    """Return the size of a search. No size suffices for a cost that the kernel does not know."""
    if not rules.has_fused_form:
        return -math.inf
    return pair_work(X.shape[0], *X.shape) // _WORK_DISCOUNT


def _trial(form: Callable[..., Any], X: Array, n_neighbors: int, metric: Metric) -> Array:
    """Return the costs that ``form`` finds in a search with both sizes and groups."""
    rows = np.arange(X.shape[0], dtype=np.int32)
    rules = Rules(metric, WardCost(1.0 + rows % 3), groups=rows // 4)
    return form(X, rows[::5], n_neighbors, rules)[1]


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
        chosen = _cheapest_columns(table, n_neighbors)
        indexes[part] = to_host(chosen)
        costs[part] = to_host(xp.take_along_axis(table, chosen, axis=1))
    return np.where(costs < np.inf, indexes, -1), costs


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
