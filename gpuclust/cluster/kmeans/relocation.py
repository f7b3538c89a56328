"""Moving centres from where they are least useful to where they are most needed.

Lloyd's algorithm cannot carry a centre across a gap, so it often ends with two centres in one
cluster and one centre between two others. In the manner of breathing k-means (Fritzke, 2020), a
round splits the clusters of largest error, takes a few Lloyd steps, merges as many of the cheapest
pairs, and takes some more. A round that lowers the inertia is kept.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuclust._backend import (
    Array,
    as_float64,
    constant,
    namespace,
    read_scalars,
    to_device_of,
    to_host,
)
from gpuclust._core.iteration import Progress, Result, iterate, silent
from gpuclust._data import Block, ResidentRows, Rows, assignment
from gpuclust._ops.neighbours import Rules, WardCost, neighbours
from gpuclust.cluster.kmeans.geometry import Geometry
from gpuclust.cluster.kmeans.lloyd import Clustering, Lloyd


class _Precision(NamedTuple):
    min_gain: float  # a descent stops when a step gains less than this fraction of the inertia
    n_steps_after_split: int


# These change results. Each trades time for inertia, as `benchmarks.restarts` measures.
# Rough descents suffice to count the centres in each cluster; fine ones rank close minima.
_ROUGH = _Precision(min_gain=1e-3, n_steps_after_split=4)
_FINE = _Precision(min_gain=2e-6, n_steps_after_split=8)
_MAX_FINE_ROUNDS = 10  # later ones seldom find anything
_ROUNDING = 1e-9  # the same clusters under other numbers are no gain
_MAX_MOMENTUM = 0.95  # nearer to 1, most steps overshoot
_PATIENCE = 20  # a descent gives up if this many steps at its pace would not beat the best
_TWIN_OFFSET = 0.05  # in cluster radii: near enough that the twin takes no other cluster's rows
_MIN_SIZE = 1e-20  # relative to the largest, so that an empty cluster is all but free to merge
# A coreset needs a few hundred rows of each cluster to place two centres in it, and repays its
# drawing only if the table is several times its size.
_MIN_CORESET_ROWS, _CORESET_ROWS_PER_CLUSTER, _MIN_CORESET_SAVING = 8192, 256, 4


@dataclass(frozen=True)
class Relocation:
    """Lloyd's algorithm with rounds of split and merge. ``max_iter`` bounds each descent."""

    lloyd: Lloyd
    max_iter: int
    rng: np.random.Generator
    progress: Progress = silent

    def run(self, centres: Array) -> Result[Clustering]:
        """Make rough rounds on a coreset, then fine ones on all rows, and end with plain Lloyd."""
        rows, n_clusters = self.lloyd.rows, centres.shape[0]
        coreset = _coreset(rows, centres, self.rng)
        on_coreset = replace(self, lloyd=replace(self.lloyd, rows=coreset))
        rough = on_coreset.run_roughly(centres)
        best = self._descend(rough.new_centres, _FINE, self.max_iter)

        clusters_per_round = 5 if coreset is rows else 3  # a coreset makes rounds cheaper
        n_rounds = min(self._max_splits(n_clusters) // clusters_per_round, _MAX_FINE_ROUNDS)
        for round_number in range(n_rounds):
            n_splits = max(2, n_clusters >> (round_number % 4))  # all, a half, a quarter, an eighth
            best = self._split_and_merge(best, n_splits, _FINE, on_coreset)
        return self.lloyd.run(best.new_centres, self.max_iter, self.progress)

    def run_roughly(self, centres: Array) -> Clustering:
        """Put about the right number of centres in each cluster, in few passes over the rows."""
        n_clusters = centres.shape[0]
        best = self._descend(centres, _ROUGH, self.max_iter)
        n_splits = min(max(8, n_clusters // 8), self._max_splits(n_clusters))
        while n_splits:
            previous, best = best, self._split_and_merge(best, n_splits, _ROUGH, self)
            if best.inertia >= previous.inertia * (1 - 3 * _ROUGH.min_gain):
                n_splits //= 4
        return best

    def _max_splits(self, n_clusters: int) -> int:
        """Return how many clusters can be split without running out of rows."""
        return min(n_clusters, self.lloyd.rows.shape[0] - n_clusters) if n_clusters > 1 else 0

    def _split_and_merge(
        self, best: Clustering, n_splits: int, precision: _Precision, on_sample: "Relocation"
    ) -> Clustering:
        """Return the better of ``best`` and a round from it, with splits refined ``on_sample``."""
        if not best.inertia:
            return best
        n_clusters, geometry = best.centres.shape[0], self.lloyd.geometry
        n_splits = min(n_splits, self._max_splits(n_clusters))
        with_twins = _split(best, n_splits, geometry, self.rng)
        parted = on_sample._descend(with_twins, precision, precision.n_steps_after_split)
        merged = _merge(parted, n_clusters, geometry)
        result = self._descend(merged, precision, self.max_iter, inertia_to_beat=best.inertia)
        return result if result.inertia < best.inertia * (1 - _ROUNDING) else best

    def _descend(
        self,
        centres: Array,
        precision: _Precision,
        max_iter: int,
        inertia_to_beat: float = math.inf,
    ) -> Clustering:
        method = _AcceleratedLloyd(self.lloyd, precision.min_gain, inertia_to_beat)
        return iterate(method, method.start(centres), max_iter, self.progress).state.clustering


class _MomentumState(NamedTuple):
    clustering: Clustering
    previous_centres: Array  # where the last step would have gone without momentum
    n_steps_since_restart: int
    is_done: bool = False


@dataclass(frozen=True)
class _AcceleratedLloyd:
    """Lloyd's steps with Nesterov's momentum, which restarts whenever it overshoots.

    It crosses the long, flat valleys of overlapping clusters in far fewer passes.
    """

    lloyd: Lloyd
    min_gain: float
    inertia_to_beat: float

    def start(self, centres: Array) -> _MomentumState:
        clustering = self.lloyd.assign_and_average(centres)
        return _MomentumState(clustering, clustering.new_centres, 0)

    def step(self, state: _MomentumState) -> _MomentumState:
        current, n_steps = state.clustering, state.n_steps_since_restart
        if not current.shift:
            return state._replace(is_done=True)
        momentum = 0 if current.n_empty else min(_MAX_MOMENTUM, (n_steps + 1) / (n_steps + 3))
        means = current.new_centres
        extrapolated = means + momentum * (means - state.previous_centres)
        candidate = self.lloyd.assign_and_average(
            self.lloyd.geometry.centres_of(extrapolated, means)
        )

        gain = current.inertia - candidate.inertia
        if gain < 0 and n_steps:
            return _MomentumState(current, means, 0)
        is_flat = gain <= self.min_gain * candidate.inertia and not candidate.n_empty
        is_hopeless = candidate.inertia - _PATIENCE * gain > self.inertia_to_beat
        return _MomentumState(candidate, means, n_steps + 1, is_done=is_flat or is_hopeless)

    def has_converged(self, previous: _MomentumState, state: _MomentumState) -> bool:
        return state.is_done

    def objective(self, state: _MomentumState) -> float:
        return self.lloyd.objective(state.clustering)


def _split(
    clustering: Clustering, n_splits: int, geometry: Geometry, rng: np.random.Generator
) -> Array:
    """Return the centres, followed by a twin for each of those with the largest error."""
    centres, sums = clustering.centres, clustering.sums
    xp, n_features = namespace(centres), centres.shape[1]
    worst = xp.argsort(-sums.squares, stable=True)[:n_splits]
    sizes = xp.take(sums.weights, worst)
    squared_radii = xp.take(sums.squares, worst) / xp.where(sizes > 0, sizes, 1.0)
    noise = constant(rng.standard_normal((n_splits, n_features)), centres)
    parents = as_float64(xp.take(centres, worst, axis=0))
    twins = parents + _TWIN_OFFSET * xp.sqrt(squared_radii / n_features)[:, None] * noise
    twins = geometry.centres_of(twins, parents)
    return xp.concat([centres, xp.astype(twins, centres.dtype)])


def _merge(clustering: Clustering, n_clusters: int, geometry: Geometry) -> Array:
    """Return ``n_clusters`` centres, by merging the pairs that add least inertia (Ward's rule)."""
    centres = clustering.centres
    xp = namespace(centres)
    sizes = clustering.sums.weights
    means = as_float64(centres) + clustering.sums.mean_offsets()
    while means.shape[0] > n_clusters:
        pairs = _cheapest_pairs(means, to_host(sizes), max_pairs=means.shape[0] - n_clusters)
        kept, absorbed = (constant(indexes, centres) for indexes in pairs)
        absorbed_sizes = xp.where(kept == absorbed, 0.0, xp.take(sizes, absorbed))
        sizes = xp.take(sizes, kept) + absorbed_sizes
        fractions = absorbed_sizes / xp.where(sizes > 0, sizes, 1.0)
        kept_means = xp.take(means, kept, axis=0)
        means = kept_means + fractions[:, None] * (xp.take(means, absorbed, axis=0) - kept_means)
    merged = geometry.centres_of(means, as_float64(centres[:n_clusters, :]))
    return xp.astype(merged, centres.dtype)


def _cheapest_pairs(means: Array, sizes: Array, max_pairs: int) -> tuple[Array, Array]:
    """Return the clusters that stay, and the one that each absorbs, which is itself if none."""
    clusters = np.arange(len(sizes))
    relative_sizes = np.maximum(sizes / sizes.max(), _MIN_SIZE)
    partners, costs = neighbours(means, clusters, 1, Rules(cost=WardCost(relative_sizes)))
    absorbs = clusters.copy()
    for cluster in np.argsort(costs[:, 0], kind="stable")[:max_pairs]:
        partner = partners[cluster, 0]
        if absorbs[cluster] == cluster and absorbs[partner] == partner:
            absorbs[cluster] = partner
            absorbs[partner] = -1
    kept = np.flatnonzero(absorbs >= 0)
    return kept, absorbs[kept]


def _coreset(rows: Rows, centres: Array, rng: np.random.Generator) -> Rows:
    """Return a weighted sample that judges any centres about as all rows would, or the rows.

    Half is drawn by the error at ``centres``, and half evenly from each of their clusters, so that
    no small or far cluster is missed (Bachem, Lucic and Krause, 2017).
    """
    xp, n_clusters = namespace(centres), centres.shape[0]
    size = max(_MIN_CORESET_ROWS, _CORESET_ROWS_PER_CLUSTER * n_clusters)
    if rows.shape[0] < _MIN_CORESET_SAVING * size:
        return rows
    sums = rows.map_reduce(assignment.cluster_sums, centres)
    (inertia,) = read_scalars(xp.sum(sums.squares))
    if not inertia:
        return rows
    floors = inertia / n_clusters / xp.where(sums.weights > 0, sums.weights, 1.0)
    return ResidentRows(*rows.draw(size, rng, _sensitivity, centres, floors))


def _sensitivity(block: Block, centres: Array, floors: Array) -> Array:
    """Return each row's squared error plus the floor of its cluster."""
    labels = assignment.labels(block, centres)
    own_floors = namespace(labels).take(to_device_of(floors, labels), labels)
    return assignment.squared_errors(block, centres) + own_floors
