"""The minimum spanning tree of a set of rows, by Boruvka's algorithm.

In each round every group of rows takes its cheapest edge to another group, and the groups that
those edges connect become one. That at least halves their number.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from gpuclust._backend import Array
from gpuclust._core.iteration import Progress, silent
from gpuclust._ops.distances import Metric
from gpuclust._ops.neighbours import NeighbourCache, Rules, neighbours

# These change only speed.
_SAMPLE_STRIDE = 32  # one row in this many searches first, to give its group a cost to beat
_MIN_SAMPLED_GROUP = 4 * _SAMPLE_STRIDE  # the mean size of groups from which that pays


class Edges(NamedTuple):
    """Weighted edges between rows, as host arrays of shape (n_edges,)."""

    firsts: Array
    seconds: Array
    costs: Array

    @classmethod
    def concatenate(cls, parts: "list[Edges]") -> "Edges":
        """Return all the edges of ``parts``, of which there may be none."""
        empty = cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def renumbered(self, numbers: Array) -> "Edges":
        """Return the same edges with each end i called ``numbers[i]``."""
        return Edges(numbers[self.firsts], numbers[self.seconds], self.costs)


def spanning_edges(X: Array, metric: Metric, groups: Array, progress: Progress = silent) -> Edges:
    """Return the edges of a minimum spanning tree over ``groups`` of rows, numbered from 0.

    Some edges come twice, and tied ones may close a cycle, so the caller must skip those.
    """
    search = _OutsiderSearch(X, metric)
    rounds = []
    n_groups = groups.max() + 1
    while n_groups > 1:
        edges = search.cheapest_edges(groups, n_groups)
        rounds.append(edges)
        progress(edges.costs.max())
        n_groups, new_numbers = pointer_components(groups[edges.seconds])
        groups = new_numbers[groups]
    return Edges.concatenate(rounds)


def pointer_components(targets: Array) -> tuple[int, Array]:
    """Return the count and labels of the components in which node i is joined to ``targets[i]``."""
    n_nodes = len(targets)
    graph = csr_array((np.ones(n_nodes), targets, np.arange(n_nodes + 1)), shape=(n_nodes, n_nodes))
    n_components, labels = connected_components(graph, directed=False)
    return n_components, labels


class _OutsiderSearch:
    """Each row's nearest row outside its group, remembered from round to round.

    That row stays the nearest until it joins the group. Its cost is then a lower bound, which often
    shows that the row cannot have its group's cheapest edge, and so spares a search.
    """

    def __init__(self, X: Array, metric: Metric) -> None:
        self.X = X
        self.metric = metric
        self.cache = NeighbourCache()
        self.partners = np.arange(X.shape[0])  # a row of the same group, if none is known
        self.costs = np.zeros(X.shape[0])

    def cheapest_edges(self, groups: Array, n_groups: int) -> Edges:
        """Return each group's cheapest edge to another, in the order of the groups."""
        is_known = groups[self.partners] != groups
        group_costs = np.full(n_groups, np.inf)
        np.minimum.at(group_costs, groups[is_known], self.costs[is_known])

        def search(queries: Array) -> None:
            if not len(queries):
                return
            limits = group_costs[groups]
            rules = Rules(self.metric, groups=groups, limits=limits)
            indexes, costs = neighbours(self.X, queries, 1, rules, self.cache)
            indexes, costs = indexes[:, 0], costs[:, 0]
            is_found = indexes >= 0
            is_known[queries] = is_found
            self.partners[queries] = np.where(is_found, indexes, queries)
            self.costs[queries] = np.where(is_found, costs, limits[queries])
            np.minimum.at(group_costs, groups[queries], costs)

        if _MIN_SAMPLED_GROUP * n_groups < len(groups):
            search(np.flatnonzero(group_costs[groups] == np.inf)[::_SAMPLE_STRIDE])
        search(np.flatnonzero(~is_known & (self.costs < group_costs[groups])))

        cheapest_rows = np.flatnonzero(is_known & (self.costs == group_costs[groups]))
        chosen = np.empty(n_groups, np.int64)
        chosen[groups[cheapest_rows]] = cheapest_rows
        return Edges(chosen, self.partners[chosen], group_costs)
