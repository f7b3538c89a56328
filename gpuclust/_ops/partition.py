"""Rows divided among moving centres, with group sums that follow only the rows that moved."""

from typing import Any

from gpuclust._backend import Array, as_float64, is_host, may_be_any, namespace
from gpuclust._ops.group_sums import GroupSums, group_sums
from gpuclust._ops.nearest import nearest

# A running sum is taken afresh once it has shrunk this far below its peak, as the digits that
# rounding cost it at the peak then begin to matter.
_MOST_SHRINKAGE = 2.0**12
# Fewer values than this are summed afresh faster than the books are kept.
_FEW_VALUES = 1 << 13


class Partition:
    """Gives what ``nearest`` and then ``group_sums`` would, faster when centres move little."""

    def __init__(self, X: Array, weights: Array | None) -> None:
        self._X, self._weights = X, weights
        self._memory: dict[str, Any] = {}
        self._previous: Array | None = None
        self._asked: Array | None = None

    def labels(self, centres: Array) -> Array:
        """Centres must not be changed in place, as the last answer is kept."""
        if centres is not self._asked:
            self._answer, self._asked = nearest(self._X, centres, self._memory), centres
        return self._answer

    def sums(self, centres: Array) -> GroupSums:
        """The sums of each centre's rows, about that centre."""
        labels, centres = self.labels(centres), as_float64(centres)
        previous, self._previous = self._previous, labels
        few = is_host(self._X) and self._X.size < _FEW_VALUES
        if previous is None or few or centres.shape != self._anchors.shape:
            self._anchors: Array = centres
            self._running = group_sums(self._X, labels, centres, self._weights)
            self._peaks = self._running.table[:, -2:]
            return self._running

        xp = namespace(centres)
        self._running += group_sums(self._X, labels, self._anchors, self._weights, previous)
        self._peaks = xp.maximum(self._peaks, self._running.table[:, -2:])
        sums = self._running.shifted(centres - self._anchors)
        worn = xp.any(~(self._peaks <= _MOST_SHRINKAGE * sums.table[:, -2:]), axis=1)
        if not may_be_any(worn):
            return sums

        # As a change from no group, so that only the rows of worn groups are read.
        strangers = xp.where(xp.take(worn, labels), -1, labels)
        fresh = group_sums(self._X, labels, centres, self._weights, strangers).table
        worn = worn[:, None]
        self._anchors = xp.where(worn, centres, self._anchors)
        self._running = GroupSums(xp.where(worn, fresh, self._running.table))
        self._peaks = xp.where(worn, fresh[:, -2:], self._peaks)
        return GroupSums(xp.where(worn, fresh, sums.table))
