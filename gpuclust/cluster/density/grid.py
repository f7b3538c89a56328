"""DBSCAN's searches on a grid (Gunawan, 2013), for Euclidean rows of up to three columns.

A cell's diagonal is just under the radius. So all rows of a heavy cell are core rows, the core rows
of any cell share a cluster, and a row's neighbours lie within two cells along each axis.

Cells are sorted by their position in the grid, the last axis fastest. The cells around one then
form a few *strips* of consecutive cells, whose ends only advance from one cell to the next.
"""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import frozen, inlined, kernel
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._linalg.union_find import components
from gpuclust.metrics.spaces import Neighbours

# These keep the result exact.
_REACH = 2
_MAX_CELLS_PER_AXIS = 2**24  # so that rounding moves a row by far less than the margin
_MARGIN = 1 - 1e-6

# These change only speed. Two cells are compared row by row, so in fuller ones the tree is faster.
_MAX_MEAN_CELLMATES = 5000
_MIN_ROWS_FOR_A_BOX = 16
_WORK_PER_ROW = 2000  # in multiply-adds of the tiles


class Grid(NamedTuple):
    """The rows in the order of their cells. A place is a position in that order."""

    order: Array  # (n_samples,): the row at each place
    points: Array  # (n_samples, n_features)
    keys: Array  # (n_cells + 1,): each occupied cell's position in the grid, and one beyond all
    starts: Array  # (n_cells + 1,): each cell's first place
    strip_offsets: Array  # (n_strips,): from a cell's key to that of each strip's middle
    radius: float  # squared

    @classmethod
    def of(cls, X: Array, radius: float) -> "Grid | None":
        """Return the grid for a squared radius, or None if it would be too fine or too coarse."""
        n_samples, n_features = X.shape
        side = _MARGIN * (radius / n_features) ** 0.5
        columns = np.ascontiguousarray(X.T)
        lows = columns.min(axis=1)
        extents = columns.max(axis=1) - lows
        if not extents.max() < _MAX_CELLS_PER_AXIS * side:
            return None
        shape = (extents / side).astype(np.int64) + 2 * _REACH + 1
        row_bits = n_samples.bit_length()
        if shape.prod(dtype=float) >= 2.0 ** (62 - row_bits):
            return None

        strides = np.r_[np.cumprod(shape[:0:-1])[::-1], 1]
        packed = np.arange(n_samples)  # sorting plain integers is several times faster
        for column, low, stride in zip(columns, lows, strides, strict=True):
            packed += ((column - low) / side).astype(np.int64) * (stride << row_bits)
        packed.sort()
        order, keys = packed & ((1 << row_bits) - 1), packed >> row_bits
        starts = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1], True])
        if np.sum(np.diff(starts) ** 2) > _MAX_MEAN_CELLMATES * n_samples:
            return None
        steps = product(range(-_REACH, _REACH + 1), repeat=n_features - 1)
        offsets = np.array([np.dot(step, strides[:-1]) for step in steps], np.int64)
        offsets = offsets[np.argsort(np.abs(offsets), kind="stable")]  # the nearest first
        cell_keys = np.r_[keys[starts[:-1]], np.iinfo(np.int64).max]
        return cls(order, frozen(X.take(order, axis=0)), cell_keys, starts, offsets, radius)

    def search(self, weights: Array, min_weight: float) -> tuple[Array, Array, Array, Neighbours]:
        """Return which rows are core, a group for each, the border rows, and their nearest two.

        Core rows share a group just if they are connected.
        """
        n_samples, n_cells = len(self.order), len(self.starts) - 1
        is_core = np.empty(n_samples, bool)
        self._over_cells(_mark_core_rows, frozen(weights.take(self.order)), min_weight, is_core)

        parents = np.arange(n_cells, dtype=np.int32)
        box = np.empty((2, self.points.shape[1]))
        has_cores = np.logical_or.reduceat(is_core, self.starts[:-1])
        span = self._span()
        for start in range(0, n_cells, span):  # in turn, as they all change the same sets
            stop = min(start + span, n_cells)
            _link_cells(self, is_core, has_cores, parents, box, self._strips_at(start), start, stop)
        cell_groups = components(n_cells, np.arange(n_cells), parents)[1]

        others = np.flatnonzero(~is_core)
        nearest = Neighbours(np.full((len(others), 2), -1), np.full((len(others), 2), np.inf))
        slots = np.cumsum(~is_core, dtype=np.int32) - 1
        self._over_cells(_find_nearest_cores, is_core, slots, *nearest)
        is_border = nearest.indexes[:, 0] >= 0

        row_is_core, groups = np.empty(n_samples, bool), np.empty(n_samples, np.int32)
        row_is_core[self.order] = is_core
        groups[self.order] = np.repeat(cell_groups, np.diff(self.starts))
        nearest = Neighbours(nearest.indexes[is_border], nearest.costs[is_border])
        return row_is_core, groups, self.order[others[is_border]], nearest

    def _span(self) -> int:
        """Return how many cells one call of a kernel takes."""
        n_cells = len(self.starts) - 1
        return balanced_span(n_cells, _WORK_PER_ROW * len(self.order) // n_cells)

    def _over_cells(self, loop: Callable[..., None], *args: Any) -> None:
        """Call ``loop(grid, *args, strips, start, stop)`` for spans of cells, on all threads."""
        n_cells = len(self.starts) - 1
        span = self._span()
        over_spans(lambda a, b: loop(self, *args, self._strips_at(a), a, b), n_cells, span)

    def _strips_at(self, cell: int) -> Array:
        """Return (n_strips, 2) ranges of cells, from which `_advance` reaches those of ``cell``."""
        firsts = np.searchsorted(self.keys, self.keys[cell] + self.strip_offsets - _REACH)
        return np.column_stack([firsts, firsts])


@inlined
def _advance(grid: Grid, strips: Array, cell: int) -> None:
    """Move the ends of each strip on to the cells that lie around ``cell``."""
    for strip in range(len(strips)):
        middle = grid.keys[cell] + grid.strip_offsets[strip]
        while grid.keys[strips[strip, 0]] < middle - _REACH:
            strips[strip, 0] += 1
        while grid.keys[strips[strip, 1]] <= middle + _REACH:
            strips[strip, 1] += 1


@inlined
def _square(points: Array, i: int, j: int) -> float:
    """Return the squared distance between two places."""
    total = 0.0
    for column in range(points.shape[1]):
        total += (points[np.uint64(i), column] - points[np.uint64(j), column]) ** 2
    return total


@kernel
def _mark_core_rows(
    grid: Grid,
    weights: Array,
    min_weight: float,
    is_core: Array,
    strips: Array,
    start: int,
    stop: int,
) -> None:
    """Fill ``is_core`` for the places in the cells from ``start`` to ``stop``."""
    for cell in range(start, stop):
        first, last = grid.starts[cell], grid.starts[cell + 1]
        cell_weight = 0.0
        for i in range(first, last):
            cell_weight += weights[i]
            is_core[i] = True
        if cell_weight >= min_weight:
            continue
        _advance(grid, strips, cell)
        for i in range(first, last):
            total = 0.0
            for strip in range(len(strips)):
                for j in range(grid.starts[strips[strip, 0]], grid.starts[strips[strip, 1]]):
                    total += weights[np.uint64(j)] * (_square(grid.points, i, j) <= grid.radius)
                if total >= min_weight:
                    break
            is_core[i] = total >= min_weight


@kernel
def _link_cells(
    grid: Grid,
    is_core: Array,
    has_cores: Array,
    parents: Array,
    box: Array,
    strips: Array,
    start: int,
    stop: int,
) -> None:
    """Join each cell's set with that of any earlier cell whose core rows reach its own."""
    for cell in range(start, stop):
        if not has_cores[cell]:
            continue
        _advance(grid, strips, cell)
        for strip in range(len(strips)):
            for other in range(min(strips[strip, 1], cell) - 1, strips[strip, 0] - 1, -1):
                if not has_cores[other]:
                    continue
                root, other_root = _root(parents, cell), _root(parents, other)
                if root != other_root and _cores_reach(grid, is_core, cell, other, box):
                    parents[max(root, other_root)] = min(root, other_root)


@inlined
def _root(parents: Array, cell: int) -> int:
    """Return the root of a cell's set, and halve the path to it."""
    while parents[cell] != cell:
        parents[cell] = parents[parents[cell]]
        cell = parents[cell]
    return cell


@inlined
def _cores_reach(grid: Grid, is_core: Array, cell: int, other: int, box: Array) -> bool:
    """Return whether some core row of one cell is within the radius of one of the other.

    ``box`` is scratch space for the other's bounding box, which spares most rows the comparison.
    """
    first, last = grid.starts[other], grid.starts[other + 1]
    has_box = False
    for i in range(grid.starts[cell], grid.starts[cell + 1]):
        if not is_core[i] or (has_box and _square_to_box(grid.points, i, box) > grid.radius):
            continue
        for j in range(first, last):
            if is_core[j] and _square(grid.points, i, j) <= grid.radius:
                return True
        if not has_box and last - first >= _MIN_ROWS_FOR_A_BOX:
            _fill_box(box, grid.points[first:last])
            has_box = True
    return False


@inlined
def _fill_box(box: Array, points: Array) -> None:
    """Write the (2, n_features) minima and maxima of the points."""
    for column in range(points.shape[1]):
        low = high = points[0, column]
        for i in range(len(points)):
            low, high = min(low, points[i, column]), max(high, points[i, column])
        box[0, column], box[1, column] = low, high


@inlined
def _square_to_box(points: Array, i: int, box: Array) -> float:
    """Return the squared distance from a place to the nearest point of a box."""
    total = 0.0
    for column in range(points.shape[1]):
        total += max(box[0, column] - points[i, column], points[i, column] - box[1, column], 0) ** 2
    return total


@kernel
def _find_nearest_cores(
    grid: Grid,
    is_core: Array,
    slots: Array,
    rows: Array,
    costs: Array,
    strips: Array,
    start: int,
    stop: int,
) -> None:
    """Write the nearest two core rows within the radius of each place that is not one."""
    for cell in range(start, stop):
        for i in range(grid.starts[cell], grid.starts[cell + 1]):
            if is_core[i]:
                continue
            _advance(grid, strips, cell)
            slot = slots[i]
            for strip in range(len(strips)):
                for j in range(grid.starts[strips[strip, 0]], grid.starts[strips[strip, 1]]):
                    if not is_core[j]:
                        continue
                    square = _square(grid.points, i, j)
                    if square <= min(grid.radius, costs[slot, 1]):
                        place = 0 if square < costs[slot, 0] else 1
                        rows[slot, 1], costs[slot, 1] = rows[slot, 0], costs[slot, 0]
                        rows[slot, place], costs[slot, place] = grid.order[j], square
