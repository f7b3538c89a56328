"""Starting centres, and new places for centres that have no rows."""

import math

import array_api_extra as xpx
import numpy as np

from gpuclust._backend import (
    Array,
    as_float64,
    dots,
    namespace,
    read_scalars,
    to_device_of,
    to_host_if_small,
)
from gpuclust._data import Block, Rows, Sample
from gpuclust._data.assignment import errors
from gpuclust._ops.distances import distances, paired_squared_distances
from gpuclust._ops.nearest import nearest
from gpuclust._ops.quantiles import pick

_LEAST_POOL = 4096
_POOL_PER_CENTRE = 8
# Each centre depends on the last, so on a GPU each would take a dozen launches and a wait.
_MOST_HOST_POOL_VALUES = 1 << 22
_ROWS_PER_VACANCY = 16
# A pool stands in for all rows until new centres have cut its error to this share.
_STALE_SHARE = 1 / 8
# Late centres hardly change each other's chances, so their trials are drawn together.
_CENTRES_PER_EXTRA, _ROUND_ENTRIES, _OUTDATED_SHARE = 32, 1 << 20, 7 / 8


def random_rows(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Array:
    return rows.draw_distinct(n_clusters, rng)


def kmeans_plus_plus(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007).

    Each new centre is the best of a few rows drawn in proportion to their squared distance from
    the centres so far. Rather than pass over all rows for each centre, it works on a pool drawn
    in that same proportion, so that even a lone far row is in it, and draws a new pool when the
    old one is stale. A small table is its own pool.
    """
    pool_size = max(_LEAST_POOL, _POOL_PER_CENTRE * n_clusters)
    n_trials = 2 + int(math.log(n_clusters))
    first = to_host_if_small(rows.draw_distinct(1, rng), _MOST_HOST_POOL_VALUES // pool_size)
    xp, centres = namespace(first), [first]
    while len(centres) < n_clusters:
        so_far = xp.concat(centres)
        pool = Sample(
            *(to_device_of(part, first) for part in rows.draw(pool_size, rng, errors, so_far))
        )
        squares = paired_squared_distances(pool.X, so_far, nearest(pool.X, so_far))
        (error,) = read_scalars(dots(squares, pool.weights))
        stale = _STALE_SHARE * error if rows.shape[0] > pool_size else 0.0
        most_together = 1 + _ROUND_ENTRIES // (n_trials * squares.shape[0])
        while len(centres) < n_clusters and error >= stale:
            together = min(1 + len(centres) // _CENTRES_PER_EXTRA, n_clusters - len(centres))
            draws = 1 - rng.random((min(together, most_together), n_trials))
            chosen, squares, error = _best_trials(pool, squares, error, draws)
            centres += chosen
    return to_device_of(xp.concat(centres), rows.like)


def _best_trials(
    pool: Sample, squares: Array, error: float, draws: Array
) -> tuple[list[Array], Array, float]:
    """For each line of draws, the row that lowers the error most; and the new squares and error.

    The lines share one pass over the pool, and are used until their chances are out of date.
    """
    xp, n_trials, outdated = namespace(squares), draws.shape[1], _OUTDATED_SHARE * error
    trials = xp.take(pool.X, pick(squares * pool.weights, draws.ravel()), axis=0)
    table, chosen = distances(trials, pool.X), []
    for first in range(0, draws.size, n_trials):
        lowered = as_float64(table[first : first + n_trials, :])
        lowered *= lowered
        lowered = xp.minimum(lowered, squares)
        totals = dots(lowered, pool.weights)
        best, (error,) = xp.argmin(totals, keepdims=True), read_scalars(xp.min(totals))
        chosen.append(xp.take(trials, first + best, axis=0))
        squares = xp.take(lowered, best, axis=0)[0, :]
        if error < outdated:
            break
    return chosen, squares, error


def refill(rows: Rows, centres: Array, empty: Array) -> Array:
    """Move the ``empty`` centres to the rows farthest from any centre, while there are any."""
    xp = namespace(centres)
    vacancies = xp.nonzero(empty)[0]
    found = rows.map_reduce(_farthest_rows, centres, _ROWS_PER_VACANCY * vacancies.shape[0])
    pool, squares = (
        xp.concat([to_device_of(part, centres) for part in parts])
        for parts in zip(*found, strict=True)
    )
    filled = xp.asarray(centres, copy=True)
    for vacancy in map(int, read_scalars(*xp.unstack(vacancies))):
        farthest = xp.take(pool, xp.argmax(squares, keepdims=True), axis=0)
        filled[vacancy, :] = xp.where(xp.max(squares) > 0, farthest[0, :], centres[vacancy, :])
        squares = xp.minimum(squares, as_float64(distances(farthest, pool))[0, :] ** 2)
    return filled


def _farthest_rows(block: Block, centres: Array, count: int) -> list[tuple[Array, Array]]:
    xp = namespace(block.X)
    squares = errors(block, centres)
    if block.weights is not None:
        squares = xp.where(block.weights > 0, squares, 0.0)
    count = min(count, squares.shape[0])
    farthest = xp.sort(xpx.argpartition(-squares, count - 1, xp=xp)[:count])
    return [(xp.take(block.X, farthest, axis=0), xp.take(squares, farthest))]


SEEDINGS = {"k-means++": kmeans_plus_plus, "random": random_rows}
