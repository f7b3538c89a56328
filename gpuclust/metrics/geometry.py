"""The sizes of clusters and the gaps between them, and the indices that compare the two."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, chunks, constant, read_scalars, require_memory, to_host
from gpuclust._core.validation import check_option
from gpuclust._data import Block
from gpuclust._ops.distances import Metric, distances, paired_distances
from gpuclust.metrics.clusters import Clusters, open_clusters


class ClusterGeometry(NamedTuple):
    """Clusters are in the order of ``labels``, which is sorted."""

    labels: Array
    mean_distance: Array  # (k,) over the pairs within a cluster; 0 for a single row
    diameter: Array  # (k,)
    min_distance: Array  # (k, k) between the closest rows of two clusters
    center_distance: Array  # (k, k) between their means


def cluster_geometry(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    VI: Any = None,
    backend: str = "auto",
) -> ClusterGeometry:
    """Measure each cluster and each pair of them. ``metric`` is one of `pairwise_distances`."""
    with open_clusters(X, labels, backend, metric, all_pairs=True, p=p, VI=VI) as clusters:
        context, count = clusters.context, clusters.count
        advice = "dunn_score and davies_bouldin_score need no such table."
        require_memory(24 * count**2, context.X, f"The geometry of {count:,} clusters", advice)
        centres, base_metric = _centres(clusters)
        gaps = np.full((count, count), np.inf)
        mean, diameter, _ = _measure_pairs(clusters, gaps)
        parts = mean, diameter, np.minimum(gaps, gaps.T), distances(centres, centres, base_metric)
        return ClusterGeometry(clusters.labels.names, *map(context.to_output, parts))


def dunn_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    VI: Any = None,
    backend: str = "auto",
) -> float:
    """The smallest gap between clusters over the largest diameter; higher is better.

    ``metric`` is one of `pairwise_distances`, or "precomputed".
    """
    with open_clusters(X, labels, backend, metric, all_pairs=True, p=p, VI=VI) as clusters:
        clusters.require_several("the Dunn index")
        _, diameters, gap = _measure_pairs(clusters)
    return gap and (gap / float(diameters.max()) if diameters.any() else math.inf)


def davies_bouldin_score(
    X: Any,
    labels: Any,
    spread: str = "centroid",
    *,
    metric: str = "euclidean",
    p: float | None = None,
    VI: Any = None,
    backend: str = "auto",
) -> float:
    """The mean over clusters of the worst (s_i + s_j) / |centre_i - centre_j|; lower is better.

    The spread s is the mean distance to the centre ("centroid", as in scikit-learn) or between the
    cluster's rows ("pairwise"). Clusters with the same centre give infinity.
    """
    all_pairs = check_option("spread", spread, ("centroid", "pairwise")) == "pairwise"
    with open_clusters(X, labels, backend, metric, all_pairs=all_pairs, p=p, VI=VI) as clusters:
        clusters.require_several("the Davies-Bouldin index")
        (centres, base_metric), xp = _centres(clusters), clusters.context.device.xp
        spreads = _measure_pairs(clusters)[0] if all_pairs else _radii(clusters, centres)
        spreads, indexes = (
            constant(spreads, centres),
            xp.arange(clusters.count, device=centres.device),
        )
        worst = []
        for part in chunks(clusters.count, clusters.count, centres):
            apart = distances(centres[part, :], centres, base_metric)
            ratios = (spreads[part][:, None] + spreads) / xp.where(apart > 0, apart, 1.0)
            ratios = xp.where(apart > 0, ratios, xp.inf)
            worst.append(xp.max(xp.where(indexes[part][:, None] == indexes, 0.0, ratios), axis=1))
        return read_scalars(xp.mean(xp.concat(worst)))[0]


def _centres(clusters: Clusters) -> tuple[Array, Metric]:
    """The means in the metric's coordinates, and its gauge."""
    if clusters.metric is None:
        raise ValueError('metric="precomputed" gives no centres. Pass the rows themselves.')
    return clusters.metric.embed(clusters.means()[0]), clusters.metric.base_metric


def _radii(clusters: Clusters, centres: Array) -> Array:
    assert clusters.metric
    rows = clusters.rows.transformed(clusters.metric.embed)
    return (
        rows.map_reduce(_distance_totals, centres, clusters.metric.base_metric)
        / clusters.labels.sizes
    )


def _distance_totals(block: Block, centres: Array, base_metric: Metric) -> Array:
    lengths = to_host(paired_distances(block.X, centres, block.labels, base_metric))
    return np.bincount(to_host(block.labels), lengths, centres.shape[0])


def _measure_pairs(clusters: Clusters, gaps: Array | None = None) -> tuple[Array, Array, float]:
    """Each cluster's mean distance and diameter, and the smallest gap between any two.

    Lowers at least the upper triangle of ``gaps`` to those between each two.
    """
    xp, sizes = clusters.context.device.xp, clusters.labels.sizes.astype(float)
    totals, diameters, gap = np.zeros(clusters.count), np.zeros(clusters.count), math.inf
    for found in clusters.reductions(onward=True):
        within = [xp.sum(xp.where(found.own, x, 0.0), axis=0) for x in (found.sums, found.most)]
        np.add.at(totals, found.codes, to_host(within[0]))
        np.maximum.at(diameters, found.codes, to_host(within[1]))
        gap = min(gap, *read_scalars(xp.min(xp.where(found.own, xp.inf, found.least))))
        if gaps is not None:
            present, starts = np.unique(found.codes, return_index=True)
            least = np.minimum.reduceat(to_host(found.least), starts, axis=1).T
            gaps[present, found.first :] = np.minimum(gaps[present, found.first :], least)
    return totals / np.maximum(sizes * (sizes - 1), 1), diameters, gap
