"""More centres or fewer, from a clustering's sums alone."""

import numpy as np

from gpuclust._backend import Array, as_float64, constant, namespace, to_host
from gpuclust._ops.neighbours import Rules, WardCost, neighbours
from gpuclust.cluster.kmeans.geometry import Geometry
from gpuclust.cluster.kmeans.lloyd import Clustering

_NUDGE = 0.05  # from a centre to its twin, in cluster radii
_NO_WEIGHT = 1e-20  # an empty cluster costs next to nothing to merge


def split(
    clustering: Clustering, count: int, geometry: Geometry, rng: np.random.Generator
) -> Array:
    """The centres, and a twin for each of the ``count`` with the largest error."""
    centres, sums = clustering.centres, clustering.sums
    xp = namespace(centres)
    worst = xp.argsort(-sums.squares, stable=True)[:count]
    weights = xp.take(sums.weights, worst)
    variances = xp.take(sums.squares, worst) / xp.where(weights > 0, weights, 1.0)
    nudges = constant(rng.standard_normal((count, centres.shape[1])), centres)
    parents = as_float64(xp.take(centres, worst, axis=0))
    twins = parents + _NUDGE * xp.sqrt(variances / centres.shape[1])[:, None] * nudges
    twins = geometry.best_centres(twins, parents)
    return xp.concat([centres, xp.astype(twins, centres.dtype)])


def merge(clustering: Clustering, count: int, geometry: Geometry) -> Array:
    """``count`` centres, by merging the pairs that add least to the error (Ward's rule)."""
    like = clustering.centres
    xp = namespace(like)
    weights = clustering.sums.weights
    means = as_float64(like) + clustering.sums.mean_offsets()
    while means.shape[0] > count:
        partners, costs = _cheapest_partners(means, to_host(weights))
        kept, taken = (constant(i, like) for i in _pair_off(partners, costs, len(costs) - count))
        gained = xp.where(kept == taken, 0.0, xp.take(weights, taken))
        weights = xp.take(weights, kept) + gained
        own = xp.take(means, kept, axis=0)
        share = gained / xp.where(weights > 0, weights, 1.0)
        means = own + share[:, None] * (xp.take(means, taken, axis=0) - own)
    return xp.astype(geometry.best_centres(means, as_float64(like[:count, :])), like.dtype)


def _cheapest_partners(means: Array, weights: Array) -> tuple[Array, Array]:
    sizes = np.maximum(weights / weights.max(), _NO_WEIGHT)
    partners, costs = neighbours(means, np.arange(len(sizes)), 1, Rules(cost=WardCost(sizes)))
    return partners[:, 0], costs[:, 0]


def _pair_off(partners: Array, costs: Array, most: int) -> tuple[Array, Array]:
    """The clusters that stay, and the one that each absorbs (itself if none). Cheap pairs first."""
    absorbs = np.arange(len(costs))
    for one in np.argsort(costs, kind="stable")[:most]:
        other = partners[one]
        if absorbs[one] == one and absorbs[other] == other:
            absorbs[one], absorbs[other] = other, -1
    kept = np.flatnonzero(absorbs >= 0)
    return kept, absorbs[kept]
