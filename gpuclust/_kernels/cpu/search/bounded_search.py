"""The nearest centre, skipping what bounds from the last call rule out.

The bounds are those of Yinyang k-means (Ding et al., 2015). Centres are put in groups of
neighbours. Each sample keeps an upper bound on the distance to its centre and, for each group, a
lower bound on the distance to the other centres in it. A call has three stages:

1. The bounds are loosened by the drifts, which are how far the centres have moved.
2. Where a group's lower bound overlaps the upper bound, a filter (`filters.py`) tightens both.
3. Samples whose bounds still overlap are refined in float64.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.distances import exact_square, paired_squared_distances
from gpuclust._kernels.cpu.search.filters import (
    MAX_LOWER_BOUND,
    MIN_DISTANCE,
    Float32Filter,
    Int16Filter,
    bound_distances,
)
from gpuclust._kernels.cpu.search.work_lists import enqueue, first_lanes
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES
from gpuclust._kernels.scaling import Frame

# These keep the bounds true, and so the labels exact. Each outweighs two float32 roundings.
_ROUND_UP = 1 + 2.0**-22
_ROUND_DOWN = 1 - 2.0**-22

# These change only speed.
_MIN_INT16_FEATURES = 20  # from here on the int16 filter is the faster
_MAX_REFINED_FRACTION = 1 / 12  # of all pairs; beyond it, refining costs more than int16 saves
_MIN_GROUP_VALUES = 2048  # a group must repay packing a panel for it
_MIN_GROUP_SIZE = 32
_MAX_UNGROUPED_SAMPLES = 4096  # so few would not repay sorting the centres
_BATCH_SIZE = 2048  # samples that stay in cache while they are compared with every group
_N_POWER_ITERATIONS = 3


class Groups(NamedTuple):
    """The centres in an order of slots, such that each ``size`` consecutive ones are neighbours."""

    size: int
    centre_of_slot: Array
    group_of_centre: Array

    @classmethod
    def of(cls, centres: Array, n_samples: int) -> "Groups":
        """Return the groups in which to search these centres for this many samples."""
        n_clusters, n_features = centres.shape
        n_groups = 1
        if n_samples > _MAX_UNGROUPED_SAMPLES:
            min_size = max(_MIN_GROUP_SIZE, _MIN_GROUP_VALUES // n_features)
            max_groups = n_features // 2  # so that the bounds stay smaller than X
            n_groups = max(1, min(n_clusters // min_size, max_groups))
        size = round_up(math.ceil(n_clusters / n_groups), COLUMNS)
        order = _bisection_order(centres, np.arange(n_clusters, dtype=np.int32), size)
        return cls(size, order, (np.argsort(order) // size).astype(np.int32))


@np.errstate(all="ignore")
def _bisection_order(centres: Array, indexes: Array, group_size: int) -> Array:
    """Return the indexes reordered by recursive splits across their centres' principal axis."""
    if len(indexes) <= group_size:
        return indexes
    points = centres[indexes]
    points -= points.mean(axis=0)
    projections = points[:, 0]
    for _ in range(_N_POWER_ITERATIONS):  # with einsum, as BLAS threads would linger
        axis = np.einsum("i,ij", projections / np.abs(projections).max(), points)
        projections = np.einsum("ij,j", points, axis / np.abs(axis).max())
    indexes = indexes[np.argsort(projections)]
    n_groups_in_first_half = (len(indexes) // group_size + 1) // 2
    halves = np.split(indexes, [n_groups_in_first_half * group_size])
    return np.concatenate([_bisection_order(centres, half, group_size) for half in halves])


class Bounds(NamedTuple):
    """Each sample's label and bounds on its scaled distances, padded to whole vectors."""

    labels: Array
    upper: Array
    lower: Array  # (n_groups, n_samples)

    @classmethod
    def zeros(cls, n_samples: int, n_groups: int) -> "Bounds":
        """Return bounds that mean nothing until infinite drifts have loosened them."""
        n_padded = round_up(n_samples, LANES)
        return cls(
            labels=aligned((n_padded,), np.int32),
            upper=aligned((n_padded,), np.float32),
            lower=aligned((n_groups, n_padded), np.float32),
        )


class Scratch(NamedTuple):
    """One thread's temporary arrays for one batch of samples."""

    panel: Array
    work_list: Array  # the samples to compare with the current group
    own_groups: Array  # the group of each sample's centre, or -1 if its bounds still hold
    own_lower: Array  # a lower bound on the distance to each sample's centre
    panel_slots: Array  # this and the next hold what `bound_distances` returned, lane by lane
    panel_bounds: Array

    @classmethod
    def of(cls, distance_filter: Float32Filter | Int16Filter) -> "Scratch":
        """Return new scratch space for this filter."""
        return cls(
            distance_filter.new_panel(),
            work_list=np.zeros(_BATCH_SIZE + 2 * LANES, np.int32),
            own_groups=np.empty(_BATCH_SIZE, np.int32),
            own_lower=np.empty(_BATCH_SIZE, np.float32),
            panel_slots=np.empty(LANES, np.int32),
            panel_bounds=np.empty(3 * LANES, np.float32),
        )


class BoundedSearch:
    """The search for the nearest centre, for one X and centres that move from call to call."""

    _groups: Groups
    _group_starts: Array  # the first slot of each group
    _bounds: Bounds

    def __init__(self, X: Array) -> None:
        self._X = frozen(X)
        self._scaling = Frame.of(X)
        filter_class = Int16Filter if X.shape[1] >= _MIN_INT16_FEATURES else Float32Filter
        self._filter: Float32Filter | Int16Filter = filter_class.of(self._X, self._scaling)
        self._centres = X[:0]  # those for which the bounds hold

    def nearest(self, centres: Array) -> Array:
        """Return the int32 index of the nearest centre to each sample, and update the bounds."""
        X = self._X
        n_samples, n_features = X.shape
        n_clusters = len(centres)
        centres = frozen(centres.copy())
        if n_clusters == len(self._centres):
            drifts = self._drifts_to(centres)
        else:
            self._reset_bounds(centres)
            drifts = np.full(n_clusters, np.inf, np.float32)
        self._centres = centres

        groups = self._groups
        bounds = self._bounds
        group_drifts = np.maximum.reduceat(drifts[groups.centre_of_slot], self._group_starts)
        distance_filter = self._filter.with_centres(centres[groups.centre_of_slot])
        arguments = distance_filter, X, centres, drifts, group_drifts, bounds, groups
        labels = np.empty(n_samples, np.int32)

        def search_span(start: int, stop: int) -> int:
            n_refined: int = _search(*arguments, Scratch.of(distance_filter), start, stop)
            labels[start:stop] = bounds.labels[start:stop]
            return n_refined

        work_per_sample = (n_clusters + 16) * (n_features + 8) // 4
        span = balanced_span(n_samples, work_per_sample, LANES)
        n_refined = sum(over_spans(search_span, n_samples, span))

        is_too_coarse = n_refined > _MAX_REFINED_FRACTION * n_samples * n_clusters
        if is_too_coarse and isinstance(distance_filter, Int16Filter):
            self._filter = Float32Filter.of(X, self._scaling)
        return labels

    def _reset_bounds(self, centres: Array) -> None:
        """Group these centres, and forget all bounds."""
        self._groups = Groups.of(centres, len(self._X))
        self._group_starts = np.arange(0, len(centres), self._groups.size)
        self._bounds = Bounds.zeros(len(self._X), len(self._group_starts))

    def _drifts_to(self, centres: Array) -> Array:
        """Return float32 upper bounds on the scaled distance that each centre has moved."""
        same_index = np.arange(len(centres), dtype=np.int32)
        squares = paired_squared_distances(centres, self._centres, same_index)
        with np.errstate(over="ignore"):
            return (np.sqrt(squares) * (self._scaling.scale * _ROUND_UP)).astype(np.float32)


@kernel
def _search(
    distance_filter: Any,
    X: Array,
    centres: Array,
    drifts: Array,
    group_drifts: Array,
    bounds: Bounds,
    groups: Groups,
    scratch: Scratch,
    start: int,
    stop: int,
) -> int:
    """Update the labels and bounds of ``start:stop``, and return how many pairs were refined."""
    n_groups = len(group_drifts)
    batch_size = len(scratch.own_groups)
    n_refined = 0
    for first in range(start, stop, batch_size):
        last = min(first + batch_size, stop)
        _loosen_bounds(bounds, groups, scratch.own_groups, drifts, group_drifts, first, last)

        # The first sweep compares each sample with its own group, for an upper bound that rules
        # out most groups in the second. They share one loop so that the filter is inlined once.
        n_sweeps = 1 if n_groups == 1 else 2
        for turn in range(n_sweeps * n_groups):
            is_own = turn < n_groups
            group = turn % n_groups
            n_listed = _list_candidates(bounds, scratch, group, is_own, first, last)
            first_slot = group * groups.size
            last_slot = min(first_slot + groups.size, len(centres))
            for at in range(0, n_listed, LANES):
                found = bound_distances(
                    distance_filter, scratch.panel, scratch.work_list, at, first_slot, last_slot
                )
                _tighten_bounds(bounds, groups, scratch, found, group, is_own, at, n_listed, first)

        for row in range(first, last, LANES):
            ambiguous = _overlapping_lanes(bounds, row) & first_lanes(last - row)
            while ambiguous:
                i = row + simd.lowest_bit(ambiguous)
                n_refined += _refine(bounds, groups, X, centres, distance_filter.scale, i)
                ambiguous &= ambiguous - 1
    return n_refined


@inlined
def _loosen_bounds(
    bounds: Bounds,
    groups: Groups,
    own_groups: Array,
    drifts: Array,
    group_drifts: Array,
    first: int,
    last: int,
) -> None:
    """Apply the triangle inequality to the bounds of ``first:last``, and fill ``own_groups``."""
    for row in range(first, last, LANES):
        labels = simd.load(bounds.labels, row)
        upper = (simd.load(bounds.upper, row) + simd.gather(drifts, labels)) * _ROUND_UP
        simd.store(bounds.upper, row, upper)

        min_lower = simd.full(MAX_LOWER_BOUND)
        for group in range(len(group_drifts)):
            at = group * len(bounds.upper) + row
            lower = (simd.load(bounds.lower, at) - group_drifts[group]) * _ROUND_DOWN
            lower = simd.maximum(lower, 0.0)
            simd.store(bounds.lower, at, lower)
            min_lower = simd.minimum(lower, min_lower)

        own_group = simd.full(np.int32(0))
        if len(group_drifts) > 1:
            own_group = simd.gather(groups.group_of_centre, labels)
        simd.store(own_groups, row - first, simd.where(min_lower > upper, -1, own_group))


@inlined
def _list_candidates(
    bounds: Bounds, scratch: Scratch, group: int, is_own: bool, first: int, last: int
) -> int:
    """List the samples to compare with this group, and return their number.

    If ``is_own``, those are the samples whose own group it is. Otherwise they are the other
    samples whose bounds do not rule it out. The list is padded to a whole vector.
    """
    n_listed = 0
    for row in range(first, last, LANES):
        selected = simd.bits(simd.load(scratch.own_groups, row - first) == group)
        if not is_own:
            lower = simd.load(bounds.lower, group * len(bounds.upper) + row)
            ruled_out = simd.bits(lower > simd.load(bounds.upper, row))
            selected = ~(selected | ruled_out)
        n_listed = enqueue(scratch.work_list, n_listed, row, selected & first_lanes(last - row))
    simd.store(scratch.work_list, n_listed, simd.full(np.int32(first)))
    return n_listed


@inlined
def _tighten_bounds(
    bounds: Bounds,
    groups: Groups,
    scratch: Scratch,
    found: Any,
    group: int,
    is_own: bool,
    at: int,
    n_listed: int,
    first: int,
) -> None:
    """Update the samples ``work_list[at:]`` with what `bound_distances` found in this group."""
    panel_bounds = scratch.panel_bounds
    simd.store(scratch.panel_slots, 0, found[0])
    simd.store(panel_bounds, 0, found[1])
    simd.store(panel_bounds, LANES, found[2])
    simd.store(panel_bounds, 2 * LANES, found[3])
    # Unsigned indexes spare Numba's check for negative ones.
    for lane in range(min(LANES, n_listed - at)):
        i = np.uint32(scratch.work_list[at + lane])
        best_lower = panel_bounds[lane]
        best_upper = panel_bounds[LANES + lane]
        if not is_own:
            if not best_upper < bounds.upper[i]:
                bounds.lower[group, i] = best_lower
                continue
            # The sample changes group, so its old centre becomes one of the others.
            old_group = np.uint32(groups.group_of_centre[np.uint32(bounds.labels[i])])
            old_lower = scratch.own_lower[np.uint32(i - first)]
            bounds.lower[old_group, i] = min(old_lower, bounds.lower[old_group, i])
        bounds.labels[i] = groups.centre_of_slot[np.uint32(scratch.panel_slots[lane])]
        bounds.upper[i] = best_upper
        bounds.lower[group, i] = panel_bounds[2 * LANES + lane]
        scratch.own_lower[np.uint32(i - first)] = best_lower


@inlined
def _overlapping_lanes(bounds: Bounds, row: int) -> Any:
    """Return the bit mask of the samples from ``row`` for which some group is not ruled out."""
    upper = simd.load(bounds.upper, row)
    separated = -1  # all bits
    for group in range(len(bounds.lower)):
        separated &= simd.bits(simd.load(bounds.lower, group * len(bounds.upper) + row) > upper)
    return ~separated


@inlined
def _refine(bounds: Bounds, groups: Groups, X: Array, centres: Array, scale: float, i: int) -> int:
    """Label and bound sample i in float64, and return how many distances that took."""
    best = np.int64(bounds.labels[i])
    best_square = np.inf
    n_refined = 0
    for group in range(len(bounds.lower)):
        if bounds.lower[group, i] > bounds.upper[i]:
            continue
        bounds.lower[group, i] = MAX_LOWER_BOUND
        for slot in range(group * groups.size, min((group + 1) * groups.size, len(centres))):
            if n_refined == 0:
                best_square = exact_square(X, i, centres, best)
            n_refined += 1
            other = np.int64(groups.centre_of_slot[slot])
            if other == best:
                continue
            other_square = exact_square(X, i, centres, other)
            if other_square < best_square or (other_square == best_square and other < best):
                best, other = other, best
                best_square, other_square = other_square, best_square
            # Whichever of the two is farther now bounds its own group.
            lower = math.sqrt(other_square) * scale * _ROUND_DOWN - MIN_DISTANCE
            if lower < bounds.lower[groups.group_of_centre[other], i]:
                bounds.lower[groups.group_of_centre[other], i] = lower
    bounds.labels[i] = best
    bounds.upper[i] = math.sqrt(best_square) * scale * _ROUND_UP + MIN_DISTANCE
    return n_refined
