"""The minimum spanning tree of a set of rows, by Boruvka's algorithm.

In each round every group of rows takes its cheapest edge to another group, and the groups that
those edges connect become one. That about halves their number, at the least.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import minimum_spanning_tree

from gpuclust._backend import Array
from gpuclust._core.iteration import Progress, silent
from gpuclust._kernels.cpu.host_loops import run_loop
from gpuclust._linalg.union_find import Edges, components
from gpuclust._ops.neighbours import MutualReachability, Rules
from gpuclust.metrics.spaces import Neighbours, Space

# These change only speed.
_SAMPLE_STRIDE = 32  # one row in this many searches first, to give its group a cost to beat
_MIN_SAMPLED_GROUP = 4 * _SAMPLE_STRIDE  # the mean size of groups from which that pays
_RECOMPUTED = 1 + 2.0**-10  # a search may round the cost of a listed edge differently


def spanning_edges(
    space: Space,
    groups: Array | None = None,
    progress: Progress = silent,
    cores: Array | None = None,
    lists: Neighbours | None = None,
) -> Edges:
    """Return the edges of a minimum spanning tree, with the costs of ``space``.

    Some edges come twice, and tied ones may close a cycle, so the caller must skip those. Parts
    that nothing else connects get edges of infinite cost.

    Parameters
    ----------
    space : Space
        The rows.
    groups : int32 array of shape (n_samples,), optional
        Sets of rows that are connected already, numbered from 0.
    progress : callable
        Called after each round.
    cores : array of shape (n_samples,), optional
        Core distances, as costs. The tree is then that of mutual reachability.
    lists : Neighbours, optional
        Each row's nearest few, which settle many edges without a search.
    """
    if groups is None:
        groups = np.arange(space.n_samples, dtype=np.int32)
    search = _OutsiderSearch(space, cores, lists)
    rounds = []
    n_groups = groups.max() + 1
    while n_groups > 1:
        edges = search.cheapest_edges(groups, n_groups)
        if not len(edges.costs):
            members = np.unique(groups, return_index=True)[1]
            edges = Edges(members[:-1], members[1:], np.full(n_groups - 1, np.inf))
        rounds.append(edges)
        progress(edges.costs.max())
        n_groups, new_numbers = components(n_groups, groups[edges.firsts], groups[edges.seconds])
        groups = new_numbers.take(groups)
    return Edges.concatenate(rounds)


def without_cycles(edges: Edges, n_samples: int) -> Edges:
    """Return the n_samples - 1 of the `spanning_edges` that make a tree, the cheapest first.

    Of tied edges, those whose higher end is lower come first.
    """
    lows, highs = np.sort([edges.firsts, edges.seconds], axis=0)
    order = np.lexsort((lows, highs, edges.costs))
    order = order[np.sort(np.unique(lows[order] * n_samples + highs[order], return_index=True)[1])]
    ranks = csr_array(
        (np.arange(1.0, len(order) + 1), (lows[order], highs[order])), (n_samples,) * 2
    )
    return edges.at(order[np.sort(minimum_spanning_tree(ranks).data).astype(int) - 1])


class _OutsiderSearch:
    """Each row's nearest row outside its group, remembered from round to round.

    That row stays the nearest until it joins the group. Its cost is then a lower bound, which often
    shows that the row cannot have its group's cheapest edge, and so spares a search.
    """

    def __init__(self, space: Space, cores: Array | None, lists: Neighbours | None) -> None:
        n_samples = space.n_samples
        self.space = space
        self.cost = None if cores is None else MutualReachability(cores)
        self.cores = np.zeros(n_samples) if cores is None else cores
        self.lists = lists or Neighbours(
            np.empty((n_samples, 0), np.int32), np.empty((n_samples, 0))
        )
        self.has_listed_outsider = np.full(n_samples, lists is not None)
        self.partners = np.arange(n_samples, dtype=np.int32)  # of the same group, if none is known
        self.costs = self.cores.copy()  # to the partner if that is an outsider, else a lower bound

    def cheapest_edges(self, groups: Array, n_groups: int) -> Edges:
        """Return the cheapest edge to another of each group that has one, but for the largest."""
        is_known = np.empty(len(groups), bool)
        limits = np.full(n_groups, np.inf)  # each group has an edge that costs no more
        state = self.partners, self.costs, is_known, self.has_listed_outsider
        run_loop(_recall, len(groups), groups, self.cores, *self.lists, *state, limits)

        def search(queries: Array) -> None:
            if not len(queries):
                return
            rules = Rules(cost=self.cost, groups=groups, limits=limits.take(groups))
            indexes, costs = self.space.neighbours(queries, 1, rules)
            indexes, costs = indexes[:, 0], costs[:, 0]
            is_found = indexes >= 0
            is_known[queries] = is_found
            self.partners[queries] = np.where(is_found, indexes, queries)
            self.costs[queries] = np.where(is_found, costs, limits[groups[queries]])
            np.minimum.at(limits, groups[queries], costs)

        # The largest group can wait for another to reach it, which spares the most searches.
        limits[np.bincount(groups).argmax()] = -np.inf

        def may_be_cheaper() -> Array:
            return np.flatnonzero(~is_known & (self.costs < limits.take(groups)))

        queries = may_be_cheaper()
        if _MIN_SAMPLED_GROUP * n_groups < len(groups):
            search(queries[limits[groups[queries]] == np.inf][::_SAMPLE_STRIDE])
            queries = may_be_cheaper()
        search(queries)

        cheapest_rows = np.flatnonzero(is_known & (self.costs == limits.take(groups)))
        chosen = np.full(n_groups, -1)
        chosen[groups[cheapest_rows[::-1]]] = cheapest_rows[::-1]  # so that the lowest wins a tie
        chosen = chosen[chosen >= 0]
        return Edges(chosen, self.partners[chosen], self.costs[chosen])


def _recall(
    groups: Array,
    cores: Array,
    listed: Array,
    listed_costs: Array,
    partners: Array,
    costs: Array,
    is_known: Array,
    has_listed_outsider: Array,
    limits: Array,
) -> None:
    """Find the rows whose nearest outsider is known without a search, and lower the ``limits``."""
    for i in range(len(groups)):
        group = groups[i]
        is_known[i] = groups[partners[i]] != group
        if not is_known[i] and has_listed_outsider[i] and costs[i] < limits[group]:
            best, best_cost = i, np.inf
            for place in range(listed.shape[1]):
                j = listed[i, place]
                if j >= 0 and groups[j] != group:
                    cost = max(listed_costs[i, place], cores[i], cores[j])
                    if cost < best_cost:
                        best, best_cost = j, cost
            unlisted_cost = max(listed_costs[i, -1], costs[i])  # no other outsider costs less
            has_listed_outsider[i] = best != i
            is_known[i] = best != i and best_cost <= unlisted_cost
            partners[i] = best if is_known[i] else i
            costs[i] = min(best_cost, unlisted_cost)
            limits[group] = min(limits[group], best_cost * _RECOMPUTED)
        if is_known[i]:
            limits[group] = min(limits[group], costs[i])
