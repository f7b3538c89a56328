"""Neighbours through the k-d tree, for a panel of nearby queries at a time.

In many columns few nodes can be skipped, and the search becomes brute force at the tiles' rate.
"""

from threading import Event
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import metrics, tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel
from gpuclust._kernels.cpu.search.queues import first_lanes
from gpuclust._kernels.cpu.search.tree import LEAF, Tree
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES, lanes_for
from gpuclust._kernels.rules import Rules

_DEEPEST = 64
_SLACK = 1 + 2.0**-21  # so that rounding rules out no tie
# Multiply-adds after which the kernel returns, so that Ctrl-C is seen: some 0.1 s if all are ties.
_WORK_BETWEEN_INTERRUPTS = 1 << 29


class Traits(NamedTuple):
    """Of each point in tree order, and of each node."""

    halves: Array  # half the reciprocal of the size: a cost is a fold over the sum of two
    groups: Array
    most_halves: Array
    node_groups: Array  # the one group of all the node's points, or -1


class Scratch(NamedTuple):
    panel: Array
    queue: Array
    lanes: Array  # (2, lanes): each query's half, and the most that a neighbour may cost
    folds: Array
    stack: Array


def neighbours(
    X: Array, queries: Array, count: int, rules: Rules, memory: dict[str, Any] | None = None
) -> tuple[Array, Array]:
    memory = {} if memory is None else memory
    if "tree" not in memory:
        memory["tree"] = Tree.of(X)
    tree, metric = memory["tree"], rules.metric
    slots = np.full(len(X), -1, np.int32)
    slots[queries] = np.arange(len(queries))
    places = np.flatnonzero((slots := slots[tree.order]) >= 0).astype(np.int32)
    indexes = np.full((len(queries), count), -1, np.int32)
    costs = np.full((len(queries), count), np.inf, X.dtype)
    if rules.limits is not None:
        costs[:] = rules.limits[queries, None] / metric.scale * (1 + 4 * np.finfo(X.dtype).eps)
    inputs = (
        tree,
        _traits(tree, rules),
        metrics.for_kernels(metric),
        places,
        slots[places],
        indexes,
        costs,
    )

    pair_cost = metrics.pair_cost(metric, X.shape[1])
    max_pairs, abandoned = _WORK_BETWEEN_INTERRUPTS // pair_cost + 1, Event()

    def search(start: int, stop: int) -> None:
        lanes = lanes_for(X.dtype)
        scratch = Scratch(
            tiles.new_panel(X.shape[1], X.dtype),
            np.empty(LANES, np.int32),
            aligned((2, lanes), X.dtype),
            aligned((COLUMNS, lanes), X.dtype),
            np.empty(_DEEPEST, np.int64),
        )
        # How much the boxes rule out depends on the rows, so a span may take far too long to await.
        try:
            while start < stop and not abandoned.is_set():
                start = _search(*inputs, scratch, start, stop, max_pairs)
        except BaseException:
            abandoned.set()
            raise

    reached = min(len(X), 64 << min(X.shape[1], 20))  # about how many points a query meets
    try:
        over_spans(search, len(places), balanced_span(len(places), reached * pair_cost, LANES))
    finally:
        abandoned.set()
    return indexes, np.where(indexes < 0, np.inf, costs * np.float64(metric.scale))


def _traits(tree: Tree, rules: Rules) -> Traits:
    dtype, n_nodes = tree.points.dtype, len(tree.lows)
    halves, most_halves = np.full(len(tree.order), 0.5, dtype), np.full(n_nodes, 0.5, dtype)
    groups, node_groups = tree.order, np.full(n_nodes, -1, np.int32)
    if rules.sizes is not None:
        halves = (0.5 / rules.sizes[tree.order]).astype(dtype)
        most_halves = Tree.extremes(halves[:, None])[1].ravel()
    if rules.groups is not None:
        groups = rules.groups[tree.order].astype(np.int32, copy=False)
        lows, highs = Tree.extremes(groups[:, None].astype(float))
        node_groups = np.where(lows == highs, lows, -1).astype(np.int32).ravel()
    return Traits(halves, frozen(groups), most_halves, node_groups)


@kernel
def _search(
    tree: Tree,
    traits: Traits,
    metric: Any,
    places: Array,
    slots: Array,
    indexes: Array,
    costs: Array,
    scratch: Scratch,
    start: int,
    stop: int,
    max_pairs: int,
) -> int:
    """Gives the first query that it has not done, which is ``stop`` unless it met ``max_pairs``."""
    panel, queue, state, stack = scratch.panel, scratch.queue, scratch.lanes, scratch.stack
    lanes, n_leaves = simd.lanes_of(panel), len(tree.lows) // 2
    # The more columns, the less a small box rules out, so leaves are taken several at a time.
    bundle = min(1 << min(tree.points.shape[1] // 4, 3), n_leaves)
    n_pairs = 0
    for first in range(start, stop, lanes):
        if n_pairs >= max_pairs:
            return first
        for lane in range(LANES):
            queue[lane] = places[min(first + lane, stop - 1)]
        tiles.pack(panel, tree.points, queue, 0, None, None)
        for lane in range(lanes):
            state[0, lane] = traits.halves[queue[lane]]
            state[1, lane] = costs[slots[min(first + lane, stop - 1)], -1]
        live = first_lanes(min(lanes, stop - first))
        halves, groups = simd.load(state, 0), simd.gather(traits.groups, simd.load(queue, 0))

        # Outward from the middle query's leaf, through the sibling of each of its ancestors.
        middle = np.int64(queue[min(lanes, stop - first) // 2])
        output_device, depth = (n_leaves + middle // LEAF) // bundle, 0
        for level in range(_DEEPEST // 2, -1, -1):
            if output_device >> level > 1:
                stack[depth] = (output_device >> level) ^ 1
                depth += 1
        stack[depth] = output_device
        while depth >= 0:
            node, depth = stack[depth], depth - 1
            if tree.lows[node, 0] > tree.highs[node, 0]:
                continue
            reach = simd.load(state, lanes) * (halves + traits.most_halves[node]) * _SLACK
            beyond = simd.bits(_fold_to_box(tree, node, panel, metric) > reach)
            if not ~(beyond | simd.bits(groups == traits.node_groups[node])) & live:
                continue
            if node < n_leaves // bundle:
                nearer = 2 * node + _prefers_right(tree, node, output_device)
                stack[depth + 1], stack[depth + 2], depth = nearer ^ 1, nearer, depth + 2
                continue

            begin = (node * bundle - n_leaves) * LEAF
            end = min(begin + bundle * LEAF, len(tree.points))
            n_pairs += (end - begin) * lanes
            for block in range(begin, end, COLUMNS):
                tile = metrics.folded(metric, panel, tree.points, block)
                least = tiles.column_of(tile, 0)
                for offset in range(1, COLUMNS):
                    least = simd.minimum(tiles.column_of(tile, offset), least)
                if not ~simd.bits(least > reach) & live:
                    continue
                tiles.spill(scratch.folds, 0, tile)
                for j in range(block, min(block + COLUMNS, end)):
                    folds = simd.load(scratch.folds, (j - block) * lanes)
                    dear = folds > simd.load(state, lanes) * (halves + traits.halves[j]) * _SLACK
                    due = live & ~(simd.bits(dear) | simd.bits(groups == traits.groups[j]))
                    while due:
                        lane = simd.lowest_bit(due)
                        due &= due - 1
                        cost = scratch.folds[j - block, lane] / (state[0, lane] + traits.halves[j])
                        state[1, lane] = _insert(
                            indexes, costs, slots[first + lane], tree.order[j], cost
                        )
    return stop


@inlined
def _fold_to_box(tree: Tree, node: int, panel: Array, metric: Any) -> Any:
    """For each query, at most its fold to any point of the node."""
    bound, lanes = simd.zeros_like(panel), simd.lanes_of(panel)
    for column in range(tree.lows.shape[1]):
        x = simd.load(panel, column * lanes)
        inside = simd.minimum(simd.maximum(x, tree.lows[node, column]), tree.highs[node, column])
        bound = metrics.bounded(metric, bound, x - inside)
    return bound


@inlined
def _prefers_right(tree: Tree, node: int, output_device: int) -> bool:
    lean = 0.0
    for column in range(min(tree.lows.shape[1], 8)):
        left, right = 2 * node, 2 * node + 1
        x = tree.lows[output_device, column]
        lean += max(tree.lows[left, column] - x, x - tree.highs[left, column], 0)
        lean -= max(tree.lows[right, column] - x, x - tree.highs[right, column], 0)
    return lean > 0


@inlined
def _insert(indexes: Array, costs: Array, slot: int, index: int, cost: float) -> Any:
    """Keep a query's list in order, and give what its last entry now costs."""
    row, place = np.uint64(slot), costs.shape[1]
    while place:
        other = costs[row, np.uint64(place - 1)]
        # Unsigned, so that an empty place (-1) loses every tie.
        if cost > other or (
            cost == other and np.uint32(index) > np.uint32(indexes[row, place - 1])
        ):
            break
        if place < costs.shape[1]:
            costs[row, np.uint64(place)] = other
            indexes[row, np.uint64(place)] = indexes[row, np.uint64(place - 1)]
        place -= 1
    if place < costs.shape[1]:
        costs[row, np.uint64(place)], indexes[row, np.uint64(place)] = cost, index
    return costs[row, -1]
