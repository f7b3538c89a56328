"""Extreme values, such as -9999 or 1e20 for "no data", and a way to keep them from setting a scale.

A value is extreme if an empty gap, many times as wide as the rest of its column, parts it from that
rest. However many rows have extremes, they are few among the column's distinct values; so tight
clusters that lie far apart are not extreme.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, as_float64, constant, namespace
from gpuclust._ops.chunked import by_rows

# Below this ratio of the gap to the range of the rest, every method copes unaided.
_MIN_GAP_RATIO = 16
_MAX_EXTREME_FRACTION = 0.1  # of a column's distinct values, at each end


class End(NamedTuple):
    """The upper end of each column, or of each negated column. The arrays are on the host."""

    limit: Array  # ordinary values are kept below this
    extreme: Array  # the first extreme value, or infinity
    place: Array  # where that is moved to
    room: Array  # how far from that place the other extremes may lie

    def pulled_in(self, X: Array) -> Array:
        xp = namespace(X)
        limit, extreme, place, room = (constant(part, X) for part in self)
        offsets = xp.minimum(xp.maximum(X - extreme, -room), room)
        return xp.where(limit / 2 + extreme / 2 < X, place + offsets, xp.minimum(X, limit))

    def put_back(self, X: Array) -> Array:
        xp = namespace(X)
        limit, extreme, place, _ = (constant(part, X) for part in self)
        return xp.where((limit < X) & (extreme < xp.inf), extreme + (X - place), X)


@dataclass(frozen=True)
class Extremes:
    """A change of each column that narrows the gaps to its extremes, and leaves the rest as is."""

    low: End
    high: End

    def pulled_in(self, X: Array) -> Array:
        """Return a copy of the rows, with the extremes apart from the rest but on its scale."""

        def of_chunk(rows: Array) -> Array:
            return -self.low.pulled_in(-self.high.pulled_in(as_float64(rows)))

        return by_rows(of_chunk, X, X.dtype)

    def put_back(self, points: Array) -> Array:
        """Return points that were fitted to such rows, in the original coordinates."""
        restored = -self.low.put_back(-self.high.put_back(as_float64(points)))
        return namespace(points).astype(restored, points.dtype)


def find_extremes(X: Array, one_unit: bool) -> Extremes | None:
    """Return the extremes in a float64 sample on the host, or None if it has none.

    If the columns have ``one_unit``, as for a Euclidean method, gaps are measured against the
    widest column's ordinary range. Otherwise each column stands by itself.
    """
    values = np.sort(X, axis=0)
    sides = -values[::-1], values  # the lower end of a column is the upper end of its negation
    low_edges, high_edges = (_edges(side, 0.0) for side in sides)
    ranges = low_edges + high_edges
    if one_unit:
        ranges = np.full_like(ranges, _widest_range(values, ranges))
        low_edges, high_edges = (_edges(side, ranges) for side in sides)
    if (low_edges == -values[0]).all() and (high_edges == values[-1]).all():
        return None
    return Extremes(_end(-values, low_edges, ranges), _end(values, high_edges, ranges))


def _edges(values: Array, min_ranges: Array) -> Array:
    """Return the last ordinary value at the upper end of each sorted column."""
    columns = np.arange(values.shape[1])
    gaps = np.diff(values, axis=0, append=values[-1:])
    ranks = np.cumsum(gaps > 0, axis=0) - (gaps > 0)  # among the distinct values
    top_ranks = ranks[-1]
    n_outer = np.floor(_MAX_EXTREME_FRACTION * top_ranks)

    bottoms = values[np.argmax(ranks >= n_outer, axis=0), columns]
    ranges = np.maximum(values - bottoms, min_ranges)
    is_edge = (gaps > _MIN_GAP_RATIO * ranges) & (ranges > 0)
    is_edge &= top_ranks - ranks <= np.maximum(n_outer, 1)
    # Of only two values, the one of less magnitude is taken to be the ordinary one.
    is_edge &= (top_ranks > 1) | (np.abs(values[-1]) > np.abs(values[0]))
    is_edge[-1] = True
    return values[np.argmax(is_edge, axis=0), columns]


def _widest_range(values: Array, ranges: Array) -> float:
    """Return the widest ordinary range of any column.

    A column of two values may be a constant and an extreme, so it counts only through the median.
    """
    n_gaps = np.count_nonzero(np.diff(values, axis=0), axis=0)
    usual = np.quantile(ranges[n_gaps > 0], 0.5, method="lower") if n_gaps.any() else 0.0
    return float(ranges[n_gaps > 1].max(initial=usual))


def _end(values: Array, edges: Array, ranges: Array) -> End:
    """Return the upper end of each column, which leaves a gap as wide as the rest of it."""
    extremes = np.min(values, axis=0, where=edges < values, initial=np.inf)
    # Where there is none, the sample may have missed one that is dwarfed by another column's.
    margins = np.where(ranges > 0, _MIN_GAP_RATIO * ranges, np.inf)
    limits = edges + np.where(extremes < np.inf, ranges / 2, margins)
    return End(limits, extremes, place=edges + ranges, room=ranges / 2)
