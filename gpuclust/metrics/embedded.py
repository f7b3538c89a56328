"""Distances under a metric that changes the coordinates first.

Rounding the new coordinates to float32 doubles the speed, and spoils only the smallest entries.
Those are computed again, from the rows.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, as_float64, chunks, namespace, squared_norms
from gpuclust._ops.chunked import each_chunk
from gpuclust._ops.distances import distances, finished
from gpuclust._ops.expansion import exact_squares, of_pairs
from gpuclust.metrics.metric import EmbeddedMetric

# A squared distance below this share of |x|^2 feels the rounding of x, by its bits.
_FELT_SHARES = {32: 2.0**-12, 64: 2.0**-40}


class Embedded(NamedTuple):
    metric: EmbeddedMetric
    rows: Array
    points: Array

    @classmethod
    @np.errstate(over="ignore")  # entries that this spoils are mended
    def of(cls, rows: Array, metric: EmbeddedMetric, dtype: Any) -> "Embedded":
        return cls(metric, rows, metric.embed(rows, dtype))

    def at(self, part: slice) -> "Embedded":
        return Embedded(self.metric, self.rows[part, :], self.points[part, :])

    def distances_to(self, others: "Embedded") -> Array:
        table = distances(self.points, others.points, self.metric.base_metric)
        if self.metric.change:
            parts = chunks(table.shape[0], (table.shape[1] + self.rows.shape[1]) // 8, table)
            each_chunk(lambda part: self._mend(table, part, others), parts, table)
        return table

    @np.errstate(over="ignore")
    def _mend(self, table: Array, part: slice, others: "Embedded") -> None:
        xp, entries, base_metric = namespace(table), table[part, :], self.metric.base_metric
        share = _FELT_SHARES[xp.finfo(table.dtype).bits]
        floors = finished(share * squared_norms(self.points[part, :]), base_metric)
        spoilt = ~(entries >= floors[:, None])  # with the NaN of coordinates that overflowed
        # The zeros on the diagonal are right, unless their row overflowed.
        diagonal = xp.count_nonzero((floors > 0) & (floors < xp.inf)) if others is self else 0
        if xp.count_nonzero(spoilt) == diagonal:
            return
        if table.dtype == xp.float64 and self.metric.root is None:
            # a second try would find the same zeros
            spoilt &= entries > 0
        # Equal rows are the usual cause, and a matrix product may have rounded them differently.
        entries[spoilt] = 0
        differ = of_pairs(
            lambda x, y: xp.any(x != y, axis=1), self.rows[part, :], others.rows, spoilt, xp.bool
        )
        spoilt[xp.asarray(spoilt, copy=True)] = differ
        if xp.any(spoilt):
            i, j = (xp.nonzero(xp.any(spoilt, axis=axis))[0] for axis in (1, 0))
            X, Y = xp.take(self.rows[part, :], i, axis=0), xp.take(others.rows, j, axis=0)
            wanted = xp.take(xp.take(spoilt, j, axis=1), i, axis=0)
            squares = self._exact_squares(X, Y, wanted)
            entries[spoilt] = xp.astype(finished(squares, base_metric), table.dtype)
        table[part, :] = entries

    def _exact_squares(self, X: Array, Y: Array, wanted: Array) -> Array:
        xp, points, root = namespace(X), self.metric.embed(X), self.metric.root
        squares = exact_squares(points, self.metric.embed(Y), wanted)
        if root is None:
            return squares
        # A linear change spreads the rounding of an extreme value, which differences can cancel.
        floors = _FELT_SHARES[64] * squared_norms(points)
        felt = squares < xp.broadcast_to(floors[:, None], wanted.shape)[wanted]
        again = xp.zeros_like(wanted)
        again[wanted] = felt
        squares[felt] = of_pairs(
            lambda x, y: squared_norms((as_float64(x) - y) @ root), X, Y, again, xp.float64
        )
        return squares
