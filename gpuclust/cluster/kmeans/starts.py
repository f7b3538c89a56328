"""Starting centres, for k-means and for every other method that needs some."""

import math
from collections.abc import Collection
from typing import Any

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
from gpuclust._core.context import Context
from gpuclust._core.validation import check_option
from gpuclust._data import ResidentRows, Rows, Sample, assignment
from gpuclust._data.columns import broad_sample
from gpuclust._ops.distances import distances, paired_squared_distances
from gpuclust._ops.nearest import nearest
from gpuclust._ops.quantiles import pick
from gpuclust.cluster.kmeans.lloyd import Lloyd
from gpuclust.cluster.kmeans.relocation import Relocation

# These change results, by changing which rows are drawn.
# A start has only to find the clusters, for which some dozens of rows of each suffice.
_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER = 8192, 64
_MAX_ROUGH_STEPS = 100  # a rough descent ends long before, unless it cycles
# k-means++ takes a few candidates for each centre, so its pool has a few rows for each.
_MIN_POOL_ROWS, _POOL_ROWS_PER_CENTRE = 4096, 8
# A pool stands in for all rows until new centres have cut its error to this fraction.
_STALE_POOL_FRACTION = 1 / 8
# Late centres hardly change each other's probabilities, so for every 32 that exist, the candidates
# of one more are drawn together; they serve until the error has fallen to this fraction.
_CENTRES_PER_EXTRA_DRAW, _STALE_DRAW_FRACTION = 32, 7 / 8
_MAX_CANDIDATE_DISTANCES = 1 << 20  # at a time, which bounds the memory

# These change only speed.
# Each centre depends on the last, so on a GPU each would take a dozen launches and a wait.
_MAX_HOST_POOL_VALUES = 1 << 22


def random_rows(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Array:
    """Return distinct rows, drawn in proportion to their weights."""
    return rows.draw_distinct(n_clusters, rng)


def kmeans_plus_plus(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Array:
    """Return the centres of greedy k-means++ (Arthur and Vassilvitskii, 2007).

    Each new centre is the best of a few rows drawn in proportion to their squared distance from
    the centres so far. Rather than pass over all rows for each centre, it works on a pool drawn
    in that same proportion, so that even a lone far row is in it, and draws a new pool when the
    old one is stale. A small table is its own pool.
    """
    pool_size = max(_MIN_POOL_ROWS, _POOL_ROWS_PER_CENTRE * n_clusters)
    n_trials = 2 + int(math.log(n_clusters))
    first = to_host_if_small(random_rows(rows, 1, rng), _MAX_HOST_POOL_VALUES // pool_size)
    xp = namespace(first)
    centres = [first]
    while len(centres) < n_clusters:
        so_far = xp.concat(centres)
        drawn = rows.draw(pool_size, rng, assignment.squared_errors, so_far)
        pool = Sample(*(to_device_of(part, first) for part in drawn))
        errors = paired_squared_distances(pool.X, so_far, nearest(pool.X, so_far))
        (total_error,) = read_scalars(dots(errors, pool.weights))
        stale_error = _STALE_POOL_FRACTION * total_error if rows.shape[0] > pool_size else 0.0
        max_draws = 1 + _MAX_CANDIDATE_DISTANCES // (n_trials * errors.shape[0])
        while len(centres) < n_clusters and total_error >= stale_error:
            n_wanted = n_clusters - len(centres)
            n_draws = min(1 + len(centres) // _CENTRES_PER_EXTRA_DRAW, n_wanted, max_draws)
            quantiles = 1 - rng.random((n_draws, n_trials))
            chosen, errors, total_error = _best_candidates(pool, errors, total_error, quantiles)
            centres += chosen
    return to_device_of(xp.concat(centres), rows.like)


def _best_candidates(
    pool: Sample, errors: Array, total_error: float, quantiles: Array
) -> tuple[list[Array], Array, float]:
    """Return the best candidate of each draw, and the pool's squared errors and their total after.

    ``quantiles`` is (n_draws, n_trials), and picks candidates in proportion to ``errors``. The
    draws share one pass over the pool, and are used until those errors are out of date.
    """
    xp, n_trials = namespace(errors), quantiles.shape[1]
    stale_error = _STALE_DRAW_FRACTION * total_error
    candidates = xp.take(pool.X, pick(errors * pool.weights, quantiles.ravel()), axis=0)
    table = distances(candidates, pool.X)
    chosen = []
    for first in range(0, quantiles.size, n_trials):
        new_errors = as_float64(table[first : first + n_trials, :])
        new_errors *= new_errors
        new_errors = xp.minimum(new_errors, errors)
        totals = dots(new_errors, pool.weights)
        best = xp.argmin(totals, keepdims=True)
        (total_error,) = read_scalars(xp.min(totals))
        chosen.append(xp.take(candidates, first + best, axis=0))
        errors = xp.take(new_errors, best, axis=0)[0, :]
        if total_error < stale_error:
            break
    return chosen, errors, total_error


def rough_centres(rows: Rows, n_clusters: int, rng: np.random.Generator) -> Array:
    """Return the centres of a quick k-means with relocation, on the device of the rows."""
    start = to_host_if_small(kmeans_plus_plus(rows, n_clusters, rng))
    clustering = Relocation(Lloyd(rows), _MAX_ROUGH_STEPS, rng).run_roughly(start)
    return to_device_of(clustering.new_centres, rows.like)


SEEDINGS = {"k-means": rough_centres, "k-means++": kmeans_plus_plus, "random": random_rows}


def initial_centres(
    context: Context,
    init: Any,
    n_clusters: int,
    rng: np.random.Generator,
    options: Collection[str] = SEEDINGS,
    rows: Rows | None = None,
) -> Array:
    """Return the start that ``init`` asks for, on the parameters' device.

    It is an array, a user's function, or one of the names in ``options``. A name seeds from
    ``rows``, by default those of the context; "k-means" takes a sample of a large table.
    """
    if callable(init):
        random_state = np.random.RandomState(rng.integers(2**32))
        init = init(context.to_output(context.X), n_clusters, random_state=random_state)
    if not isinstance(init, str):
        return context.checked_points(init, "init", n_clusters)
    rows = rows or context.rows
    if check_option("init", init, options) == "k-means":
        size = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * n_clusters)
        rows = ResidentRows(*broad_sample(rows, context.validate(), size, rng))
    return context.to_device(SEEDINGS[init](rows, n_clusters, rng))
