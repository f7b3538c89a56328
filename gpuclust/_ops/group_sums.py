"""Weighted sums of rows for each label: the scatter-add that the Array API lacks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
from gpuclust._ops.dispatch import operation, pair_work


@dataclass(frozen=True)
class GroupSums:
    """Float64 statistics of k groups, each about an anchor of its own.

    Anchors near the groups keep every digit, wherever the origin is. Sums about the same anchors
    can be added.
    """

    table: Array  # (k, d + 2): the three properties, side by side

    @property
    def offsets(self) -> Array:
        """Sum of w (x - anchor)."""
        return self.table[:, :-2]

    @property
    def weights(self) -> Array:
        """Sum of w."""
        return self.table[:, -2]

    @property
    def squares(self) -> Array:
        """Sum of w |x - anchor|^2."""
        return self.table[:, -1]

    def __add__(self, other: "GroupSums") -> "GroupSums":
        return GroupSums(self.table + other.table)

    def mean_offsets(self) -> Array:
        """From each anchor to its group's mean; zero for an empty group."""
        return per_weight(self.offsets, self.weights)

    def shifted(self, steps: Array) -> "GroupSums":
        """The same groups about ``anchors + steps``."""
        xp = namespace(steps)
        table = xp.asarray(self.table, copy=True)
        table[:, :-2] -= self.weights[:, None] * steps
        table[:, -1] -= dots(steps, self.offsets + table[:, :-2])
        return GroupSums(table)


def per_weight(sums: Array, weights: Array) -> Array:
    """Each row of sums over its weight. One of no weight is all zeros, and stays so."""
    return sums / namespace(weights).where(weights > 0, weights, 1.0)[:, None]


def group_sums(
    X: Array,
    labels: Array,
    anchors: Array,
    weights: Array | None = None,
    previous: Array | None = None,
    memory: dict[str, Any] | None = None,
) -> GroupSums:
    """Sum the rows of X (n, d) by their int32 labels, about float64 ``anchors`` (k, d).

    Rows labelled -1 are left out. Given ``previous`` labels, the result is the change since then,
    and only rows whose label differs are read. The order of summation is fixed. The sums are
    on the host if the anchors are. Calls may share a ``memory``, which changes only their speed.
    """
    table = group_table(X, labels, to_device_of(anchors, X), weights, previous, memory)
    return GroupSums(to_device_of(table, anchors))


def _trial(form: Callable[..., Array], X: Array) -> Array:
    rows = np.arange(X.shape[0], dtype=np.int32)
    labels, previous = constant(rows % 7, X), constant(rows % 5 - 1, X)
    anchors, weights = as_float64(X[:7, :]), constant(1 + rows / 100, X)
    memory: dict[str, Any] = {}
    cases = (None, None), (weights, previous)
    return namespace(X).stack([form(X, labels, anchors, *case, memory) for case in cases])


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
    memory: dict[str, Any] | None = None,
) -> Array:
    if previous is None:
        return _one_hot_sums(X, labels, anchors, weights, rows=None)
    moved = namespace(X).nonzero(labels != previous)[0]
    arrived = _one_hot_sums(X, labels, anchors, weights, moved)
    return arrived - _one_hot_sums(X, previous, anchors, weights, moved)


def _one_hot_sums(
    X: Array, labels: Array, anchors: Array, weights: Array | None, rows: Array | None
) -> Array:
    xp = namespace(X)
    n_groups, width = anchors.shape
    groups = xp.arange(n_groups, dtype=labels.dtype, device=X.device)[:, None]
    table = xp.zeros((n_groups, width + 2), dtype=xp.float64, device=X.device)

    def pick(values: Array, part: slice) -> Array:
        return values[part, ...] if rows is None else xp.take(values, rows[part], axis=0)

    for part in chunks((X if rows is None else rows).shape[0], n_groups + width, X):
        own = pick(labels, part)
        members = as_float64(groups == own)
        if weights is not None:
            members *= pick(weights, part)
        gaps = pick(X, part) - xp.take(anchors, xp.maximum(own, 0), axis=0)
        table[:, :-2] += members @ gaps
        table[:, -2] += xp.sum(members, axis=1)
        table[:, -1] += members @ squared_norms(gaps)
    return table
