"""Distances between embedded rows, by filter and refine.

Rounding the embedded points to float32 doubles the speed, and affects only the smallest distances.
Those are ambiguous, and are computed again from the original rows.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, as_float64, chunks, namespace, squared_norms
from gpuclust._ops.chunked import each_chunk
from gpuclust._ops.distances import distances, finished
from gpuclust._ops.expansion import exact_squares, of_pairs
from gpuclust.metrics.metric import EmbeddedMetric

# These change results.
# For each float width, the fraction of |x|^2 below which a squared distance is ambiguous. Above it,
# the rounding of x leaves a distance at least 18 of float32's 24 bits, or 33 of float64's 53.
_AMBIGUOUS_FRACTION = {32: 2.0**-12, 64: 2.0**-40}


class Embedded(NamedTuple):
    """Rows together with their embedding under a metric."""

    metric: EmbeddedMetric
    rows: Array  # (n_samples, n_features)
    points: Array  # (n_samples, n_dimensions)

    @classmethod
    @np.errstate(over="ignore")  # the distances of points that overflow are refined
    def of(cls, rows: Array, metric: EmbeddedMetric, dtype: Any) -> "Embedded":
        """Embed the rows, with points in ``dtype``."""
        return cls(metric, rows, metric.embed(rows, dtype))

    def at(self, part: slice) -> "Embedded":
        """Return a slice of the rows."""
        return Embedded(self.metric, self.rows[part, :], self.points[part, :])

    def distances_to(self, others: "Embedded") -> Array:
        """Return the (n_samples, n_others) distances, in the dtype of the points."""
        table = distances(self.points, others.points, self.metric.base_metric)
        if self.metric.embedding:
            # The temporaries are masks, which take an eighth of the room of float64.
            values_per_row = (table.shape[1] + self.rows.shape[1]) // 8
            parts = chunks(table.shape[0], values_per_row, table)
            each_chunk(lambda part: self._refine(table, part, others), parts, table)
        return table

    @np.errstate(over="ignore")
    def _refine(self, table: Array, part: slice, others: "Embedded") -> None:
        """Recompute the ambiguous entries of ``table[part]`` in place."""
        xp = namespace(table)
        base_metric = self.metric.base_metric
        entries = table[part, :]
        fraction = _AMBIGUOUS_FRACTION[xp.finfo(table.dtype).bits]
        thresholds = finished(fraction * squared_norms(self.points[part, :]), base_metric)
        ambiguous = ~(entries >= thresholds[:, None])  # including the NaN of an overflow

        n_on_diagonal = 0
        if others is self:  # the zeros on the diagonal are right, unless their row overflowed
            n_on_diagonal = xp.count_nonzero((thresholds > 0) & (thresholds < xp.inf))
        if xp.count_nonzero(ambiguous) == n_on_diagonal:
            return
        if table.dtype == xp.float64 and self.metric.linear_map is None:
            ambiguous &= entries > 0  # refining would find the same zeros

        # Equal rows are the usual cause, and a matrix product may have rounded them differently.
        entries[ambiguous] = 0
        rows = self.rows[part, :]
        differ = of_pairs(
            lambda x, y: xp.any(x != y, axis=1), rows, others.rows, ambiguous, xp.bool
        )
        ambiguous[xp.asarray(ambiguous, copy=True)] = differ
        if xp.any(ambiguous):
            squares = _refined_squares(self.metric, rows, others.rows, ambiguous)
            entries[ambiguous] = xp.astype(finished(squares, base_metric), table.dtype)
        table[part, :] = entries


def _refined_squares(metric: EmbeddedMetric, X: Array, Y: Array, mask: Array) -> Array:
    """Return the float64 squared distances of the pairs in a (len(X), len(Y)) mask, by rows."""
    xp = namespace(X)
    # Only the rows that are in some pair are embedded again.
    in_x = xp.nonzero(xp.any(mask, axis=1))[0]
    in_y = xp.nonzero(xp.any(mask, axis=0))[0]
    X = xp.take(X, in_x, axis=0)
    Y = xp.take(Y, in_y, axis=0)
    mask = xp.take(xp.take(mask, in_y, axis=1), in_x, axis=0)

    points = metric.embed(X)
    squares = exact_squares(points, metric.embed(Y), mask)
    if (linear_map := metric.linear_map) is None:
        return squares

    # A linear map spreads the rounding of an extreme value, which subtracting first can cancel.
    thresholds = _AMBIGUOUS_FRACTION[64] * squared_norms(points)
    still_ambiguous = squares < xp.broadcast_to(thresholds[:, None], mask.shape)[mask]
    remaining = xp.zeros_like(mask)
    remaining[mask] = still_ambiguous

    def from_differences(x: Array, y: Array) -> Array:
        return squared_norms(linear_map(as_float64(x) - y))

    squares[still_ambiguous] = of_pairs(from_differences, X, Y, remaining, xp.float64)
    return squares
