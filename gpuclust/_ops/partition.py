"""Samples assigned to moving centres, with group sums updated only for those that change label."""

from typing import NamedTuple

from gpuclust._backend import Array, as_float64, is_host, namespace, to_device_of
from gpuclust._kernels.caches import GroupSumsCache, NearestCache
from gpuclust._ops.group_sums import GroupSums, group_sums
from gpuclust._ops.nearest import nearest

# These change results, though only by rounding.
# A running sum keeps the rounding error that it had at its peak. It is recomputed once it has
# shrunk by this factor, so it never loses more than 12 of its 53 bits.
_MAX_SHRINKAGE = 2.0**12
# Fewer values than this are summed anew faster than running sums are updated.
_MIN_INCREMENTAL_VALUES = 1 << 13


class _RunningSums(NamedTuple):
    """The sums for some labels, about anchors that stay fixed while the centres move."""

    labels: Array
    anchors: Array
    sums: GroupSums
    peaks: Array  # (n_clusters, 2): the largest weight and sum of squares that each group has had


class Partition:
    """A cache that gives what `nearest` and `group_sums` would, faster when centres move little."""

    def __init__(self, X: Array, weights: Array | None) -> None:
        self._X = X
        self._weights = weights
        self._nearest_cache = NearestCache()
        self._sums_cache = GroupSumsCache()
        self._last_centres: Array | None = None
        self._last_labels: Array | None = None
        self._running: _RunningSums | None = None

    def labels(self, centres: Array) -> Array:
        """Return the index of each sample's nearest centre.

        The same array of centres gets the same answer again, so it must not be changed in place.
        """
        if centres is not self._last_centres:
            on_device = to_device_of(centres, self._X)
            self._last_labels = nearest(self._X, on_device, self._nearest_cache)
            self._last_centres = centres
        return self._last_labels

    def sums(self, centres: Array) -> GroupSums:
        """Return the sums of each centre's samples about that centre, on the centres' device."""
        labels = self.labels(centres)
        centres = as_float64(centres)
        before = self._running
        is_small = is_host(self._X) and self._X.size < _MIN_INCREMENTAL_VALUES
        if before is None or is_small or centres.shape != before.anchors.shape:
            sums = self._group_sums(labels, centres, previous=None)
            self._running = _RunningSums(labels, centres, sums, _magnitudes(sums))
            return sums

        xp = namespace(centres)
        anchors = before.anchors
        about_anchors = before.sums + self._group_sums(labels, anchors, before.labels)
        peaks = xp.maximum(before.peaks, _magnitudes(about_anchors))
        sums = about_anchors.shifted(centres - anchors)

        # Written so that NaN counts as inaccurate.
        inaccurate = xp.any(~(peaks <= _MAX_SHRINKAGE * _magnitudes(sums)), axis=1)
        if xp.any(inaccurate):
            recomputed = self._sums_of_some_groups(labels, centres, inaccurate)
            replace = inaccurate[:, None]
            anchors = xp.where(replace, centres, anchors)
            about_anchors = GroupSums(xp.where(replace, recomputed.table, about_anchors.table))
            peaks = xp.where(replace, _magnitudes(recomputed), peaks)
            sums = GroupSums(xp.where(replace, recomputed.table, sums.table))

        self._running = _RunningSums(labels, anchors, about_anchors, peaks)
        return sums

    def _sums_of_some_groups(self, labels: Array, centres: Array, selected: Array) -> GroupSums:
        """Return the sums of the groups in the mask ``selected``, and zeros for the others."""
        xp = namespace(labels)
        is_selected = xp.take(to_device_of(selected, labels), labels)
        # As a change from having no group, so that only the selected samples are read.
        return self._group_sums(labels, centres, previous=xp.where(is_selected, -1, labels))

    def _group_sums(self, labels: Array, anchors: Array, previous: Array | None) -> GroupSums:
        return group_sums(self._X, labels, anchors, self._weights, previous, self._sums_cache)


def _magnitudes(sums: GroupSums) -> Array:
    """Return the weights and the sums of squares side by side, shape (n_clusters, 2)."""
    return sums.table[:, -2:]
