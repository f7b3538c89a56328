"""DBSCAN's ``eps="auto"``: the knee of the sorted core distances, as its authors read it by eye."""

import numpy as np

from gpuclust._backend import Array, namespace, to_host
from gpuclust._core.context import Context
from gpuclust._ops.neighbours import Rules
from gpuclust.metrics.searches import thinned
from gpuclust.metrics.spaces import MAX_NEIGHBOURS_AT_ONCE, Space

# These change results.
# The curve is read from above the densest rows, whose distances fall away, to nearly its end.
_FIRST_QUANTILE, _LAST_QUANTILE, _N_QUANTILES = 0.25, 0.999, 400
# A distance this many times the high quantile is that of an extreme value, and sets no scale.
_HIGH_QUANTILE, _MAX_RATIO = 0.9, 1000
# At the knee itself, chance gaps break clusters up. So it is raised by the distances' own spread,
# which narrows as the dimension rises, up to what gives a disc half as much area again.
_MAX_MARGIN = 1.25
_MIN_MARGIN = 1 + 1e-6  # so that rounding leaves out no row at the knee
# With fewer distinct rows than this many times min_samples, each heap of equal ones is a cluster.
_MIN_DISTINCT_PER_SAMPLE = 10
_WEIGHT_ROUNDING = 1e-12  # so that weights such as fifty of 0.1 add up to 5, in any order

# These change only speed, and bound the time and memory for very light rows.
_MAX_NEIGHBOURS = 1024
_MAX_SORTED = 64  # beyond which it pays to find only the last neighbour


def weight_needed(min_samples: int, own_weights: Array) -> Array:
    """Return the weight that a row's neighbours must add to its own, to make it a core row."""
    return min_samples * (1 - _WEIGHT_ROUNDING) - own_weights


def automatic_eps(space: Space, min_samples: int, weights: Array, is_ordinary: Array) -> float:
    """Return a radius at which the rows of clusters are core rows, and those of the noise are not.

    Equal rows count as one row with their weight. A row that is not ordinary has no say, unless
    none is. The radius is 0 for a few heaps of equal rows, or if no radius would make a core row.
    """
    if weight_needed(min_samples, weights.sum()) > 0:
        return 0.0
    space, kept = thinned(space, 1)
    weights = np.bincount(kept.inverse, weights)
    is_ordinary = is_ordinary[kept.rows]
    # With 1, every row is a core row, and only the distance to the next says anything.
    distances = _weighted_core_distances(space, max(min_samples, 2), weights)
    is_known = (distances < np.inf) & (weights > 0)
    if not is_known.any() and space.n_samples > 1:
        raise ValueError(
            f'eps="auto" finds no row with a weight of min_samples={min_samples} among its nearest '
            "neighbours. Give eps, lower min_samples, or store more distances."
        )
    is_known &= distances > 0
    if not is_known.any() and space.n_samples >= _MIN_DISTINCT_PER_SAMPLE * min_samples:
        weights = (weights > 0).astype(float)  # the rows are only repeated, so count each once
        distances = _weighted_core_distances(space, max(min_samples, 2), weights)
        is_known = (distances > 0) & (distances < np.inf) & (weights > 0)
    if (is_known & is_ordinary).any():
        is_known &= is_ordinary
    return _knee(distances[is_known], weights[is_known]) if is_known.any() else 0.0


def ordinary_rows(context: Context) -> Array:
    """Return a host mask of the rows with no extreme value, as fill values make rows look dense."""
    pulled_in, extremes = context.with_extremes_pulled_in()
    if extremes is None:
        return np.ones(context.n_samples, bool)
    return to_host(namespace(context.X).all(pulled_in.X == context.X, axis=1))


def _weighted_core_distances(space: Space, min_weight: int, weights: Array) -> Array:
    """Return how far each row's ball must reach to hold this weight, or infinity if unknown."""
    if (weights == 1).all() and min_weight > _MAX_SORTED:
        return space.to_distances(space.kth_neighbour(min_weight - 1)[1])
    needed = weight_needed(min_weight, weights)
    costs = np.where(needed > 0, np.inf, 0.0)
    queries = np.flatnonzero((needed > 0) & (weights > 0))
    max_neighbours = min(max(_MAX_NEIGHBOURS, min_weight), space.n_samples - 1)
    n_neighbors = 0
    while len(queries) and n_neighbors < max_neighbours:
        n_neighbors = min(max(min_weight - 1, 4 * n_neighbors), max_neighbours)
        n_parts = len(queries) * n_neighbors // MAX_NEIGHBOURS_AT_ONCE + 1
        for part in np.array_split(queries, n_parts):
            found = space.neighbours(part, n_neighbors, Rules())
            is_enough = np.cumsum(weights[found.indexes], axis=1) >= needed[part, None]
            costs[part] = np.min(found.costs, axis=1, where=is_enough, initial=np.inf)
        queries = queries[costs[queries] == np.inf]
    return space.to_distances(costs)


def _knee(distances: Array, weights: Array) -> float:
    """Return, with a margin, where the sorted logarithms lie farthest below their chord."""
    order = np.argsort(distances)
    distances, cumulative = distances[order], np.cumsum(weights[order])

    def quantiles(fractions: Array, total: float = cumulative[-1]) -> Array:
        return distances[np.searchsorted(cumulative, fractions * total)]

    n_ordinary = np.searchsorted(distances, _MAX_RATIO * quantiles(_HIGH_QUANTILE), side="right")
    fractions = np.linspace(_FIRST_QUANTILE, _LAST_QUANTILE, _N_QUANTILES)
    curve = quantiles(fractions, cumulative[n_ordinary - 1])
    chord = np.geomspace(curve[0], curve[-1], _N_QUANTILES)
    margin = np.clip(quantiles(0.5) / quantiles(0.25), _MIN_MARGIN, _MAX_MARGIN)
    return float(curve[np.argmax(chord / curve)] * margin)
