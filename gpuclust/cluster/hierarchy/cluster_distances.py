"""The two ways to know the distances between clusters: from their centres, or from a table.

Both speak of costs. A cost is the height of a merge, or its square in a linkage of centres.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, as_float64, constant, namespace, read_scalars
from gpuclust._ops.distances import require_table
from gpuclust._ops.linkage_table import Pairing, Triangle, build_triangle, merge_in_table
from gpuclust._ops.neighbours import Rules, neighbours
from gpuclust.cluster.hierarchy.linkages import Linkage, MinimumUpdate
from gpuclust.metrics.embedded import Embedded
from gpuclust.metrics.metric import EmbeddedMetric
from gpuclust.metrics.precomputed import check_distances, check_symmetric, is_rounding

# These change only speed, and the choice among ties. They say how many pairs a round of reciprocal
# nearest neighbours must merge to beat the generic algorithm.
_MIN_PAIRS_OF_CENTRES = 16
_MAX_CLUSTERS_PER_PAIR = 128  # in a table, all of which is read in every round


@dataclass
class Centres:
    """Clusters that are known by their centres, which takes no table."""

    linkage: Linkage
    centres: Array  # (n_clusters, n_features), float64

    @property
    def can_merge_many(self) -> bool:
        """Whether `merge` can take pairs. Merging many at once needs a reducible linkage."""
        return self.linkage.reducible

    def min_pairs(self, n_clusters: int) -> int:
        """Return the fewest pairs that are worth a call of `merge`."""
        return _MIN_PAIRS_OF_CENTRES

    def merge(self, pairing: Pairing, sizes: Array, queries: Array) -> tuple[Array, Array]:
        """Make the merges, and return the nearest other of each cluster in ``queries``, and costs.

        ``sizes`` and ``queries`` go by the clusters' new numbers.
        """
        xp, n_clusters = namespace(self.centres), self.centres.shape[0]
        c_i = xp.take(self.centres, constant(pairing.firsts, self.centres), axis=0)
        c_j = xp.take(self.centres, constant(pairing.seconds, self.centres), axis=0)
        merged = c_i + constant(pairing.fractions[:, None], c_i) * (c_j - c_i)

        sources = np.arange(n_clusters)
        sources[pairing.firsts] = n_clusters + np.arange(len(pairing.firsts))
        sources = constant(sources[pairing.kept], merged)
        self.centres = xp.take(xp.concat([self.centres, merged]), sources, axis=0)

        rules = Rules(cost=self.linkage.centre_cost(sizes))
        partners, costs = neighbours(self.centres, queries, 1, rules)
        return partners[:, 0], costs[:, 0]


@dataclass
class Table:
    """Clusters that are known by a stored table of their costs, which merges overwrite."""

    linkage: Linkage
    triangle: Triangle

    @property
    def can_merge_many(self) -> bool:
        """Whether `merge` can take pairs. It lacks the terms that linkages of centres need."""
        return not self.linkage.of_centres

    def min_pairs(self, n_clusters: int) -> int:
        """Return the fewest pairs that are worth a call of `merge`."""
        return n_clusters // _MAX_CLUSTERS_PER_PAIR

    def merge(self, pairing: Pairing, sizes: Array, queries: Array) -> tuple[Array, Array]:
        """Make the merges, and return the nearest other of each cluster in ``queries``, and costs.

        ``queries`` goes by the clusters' new numbers.
        """
        cells, row_starts = self.triangle
        # Every linkage starts with a search and no merges, for which any simple update will do.
        update = self.linkage.update if len(pairing.firsts) else MinimumUpdate()
        self.triangle, partners, costs = merge_in_table(cells, row_starts, pairing, update)
        return partners[queries], costs[queries]


ClusterDistances = Centres | Table


class CostScale(NamedTuple):
    """The conversions between a user's distances and the costs that a `Table` holds."""

    to_costs: Callable[[Array], Array]
    to_heights: Callable[[Array], Array]


def table_of_rows(X: Array, metric: EmbeddedMetric, linkage: Linkage) -> Table:
    """Return the table of the distances between the rows of X, in their dtype."""
    rows = Embedded.of(X, metric, X.dtype)

    def block(part: slice) -> Array:
        return rows.at(part).distances_to(rows.at(slice(part.stop)))

    return Table(linkage, build_triangle(block, X.shape[0], X.dtype, X))


def table_of_square(distances: Array, linkage: Linkage) -> tuple[Table, CostScale]:
    """Check (n_samples, n_samples) distances, and return a copy of their lower half."""
    min_distance = check_distances(distances)
    check_symmetric(distances)
    scale = _cost_scale(distances, min_distance, linkage)
    dtype = namespace(distances).float64 if linkage.of_centres else distances.dtype

    def block(part: slice) -> Array:
        return scale.to_costs(distances[part, : part.stop])

    return Table(linkage, build_triangle(block, distances.shape[0], dtype, distances)), scale


def table_of_condensed(column: Array, linkage: Linkage) -> tuple[Table, CostScale]:
    """Check a column of condensed distances, and return a table of the samples in reverse order.

    Read backward, the upper half of a table is the lower half of that one.
    """
    xp = namespace(column)
    (min_distance,) = read_scalars(xp.min(column))
    if min_distance < 0 and not is_rounding(min_distance, column):
        raise ValueError(f"Condensed distances must not be negative, but one is {min_distance:g}.")
    n_copies = 5 if linkage.of_centres else 1  # squares take two float64 temporaries more
    require_table(column, n_copies, "Pass the rows themselves.")
    scale = _cost_scale(column, min_distance, linkage)
    # One more cell stands for the last entry of the diagonal.
    cells = scale.to_costs(xp.concat([xp.flip(column[:, 0]), column[:1, 0]]))
    rows = np.arange(n_samples_of_condensed(column.shape[0]))
    return Table(linkage, Triangle(cells, rows * (rows - 1) // 2)), scale


def n_samples_of_condensed(n_distances: int) -> int:
    """Return how many samples have this many distances between them, or raise if none do."""
    n_samples = round((2 * n_distances) ** 0.5 + 0.5)
    if n_samples * (n_samples - 1) != 2 * n_distances:
        raise ValueError("A 1-D X must be condensed distances. For one column, use X[:, None].")
    return int(n_samples)


def _cost_scale(distances: Array, min_distance: float, linkage: Linkage) -> CostScale:
    """Return conversions that square for a linkage of centres, and leave no cost below 0."""
    xp = namespace(distances)
    if linkage.of_centres:
        # A power of two changes no digit, and keeps the squares within range.
        (max_distance,) = read_scalars(xp.max(distances))
        unit = 2.0 ** (math.frexp(max_distance)[1] - 1)
        return CostScale(
            to_costs=lambda values: (as_float64(values) / unit) ** 2,
            to_heights=lambda costs: unit * np.sqrt(costs),
        )
    return CostScale(
        to_costs=lambda values: xp.maximum(values, 0.0) if min_distance < 0 else values,
        to_heights=lambda costs: costs,
    )
