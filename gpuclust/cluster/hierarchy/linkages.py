"""The seven linkages, by their Lance-Williams updates.

When clusters i and j merge, an update gives the distance from their union to any other cluster k
(Lance and Williams, 1967). For Ward's, the centroid and the median linkage, d is a squared
distance. Given the rows, those three need no table, as d follows from the clusters' centres:
it is |c_i - c_j|^2, times 2 n_i n_j / (n_i + n_j) in Ward's linkage (`WardCost`).
"""

from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, namespace
from gpuclust._kernels.linkage import (
    CENTROID,
    MAXIMUM,
    MEAN,
    MINIMUM,
    WARD,
    LanceWilliamsUpdate,
    MergeTerms,
)
from gpuclust._ops.neighbours import PairCost, WardCost


class MinimumUpdate(LanceWilliamsUpdate):
    """Single linkage: the distance between the nearest two members."""

    compiled_as = MINIMUM

    def __call__(self, d_ik: Array, d_jk: Array, merge: MergeTerms) -> Array:
        return namespace(d_ik).minimum(d_ik, d_jk)


class MaximumUpdate(LanceWilliamsUpdate):
    """Complete linkage: the distance between the farthest two members."""

    compiled_as = MAXIMUM

    def __call__(self, d_ik: Array, d_jk: Array, merge: MergeTerms) -> Array:
        return namespace(d_ik).maximum(d_ik, d_jk)


class MeanUpdate(LanceWilliamsUpdate):
    """Average (UPGMA) and weighted (WPGMA) linkage: a mean of the two distances."""

    compiled_as = MEAN

    def __call__(self, d_ik: Array, d_jk: Array, merge: MergeTerms) -> Array:
        return d_ik + merge.fraction * (d_jk - d_ik)


class CentroidUpdate(LanceWilliamsUpdate):
    """Centroid (UPGMC) and median (WPGMC) linkage: the squared distance between the centres."""

    compiled_as = CENTROID

    def __call__(self, d_ik: Array, d_jk: Array, merge: MergeTerms) -> Array:
        f = merge.fraction
        return (1 - f) * d_ik + f * d_jk - f * (1 - f) * merge.d_ij


class WardUpdate(LanceWilliamsUpdate):
    """Ward's linkage: twice the rise in the sum of squared errors that a merge would cause."""

    compiled_as = WARD

    def __call__(self, d_ik: Array, d_jk: Array, merge: MergeTerms) -> Array:
        n_i, n_j, n_k = merge.n_i, merge.n_j, merge.n_k
        return ((n_i + n_k) * d_ik + (n_j + n_k) * d_jk - n_k * merge.d_ij) / (n_i + n_j + n_k)


class Linkage(NamedTuple):
    """A definition of the distance between two clusters."""

    update: LanceWilliamsUpdate
    by_size: bool = True  # a mean of two clusters weighs them by size, and otherwise equally
    of_centres: bool = False  # its distances are squares that follow from the clusters' centres
    # No merge brings a cluster nearer to others than its parts were. Any two clusters that are
    # each other's nearest can then be merged at once, and heights never fall.
    reducible: bool = True

    def fractions(self, n_i: Array, n_j: Array) -> Array:
        """Return the weight of cluster j in a mean of clusters i and j, given their sizes."""
        return n_j / (n_i + n_j) if self.by_size else np.full(len(n_j), 0.5)

    def centre_cost(self, sizes: Array) -> PairCost | None:
        """Return the cost of merging centres, or None if that is their squared distance."""
        return WardCost(sizes) if isinstance(self.update, WardUpdate) else None


LINKAGES = {
    "single": Linkage(MinimumUpdate()),
    "complete": Linkage(MaximumUpdate()),
    "average": Linkage(MeanUpdate()),
    "weighted": Linkage(MeanUpdate(), by_size=False),
    "ward": Linkage(WardUpdate(), of_centres=True),
    "centroid": Linkage(CentroidUpdate(), of_centres=True, reducible=False),
    "median": Linkage(CentroidUpdate(), by_size=False, of_centres=True, reducible=False),
}
