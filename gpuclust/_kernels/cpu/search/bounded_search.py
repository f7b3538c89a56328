"""The nearest centre, skipping what bounds from the last call rule out.

The bounds are those of Yinyang k-means (Ding et al., 2015). Centres are put in groups of
neighbours. Each row keeps an upper bound on the distance to its centre and, for each group, a
lower bound on the distance to the other centres in it. When centres move, bounds loosen by as much.
A group is surveyed only for the rows whose bounds overlap.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array
from gpuclust._kernels.cpu.compiler import aligned, frozen, inlined, kernel, round_up
from gpuclust._kernels.cpu.distances import exact_square, paired_squared_distances
from gpuclust._kernels.cpu.search.queues import enqueue, first_lanes
from gpuclust._kernels.cpu.search.screens import CEILING, FLOOR, AngleScreen, GapScreen, survey
from gpuclust._kernels.cpu.threads import balanced_span, over_spans
from gpuclust._kernels.cpu.tiles import COLUMNS
from gpuclust._kernels.cpu.vector import simd
from gpuclust._kernels.cpu.vector.simd import LANES
from gpuclust._kernels.frame import Frame

_WIDE = 20  # columns from which the int16 screen is the faster
_GROUP_VALUES = 2048  # a group is large enough to repay packing a panel for it
_LEAST_GROUP = 32
_ROWS_TO_GROUP = 4096
_BATCH = 2048  # rows that stay in cache while they meet every group
_MOST_RECHECKED = 1 / 12  # share of all pairs at which rechecks cost more than int16 saves
_UP, _DOWN = 1 + 2.0**-22, 1 - 2.0**-22


class Groups(NamedTuple):
    """Centres in slots, such that each ``size`` consecutive slots are near each other."""

    size: int
    centre_in: Array  # by slot
    group_of: Array  # by centre

    @classmethod
    def of(cls, centres: Array, n_rows: int) -> "Groups":
        count, width = centres.shape
        # Bounds stay smaller than the rows, and few rows would not repay sorting the centres.
        most_groups = max(1, width // 2) if n_rows > _ROWS_TO_GROUP else 1
        wanted = min(most_groups, max(1, count // max(_LEAST_GROUP, _GROUP_VALUES // width)))
        size = round_up(-(-count // wanted), COLUMNS)
        centre_in = _neighbourly_order(centres, np.arange(count, dtype=np.int32), size)
        return cls(size, centre_in, (np.argsort(centre_in) // size).astype(np.int32))


@np.errstate(all="ignore")
def _neighbourly_order(centres: Array, chosen: Array, size: int) -> Array:
    if len(chosen) <= size:
        return chosen
    points = centres[chosen]
    points -= points.mean(axis=0)
    positions = points[:, 0]
    for _ in range(3):  # toward the principal axis; einsum, as BLAS threads would linger
        axis = np.einsum("i,ij", positions / np.abs(positions).max(), points)
        positions = np.einsum("ij,j", points, axis / np.abs(axis).max())
    chosen = chosen[np.argsort(positions)]
    halves = np.split(chosen, [(len(chosen) // size + 1) // 2 * size])
    return np.concatenate([_neighbourly_order(centres, half, size) for half in halves])


class Bounds(NamedTuple):
    """What each row remembers, in the frame's units, padded to whole vectors."""

    labels: Array
    upper: Array
    lower: Array  # (groups, rows)

    @classmethod
    def unknown(cls, n_rows: int, n_groups: int) -> "Bounds":
        padded = round_up(n_rows, LANES)
        lower = aligned((n_groups, padded), np.float32)
        return cls(aligned((padded,), np.int32), aligned((padded,), np.float32), lower)


class Scratch(NamedTuple):
    """One thread's room for one batch of rows."""

    panel: Array
    queue: Array  # rows waiting to meet a group
    output_device: Array  # the group of each row's centre; -1 if the bounds still hold
    held: Array  # a lower bound on the distance to each row's centre
    winners: Array
    findings: Array

    @classmethod
    def of(cls, screen: GapScreen | AngleScreen) -> "Scratch":
        return cls(
            screen.new_panel(),
            queue=np.zeros(_BATCH + 2 * LANES, np.int32),
            output_device=np.empty(_BATCH, np.int32),
            held=np.empty(_BATCH, np.float32),
            winners=np.empty(LANES, np.int32),
            findings=np.empty(3 * LANES, np.float32),
        )


class BoundedSearch:
    """``nearest(X, centres)`` for one X and centres that change."""

    def __init__(self, X: Array) -> None:
        self._X = frozen(X)
        self._frame = Frame.of(X)
        kind = AngleScreen if X.shape[1] >= _WIDE else GapScreen
        self._screen: GapScreen | AngleScreen = kind.of(self._X, self._frame)
        self._centres = X[:0]

    def __call__(self, centres: Array) -> Array:
        X, (n_rows, width) = self._X, self._X.shape
        centres = frozen(centres.copy())
        drifts = self._follow(centres)
        groups = self._groups
        group_drifts = np.maximum.reduceat(drifts[groups.centre_in], self._group_starts)
        screen = self._screen.facing(centres[groups.centre_in])
        labels = np.empty(n_rows, np.int32)

        def search(start: int, stop: int) -> int:
            state = self._bounds, groups, Scratch.of(screen)
            rechecked: int = _search(screen, X, centres, drifts, group_drifts, *state, start, stop)
            labels[start:stop] = self._bounds.labels[start:stop]
            return rechecked

        span = balanced_span(n_rows, (len(centres) + 16) * (width + 8) // 4, LANES)
        rechecked = sum(over_spans(search, n_rows, span))
        if rechecked > _MOST_RECHECKED * n_rows * len(centres) and isinstance(screen, AngleScreen):
            self._screen = GapScreen.of(X, self._frame)  # int16 is too coarse for these rows
        return labels

    def _follow(self, centres: Array) -> Array:
        """How far each centre has moved since the bounds were right."""
        former, self._centres = self._centres, centres
        if len(former) != len(centres):
            self._groups = Groups.of(centres, len(self._X))
            self._group_starts = np.arange(0, len(centres), self._groups.size)
            self._bounds = Bounds.unknown(len(self._X), len(self._group_starts))
            return np.full(len(centres), np.inf, np.float32)
        squares = paired_squared_distances(centres, former, np.arange(len(centres), dtype=np.int32))
        with np.errstate(over="ignore"):
            return (np.sqrt(squares) * (self._frame.scale * _UP)).astype(np.float32)


@kernel
def _search(
    screen: Any,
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
    """Bring the labels of rows ``start:stop`` up to date. Counts the distances rechecked."""
    n_groups, rechecked = len(group_drifts), 0
    for first in range(start, stop, len(scratch.output_device)):
        last = min(first + len(scratch.output_device), stop)
        _loosen(bounds, groups, scratch.output_device, drifts, group_drifts, first, last)
        # Every row meets its own group first, for an upper bound that rules out most others.
        for turn in range(n_groups if n_groups == 1 else 2 * n_groups):
            at_home, group = turn < n_groups, turn % n_groups
            waiting = _line_up(bounds, scratch, group, at_home, first, last)
            slots = group * groups.size
            end = min(slots + groups.size, len(centres))
            for at in range(0, waiting, LANES):
                found = survey(screen, scratch.panel, scratch.queue, at, slots, end)
                _merge(bounds, groups, scratch, found, group, at_home, at, waiting, first)
        for row in range(first, last, LANES):
            upper, clear = simd.load(bounds.upper, row), -1
            for group in range(n_groups):
                clear &= simd.bits(simd.load(bounds.lower, group * len(bounds.upper) + row) > upper)
            doubtful = ~clear & first_lanes(last - row)
            while doubtful:
                i = row + simd.lowest_bit(doubtful)
                rechecked += _settle(bounds, groups, X, centres, screen.scale, i)
                doubtful &= doubtful - 1
    return rechecked


@inlined
def _loosen(
    bounds: Bounds,
    groups: Groups,
    output_device: Array,
    drifts: Array,
    group_drifts: Array,
    first: int,
    last: int,
) -> None:
    for row in range(first, last, LANES):
        labels = simd.load(bounds.labels, row)
        upper = (simd.load(bounds.upper, row) + simd.gather(drifts, labels)) * _UP
        simd.store(bounds.upper, row, upper)
        least = simd.full(CEILING)
        for group in range(len(group_drifts)):
            at = group * len(bounds.upper) + row
            lower = simd.maximum((simd.load(bounds.lower, at) - group_drifts[group]) * _DOWN, 0.0)
            simd.store(bounds.lower, at, lower)
            least = simd.minimum(lower, least)
        own = simd.full(np.int32(0))
        if len(group_drifts) > 1:
            own = simd.gather(groups.group_of, labels)
        simd.store(output_device, row - first, simd.where(least > upper, -1, own))


@inlined
def _line_up(
    bounds: Bounds, scratch: Scratch, group: int, at_home: bool, first: int, last: int
) -> int:
    """Queue the rows that have to meet this group, and pad the queue to a whole vector."""
    waiting = 0
    for row in range(first, last, LANES):
        due = simd.bits(simd.load(scratch.output_device, row - first) == group)
        if not at_home:
            lower = simd.load(bounds.lower, group * len(bounds.upper) + row)
            due = ~(due | simd.bits(lower > simd.load(bounds.upper, row)))
        waiting = enqueue(scratch.queue, waiting, row, due & first_lanes(last - row))
    simd.store(scratch.queue, waiting, simd.full(np.int32(first)))
    return waiting


@inlined
def _merge(
    bounds: Bounds,
    groups: Groups,
    scratch: Scratch,
    found: Any,
    group: int,
    at_home: bool,
    at: int,
    waiting: int,
    first: int,
) -> None:
    findings = scratch.findings
    simd.store(scratch.winners, 0, found[0])
    simd.store(findings, 0, found[1])
    simd.store(findings, LANES, found[2])
    simd.store(findings, 2 * LANES, found[3])
    for lane in range(min(LANES, waiting - at)):
        i = np.uint32(scratch.queue[at + lane])
        least, most = findings[lane], findings[LANES + lane]
        if not at_home:
            if not most < bounds.upper[i]:
                bounds.lower[group, i] = least
                continue
            former = np.uint32(groups.group_of[np.uint32(bounds.labels[i])])
            held = scratch.held[np.uint32(i - first)]
            bounds.lower[former, i] = min(held, bounds.lower[former, i])
        bounds.labels[i] = groups.centre_in[np.uint32(scratch.winners[lane])]
        bounds.upper[i] = most
        bounds.lower[group, i] = findings[2 * LANES + lane]
        scratch.held[np.uint32(i - first)] = least


@inlined
def _settle(bounds: Bounds, groups: Groups, X: Array, centres: Array, scale: float, i: int) -> int:
    """Decide row i by exact distances to the groups that its bounds leave open."""
    best, least, rechecked = np.int64(bounds.labels[i]), np.inf, 0
    for group in range(len(bounds.lower)):
        if bounds.lower[group, i] > bounds.upper[i]:
            continue
        bounds.lower[group, i] = CEILING
        for slot in range(group * groups.size, min((group + 1) * groups.size, len(centres))):
            if not rechecked:
                least = exact_square(X, i, centres, best)
            rechecked += 1
            other = np.int64(groups.centre_in[slot])
            if other == best:
                continue
            square = exact_square(X, i, centres, other)
            if square < least or (square == least and other < best):
                best, least, other, square = other, square, best, least
            bound = math.sqrt(square) * scale * _DOWN - FLOOR
            if bound < bounds.lower[groups.group_of[other], i]:
                bounds.lower[groups.group_of[other], i] = bound
    bounds.labels[i] = best
    bounds.upper[i] = math.sqrt(least) * scale * _UP + FLOOR
    return rechecked
