"""Agglomeration by one cheapest pair at a time, on the host, for any linkage.

Each cluster remembers its nearest other and the cost. If that other has merged since, the cost
still bounds those to all older clusters from below, while newer ones speak for themselves. So a
cluster is searched for again only when its remembered cost is the least of all.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, to_host
from gpuclust._core.iteration import Progress
from gpuclust._kernels.cpu.compiler import aligned, inlined, round_up
from gpuclust._kernels.cpu.failure import BuildError, announce
from gpuclust._kernels.cpu.linkage_table import combined
from gpuclust._kernels.cpu.search.tree import Tree
from gpuclust._kernels.cpu.sequential import sequential
from gpuclust._kernels.cpu.threads import VALUES_BETWEEN_INTERRUPTS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.least import place_of_least
from gpuclust._kernels.cpu.vector.simd import LANES
from gpuclust.cluster.hierarchy.rules import Merges
from gpuclust.cluster.hierarchy.stores import Centres, Table

_BLOCK = 64


class Clusters(NamedTuple):
    sizes: Array
    tolls: Array  # added to the cost of reaching a cluster: 0, or infinite once it is gone
    partners: Array
    changed: Array  # the step after which each last merged
    searched: Array  # and after which its partner was found
    costs: Array  # a tournament: the second half is by cluster, and entry i is min(2i, 2i + 1)
    row: Array  # scratch


class Blocks(NamedTuple):
    """Centres in blocks of neighbours, whose boxes let a search skip most of them."""

    columns: Array  # (blocks, d, _BLOCK)
    halves: Array  # a cost is a squared distance over the sum of two
    lows: Array  # (d, blocks)
    highs: Array
    alive: Array  # how many each block has left

    @classmethod
    def of(cls, points: Array, halves: Array) -> "Blocks":
        count, width = points.shape
        spare = round_up(count, _BLOCK) - count
        stacked = np.pad(points, ((0, spare), (0, 0)), "edge").reshape(-1, _BLOCK, width)
        columns = aligned(stacked.mT.shape, float)
        columns[:] = stacked.mT
        boxes = (np.pad(f(columns, axis=2).T, ((0, 0), (0, LANES))) for f in (np.min, np.max))
        lows, highs = map(np.ascontiguousarray, boxes)
        alive = np.bincount(np.arange(count) // _BLOCK)
        return cls(columns, np.pad(halves, (0, spare), "edge"), lows, highs, alive)


def merge_one_by_one(
    store: Centres | Table, sizes: Array, partners: Array, costs: Array, progress: Progress
) -> Merges:
    count, linkage = len(sizes), store.linkage
    if isinstance(store, Centres):
        points = to_host(store.points)
        order, width = _neighbourly_order(points), points.shape[1]
        halves = 0.5 / sizes[order] if linkage.reducible else np.full(count, 0.5)
        source: tuple[Array, ...] = Blocks.of(points[order], halves), None, None
    else:
        order, width = np.arange(count), 16
        source = (
            None,
            np.require(to_host(store.triangle.cells), requirements="W"),
            store.triangle.lines,
        )

    leaves = max(1 << (count - 1).bit_length(), _BLOCK)
    tournament, tolls = np.full(2 * leaves, np.inf), np.full(leaves, np.inf)
    tournament[leaves : leaves + count], tolls[:count] = costs[order], 0
    for size in (leaves >> level for level in range(1, leaves.bit_length())):
        tournament[size : 2 * size] = tournament[2 * size : 4 * size].reshape(-1, 2).min(axis=1)
    times = np.zeros((2, count), np.int64)
    partners = np.argsort(order)[partners[order]]
    clusters = Clusters(
        sizes[order], tolls, partners, times[0], times[1], tournament, np.empty(leaves)
    )

    pairs, heights = np.empty((count - 1, 2), np.int64), np.empty(count - 1)
    rule = linkage.combine, linkage.by_size, linkage.of_centres, linkage.reducible
    batch = 1 + VALUES_BETWEEN_INTERRUPTS // (count * width)
    for start in range(0, count - 1, batch):
        stop = min(start + batch, count - 1)
        _merge(clusters, *source, *rule, pairs, heights, start, stop)
        progress(heights[stop - 1])
    return Merges(order[pairs[:, 0]], order[pairs[:, 1]], heights)


def _neighbourly_order(points: Array) -> Array:
    """It decides only how many blocks a search can skip, and ties."""
    try:
        return Tree.of(points).order
    except BuildError as error:
        announce(error)
        return np.argsort(points[:, np.ptp(points, axis=0).argmax()])


@sequential
def _merge(
    clusters: Clusters,
    blocks: Any,
    table: Array,
    lines: Array,
    combine: int,
    by_size: bool,
    of_centres: bool,
    is_ward: bool,
    pairs: Array,
    heights: Array,
    step: int,
    stop: int,
) -> None:
    sizes, tolls, partners, changed, searched, costs, row = clusters
    while step < stop:
        node = 1
        while node < len(tolls):
            node = 2 * node + (costs[2 * node + 1] < costs[2 * node])
        i = node - len(tolls)
        j = partners[i]
        if changed[j] <= searched[i]:
            pairs[step, 0], pairs[step, 1], heights[step] = i, j, costs[1]
            step += 1
            share = sizes[j] / (sizes[i] + sizes[j]) if by_size else 0.5
            tolls[j], changed[i], changed[j] = np.inf, step, step
            _set_cost(costs, j, np.inf)
            if table is not None:
                if of_centres:
                    _merge_squares(table, lines, tolls, sizes, i, j, share, is_ward)
                else:
                    _merge_lines(table, lines, tolls, i, j, share, combine)
            sizes[i] += sizes[j]
            if blocks is not None:
                _merge_centres(blocks, i, j, share)
                blocks.halves[i] = 0.5 / sizes[i] if is_ward else 0.5

        tolls[i], searched[i], cost = np.inf, step, 0.0
        if blocks is not None:
            partners[i], cost = _nearest_centre(blocks, tolls, row, i)
        if table is not None:
            for other in range(len(lines)):
                row[other] = tolls[other] or table[_cell(lines, i, other)]
            partners[i] = place_of_least(row, len(lines))
            cost = row[partners[i]]
        tolls[i] = 0
        _set_cost(costs, i, cost)


@inlined
def _set_cost(costs: Array, cluster: int, cost: float) -> None:
    node = len(costs) // 2 + cluster
    costs[node] = cost
    while node > 1:
        node //= 2
        costs[node] = min(costs[2 * node], costs[2 * node + 1])


@inlined
def _merge_lines(
    table: Array, lines: Array, tolls: Array, i: int, j: int, share: float, combine: int
) -> None:
    for other in range(len(lines)):
        if tolls[other] == 0 and other != i:
            own, absorbed = _cell(lines, i, other), _cell(lines, j, other)
            table[own] = combined(table[own], table[absorbed], share, combine)


@inlined
def _merge_squares(
    table: Array,
    lines: Array,
    tolls: Array,
    sizes: Array,
    i: int,
    j: int,
    share: float,
    is_ward: bool,
) -> None:
    """Lance and Williams' formulas. None goes below 0, as i and j are the cheapest pair."""
    between = table[_cell(lines, i, j)]
    for other in range(len(lines)):
        if tolls[other] == 0 and other != i:
            own = _cell(lines, i, other)
            to_i, to_j, size = table[own], table[_cell(lines, j, other)], sizes[other]
            if is_ward:
                total = (sizes[i] + size) * to_i + (sizes[j] + size) * to_j - size * between
                table[own] = total / (sizes[i] + sizes[j] + size)
            else:
                table[own] = (1 - share) * to_i + share * to_j - share * (1 - share) * between


@inlined
def _cell(lines: Array, i: int, j: int) -> Any:
    return np.uint64(lines[max(i, j)] + min(i, j))


@inlined
def _merge_centres(blocks: Blocks, i: int, j: int, share: float) -> None:
    columns, block = blocks.columns, i // _BLOCK
    blocks.alive[j // _BLOCK] -= 1
    for column in range(columns.shape[1]):
        x = columns[block, column, i % _BLOCK]
        x += share * (columns[j // _BLOCK, column, j % _BLOCK] - x)
        columns[block, column, i % _BLOCK] = x
        blocks.lows[column, block] = min(blocks.lows[column, block], x)
        blocks.highs[column, block] = max(blocks.highs[column, block], x)


@inlined
def _nearest_centre(blocks: Blocks, tolls: Array, bounds: Array, i: int) -> tuple[int, float]:
    columns, lanes, output_device = blocks.columns, simd.lanes_of(bounds), i // _BLOCK
    n_blocks, width, _ = columns.shape
    for at in range(0, n_blocks, lanes):
        squares = simd.zeros_like(bounds)
        for column in range(width):
            x, edge = columns[output_device, column, i % _BLOCK], column * blocks.lows.shape[1] + at
            gap = (
                simd.minimum(
                    simd.maximum(x, simd.load(blocks.lows, edge)), simd.load(blocks.highs, edge)
                )
                - x
            )
            squares = simd.fma(gap, gap, squares)
        simd.store(bounds, at, squares / (blocks.halves[i] + 0.5))

    best, least = i, np.inf
    for turn in range(-1, n_blocks):
        block = output_device if turn < 0 else turn
        if (
            turn == output_device
            or not blocks.alive[block]
            or (turn >= 0 and bounds[block] >= least)
        ):
            continue
        for at in range(0, _BLOCK, lanes):
            squares, first = simd.zeros_like(bounds), block * _BLOCK + at
            for column in range(width):
                gap = simd.load(columns, (block * width + column) * _BLOCK + at)
                gap = gap - columns[output_device, column, i % _BLOCK]
                squares = simd.fma(gap, gap, squares)
            costs = squares / (simd.load(blocks.halves, first) + blocks.halves[i]) + simd.load(
                tolls, first
            )
            if simd.bits(costs < least):
                simd.store(bounds, len(bounds) - lanes, costs)
                for lane in range(lanes):
                    if bounds[lane - lanes] < least:
                        best, least = first + lane, bounds[lane - lanes]
    return best, least
