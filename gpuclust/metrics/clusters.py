"""Rows with labels, as the internal indices need them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, Workload, as_float64, chunks, constant, to_host
from gpuclust._core.context import Context, open_context
from gpuclust._core.validation import count_rows
from gpuclust._data import Block, Rows
from gpuclust._ops.group_sums import GroupSums, group_sums
from gpuclust._ops.kernel_apply import label_reductions, stored_label_reductions
from gpuclust.metrics.labels import Labels, encode
from gpuclust.metrics.metric import EmbeddedMetric, check_options, resolve
from gpuclust.metrics.precomputed import check_distances

_CELLS_AT_ONCE = 1 << 20  # rows times clusters
_LEAST_ROWS_AT_ONCE = 64


class Reductions(NamedTuple):
    """Distances from some rows, ordered by cluster, to each cluster: (clusters, rows) arrays."""

    rows: Array  # on the host, like the clusters that they are in
    codes: Array
    first: int  # the first cluster that they were compared with
    own: Array  # flags each row's own cluster
    sums: Array
    least: Array
    most: Array


@dataclass(frozen=True)
class Clusters:
    context: Context
    labels: Labels
    metric: EmbeddedMetric | None  # None if the rows are distances already

    @property
    def count(self) -> int:
        return len(self.labels.names)

    @cached_property
    def rows(self) -> Rows:
        """Their blocks carry the codes of the labels."""
        return self.context.rows.with_labels(self.labels.codes)

    @cached_property
    def weights(self) -> Array | None:
        """On the host."""
        return None if self.context.weights is None else to_host(self.context.weights)

    def count_weighted(self) -> tuple[int, int]:
        """How many rows and how many clusters have any weight."""
        if self.weights is None:
            return len(self.labels.codes), self.count
        sizes = np.bincount(self.labels.codes[self.weights > 0])
        return int(sizes.sum()), int(np.count_nonzero(sizes))

    def require_several(self, index: str, with_spread: bool = True) -> None:
        n_samples, n_clusters = len(self.labels.codes), self.count_weighted()[1]
        most = n_samples - with_spread
        if not 2 <= n_clusters <= most:
            raise ValueError(
                f"Number of labels is {n_clusters}, but {index} needs from 2 to {most} clusters "
                f"among {n_samples} rows."
            )

    def means(self) -> tuple[Array, GroupSums]:
        """The float64 means, and each cluster's sums about its mean."""
        codes, members = self.labels.codes, np.empty(self.count, np.int64)
        rows = np.arange(len(codes))
        if self.weights is not None:  # a row of no weight may be anywhere, so it is a poor anchor
            heaviest = np.zeros(self.count)
            np.maximum.at(heaviest, codes, self.weights)
            rows = np.flatnonzero(self.weights == heaviest[codes])
            codes = codes[rows]
        members[codes] = rows
        anchors = as_float64(self.rows.take(members))
        sums = self.rows.map_reduce(_sums_by_label, anchors)
        steps = sums.mean_offsets()
        return anchors + steps, sums.shifted(steps)

    def reductions(self, onward: bool) -> Iterator[Reductions]:
        """With ``onward``, rows need not meet the clusters before their own, which saves half."""
        context, xp = self.context, self.context.device.xp
        order = np.argsort(self.labels.codes, kind="stable")
        codes, starts = self.labels.codes[order], np.r_[0, np.cumsum(self.labels.sizes)]
        indexes = constant(order, context.X)
        if self.metric:
            dtype = context.X.dtype if context.suits_float32() else xp.float64
            points = xp.take(self.metric.embed(context.X, dtype), indexes, axis=0)
        least = max(_CELLS_AT_ONCE // max(self.count, 256), _LEAST_ROWS_AT_ONCE)
        for part in chunks(len(order), 2 * max(self.count, 256), context.X, least):
            first = int(codes[part.start]) * onward
            skipped, bounds = int(starts[first]), starts[first:] - starts[first]
            if self.metric:
                found = label_reductions(
                    points[part, :], points[skipped:, :], bounds, self.metric.base_metric
                )
            else:
                found = stored_label_reductions(context.X, indexes[part], indexes[skipped:], bounds)
                found = xp.maximum(found, 0.0)  # the table may have rounding below 0
            clusters = xp.arange(first, self.count, dtype=xp.int32, device=found.device)
            own = clusters[:, None] == constant(codes[part], found)
            yield Reductions(order[part], codes[part], first, own, *xp.unstack(found))


@contextmanager
def open_clusters(
    X: Any,
    labels: Any,
    backend: str,
    metric: str = "euclidean",
    *,
    all_pairs: bool = False,
    sample_weight: Any = None,
    p: float | None = None,
    VI: Any = None,
) -> Iterator[Clusters]:
    is_stored = isinstance(metric, str) and metric == "precomputed"
    work = Workload("pairs", count_rows(X) if all_pairs and not is_stored else 1)
    with open_context(
        X, backend, work, sample_weight=sample_weight, in_blocks=not all_pairs
    ) as context:
        encoded = encode(labels, "labels", context.rows.shape[0])
        if all_pairs and is_stored:
            check_options(metric, p, VI)
            check_distances(context.X)
            yield Clusters(context, encoded, None)
        else:
            # A metric needs all the rows only to learn their covariance.
            learns = all_pairs or metric == "mahalanobis"
            table = context.X if learns else context.rows.take(np.zeros(1, np.int64))
            yield Clusters(context, encoded, resolve(metric, [table], p, VI))


def _sums_by_label(block: Block, anchors: Array) -> GroupSums:
    return group_sums(block.X, block.labels, anchors, block.weights)
