"""Neighbours through the k-d tree, for a panel of nearby queries at a time, one to a lane.

In many columns few nodes can be skipped, and the search becomes brute force at the tiles' rate.

The cost of rows i and j is their distance over h_i + h_j. For Ward's cost h is 1 / (2 size), and
otherwise it is 1/2. Distances and costs lack the metric's scale until the search has ended.
"""

from threading import Event
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import metrics, tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel
from gpuclust._kernels.cpu.search.tree import LEAF_SIZE, KDTree, node_ranges
from gpuclust._kernels.cpu.search.work_lists import first_lanes
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES, lanes_for
from gpuclust._kernels.neighbour_rules import NeighbourCache, Rules

# These change results.
_SLACK = 1 + 2.0**-21  # a few float32 roundings, so that rounding rules out no tie
_MAX_DEPTH = 32  # enough for every tree whose rows have 32-bit indexes

# These change only speed.
# Multiply-adds after which the kernel returns, so that Ctrl-C is seen: some 0.1 s if all are ties.
_WORK_BETWEEN_INTERRUPTS = 1 << 29
_COLUMNS_TO_ORDER_CHILDREN = 8


class TreeRules(NamedTuple):
    """The `Rules` for each point, in tree order, and for each node."""

    h: Array
    groups: Array
    node_max_h: Array
    node_groups: Array  # the one group of all the node's points, or -1


class Scratch(NamedTuple):
    """The working memory of one thread."""

    panel: Array  # the queries, transposed
    places: Array  # (LANES,): each query's place in the tree
    h: Array  # (lanes,)
    max_costs: Array  # (lanes,): the most that a new neighbour of each query may cost
    distances: Array  # (COLUMNS, lanes)
    stack: Array  # the nodes that are still to visit


def neighbours(
    X: Array, queries: Array, n_neighbors: int, rules: Rules, cache: NeighbourCache | None = None
) -> tuple[Array, Array]:
    """Return the (n_queries, n_neighbors) indexes and costs of each query's cheapest other rows."""
    cache = cache or NeighbourCache()
    if cache.tree is None:
        cache.tree = KDTree.build(X)
    tree, metric = cache.tree, rules.metric
    n_samples, n_features = X.shape

    indexes = np.full((len(queries), n_neighbors), -1, np.int32)
    costs = np.full((len(queries), n_neighbors), np.inf, X.dtype)
    if rules.limits is not None:
        costs[:] = rules.limits[queries, None] / metric.scale * (1 + 4 * np.finfo(X.dtype).eps)
    places, slots = _in_tree_order(queries, tree)
    tree_rules = _tree_rules(tree, rules)
    inputs = tree, tree_rules, metrics.for_kernels(metric), places, slots, indexes, costs

    pair_cost = metrics.pair_cost(metric, n_features)
    max_pairs = _WORK_BETWEEN_INTERRUPTS // pair_cost + 1
    abandoned = Event()

    def search(start: int, stop: int) -> None:
        scratch = _new_scratch(n_features, X.dtype)
        # How much the boxes rule out depends on the rows, so a span may take far too long to await.
        try:
            while start < stop and not abandoned.is_set():
                start = _search(*inputs, scratch, start, stop, max_pairs)
        except BaseException:
            abandoned.set()
            raise

    points_per_query = min(n_samples, 64 << min(n_features, 20))  # a rough estimate
    span = balanced_span(len(places), points_per_query * pair_cost, LANES)
    try:
        over_spans(search, len(places), span)
    finally:
        abandoned.set()
    return indexes, np.where(indexes < 0, np.inf, costs * np.float64(metric.scale))


def _in_tree_order(queries: Array, tree: KDTree) -> tuple[Array, Array]:
    """Return the queries' places in the tree, ascending, and the row of the results for each."""
    slot_of_row = np.full(len(tree.order), -1, np.int32)
    slot_of_row[queries] = np.arange(len(queries))
    slot_of_place = slot_of_row[tree.order]
    places = np.flatnonzero(slot_of_place >= 0).astype(np.int32)
    return places, slot_of_place[places]


def _tree_rules(tree: KDTree, rules: Rules) -> TreeRules:
    """Put the sizes and groups in tree order, and summarise them for each node."""
    dtype, n_nodes = tree.points.dtype, len(tree.lows)
    if rules.sizes is None:
        h = np.full(len(tree.order), 0.5, dtype)
        node_max_h = np.full(n_nodes, 0.5, dtype)
    else:
        h = (0.5 / rules.sizes[tree.order]).astype(dtype)
        node_max_h = node_ranges(h[:, None])[1].ravel()
    if rules.groups is None:
        groups = tree.order  # each row is a group by itself
        node_groups = np.full(n_nodes, -1, np.int32)
    else:
        groups = rules.groups[tree.order].astype(np.int32, copy=False)
        lows, highs = node_ranges(groups[:, None].astype(float))
        node_groups = np.where(lows == highs, lows, -1).astype(np.int32).ravel()
    return TreeRules(h, frozen(groups), node_max_h, node_groups)


def _new_scratch(n_features: int, dtype: Any) -> Scratch:
    """Allocate the working memory of one thread."""
    lanes = lanes_for(dtype)
    h, max_costs = aligned((2, lanes), dtype)
    return Scratch(
        panel=tiles.new_panel(n_features, dtype),
        places=np.empty(LANES, np.int32),
        h=h,
        max_costs=max_costs,
        distances=aligned((COLUMNS, lanes), dtype),
        stack=np.empty(2 * _MAX_DEPTH, np.int64),
    )


@kernel
def _search(
    tree: KDTree,
    rules: TreeRules,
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
    """Search for the queries from ``start`` to ``stop``, and return the first that is not done.

    That is ``stop``, unless more than ``max_pairs`` distances have been computed before it.
    """
    panel, stack, max_costs = scratch.panel, scratch.stack, scratch.max_costs
    lanes = simd.lanes_of(panel)
    n_leaves = len(tree.lows) // 2
    # The more columns, the less a small box rules out, so leaves are scanned several at a time.
    leaves_per_bucket = min(1 << min(tree.points.shape[1] // 4, 3), n_leaves)
    n_pairs = 0
    for first in range(start, stop, lanes):
        if n_pairs >= max_pairs:
            return first
        _load_queries(scratch, tree, rules, places, slots, costs, first, stop)
        n_queries = min(lanes, stop - first)
        live = first_lanes(n_queries)
        h = simd.load(scratch.h, 0)
        groups = simd.gather(rules.groups, simd.load(scratch.places, 0))

        middle_place = np.int64(scratch.places[n_queries // 2])
        own_bucket = (n_leaves + middle_place // LEAF_SIZE) // leaves_per_bucket
        top = _push_outward_from(stack, own_bucket)
        while top >= 0:
            node = stack[top]
            top -= 1
            if tree.lows[node, 0] > tree.highs[node, 0]:  # it is empty
                continue
            max_distances = simd.load(max_costs, 0) * (h + rules.node_max_h[node]) * _SLACK
            too_far = simd.bits(_distances_to_box(tree, node, panel, metric) > max_distances)
            same_group = simd.bits(groups == rules.node_groups[node])
            if not live & ~(too_far | same_group):
                continue
            if node < n_leaves // leaves_per_bucket:
                nearer = _nearer_child(tree, node, own_bucket)
                stack[top + 1] = nearer ^ 1
                stack[top + 2] = nearer
                top += 2
                continue

            begin = (node * leaves_per_bucket - n_leaves) * LEAF_SIZE
            end = min(begin + leaves_per_bucket * LEAF_SIZE, len(tree.points))
            n_pairs += (end - begin) * lanes
            for block in range(begin, end, COLUMNS):
                tile = metrics.accumulate_tile(metric, panel, tree.points, block)
                min_distances = tiles.column_of(tile, 0)
                for offset in range(1, COLUMNS):
                    min_distances = simd.minimum(tiles.column_of(tile, offset), min_distances)
                if not live & ~simd.bits(min_distances > max_distances):
                    continue
                tiles.spill(scratch.distances, 0, tile)
                for j in range(block, min(block + COLUMNS, end)):
                    to_j = simd.load(scratch.distances, (j - block) * lanes)
                    too_far = simd.bits(to_j > simd.load(max_costs, 0) * (h + rules.h[j]) * _SLACK)
                    candidates = live & ~(too_far | simd.bits(groups == rules.groups[j]))
                    while candidates:
                        lane = simd.lowest_bit(candidates)
                        candidates &= candidates - 1
                        cost = scratch.distances[j - block, lane] / (scratch.h[lane] + rules.h[j])
                        slot = slots[first + lane]
                        max_costs[lane] = _insert(indexes, costs, slot, tree.order[j], cost)
    return stop


@inlined
def _load_queries(
    scratch: Scratch,
    tree: KDTree,
    rules: TreeRules,
    places: Array,
    slots: Array,
    costs: Array,
    first: int,
    stop: int,
) -> None:
    """Put the queries from ``first`` on in the lanes. The last one fills any that are spare."""
    for lane in range(LANES):
        scratch.places[lane] = places[min(first + lane, stop - 1)]
    tiles.pack(scratch.panel, tree.points, scratch.places, 0, None, None)
    for lane in range(simd.lanes_of(scratch.panel)):
        scratch.h[lane] = rules.h[scratch.places[lane]]
        scratch.max_costs[lane] = costs[slots[min(first + lane, stop - 1)], -1]


@inlined
def _push_outward_from(stack: Array, node: int) -> int:
    """Stack the sibling of each node on the way down to ``node``, then itself. Return the top."""
    top = 0
    for level in range(_MAX_DEPTH, -1, -1):
        ancestor = node >> level
        if ancestor > 1:
            stack[top] = ancestor ^ 1
            top += 1
    stack[top] = node
    return top


@inlined
def _distances_to_box(tree: KDTree, node: int, panel: Array, metric: Any) -> Any:
    """Return, for each query, a lower bound on its distance to every point of the node."""
    lanes = simd.lanes_of(panel)
    bound = simd.zeros_like(panel)
    for column in range(tree.lows.shape[1]):
        x = simd.load(panel, column * lanes)
        inside = simd.minimum(simd.maximum(x, tree.lows[node, column]), tree.highs[node, column])
        bound = metrics.bounded(metric, bound, x - inside)
    return bound


@inlined
def _nearer_child(tree: KDTree, node: int, target: int) -> int:
    """Return the child of ``node`` whose box is nearer to a corner of the node ``target``."""
    left, right = 2 * node, 2 * node + 1
    left_minus_right = 0.0
    for column in range(min(tree.lows.shape[1], _COLUMNS_TO_ORDER_CHILDREN)):
        x = tree.lows[target, column]
        left_minus_right += max(tree.lows[left, column] - x, x - tree.highs[left, column], 0)
        left_minus_right -= max(tree.lows[right, column] - x, x - tree.highs[right, column], 0)
    return right if left_minus_right > 0 else left


@inlined
def _insert(indexes: Array, costs: Array, slot: int, index: int, cost: float) -> Any:
    """Insert a neighbour in a query's sorted list, and return what its last entry now costs."""
    row = np.uint64(slot)
    n_neighbors = costs.shape[1]
    place = n_neighbors
    while place:
        before = np.uint64(place - 1)
        other = costs[row, before]
        # Unsigned, so that an empty place (-1) loses every tie.
        if cost > other or (cost == other and np.uint32(index) > np.uint32(indexes[row, before])):
            break
        if place < n_neighbors:
            costs[row, np.uint64(place)] = other
            indexes[row, np.uint64(place)] = indexes[row, before]
        place -= 1
    if place < n_neighbors:
        costs[row, np.uint64(place)] = cost
        indexes[row, np.uint64(place)] = index
    return costs[row, -1]
