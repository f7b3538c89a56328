"""Searching the k-d tree, for a panel of nearby queries at a time, one to a lane.

A *goal* says what the search is for. It is offered each row that may cost no more than it still
wants, and answers with what it wants from then on. In many columns few nodes can be skipped, and
the search becomes brute force at the tiles' rate.

The cost of rows i and j is max(d_ij / (h_i + h_j), core_i, core_j). For Ward's cost h is
1 / (2 size), and otherwise it is 1/2. Core distances are 0 but for mutual reachability. Distances
and costs lack the metric's scale.
"""

from threading import Event
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu import metrics, tiles
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, method
from gpuclust._kernels.cpu.search import scanners
from gpuclust._kernels.cpu.search.scanners import ExactScanner, Int16Scanner, Panels, Scanner
from gpuclust._kernels.cpu.search.tree import LEAF_SIZE, KDTree, node_ranges
from gpuclust._kernels.cpu.search.work_lists import first_lanes
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES
from gpuclust._kernels.neighbour_rules import NeighbourCache, Rules

# These change results.
_SLACK = 1 + 2.0**-21  # a few float32 roundings, so that rounding rules out no tie
_MAX_DEPTH = 32  # enough for every tree whose rows have 32-bit indexes

# These change only speed.
# Multiply-adds after which the kernel returns, so that Ctrl-C is seen: some 0.1 s if all are ties.
_WORK_BETWEEN_INTERRUPTS = 1 << 29
_COLUMNS_TO_ORDER_CHILDREN = 8
# The int16 scanner repays its refining from this size of row, and its coding from so many queries.
_MIN_INT16_ROW_BYTES = 160
_MIN_INT16_QUERIES = 512


@method("max_cost")
def _max_cost(goal: Any, slot: int) -> Any:
    """Return the most that a row may cost to be offered for the query in ``slot``."""


@method("offer")
def _offer(goal: Any, slot: int, index: int, cost: float) -> Any:
    """Offer the row ``index`` for the query in ``slot``, and return the new `_max_cost`."""


class TreeRules(NamedTuple):
    """The `Rules` for each point, in tree order, and for each node."""

    h: Array
    cores: Array
    groups: Array
    node_max_h: Array
    node_min_cores: Array
    node_groups: Array  # the one group of all the node's points, or -1


class Scratch(NamedTuple):
    """The working memory of one thread. Its values have the scanner's dtype and unit."""

    panels: Panels
    h: Array  # (lanes,)
    max_costs: Array  # (lanes,): the most that a row may cost for each query
    bounds: Array  # (COLUMNS, lanes)
    stack: Array  # the nodes that are still to visit


class Traversal(NamedTuple):
    """A tree, ready to be searched under some rules."""

    tree: KDTree
    rules: TreeRules
    scanner: Scanner
    pair_cost: int

    @classmethod
    def of(
        cls, X: Array, rules: Rules, n_queries: int, cache: NeighbourCache, radius: float = np.inf
    ) -> "Traversal":
        """Return the traversal of X, with what the cache has from earlier ones.

        A ``radius`` that the searches will not look beyond changes only their speed.
        """
        if cache.tree is None:
            cache.tree = KDTree.build(X)
        tree, metric = cache.tree, metrics.for_kernels(rules.metric)
        scanner: Scanner = ExactScanner(tree.points, tree.lows, tree.highs, metric)
        if metric.has_squares and X[0].nbytes >= _MIN_INT16_ROW_BYTES:
            if n_queries >= _MIN_INT16_QUERIES and not cache.has_tried_int16:
                cache.int16_scanner = Int16Scanner.of(tree, metric, radius)
                cache.has_tried_int16 = True
            scanner = cache.int16_scanner or scanner
        pair_cost = metrics.pair_cost(rules.metric, X.shape[1])
        return cls(tree, _tree_rules(tree, rules), scanner, pair_cost)

    def in_runs(self, queries: Array, max_queries: int) -> list[Array]:
        """Return the positions in ``queries``, in parts that each lie together in the tree."""
        slots = _in_tree_order(queries, self.tree)[1]
        return np.array_split(slots, len(slots) // max_queries + 1)

    def run(
        self, goal: Any, queries: Array, one_sided: bool = False, max_scanned: int = 2**31
    ) -> None:
        """Offer rows to the goal. A query's slot there is its position in ``queries``.

        A ``one_sided`` search may skip the points that come before a query in the tree. A panel
        gives up after ``max_scanned`` points.
        """
        n_samples, n_features = self.tree.points.shape
        places, slots = _in_tree_order(queries, self.tree)
        inputs = self.tree, self.rules, self.scanner, goal, places, slots, one_sided, max_scanned
        max_pairs = _WORK_BETWEEN_INTERRUPTS // self.pair_cost + 1
        abandoned = Event()

        def search(start: int, stop: int) -> None:
            scratch = _new_scratch(self.scanner)
            # How much the boxes rule out depends on the rows, so a span may take very long.
            try:
                while start < stop and not abandoned.is_set():
                    start = _search(*inputs, scratch, start, stop, max_pairs)
            except BaseException:
                abandoned.set()
                raise

        points_per_query = min(n_samples, 64 << min(n_features, 20))  # a rough estimate
        span = balanced_span(len(places), points_per_query * self.pair_cost, LANES)
        try:
            over_spans(search, len(places), span)
        finally:
            abandoned.set()


def _in_tree_order(queries: Array, tree: KDTree) -> tuple[Array, Array]:
    """Return the queries' places in the tree, ascending, and the row of the results for each."""
    slot_of_row = np.full(len(tree.order), -1, np.int32)
    slot_of_row[queries] = np.arange(len(queries))
    slot_of_place = slot_of_row[tree.order]
    places = np.flatnonzero(slot_of_place >= 0).astype(np.int32)
    return places, slot_of_place[places]


def _tree_rules(tree: KDTree, rules: Rules) -> TreeRules:
    """Put the sizes, core distances and groups in tree order, and summarise them for each node."""
    dtype, n_points, n_nodes = tree.points.dtype, len(tree.order), len(tree.lows)
    if rules.sizes is None:
        h = np.full(n_points, 0.5, dtype)
        node_max_h = np.full(n_nodes, 0.5, dtype)
    else:
        h = (0.5 / rules.sizes[tree.order]).astype(dtype)
        node_max_h = node_ranges(h[:, None])[1].ravel()
    if rules.cores is None:
        cores = np.zeros(n_points, dtype)
        node_min_cores = np.zeros(n_nodes, dtype)
    else:
        cores = (rules.cores.take(tree.order) / rules.metric.scale).astype(dtype, copy=False)
        node_min_cores = node_ranges(cores[:, None])[0].ravel()
    if rules.groups is None:
        groups = tree.order  # each row is a group by itself
        node_groups = np.full(n_nodes, -1, np.int32)
    else:
        groups = rules.groups.take(tree.order).astype(np.int32, copy=False)
        lows, highs = node_ranges(groups[:, None].astype(float))
        node_groups = np.where(lows == highs, lows, -1).astype(np.int32).ravel()
    return TreeRules(h, cores, frozen(groups), node_max_h, node_min_cores, node_groups)


def _new_scratch(scanner: Scanner) -> Scratch:
    """Allocate the working memory of one thread."""
    panels = scanner.new_panels()
    dtype, lanes = panels.values.dtype, panels.values.shape[1]
    h, max_costs = aligned((2, lanes), dtype)
    bounds = aligned((COLUMNS, lanes), dtype)
    return Scratch(panels, h, max_costs, bounds, stack=np.empty(2 * _MAX_DEPTH, np.int64))


@kernel
def _search(
    tree: KDTree,
    rules: TreeRules,
    scanner: Scanner,
    goal: Any,
    places: Array,
    slots: Array,
    one_sided: bool,
    max_scanned: int,
    scratch: Scratch,
    start: int,
    stop: int,
    max_pairs: int,
) -> int:
    """Search for the queries from ``start`` to ``stop``, and return the first that is not done.

    That is ``stop``, unless more than ``max_pairs`` distances have been computed before it.
    """
    panels, stack, max_costs = scratch.panels, scratch.stack, scratch.max_costs
    lanes = simd.lanes_of(max_costs)
    n_leaves = len(tree.lows) // 2
    # The more columns, the less a small box rules out, so leaves are scanned several at a time.
    leaves_per_bucket = min(1 << min(tree.points.shape[1] // 4, 3), n_leaves)
    n_pairs = 0
    for first in range(start, stop, lanes):
        if n_pairs >= max_pairs:
            return first
        n_queries = min(lanes, stop - first)
        own_slots = slots[first : first + n_queries]
        _load_queries(scratch, scanner, rules, goal, places[first : first + n_queries], own_slots)
        live = first_lanes(n_queries)
        h = simd.load(scratch.h, 0)
        groups = simd.gather(rules.groups, simd.load(panels.places, 0))

        own_place = np.int64(panels.places[0 if one_sided else n_queries // 2])
        own_bucket = (n_leaves + own_place // LEAF_SIZE) // leaves_per_bucket
        top = _push_outward_from(stack, own_bucket, one_sided)
        n_scanned = 0
        while top >= 0 and n_scanned <= max_scanned:
            node = stack[top]
            top -= 1
            if tree.lows[node, 0] > tree.highs[node, 0]:  # it is empty
                continue
            max_distances = simd.load(max_costs, 0) * (h + rules.node_max_h[node]) * _SLACK
            wanted = live & ~simd.bits(groups == rules.node_groups[node])
            wanted &= ~simd.bits(max_distances < rules.node_min_cores[node] * scanner.unit)
            if not wanted:
                continue
            wanted &= ~simd.bits(scanners.box_bounds(scanner, panels, node) > max_distances)
            if not wanted:
                continue
            if node < n_leaves // leaves_per_bucket:
                nearer = _nearer_child(tree, node, own_bucket)
                stack[top + 1] = nearer ^ 1
                stack[top + 2] = nearer
                top += 2
                continue

            begin = (node * leaves_per_bucket - n_leaves) * LEAF_SIZE
            end = min(begin + leaves_per_bucket * LEAF_SIZE, len(tree.points))
            n_scanned += end - begin
            for block in range(begin, end, COLUMNS):
                if not wanted & ~simd.bits(_bound_block(scratch, scanner, block) > max_distances):
                    continue
                for j in range(block, min(block + COLUMNS, end)):
                    to_j = simd.load(scratch.bounds, (j - block) * lanes)
                    to_j = simd.maximum(to_j, rules.cores[j] * scanner.unit)
                    too_far = simd.bits(to_j > simd.load(max_costs, 0) * (h + rules.h[j]) * _SLACK)
                    candidates = wanted & ~(too_far | simd.bits(groups == rules.groups[j]))
                    while candidates:
                        lane = simd.lowest_bit(candidates)
                        candidates &= candidates - 1
                        i: Any = np.int64(panels.places[lane])
                        distance = scanners.distance(scanner, i, j, scratch.bounds[j - block, lane])
                        cost = distance / (rules.h[i] + rules.h[j])
                        cost = max(cost, rules.cores[i], rules.cores[j])
                        max_cost = _offer(goal, own_slots[lane], tree.order[j], cost)
                        max_costs[lane] = max_cost * scanner.unit
        n_pairs += n_scanned * lanes
    return stop


@inlined
def _load_queries(
    scratch: Scratch, scanner: Scanner, rules: TreeRules, goal: Any, places: Array, slots: Array
) -> None:
    """Put the queries at these places in the lanes. The last one fills any that are spare."""
    last = len(places) - 1
    for lane in range(LANES):
        scratch.panels.places[lane] = places[min(lane, last)]
    scanners.load(scanner, scratch.panels)
    for lane in range(len(scratch.h)):
        scratch.h[lane] = rules.h[places[min(lane, last)]]
        scratch.max_costs[lane] = _max_cost(goal, slots[min(lane, last)]) * scanner.unit


@inlined
def _bound_block(scratch: Scratch, scanner: Scanner, block: int) -> Any:
    """Store the bounds for the ``COLUMNS`` points from ``block``, and return each query's least."""
    tile = scanners.tile(scanner, scratch.panels, block)
    minima = simd.zeros_like(scratch.bounds) + np.inf
    for offset in range(COLUMNS):
        column = tiles.column_of(tile, offset)
        bounds = scanners.point_bounds(scanner, scratch.panels, column, block + offset)
        simd.store(scratch.bounds, offset * simd.lanes_of(scratch.bounds), bounds)
        minima = simd.minimum(bounds, minima)
    return minima


@inlined
def _push_outward_from(stack: Array, node: int, only_onward: bool) -> int:
    """Stack the sibling of each node on the way down to ``node``, then itself. Return the top."""
    top = 0
    for level in range(_MAX_DEPTH, -1, -1):
        ancestor = node >> level
        sibling = ancestor ^ 1
        if ancestor > 1 and not (only_onward and sibling < ancestor):
            stack[top] = sibling
            top += 1
    stack[top] = node
    return top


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
