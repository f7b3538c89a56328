"""Rows with cluster labels, and the passes over them that the internal indices share."""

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

# These change only speed.
_MIN_CHUNK_CELLS = 1 << 20  # rows times clusters
_MIN_CHUNK_ROWS = 64
_MIN_CELLS_PER_ROW = 256


class DistanceChunk(NamedTuple):
    """The distances from a chunk of samples to the members of each cluster, reduced by cluster."""

    indexes: Array  # (n_chunk,) the samples' positions in X, on the host
    codes: Array  # (n_chunk,) their clusters, ascending, on the host
    first_cluster: int  # the arrays below start at this cluster
    is_own: Array  # (n_clusters - first_cluster, n_chunk) marks each sample's own cluster
    sums: Array  # these three have the same shape
    minima: Array
    maxima: Array


@dataclass(frozen=True)
class Clusters:
    """The checked arguments of an internal index."""

    context: Context
    labels: Labels
    metric: EmbeddedMetric | None  # None if the rows are precomputed distances

    @property
    def n_clusters(self) -> int:
        return len(self.labels.names)

    @cached_property
    def rows(self) -> Rows:
        """The rows, in blocks that carry the codes of their labels."""
        return self.context.rows.with_labels(self.labels.codes)

    @cached_property
    def host_weights(self) -> Array | None:
        """The (n_samples,) sample weights as a NumPy array, or None if they are all 1."""
        return None if self.context.weights is None else to_host(self.context.weights)

    def count_with_weight(self) -> tuple[int, int]:
        """Return the numbers of samples and of clusters whose weight is above 0."""
        if self.host_weights is None:
            return len(self.labels.codes), self.n_clusters
        sizes = np.bincount(self.labels.codes[self.host_weights > 0])
        return int(sizes.sum()), int(np.count_nonzero(sizes))

    def check_n_clusters(self, index_name: str) -> None:
        """Raise unless there are from 2 to n_samples - 1 clusters, as the named index needs."""
        n_samples = len(self.labels.codes)
        _, n_clusters = self.count_with_weight()
        if not 2 <= n_clusters < n_samples:
            raise ValueError(
                f"Number of labels is {n_clusters}, but {index_name} needs from 2 to "
                f"{n_samples - 1} clusters among {n_samples} rows."
            )

    def means(self) -> tuple[Array, GroupSums]:
        """Return the float64 (n_clusters, n_features) means, and each cluster's sums about them."""
        # Summing about a member of each cluster keeps every digit, wherever the origin is.
        anchors = as_float64(self.rows.take(self._heaviest_members()))
        sums = self.rows.map_reduce(_sums_by_label, anchors)
        offsets = sums.mean_offsets()
        return anchors + offsets, sums.shifted(offsets)

    def distance_chunks(self, upper_triangle: bool) -> Iterator[DistanceChunk]:
        """Yield the reduced distances of all the samples, a chunk at a time, in cluster order.

        With ``upper_triangle`` a chunk skips the clusters before its first, which halves the work.
        """
        X = self.context.X
        xp = self.context.device.xp
        order = np.argsort(self.labels.codes, kind="stable")
        device_order = constant(order, X)
        codes = self.labels.codes[order]
        cluster_starts = np.r_[0, np.cumsum(self.labels.sizes)]
        if self.metric:
            dtype = X.dtype if self.context.suits_float32() else xp.float64
            points = xp.take(self.metric.embed(X, dtype), device_order, axis=0)

        cells_per_row = max(self.n_clusters, _MIN_CELLS_PER_ROW)
        min_rows = max(_MIN_CHUNK_CELLS // cells_per_row, _MIN_CHUNK_ROWS)
        for part in chunks(len(order), 2 * cells_per_row, X, min_rows):
            first_cluster = int(codes[part.start]) if upper_triangle else 0
            start = int(cluster_starts[first_cluster])
            boundaries = cluster_starts[first_cluster:] - start
            if self.metric:
                reduced = label_reductions(
                    points[part, :], points[start:, :], boundaries, self.metric.base_metric
                )
            else:
                reduced = stored_label_reductions(
                    X, device_order[part], device_order[start:], boundaries
                )
                reduced = xp.maximum(reduced, 0.0)  # the table may have rounding below 0
            compared = xp.arange(first_cluster, self.n_clusters, dtype=xp.int32, device=X.device)
            is_own = compared[:, None] == constant(codes[part], reduced)
            sums, minima, maxima = xp.unstack(reduced)
            yield DistanceChunk(
                order[part], codes[part], first_cluster, is_own, sums, minima, maxima
            )

    def _heaviest_members(self) -> Array:
        """Return the index of a heaviest sample in each cluster. One of weight 0 may be far off."""
        codes = self.labels.codes
        candidates = np.arange(len(codes))
        if self.host_weights is not None:
            max_weights = np.zeros(self.n_clusters)
            np.maximum.at(max_weights, codes, self.host_weights)
            candidates = np.flatnonzero(self.host_weights == max_weights[codes])
            codes = codes[candidates]
        members = np.empty(self.n_clusters, np.int64)
        members[codes] = candidates
        return members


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
    V: Any = None,
) -> Iterator[Clusters]:
    """Check the arguments of an internal index, and yield them as `Clusters`.

    An index of ``all_pairs`` needs the rows in memory, and accepts precomputed distances. Any other
    reads them in blocks.
    """
    is_precomputed = all_pairs and isinstance(metric, str) and metric == "precomputed"
    distances_per_row = count_rows(X) if all_pairs and not is_precomputed else 1
    work = Workload("pairs", distances_per_row)
    with open_context(
        X, backend, work, sample_weight=sample_weight, in_blocks=not all_pairs
    ) as context:
        encoded = encode(labels, "labels", context.n_samples)
        if is_precomputed:
            check_options(metric, p, VI, V)
            check_distances(context.X)
            yield Clusters(context, encoded, None)
            return
        if all_pairs or metric in ("mahalanobis", "seuclidean"):
            table = context.X
        else:  # one row is enough to resolve a metric that needs no variances
            table = context.rows.take(np.zeros(1, np.int64))
        yield Clusters(context, encoded, resolve(metric, [table], p, VI, V))


def _sums_by_label(block: Block, anchors: Array) -> GroupSums:
    """Return each cluster's sums over the block, about its row of ``anchors``."""
    return group_sums(block.X, block.labels, anchors, block.weights)
