"""The minimum spanning tree by Boruvka's rounds: each group takes its cheapest edge outward."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from gpuclust._backend import Array
from gpuclust._core.iteration import Progress, silent
from gpuclust._ops.distances import Metric
from gpuclust._ops.neighbours import Rules, neighbours
from gpuclust.cluster.hierarchy.rules import Merges

_SCOUTS = 32  # one row in this many searches first, to give its group a cost to beat


def spanning_edges(
    X: Array, metric: Metric, groups: Array, progress: Progress = silent
) -> list[Merges]:
    """Edges that join the ``groups``, numbered from 0. Among tied ones, some may close a cycle."""
    memory: dict[str, Any] = {}
    # A row's nearest outsider stays so until it joins the group; its cost is then a lower bound.
    partners, costs = np.arange(len(groups)), np.zeros(len(groups))
    edges, count = [], groups.max() + 1
    while count > 1:
        known = groups[partners] != groups
        best = np.full(count, np.inf)
        np.minimum.at(best, groups[known], costs[known])
        scouts = (
            [np.flatnonzero(best[groups] == np.inf)[::_SCOUTS]]
            if 4 * _SCOUTS * count < len(groups)
            else []
        )
        for queries in [*scouts, None]:
            limits = best[groups]
            queries = np.flatnonzero(~known & (costs < limits)) if queries is None else queries
            if len(queries):
                found = neighbours(X, queries, 1, Rules(metric, None, groups, limits), memory)
                indexes, values = found[0][:, 0], found[1][:, 0]
                known[queries], partners[queries] = (
                    indexes >= 0,
                    np.where(indexes < 0, queries, indexes),
                )
                costs[queries] = np.where(indexes < 0, limits[queries], values)
                np.minimum.at(best, groups[queries], values)

        winners, chosen = np.flatnonzero(known & (costs == best[groups])), np.empty(count, np.int64)
        chosen[groups[winners]] = winners
        edges.append(Merges(chosen, partners[chosen], best))
        progress(best.max())
        count, joined = pointer_components(groups[partners[chosen]])
        groups = joined[groups]
    return edges


def pointer_components(targets: Array) -> tuple[int, Array]:
    """The components of the graph in which node i points to ``targets[i]``: count and numbers."""
    count = len(targets)
    graph = csr_array((np.ones(count), targets, np.arange(count + 1)), shape=(count, count))
    found: tuple[int, Array] = connected_components(graph, directed=False)
    return found
