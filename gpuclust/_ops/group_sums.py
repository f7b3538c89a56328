"""Weighted sums of the samples of each label: the scatter-add that the Array API lacks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuclust._backend import (
    Array,
    as_float64,
    chunks,
    constant,
    dots,
    namespace,
    squared_norms,
    to_device_of,
)
from gpuclust._kernels import cpu, gpu
from gpuclust._kernels.caches import GroupSumsCache
from gpuclust._ops.dispatch import operation, pair_work


@dataclass(frozen=True)
class GroupSums:
    """The float64 sufficient statistics of groups of samples x with weights w.

    Each group is summed about a reference point of its own, its anchor. An anchor near the group
    keeps every digit, wherever the origin is. Sums about the same anchors can be added.
    """

    table: Array  # (n_groups, n_features + 2): the three properties, side by side

    @property
    def offsets(self) -> Array:
        """The sums of w (x - anchor), shape (n_groups, n_features)."""
        return self.table[:, :-2]

    @property
    def weights(self) -> Array:
        """The sums of w, shape (n_groups,)."""
        return self.table[:, -2]

    @property
    def squares(self) -> Array:
        """The sums of w |x - anchor|^2, shape (n_groups,)."""
        return self.table[:, -1]

    def __add__(self, other: "GroupSums") -> "GroupSums":
        return GroupSums(self.table + other.table)

    def mean_offsets(self) -> Array:
        """Return each group's mean minus its anchor, or zeros for an empty group."""
        return per_weight(self.offsets, self.weights)

    def shifted(self, shifts: Array) -> "GroupSums":
        """Return the sums of the same groups about ``anchors + shifts``."""
        table = namespace(shifts).asarray(self.table, copy=True)
        table[:, :-2] -= self.weights[:, None] * shifts
        table[:, -1] -= dots(shifts, self.offsets + table[:, :-2])
        return GroupSums(table)


def per_weight(sums: Array, weights: Array) -> Array:
    """Divide each row of ``sums`` by its weight. A row of weight 0 holds zeros, and keeps them."""
    return sums / namespace(weights).where(weights > 0, weights, 1.0)[:, None]


def group_sums(
    X: Array,
    labels: Array,
    anchors: Array,
    weights: Array | None = None,
    previous: Array | None = None,
    cache: GroupSumsCache | None = None,
) -> GroupSums:
    """Sum the samples by their int32 labels, about float64 ``anchors`` (n_groups, n_features).

    Samples labelled -1 are left out. Given ``previous`` labels, the result is the change since
    then, and only samples whose label differs are read. The order of summation is fixed. The sums
    are on the host if the anchors are. Calls may share a ``cache``, which changes only their speed.
    """
    table = group_table(X, labels, to_device_of(anchors, X), weights, previous, cache)
    return GroupSums(to_device_of(table, anchors))


def _trial(form: Callable[..., Array], X: Array) -> Array:
    """Return a table of plain sums, stacked on one of weighted changes."""
    indexes = np.arange(X.shape[0], dtype=np.int32)
    labels = constant(indexes % 7, X)
    previous = constant(indexes % 5 - 1, X)
    anchors = as_float64(X[:7, :])
    weights = constant(1 + indexes / 100, X)
    cache = GroupSumsCache()
    plain_sums = form(X, labels, anchors, None, None, cache)
    weighted_changes = form(X, labels, anchors, weights, previous, cache)
    return namespace(X).stack([plain_sums, weighted_changes])


@operation(
    cpu=lambda: cpu.group_sums.group_table,
    gpu=lambda: gpu.group_sums.group_table,
    work=lambda X, labels, anchors, *_: pair_work(X.shape[0], anchors.shape[0] + 4, X.shape[1]),
    trial=_trial,
)
def group_table(
    X: Array,
    labels: Array,
    anchors: Array,
    weights: Array | None,
    previous: Array | None,
    cache: GroupSumsCache | None = None,
) -> Array:
    """Return the table of `group_sums`, for arguments that are all on the device of X."""
    if previous is None:
        return _one_hot_sums(X, labels, anchors, weights, indexes=None)
    changed = namespace(X).nonzero(labels != previous)[0]
    gained = _one_hot_sums(X, labels, anchors, weights, changed)
    lost = _one_hot_sums(X, previous, anchors, weights, changed)
    return gained - lost


def _one_hot_sums(
    X: Array, labels: Array, anchors: Array, weights: Array | None, indexes: Array | None
) -> Array:
    """Return the table of the samples at ``indexes``, or of all, by one-hot matrix products."""
    xp = namespace(X)
    n_groups, n_features = anchors.shape
    n_samples = X.shape[0] if indexes is None else indexes.shape[0]
    groups = xp.arange(n_groups, dtype=labels.dtype, device=X.device)[:, None]
    table = xp.zeros((n_groups, n_features + 2), dtype=xp.float64, device=X.device)

    def select(values: Array, chunk: slice) -> Array:
        return values[chunk, ...] if indexes is None else xp.take(values, indexes[chunk], axis=0)

    for chunk in chunks(n_samples, n_groups + n_features, X):
        chunk_labels = select(labels, chunk)
        one_hot = as_float64(groups == chunk_labels)
        if weights is not None:
            one_hot *= select(weights, chunk)
        differences = select(X, chunk) - xp.take(anchors, xp.maximum(chunk_labels, 0), axis=0)
        table[:, :-2] += one_hot @ differences
        table[:, -2] += xp.sum(one_hot, axis=1)
        table[:, -1] += one_hot @ squared_norms(differences)
    return table
