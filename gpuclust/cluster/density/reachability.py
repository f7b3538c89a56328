"""The single linkage tree under mutual reachability, which holds DBSCAN* for every ``eps``:

d_reach(x, y) = max(core(x), core(y), d(x, y) / alpha)
"""

import numpy as np

from gpuclust._backend import Array
from gpuclust._core.iteration import Progress
from gpuclust._linalg.spanning_tree import spanning_edges
from gpuclust._linalg.union_find import Edges, components
from gpuclust.cluster.density.core_distances import find_cores
from gpuclust.metrics.searches import thinned
from gpuclust.metrics.spaces import Space


def reachability_edges(
    space: Space, min_samples: int, alpha: float, max_core: float, progress: Progress
) -> tuple[Edges, Array]:
    """Return edges that hold a minimum spanning tree, with their heights, and the core distances.

    A row with too few neighbours in a sparse graph has the core distance ``max_core``.
    """
    fewer, kept = thinned(space, min_samples)
    cores = find_cores(fewer, min_samples)
    is_short = cores.costs == np.inf
    core_costs = np.where(is_short, fewer.to_costs(max_core), cores.costs)
    if alpha != 1:
        core_costs = fewer.to_costs(alpha * fewer.to_distances(core_costs))
    firsts, seconds, costs = spanning_edges(fewer, None, progress, core_costs, cores.lists)

    # Searches may round one distance in several ways, which would break exact ties.
    rows = np.arange(fewer.n_samples)
    lengths = fewer.paired_distances(np.r_[rows, firsts], np.r_[cores.edge_rows, seconds])
    core_distances = np.where(is_short, max_core, lengths[: len(rows)])
    if min_samples == 1:
        core_distances[:] = 0  # a table's diagonal may hold rounding
    heights = np.maximum(core_distances[firsts], core_distances[seconds])
    heights = np.maximum(heights, lengths[len(rows) :] / alpha)
    edges = Edges(firsts, seconds, np.where(costs < np.inf, heights, np.inf))
    if fewer is space:
        return edges, core_distances

    stand_ins = kept.rows[kept.inverse]
    copies = np.flatnonzero(stand_ins != np.arange(space.n_samples))
    duplicates = Edges(stand_ins[copies], copies, np.zeros(len(copies)))
    edges = Edges.concatenate([duplicates, edges.renumbered(kept.rows)])
    return edges, core_distances[kept.inverse]


def cut_at(matrix: Array, height: float) -> Array:
    """Return a number for each row, which those share that merge below ``height``."""
    n_samples = len(matrix) + 1
    merges = np.flatnonzero(matrix[:, 2] < height)
    parts = matrix[merges, :2].astype(np.int64).ravel()
    return components(2 * n_samples - 1, parts, np.repeat(n_samples + merges, 2))[1][:n_samples]
