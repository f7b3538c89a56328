"""Float32 distances between centred float64 rows.

Rounding the rows first doubles the speed, and spoils only the smallest entries, which are mended.
"""

from typing import Any, NamedTuple

from gpuclust._backend import Array, chunks, may_be_any, namespace, squared_lengths
from gpuclust._ops.chunked import by_rows, each_chunk
from gpuclust._ops.distances import Gauge, distances, finished
from gpuclust._ops.expansion import exact_squares

# A squared distance below this share of |x|^2 feels the rounding of x.
_FELT_SHARE = 2.0**-12


class Rounded(NamedTuple):
    exact: Array
    rounded: Array  # the same values, if they have the wanted dtype already

    @classmethod
    def of(cls, X: Array, dtype: Any) -> "Rounded":
        return cls(X, X if X.dtype == dtype else by_rows(lambda rows: rows, X, dtype))

    def at(self, part: slice) -> "Rounded":
        return Rounded(self.exact[part, :], self.rounded[part, :])


def rounded_distances(X: Rounded, Y: Rounded, gauge: Gauge) -> Array:
    xp, table = namespace(X.exact), distances(X.rounded, Y.rounded, gauge)
    if X.exact.dtype == table.dtype:
        return table

    def mend(part: slice) -> None:
        rows, entries = X.exact[part, :], table[part, :]
        floors = xp.astype(finished(_FELT_SHARE * squared_lengths(rows), gauge), table.dtype)
        if may_be_any(spoilt := entries < floors[:, None]):
            exact = finished(exact_squares(rows, Y.exact, spoilt), gauge)
            entries[spoilt] = xp.astype(exact, table.dtype)
            table[part, :] = entries

    each_chunk(mend, chunks(table.shape[0], table.shape[1] // 8, table), table)
    return table
