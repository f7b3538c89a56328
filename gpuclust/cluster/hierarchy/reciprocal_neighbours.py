"""Agglomeration by reciprocal nearest neighbours.

In a reducible linkage, two clusters that are each other's nearest merge sooner or later, whatever
else merges first (Murtagh, 1983). So each round merges all such pairs at once, and searches again
only for the clusters that have merged or whose nearest has.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._core.iteration import Progress
from gpuclust._kernels.cpu.failure import BuildError, announce, building
from gpuclust._linalg.union_find import Edges
from gpuclust._ops.linkage_table import Pairing
from gpuclust.cluster.hierarchy.cluster_distances import ClusterDistances

# This changes only speed, and the choice among ties. On a chain of growing gaps, or around a hub, a
# round finds only a few pairs. The generic algorithm is then faster, unless so few clusters are
# left that it does not matter.
_FEW_CLUSTERS = 512


class _Clusters(NamedTuple):
    """The clusters that are left, as host arrays of shape (n_clusters,)."""

    members: Array  # one of the starting clusters in each
    sizes: Array
    partners: Array  # the nearest other
    costs: Array  # of merging with it


def agglomerate(distances: ClusterDistances, sizes: Array, progress: Progress) -> Edges:
    """Merge clusters of these sizes until one is left.

    Each merge comes back as an edge between a starting cluster on either side. The generic
    algorithm takes over for a linkage that is not reducible, and where rounds find too few pairs.
    """
    everyone = np.arange(len(sizes))
    no_one = np.empty(0, np.int64)
    no_merges = Pairing(no_one, no_one, np.empty(0), kept=everyone)
    clusters = _Clusters(everyone, sizes, *distances.merge(no_merges, sizes, everyone))

    merges: list[Edges] = []
    while len(clusters.members) > 1:
        members, sizes, partners, costs = clusters
        numbers = np.arange(len(members))
        firsts = np.flatnonzero((partners[partners] == numbers) & (numbers > partners))
        if _needs_generic_algorithm(distances, len(members), len(firsts)):
            rest = _generic_algorithm()(distances, sizes, partners, costs, progress)
            merges.append(rest.renumbered(members))
            break
        if not len(firsts):  # ties can form a cycle, but the cheapest pair is always right
            cheapest = np.argmin(costs)
            other = partners[cheapest]
            partners[other], costs[other] = cheapest, costs[cheapest]
            continue
        seconds = partners[firsts]
        merges.append(Edges(members[firsts], members[seconds], costs[firsts]))
        progress(costs[firsts].max())
        clusters = _merge_pairs(distances, clusters, firsts, seconds)
    return Edges.concatenate(merges)


def _merge_pairs(
    distances: ClusterDistances, clusters: _Clusters, firsts: Array, seconds: Array
) -> _Clusters:
    """Let each first absorb its second, and return the clusters that are left, numbered anew."""
    members, sizes, partners, costs = clusters
    n_clusters = len(members)
    kept = np.delete(np.arange(n_clusters), seconds)
    pairing = Pairing(
        firsts, seconds, distances.linkage.fractions(sizes[firsts], sizes[seconds]), kept
    )
    has_merged = np.zeros(n_clusters, bool)
    has_merged[firsts] = has_merged[seconds] = True
    stale = np.flatnonzero((has_merged | has_merged[partners])[kept])

    new_numbers = np.zeros(n_clusters, np.int64)
    new_numbers[kept] = np.arange(len(kept))
    sizes = (sizes + np.bincount(firsts, sizes[seconds], n_clusters))[kept]
    partners = new_numbers[partners[kept]]
    costs = costs[kept]
    partners[stale], costs[stale] = distances.merge(pairing, sizes, stale)
    return _Clusters(members[kept], sizes, partners, costs)


def _needs_generic_algorithm(distances: ClusterDistances, n_clusters: int, n_pairs: int) -> bool:
    """Return whether to merge one pair at a time from here on, given a round's ``n_pairs``."""
    if not distances.can_merge_many:
        return True
    is_stalled = n_pairs < distances.min_pairs(n_clusters) and n_clusters > _FEW_CLUSTERS
    # Without a compiled loop, rounds go on however few pairs they find.
    return is_stalled and distances.linkage.update.compiled_as is not None and _has_numba()


def _generic_algorithm() -> Callable[..., Edges]:
    """Import the generic algorithm, and with it Numba. Raises `BuildError` if that fails."""
    with building("the loop that merges one pair at a time"):
        from gpuclust.cluster.hierarchy.generic_algorithm import generic_algorithm
    return generic_algorithm


@cache
def _has_numba() -> bool:
    """Return whether the generic algorithm can be imported, and warn if it cannot."""
    try:
        _generic_algorithm()
    except BuildError as error:
        announce(error)
        return False
    return True
