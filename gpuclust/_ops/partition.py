"""Rows divided among moving centres, with group sums that follow only the rows that moved."""

from typing import Any

from gpuclust._backend import Array, as_float64, is_host, namespace, to_device_of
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
            self._answer = nearest(self._X, to_device_of(centres, self._X), self._memory)
            self._asked = centres
        return self._answer

    def sums(self, centres: Array) -> GroupSums:
        """The sums of each centre's rows, about that centre. They are where the centres are."""
        labels, centres = self.labels(centres), as_float64(centres)
        previous, self._previous = self._previous, labels
        few = is_host(self._X) and self._X.size < _FEW_VALUES
        if previous is None or few or centres.shape != self._anchors.shape:
            self._anchors: Array = centres
            self._running = self._sums(labels, centres, None)
            self._peaks = self._running.table[:, -2:]
            return self._running

        xp = namespace(centres)
        self._running += self._sums(labels, self._anchors, previous)
        self._peaks = xp.maximum(self._peaks, self._running.table[:, -2:])
        sums = self._running.shifted(centres - self._anchors)
        worn = xp.any(~(self._peaks <= _MOST_SHRINKAGE * sums.table[:, -2:]), axis=1)
        if not xp.any(worn):
            return sums

        # As a change from no group, so that only the rows of worn groups are read.
        rows_xp = namespace(labels)
        strangers = rows_xp.where(rows_xp.take(to_device_of(worn, labels), labels), -1, labels)
        fresh = self._sums(labels, centres, strangers).table
        worn = worn[:, None]
        self._anchors = xp.where(worn, centres, self._anchors)
        self._running = GroupSums(xp.where(worn, fresh, self._running.table))
        self._peaks = xp.where(worn, fresh[:, -2:], self._peaks)
        return GroupSums(xp.where(worn, fresh, sums.table))

    def _sums(self, labels: Array, anchors: Array, previous: Array | None) -> GroupSums:
        return group_sums(self._X, labels, anchors, self._weights, previous, self._memory)
