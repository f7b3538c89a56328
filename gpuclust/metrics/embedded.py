"""Distances under a metric that changes the coordinates first.

Rounding the new coordinates to float32 doubles the speed, and spoils only the smallest entries.
Those are computed again, from the rows.
"""

from typing import Any, NamedTuple

from gpuclust._backend import Array, chunks, namespace, squared_lengths
from gpuclust._ops.chunked import each_chunk
from gpuclust._ops.distances import distances, finished
from gpuclust._ops.expansion import exact_squares, of_pairs
from gpuclust.metrics.metric import Metric

# A squared distance below this share of |x|^2 feels the rounding of x, by its bits.
_FELT_SHARES = {32: 2.0**-12, 64: 2.0**-40}


class Embedded(NamedTuple):
    metric: Metric
    rows: Array
    points: Array

    @classmethod
    def of(cls, rows: Array, metric: Metric, dtype: Any) -> "Embedded":
        return cls(metric, rows, metric.embed(rows, dtype))

    def at(self, part: slice) -> "Embedded":
        return Embedded(self.metric, self.rows[part, :], self.points[part, :])

    def distances_to(self, others: "Embedded") -> Array:
        table = distances(self.points, others.points, self.metric.gauge)
        if self.metric.change:
            parts = chunks(table.shape[0], (table.shape[1] + self.rows.shape[1]) // 8, table)
            each_chunk(lambda part: self._mend(table, part, others), parts, table)
        return table

    def _mend(self, table: Array, part: slice, others: "Embedded") -> None:
        xp, entries, gauge = namespace(table), table[part, :], self.metric.gauge
        share = _FELT_SHARES[xp.finfo(table.dtype).bits]
        floors = finished(share * squared_lengths(self.points[part, :]), gauge)
        spoilt = entries < floors[:, None]
        diagonal = xp.count_nonzero(floors > 0) if others is self else 0  # its zeros are right
        if xp.count_nonzero(spoilt) == diagonal:
            return
        if table.dtype == xp.float64:  # a second try would find the same zeros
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
            squares = exact_squares(self.metric.embed(X), self.metric.embed(Y), wanted)
            entries[spoilt] = xp.astype(finished(squares, gauge), table.dtype)
        table[part, :] = entries
