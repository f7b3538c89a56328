"""Muellner's generic algorithm (2011): merge the cheapest pair, on the host, for any linkage.

Each cluster remembers its nearest other and the cost, in a priority queue. If that other has merged
since, the cost still bounds those to all older clusters from below, while newer ones have entries
of their own. So a cluster is searched for again only when it comes to the front of the queue.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, to_host
from gpuclust._core.iteration import Progress
from gpuclust._kernels.cpu.compiler import aligned, inlined, round_up
from gpuclust._kernels.cpu.failure import BuildError, announce
from gpuclust._kernels.cpu.linkage_table import updated_distance
from gpuclust._kernels.cpu.search.tree import KDTree
from gpuclust._kernels.cpu.sequential import sequential
from gpuclust._kernels.cpu.threads import VALUES_BETWEEN_INTERRUPTS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.argmin import first_argmin
from gpuclust._kernels.cpu.vector.simd import LANES
from gpuclust._kernels.linkage import CENTROID, WARD
from gpuclust._linalg.union_find import Edges
from gpuclust._ops.linkage_table import Triangle
from gpuclust.cluster.hierarchy.cluster_distances import Centres, ClusterDistances

# These change only speed, and the choice among ties.
_BLOCK = 64  # centres to a bounding box
_CELL_COST = 16  # reading a cell of a table takes as long as this many values of a centre


class Clusters(NamedTuple):
    """The state of the algorithm, which changes in place. A merge keeps the first's number."""

    sizes: Array
    partners: Array  # the nearest other, when last searched for
    merged_at: Array  # the number of merges made when each last took part in one
    searched_at: Array  # the number made when its partner was found
    # The priority queue, a tournament tree. Its second half holds each cluster's cost, and entry i
    # of the first is the minimum of entries 2i and 2i + 1.
    queue: Array
    excluded: Array  # infinity for a cluster that a search must skip, else 0; added to its cost
    scratch: Array


class CentreBlocks(NamedTuple):
    """Centres in blocks of neighbours, whose bounding boxes let a search skip most of them."""

    coordinates: Array  # (n_blocks, n_features, _BLOCK)
    # A cost is a squared distance over h_i + h_j, where h is 1 / (2 size) for Ward, and else 1/2.
    h: Array
    lows: Array  # (n_features, n_blocks + LANES)
    highs: Array
    n_left: Array  # (n_blocks,): the clusters that have not been absorbed


def generic_algorithm(
    distances: ClusterDistances, sizes: Array, partners: Array, costs: Array, progress: Progress
) -> Edges:
    """Merge clusters until one is left, given each one's size, nearest other and cost to that.

    Returns the merges in the order in which they were made.
    """
    n_clusters, linkage = len(sizes), distances.linkage
    formula = linkage.update.compiled_as
    blocks = table = None
    if isinstance(distances, Centres):
        centres = to_host(distances.centres)
        order = _spatial_order(centres)
        h = 0.5 / sizes[order] if formula == WARD else np.full(n_clusters, 0.5)
        blocks = _centre_blocks(centres[order], h)
        values_per_merge = centres.size
    else:
        order = np.arange(n_clusters)
        cells, row_starts = distances.triangle
        table = Triangle(np.require(to_host(cells), requirements="W"), row_starts)
        values_per_merge = n_clusters * _CELL_COST
    clusters = _start(sizes[order], np.argsort(order)[partners[order]], costs[order])

    n_merges = n_clusters - 1
    merges = Edges(np.empty(n_merges, np.int64), np.empty(n_merges, np.int64), np.empty(n_merges))
    batch = 1 + VALUES_BETWEEN_INTERRUPTS // values_per_merge
    for start in range(0, n_merges, batch):
        stop = min(start + batch, n_merges)
        _merge_cheapest(clusters, blocks, table, formula, linkage.by_size, merges, start, stop)
        progress(merges.costs[stop - 1])
    return merges.renumbered(order)


def _start(sizes: Array, partners: Array, costs: Array) -> Clusters:
    """Return the state before any merge."""
    n_clusters = len(sizes)
    n_leaves = max(1 << (n_clusters - 1).bit_length(), _BLOCK)
    queue = np.full(2 * n_leaves, np.inf)
    queue[n_leaves : n_leaves + n_clusters] = costs
    level = n_leaves // 2
    while level:
        queue[level : 2 * level] = queue[2 * level : 4 * level].reshape(-1, 2).min(axis=1)
        level //= 2
    excluded = np.full(n_leaves, np.inf)
    excluded[:n_clusters] = 0
    merged_at = np.zeros(n_clusters, np.int64)
    searched_at = np.zeros(n_clusters, np.int64)
    return Clusters(sizes, partners, merged_at, searched_at, queue, excluded, np.empty(n_leaves))


def _spatial_order(centres: Array) -> Array:
    """Return an order that keeps near centres together. It decides only speed, and ties."""
    try:
        return KDTree.build(centres).order
    except BuildError as error:
        announce(error)
        return np.argsort(centres[:, np.ptp(centres, axis=0).argmax()])


def _centre_blocks(centres: Array, h: Array) -> CentreBlocks:
    """Cut (n_clusters, n_features) centres into blocks. The last centre fills the last block."""
    n_clusters, n_features = centres.shape
    n_spare = round_up(n_clusters, _BLOCK) - n_clusters
    stacked = np.pad(centres, ((0, n_spare), (0, 0)), "edge").reshape(-1, _BLOCK, n_features)
    coordinates = aligned(stacked.mT.shape, float)
    coordinates[:] = stacked.mT
    spare_vector = (0, 0), (0, LANES)  # so that a load at any block stays within its row
    return CentreBlocks(
        coordinates,
        h=np.pad(h, (0, n_spare), "edge"),
        lows=np.ascontiguousarray(np.pad(coordinates.min(axis=2).T, spare_vector)),
        highs=np.ascontiguousarray(np.pad(coordinates.max(axis=2).T, spare_vector)),
        n_left=np.bincount(np.arange(n_clusters) // _BLOCK),
    )


@sequential
def _merge_cheapest(
    clusters: Clusters,
    blocks: Any,
    table: Any,
    formula: int,
    by_size: bool,
    merges: Edges,
    n_merged: int,
    stop: int,
) -> None:
    """Go on from ``n_merged`` merges to ``stop``, and record each in ``merges``.

    One of ``blocks`` and ``table`` is None. Numba drops the code for that one only under a test of
    its own, which is why no ``else`` joins them.
    """
    sizes, partners, merged_at, searched_at, queue, excluded, scratch = clusters
    while n_merged < stop:
        i = _front(queue)
        j = partners[i]
        if merged_at[j] <= searched_at[i]:  # the cost is up to date, and so the lowest of all
            merges.firsts[n_merged] = i
            merges.seconds[n_merged] = j
            merges.costs[n_merged] = queue[1]
            n_merged += 1
            merged_at[i] = merged_at[j] = n_merged
            excluded[j] = np.inf
            _set_cost(queue, j, np.inf)
            fraction = sizes[j] / (sizes[i] + sizes[j]) if by_size else 0.5
            if table is not None:
                _update_table(table, excluded, sizes, i, j, fraction, formula)
            sizes[i] += sizes[j]
            if blocks is not None:
                _merge_centres(blocks, i, j, fraction)
                blocks.h[i] = 0.5 / sizes[i] if formula == WARD else 0.5

        cost = 0.0
        excluded[i] = np.inf  # no cluster is its own neighbour
        if blocks is not None:
            partners[i], cost = _nearest_centre(blocks, excluded, scratch, i)
        if table is not None:
            partners[i], cost = _nearest_in_table(table, excluded, scratch, i)
        excluded[i] = 0
        searched_at[i] = n_merged
        _set_cost(queue, i, cost)


@inlined
def _front(queue: Array) -> int:
    """Return the cluster of lowest cost, and the lowest number among equals."""
    n_leaves = len(queue) // 2
    node = 1
    while node < n_leaves:
        left = 2 * node
        node = left + 1 if queue[left + 1] < queue[left] else left
    return node - n_leaves


@inlined
def _set_cost(queue: Array, cluster: int, cost: float) -> None:
    """Change a cluster's cost, and the minima above it."""
    node = len(queue) // 2 + cluster
    queue[node] = cost
    while node > 1:
        node //= 2
        queue[node] = min(queue[2 * node], queue[2 * node + 1])


@inlined
def _update_table(
    table: Triangle, excluded: Array, sizes: Array, i: int, j: int, f: float, formula: int
) -> None:
    """Overwrite the costs of cluster i with the Lance-Williams update for its union with j.

    ``f`` is the fraction of j. No cost goes below 0, as i and j are the cheapest pair.
    """
    cells, row_starts = table
    d_ij = cells[_cell(row_starts, i, j)]
    n_i, n_j = sizes[i], sizes[j]
    for k in range(len(row_starts)):
        if excluded[k] == 0 and k != i:
            ik = _cell(row_starts, i, k)
            d_ik, d_jk = cells[ik], cells[_cell(row_starts, j, k)]
            if formula == WARD:
                n_k = sizes[k]
                total = (n_i + n_k) * d_ik + (n_j + n_k) * d_jk - n_k * d_ij
                cells[ik] = total / (n_i + n_j + n_k)
            elif formula == CENTROID:
                cells[ik] = (1 - f) * d_ik + f * d_jk - f * (1 - f) * d_ij
            else:
                cells[ik] = updated_distance(d_ik, d_jk, f, formula)


@inlined
def _nearest_in_table(table: Triangle, excluded: Array, costs: Array, i: int) -> tuple[int, float]:
    """Return the nearest cluster to i and its cost. ``costs`` is overwritten."""
    cells, row_starts = table
    for k in range(len(row_starts)):
        costs[k] = np.inf if excluded[k] else cells[_cell(row_starts, i, k)]
    nearest = first_argmin(costs, len(row_starts))
    return nearest, costs[nearest]


@inlined
def _cell(row_starts: Array, i: int, j: int) -> Any:
    """Return the place of entry (i, j) in a triangle's cells."""
    return np.uint64(row_starts[max(i, j)] + min(i, j))


@inlined
def _merge_centres(blocks: CentreBlocks, i: int, j: int, fraction: float) -> None:
    """Move centre i this fraction of the way to centre j, and widen its box to hold it."""
    coordinates = blocks.coordinates
    block = i // _BLOCK
    blocks.n_left[j // _BLOCK] -= 1
    for feature in range(coordinates.shape[1]):
        x = coordinates[block, feature, i % _BLOCK]
        x += fraction * (coordinates[j // _BLOCK, feature, j % _BLOCK] - x)
        coordinates[block, feature, i % _BLOCK] = x
        blocks.lows[feature, block] = min(blocks.lows[feature, block], x)
        blocks.highs[feature, block] = max(blocks.highs[feature, block], x)


@inlined
def _nearest_centre(
    blocks: CentreBlocks, excluded: Array, scratch: Array, i: int
) -> tuple[int, float]:
    """Return the nearest cluster to i and its cost. Its own block gives a first cost to beat."""
    own_block = i // _BLOCK
    _bound_blocks(blocks, scratch, i)
    nearest, min_cost = _scan_block(blocks, excluded, scratch, i, own_block, i, np.inf)
    for block in range(len(blocks.n_left)):
        if block != own_block and blocks.n_left[block] and scratch[block] < min_cost:
            nearest, min_cost = _scan_block(blocks, excluded, scratch, i, block, nearest, min_cost)
    return nearest, min_cost


@inlined
def _bound_blocks(blocks: CentreBlocks, bounds: Array, i: int) -> None:
    """Write, for each block, a lower bound on the cost from cluster i to any of its centres."""
    n_blocks, n_features, _ = blocks.coordinates.shape
    for first in range(0, n_blocks, simd.lanes_of(bounds)):
        squares = simd.zeros_like(bounds)
        for feature in range(n_features):
            x = blocks.coordinates[i // _BLOCK, feature, i % _BLOCK]
            at = feature * blocks.lows.shape[1] + first
            lows, highs = simd.load(blocks.lows, at), simd.load(blocks.highs, at)
            differences = simd.minimum(simd.maximum(x, lows), highs) - x
            squares = simd.fma(differences, differences, squares)
        simd.store(bounds, first, squares / (blocks.h[i] + 0.5))  # no h is above 1/2


@inlined
def _scan_block(
    blocks: CentreBlocks,
    excluded: Array,
    scratch: Array,
    i: int,
    block: int,
    nearest: int,
    min_cost: float,
) -> tuple[int, float]:
    """Return the block's nearest cluster to i and its cost, or those given if it is no cheaper.

    The last vector of ``scratch`` is overwritten.
    """
    coordinates = blocks.coordinates
    n_features = coordinates.shape[1]
    lanes = simd.lanes_of(scratch)
    last_vector = len(scratch) - lanes
    for offset in range(0, _BLOCK, lanes):
        squares = simd.zeros_like(scratch)
        for feature in range(n_features):
            others = simd.load(coordinates, (block * n_features + feature) * _BLOCK + offset)
            differences = others - coordinates[i // _BLOCK, feature, i % _BLOCK]
            squares = simd.fma(differences, differences, squares)
        first = block * _BLOCK + offset
        costs = squares / (simd.load(blocks.h, first) + blocks.h[i]) + simd.load(excluded, first)
        if simd.bits(costs < min_cost):
            simd.store(scratch, last_vector, costs)
            for lane in range(lanes):
                if scratch[last_vector + lane] < min_cost:
                    nearest, min_cost = first + lane, scratch[last_vector + lane]
    return nearest, min_cost
