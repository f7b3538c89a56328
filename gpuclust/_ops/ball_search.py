"""Whether enough weight lies within a radius of a row. No list of the rows inside is stored."""

from collections.abc import Callable

import numpy as np

from gpuclust._backend import Array, as_float64, chunks, constant, namespace, to_host
from gpuclust._kernels import cpu, gpu
from gpuclust._kernels.neighbour_rules import Ball, NeighbourCache
from gpuclust._ops.dispatch import operation
from gpuclust._ops.distances import Metric, distances, metric_variant, reduce_pairs, trial_rows
from gpuclust._ops.expansion import of_pairs
from gpuclust._ops.neighbours import search_work

__all__ = ["Ball", "ball_search", "ball_search_in_table"]

# This keeps results exact. It is far above the relative error of `distances` in float64.
_AMBIGUOUS_FRACTION = 2.0**-30


def _trial(form: Callable[..., Array], X: Array, metric: Metric) -> Array:
    """Return whether ``form`` finds enough weight and a row, and whether that is in the ball."""
    X = trial_rows(X, metric)
    table = to_host(reduce_pairs(X[::5, None, :], X, metric))
    values = np.unique(table.astype(np.float32))  # so that the radius is none of them
    lower, upper = values[(len(values) - 1) // 8 :][[0, min(1, len(values) - 1)]]
    rows = np.arange(X.shape[0], dtype=np.int32)
    ball = Ball((float(lower) + float(upper)) / 2, (rows + 1.0) % 3, metric, groups=rows // 4)
    is_enough, partners = form(X, rows[::5], 0.5 + rows[::5] % 60, ball)
    is_inside = table[np.arange(len(table)), partners] <= ball.radius
    return np.stack([is_enough, partners >= 0, is_inside & (partners >= 0)]) + 1.0


@operation(
    cpu=lambda: cpu.ball_search.ball_search,
    gpu=lambda: gpu.ball_search.ball_search,
    work=lambda X, *_: search_work(X),
    trial=_trial,
    variant=lambda queries, needed, ball, *_: metric_variant(ball.metric),
)
def ball_search(
    X: Array, queries: Array, needed: Array, ball: Ball, cache: NeighbourCache | None = None
) -> tuple[Array, Array]:
    """Return whether each query's ball holds the ``needed`` weight, and a row in it or -1.

    X is float64. ``queries`` ascend, and are on the host, as are the weights that each of them
    needs, which are above 0, and the results. A query is never in its own ball. Which row is
    returned depends on the form. Calls on the same X may share a ``cache``.
    """
    xp = namespace(X)
    is_enough, partners = np.empty(len(queries), bool), np.empty(len(queries), np.int32)
    for part in chunks(len(queries), X.shape[0], X):
        rows = xp.take(X, constant(queries[part], X), axis=0)
        table = distances(rows, X, ball.metric)
        ambiguous = xp.abs(table - ball.radius) < _AMBIGUOUS_FRACTION * ball.radius
        table[ambiguous] = of_pairs(
            lambda x, y: reduce_pairs(x, y, ball.metric), rows, X, ambiguous, table.dtype
        )
        is_enough[part], partners[part] = ball_search_in_table(
            table, queries[part], needed[part], ball
        )
    return is_enough, partners


def ball_search_in_table(
    table: Array, queries: Array, needed: Array, ball: Ball
) -> tuple[Array, Array]:
    """Return the result of `ball_search`, given the queries' (n_queries, n_samples) distances."""
    xp = namespace(table)
    groups = np.arange(table.shape[1]) if ball.groups is None else ball.groups
    is_inside = table <= ball.radius
    is_inside &= constant(groups[queries, None], table) != constant(groups, table)
    weights = as_float64(is_inside) * constant(ball.weights, table)
    totals = to_host(xp.sum(weights, axis=1))
    return totals >= needed, np.where(totals > 0, to_host(xp.argmax(weights, axis=1)), -1)
