"""The nearest other rows of the same table, by exact search."""

from collections.abc import Callable
from typing import Any

import array_api_extra as xpx
import numpy as np

from gpuclust._backend import Array, as_float64, chunks, constant, namespace, to_host
from gpuclust._kernels import cpu, gpu
from gpuclust._kernels.rules import Rules
from gpuclust._ops.dispatch import operation, pair_work
from gpuclust._ops.distances import Metric, distances, metric_variant

__all__ = ["Rules", "neighbours"]

# Small searches come in many rounds, yet all of those take less time than loading a kernel.
_PATIENCE = 8
_MOST_IN_REGISTERS = 64  # beyond which a GPU picks neighbours from a stored tile of distances


def _trial(form: Callable[..., Any], X: Array, count: int, metric: Metric) -> Array:
    rows = np.arange(X.shape[0], dtype=np.int32)
    return form(X, rows[::5], count, Rules(metric, 1.0 + rows % 3, rows // 4))[1]


def _variant(queries: Array, count: int, rules: Rules, *_: Any) -> tuple[int, Metric] | None:
    room = max(2, 1 << (count - 1).bit_length())
    return (room, *metric_variant(rules.metric)) if room <= _MOST_IN_REGISTERS else None


@operation(
    cpu=lambda: cpu.neighbours.neighbours,
    gpu=lambda: gpu.neighbours.neighbours,
    work=lambda X, *_: pair_work(X.shape[0], *X.shape) // _PATIENCE,
    trial=_trial,
    variant=_variant,
)
def neighbours(
    X: Array, queries: Array, count: int, rules: Rules, memory: dict[str, Any] | None = None
) -> tuple[Array, Array]:
    """For each query row, the indexes and float64 costs of its ``count`` cheapest others.

    Queries and results are on the host. Results are (queries, count), cheapest first and then by
    index, with -1 and infinity where there is none. Squared gaps must be within the range of the
    dtype. Calls on the same X may share a ``memory``, which changes only their speed.
    """
    xp, n_rows = namespace(X), X.shape[0]
    groups = constant(np.arange(n_rows) if rules.groups is None else rules.groups, X)
    halves = None if rules.sizes is None else constant(0.5 / rules.sizes, X)
    indexes, costs = np.empty((len(queries), count), np.int32), np.empty((len(queries), count))
    for part in chunks(len(queries), n_rows, X):
        own = constant(queries[part], X)
        table = as_float64(distances(xp.take(X, own, axis=0), X, rules.metric))
        if halves is not None:
            table /= xp.take(halves, own)[:, None] + halves
        table = xp.where(xp.take(groups, own)[:, None] == groups, xp.inf, table)
        chosen = _cheapest(table, count)
        indexes[part], costs[part] = (
            to_host(chosen),
            to_host(xp.take_along_axis(table, chosen, axis=1)),
        )
    return np.where(costs < np.inf, indexes, -1), costs


def _cheapest(table: Array, count: int) -> Array:
    xp = namespace(table)
    if count == 1:
        return xp.argmin(table, axis=1, keepdims=True)
    last = xpx.partition(table, count - 1, axis=1, xp=xp)[:, count - 1 : count]
    room = count - xp.count_nonzero(table < last, axis=1, keepdims=True)
    ties = table == last
    ties &= xp.cumulative_sum(xp.astype(ties, xp.int64), axis=1) <= room
    chosen = xp.reshape(xp.nonzero((table < last) | ties)[1], (-1, count))
    order = xp.argsort(xp.take_along_axis(table, chosen, axis=1), axis=1, stable=True)
    return xp.take_along_axis(chosen, order, axis=1)
