"""Moving centres from where they are least useful to where they are most needed.

Lloyd's algorithm cannot carry a centre across a gap, so it often ends with two centres in one
cluster and one centre between two others. In the manner of breathing k-means (Fritzke, 2020), a
breath splits the clusters of largest error, lets them settle, merges as many of the cheapest
pairs, and lets those settle too. A breath that lowers the error is kept.
"""

import math
from dataclasses import replace

import numpy as np

from gpuclust._backend import Array, namespace, read_scalars, to_device_of, to_host_if_small
from gpuclust._data import Block, ResidentRows, Rows, assignment
from gpuclust.cluster.kmeans.lloyd import Clustering, Descent, Settings, divide, lloyd
from gpuclust.cluster.kmeans.resizing import merge, split
from gpuclust.cluster.kmeans.seeding import kmeans_plus_plus

# A rough descent stops when a pass gains less than the first share of the error, a fine one the
# second. Rough ones suffice to count the centres in each cluster; fine ones rank close minima.
_ROUGH, _FINE = 1e-3, 2e-6
_PASSES_IN = {_ROUGH: 4, _FINE: 8}
_MOST_ROUGH_PASSES = 100
_MOST_FINE_BREATHS = 10
_ROUNDING = 1e-9  # the same clusters under other numbers are no gain
_LEAST_CORESET, _CORESET_PER_CLUSTER, _LEAST_SAVING = 8192, 256, 4
_MOST_MOMENTUM = 0.95
_PATIENCE = 20  # a descent gives up if this many passes at its pace would not beat the best


def relocate(rows: Rows, start: Array, settings: Settings, rng: np.random.Generator) -> Descent:
    """Lloyd's algorithm from ``start``, after breaths that are first rough and then fine."""
    sample = _coreset(rows, start, rng)
    rough = rough_clustering(sample, start, settings, rng)
    best, count = _glide(rows, rough.following, settings, _FINE), start.shape[0]
    clusters_per_breath = 5 if sample is rows else 3  # a sample makes them cheaper
    for breath in range(min(_room(rows, count) // clusters_per_breath, _MOST_FINE_BREATHS)):
        best = _breathe(rows, sample, best, max(2, count >> (breath % 4)), _FINE, settings, rng)
    return lloyd(rows, best.following, settings)


def rough_clustering(
    rows: Rows, start: Array, settings: Settings, rng: np.random.Generator
) -> Clustering:
    """About the right number of centres in each cluster, in few passes and not fully settled."""
    best = _glide(rows, start, settings, _ROUGH)
    depth = min(max(8, start.shape[0] // 8), _room(rows, start.shape[0]))
    while depth:
        before, best = best, _breathe(rows, rows, best, depth, _ROUGH, settings, rng)
        if best.error >= before.error * (1 - 3 * _ROUGH):
            depth //= 4
    return best


def rough_centres(rows: Rows, count: int, rng: np.random.Generator) -> Array:
    """A start for other methods, beside the rows."""
    start = to_host_if_small(kmeans_plus_plus(rows, count, rng))
    rough = rough_clustering(rows, start, Settings(_MOST_ROUGH_PASSES, 0.0), rng)
    return to_device_of(rough.following, rows.like)


def _coreset(rows: Rows, centres: Array, rng: np.random.Generator) -> Rows:
    """Of a large table, a weighted sample that judges any centres about as all rows would.

    Half is drawn by the error at ``centres``, and half evenly from each of their clusters, so that
    no small or far cluster is missed (Bachem, Lucic and Krause, 2017).
    """
    xp, count = namespace(centres), centres.shape[0]
    size = max(_LEAST_CORESET, _CORESET_PER_CLUSTER * count)
    if rows.shape[0] < _LEAST_SAVING * size:
        return rows
    sums = rows.map_reduce(assignment.cluster_sums, centres)
    (error,) = read_scalars(xp.sum(sums.squares))
    floors = error / count / xp.where(sums.weights > 0, sums.weights, 1.0)
    return ResidentRows(*rows.draw(size, rng, _sensitivity, centres, floors)) if error else rows


def _sensitivity(block: Block, centres: Array, floors: Array) -> Array:
    labels = assignment.labels(block, centres)
    return assignment.errors(block, centres) + namespace(labels).take(
        to_device_of(floors, labels), labels
    )


def _room(rows: Rows, count: int) -> int:
    """How many clusters can be split."""
    return min(count, rows.shape[0] - count) if count > 1 else 0


def _breathe(
    rows: Rows,
    sample: Rows,
    best: Clustering,
    depth: int,
    tolerance: float,
    settings: Settings,
    rng: np.random.Generator,
) -> Clustering:
    """The extra centres settle on the ``sample``, and the result is judged on the ``rows``."""
    if not best.error:
        return best
    count = best.centres.shape[0]
    twinned = split(best, min(depth, _room(rows, count)), settings.geometry, rng)
    crowded = _glide(sample, twinned, replace(settings, max_iter=_PASSES_IN[tolerance]), tolerance)
    after = _glide(rows, merge(crowded, count, settings.geometry), settings, tolerance, best.error)
    return after if after.error < best.error * (1 - _ROUNDING) else best


def _glide(
    rows: Rows, start: Array, settings: Settings, tolerance: float, rival: float = math.inf
) -> Clustering:
    """Lloyd's steps with Nesterov's momentum, which starts anew whenever it overshoots.

    It crosses the long, flat valleys of overlapping clusters in far fewer passes.
    """
    state = divide(rows, start, settings)
    former, streak = state.following, 0
    for _ in range(settings.max_iter):
        if not state.shift:
            break
        momentum = 0 if state.n_empty else min(_MOST_MOMENTUM, (streak + 1) / (streak + 3))
        ahead = state.following + momentum * (state.following - former)
        former = state.following
        after = divide(rows, settings.geometry.best_centres(ahead, former), settings)
        gain = state.error - after.error
        if gain < 0 and streak:
            streak = 0
            continue
        state, streak = after, streak + 1
        settled = gain <= tolerance * state.error and not state.n_empty
        if settled or state.error - _PATIENCE * gain > rival:
            break
    return state
