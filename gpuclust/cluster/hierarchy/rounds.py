"""Agglomeration in rounds, each of which merges all clusters that are each other's nearest."""

from collections.abc import Callable
from functools import cache

import numpy as np

from gpuclust._backend import Array
from gpuclust._core.iteration import Progress
from gpuclust._kernels.cpu.failure import BuildError, announce, building
from gpuclust._ops.linkage_table import Pairing
from gpuclust.cluster.hierarchy.rules import Merges
from gpuclust.cluster.hierarchy.stores import Centres, Table

# On a chain of growing gaps, or around a hub, a round finds only a few pairs. Merging one pair at
# a time is then faster, unless so few clusters are left that it does not matter.
_FEW_CLUSTERS = 512


def agglomerate(store: Centres | Table, sizes: Array, progress: Progress) -> list[Merges]:
    """Merge clusters of these sizes until one is left."""
    members, none = np.arange(len(sizes)), np.empty(0, np.int64)
    partners, costs = store.advance(Pairing(none, none, np.empty(0), members, members), sizes)
    merges: list[Merges] = []
    while len(members) > 1:
        numbers = np.arange(len(members))
        firsts = np.flatnonzero((partners[partners] == numbers) & (numbers > partners))
        stalled = len(firsts) < store.least_pairs(len(members)) and len(members) > _FEW_CLUSTERS
        if not store.merges_in_rounds or (stalled and _has_numba()):
            rest = _one_by_one()(store, sizes, partners, costs, progress)
            return [*merges, Merges(members[rest.firsts], members[rest.seconds], rest.costs)]
        if not len(firsts):  # ties can form a cycle, but the cheapest pair is always right
            one = np.argmin(costs)
            partners[partners[one]], costs[partners[one]] = one, costs[one]
            continue
        seconds = partners[firsts]
        merges.append(Merges(members[firsts], members[seconds], costs[firsts]))
        progress(costs[firsts].max())

        kept, changed = np.delete(numbers, seconds), np.zeros(len(members), bool)
        changed[firsts] = changed[seconds] = True
        asking = np.flatnonzero((changed | changed[partners])[kept])
        shares = store.linkage.second_shares(sizes[firsts], sizes[seconds])
        sizes = sizes + np.bincount(firsts, sizes[seconds], len(sizes))
        numbers[kept] = np.arange(len(kept))
        members, sizes, partners, costs = (
            members[kept],
            sizes[kept],
            numbers[partners[kept]],
            costs[kept],
        )
        partners[asking], costs[asking] = store.advance(
            Pairing(firsts, seconds, shares, kept, asking), sizes
        )
    return merges


def _one_by_one() -> Callable[..., Merges]:
    with building("the loop that merges one pair at a time"):
        from gpuclust.cluster.hierarchy.one_by_one import merge_one_by_one  # imports Numba
    return merge_one_by_one


@cache
def _has_numba() -> bool:
    """Without it, rounds go on however few pairs they find."""
    try:
        _one_by_one()
    except BuildError as error:
        announce(error)
        return False
    return True
