"""The spread of clusters and their separation, and the indices that compare the two."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, chunks, constant, read_scalars, require_memory, to_host
from gpuclust._core.validation import check_option
from gpuclust._data import Block
from gpuclust._ops.distances import Metric, distances, paired_distances
from gpuclust.metrics.clusters import Clusters, open_clusters
from gpuclust.metrics.metric import EmbeddedMetric, on_unit_sphere, places_of


class ClusterGeometry(NamedTuple):
    """The result of `cluster_geometry`.

    Attributes
    ----------
    labels : array of shape (n_clusters,)
        The sorted labels, which give the order of the clusters in the other arrays.
    mean_distance : array of shape (n_clusters,)
        The mean distance over the pairs within each cluster, or 0 for a single sample.
    diameter : array of shape (n_clusters,)
        The largest distance within each cluster.
    min_distance : array of shape (n_clusters, n_clusters)
        The distance between the closest samples of two clusters.
    center_distance : array of shape (n_clusters, n_clusters)
        The distance between the means of two clusters.
    """

    labels: Array
    mean_distance: Array
    diameter: Array
    min_distance: Array
    center_distance: Array


def cluster_geometry(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    VI: Any = None,
    V: Any = None,
    backend: str = "auto",
) -> ClusterGeometry:
    """Measure the spread of each cluster, and the separation of each pair of clusters.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The samples.
    labels : array of shape (n_samples,)
        The cluster of each sample. Labels may be of any type.
    metric : str, default="euclidean"
        A metric of `pairwise_distances`.
    p : float, optional
        The order of the "minkowski" metric, from 1/8 to infinity. By default it is 2.
    VI : array of shape (n_features, n_features), optional
        The inverse covariance of the "mahalanobis" metric. By default it is that of all the rows.
    V : array of shape (n_features,), optional
        The variances of the "seuclidean" metric. By default they are those of all the rows.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. "auto" chooses by where the data is and by the size of the job.

    Returns
    -------
    ClusterGeometry
        The sorted ``labels``; the ``mean_distance`` and the ``diameter`` within each cluster; and
        the ``min_distance`` and the ``center_distance`` between each two.

    Examples
    --------
    >>> from gpuclust.metrics import cluster_geometry
    >>> geometry = cluster_geometry([[0], [1], [10], [12]], ["a", "a", "b", "b"])
    >>> geometry.diameter
    array([1., 2.])
    >>> geometry.min_distance
    array([[0., 9.],
           [9., 0.]])
    """
    with open_clusters(X, labels, backend, metric, all_pairs=True, p=p, VI=VI, V=V) as clusters:
        context = clusters.context
        require_memory(
            24 * clusters.n_clusters**2,  # three float64 tables
            context.X,
            f"The geometry of {clusters.n_clusters:,} clusters",
            "dunn_score and davies_bouldin_score need no such table.",
        )
        centres, embedded_metric = _embedded_centres(clusters)
        pairs = _measure_pairs(clusters, keep_separations=True)
        centre_distances = distances(centres, centres, embedded_metric.base_metric)
        return ClusterGeometry(
            labels=clusters.labels.names,
            mean_distance=context.to_output(pairs.mean_distances),
            diameter=context.to_output(pairs.diameters),
            min_distance=context.to_output(pairs.separations),
            center_distance=context.to_output(centre_distances),
        )


def dunn_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    VI: Any = None,
    V: Any = None,
    backend: str = "auto",
) -> float:
    """Compute the Dunn index: the smallest distance between clusters over the largest diameter.

    Parameters
    ----------
    X : array of shape (n_samples, n_features) or (n_samples, n_samples)
        The samples, or their distances if ``metric="precomputed"``.
    labels : array of shape (n_samples,)
        The cluster of each sample. Labels may be of any type.
    metric : str, default="euclidean"
        A metric of `pairwise_distances`, or "precomputed".
    p : float, optional
        The order of the "minkowski" metric, from 1/8 to infinity. By default it is 2.
    VI : array of shape (n_features, n_features), optional
        The inverse covariance of the "mahalanobis" metric. By default it is that of all the rows.
    V : array of shape (n_features,), optional
        The variances of the "seuclidean" metric. By default they are those of all the rows.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. "auto" chooses by where the data is and by the size of the job.

    Returns
    -------
    float
        The index. Higher is better. It is 0 if two clusters touch, and otherwise infinite if no
        cluster has any spread.

    References
    ----------
    J. C. Dunn (1974). Well-separated clusters and optimal fuzzy partitions. Journal of
    Cybernetics 4.

    Examples
    --------
    >>> from gpuclust.metrics import dunn_score
    >>> dunn_score([[0], [1], [10], [12]], [0, 0, 1, 1])
    4.5
    """
    with open_clusters(X, labels, backend, metric, all_pairs=True, p=p, VI=VI, V=V) as clusters:
        clusters.check_n_clusters("the Dunn index")
        pairs = _measure_pairs(clusters)
    max_diameter = float(pairs.diameters.max())
    if pairs.min_separation == 0:
        return 0.0
    if max_diameter == 0:
        return math.inf
    return pairs.min_separation / max_diameter


def davies_bouldin_score(
    X: Any,
    labels: Any,
    spread: str = "centroid",
    *,
    metric: str = "euclidean",
    p: float | None = None,
    VI: Any = None,
    V: Any = None,
    backend: str = "auto",
) -> float:
    """Compute the Davies-Bouldin index: the mean over i of ``max_j (s_i + s_j) / d(c_i, c_j)``.

    Here c_i is the mean of cluster i, and s_i is its spread.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The samples.
    labels : array of shape (n_samples,)
        The cluster of each sample. Labels may be of any type.
    spread : {"centroid", "pairwise"}, default="centroid"
        The spread is the mean distance to the cluster's mean, as in scikit-learn, or the mean
        distance between its samples. The time of "pairwise" grows as the square of n_samples.
    metric : str, default="euclidean"
        A metric of `pairwise_distances`.
    p : float, optional
        The order of the "minkowski" metric, from 1/8 to infinity. By default it is 2.
    VI : array of shape (n_features, n_features), optional
        The inverse covariance of the "mahalanobis" metric. By default it is that of all the rows.
    V : array of shape (n_features,), optional
        The variances of the "seuclidean" metric. By default they are those of all the rows.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. "auto" chooses by where the data is and by the size of the job.

    Returns
    -------
    float
        The index. Lower is better. It is infinite if two clusters have the same mean.

    References
    ----------
    D. L. Davies and D. W. Bouldin (1979). A cluster separation measure. IEEE Transactions on
    Pattern Analysis and Machine Intelligence 1.

    Examples
    --------
    >>> from gpuclust.metrics import davies_bouldin_score
    >>> davies_bouldin_score([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    all_pairs = check_option("spread", spread, ("centroid", "pairwise")) == "pairwise"
    with open_clusters(
        X, labels, backend, metric, all_pairs=all_pairs, p=p, VI=VI, V=V
    ) as clusters:
        clusters.check_n_clusters("the Davies-Bouldin index")
        xp = clusters.context.device.xp
        centres, embedded_metric = _embedded_centres(clusters)
        if all_pairs:
            spreads = _measure_pairs(clusters).mean_distances
        else:
            spreads = _mean_distances_to_centres(clusters, centres, embedded_metric)
        spreads = constant(spreads, centres)

        indexes = xp.arange(clusters.n_clusters, device=centres.device)
        max_ratios = []
        for part in chunks(clusters.n_clusters, clusters.n_clusters, centres):
            separations = distances(centres[part, :], centres, embedded_metric.base_metric)
            are_apart = separations > 0
            ratios = (spreads[part][:, None] + spreads) / xp.where(are_apart, separations, 1.0)
            ratios = xp.where(are_apart, ratios, xp.inf)
            is_same_cluster = indexes[part][:, None] == indexes
            max_ratios.append(xp.max(xp.where(is_same_cluster, 0.0, ratios), axis=1))
        return read_scalars(xp.mean(xp.concat(max_ratios)))[0]


def _embedded_centres(clusters: Clusters) -> tuple[Array, EmbeddedMetric]:
    """Return the clusters' means, embedded by their metric, and that metric."""
    if clusters.metric is None:
        raise ValueError('metric="precomputed" gives no centres. Pass the rows themselves.')
    if clusters.metric.is_on_sphere:
        vectors = replace(clusters, context=clusters.context.transformed(on_unit_sphere))
        means = places_of(vectors.means()[0])
    else:
        means, _ = clusters.means()
    return clusters.metric.embed(means), clusters.metric


def _mean_distances_to_centres(clusters: Clusters, centres: Array, metric: EmbeddedMetric) -> Array:
    """Return each cluster's mean distance to its embedded centre, as a host array."""
    points = clusters.rows.transformed(metric.embed)
    sums = points.map_reduce(_sum_distances_to_centres, centres, metric.base_metric)
    return sums / clusters.labels.sizes


def _sum_distances_to_centres(block: Block, centres: Array, base_metric: Metric) -> Array:
    """Return each cluster's sum over the block of the distances to its centre, as a host array."""
    to_centre = to_host(paired_distances(block.X, centres, block.labels, base_metric))
    return np.bincount(to_host(block.labels), weights=to_centre, minlength=centres.shape[0])


class _PairStatistics(NamedTuple):
    """What one pass over all pairs of samples measures. The arrays are on the host."""

    mean_distances: Array  # (n_clusters,) within each cluster
    diameters: Array  # (n_clusters,)
    min_separation: float  # the smallest distance between samples of different clusters
    separations: Array | None  # (n_clusters, n_clusters) the same for each two, if asked for


def _measure_pairs(clusters: Clusters, keep_separations: bool = False) -> _PairStatistics:
    """Return the statistics of the distances within and between the clusters."""
    xp = clusters.context.device.xp
    n_clusters = clusters.n_clusters
    within_sums = np.zeros(n_clusters)
    diameters = np.zeros(n_clusters)
    min_separation = math.inf
    separations = np.full((n_clusters, n_clusters), np.inf) if keep_separations else None

    for chunk in clusters.distance_chunks(upper_triangle=True):
        own_sums = xp.sum(xp.where(chunk.is_own, chunk.sums, 0.0), axis=0)
        own_maxima = xp.sum(xp.where(chunk.is_own, chunk.maxima, 0.0), axis=0)
        np.add.at(within_sums, chunk.codes, to_host(own_sums))
        np.maximum.at(diameters, chunk.codes, to_host(own_maxima))
        (nearest_other,) = read_scalars(xp.min(xp.where(chunk.is_own, xp.inf, chunk.minima)))
        min_separation = min(min_separation, nearest_other)
        if separations is not None:
            present, starts = np.unique(chunk.codes, return_index=True)
            minima = np.minimum.reduceat(to_host(chunk.minima), starts, axis=1).T
            cells = np.s_[present, chunk.first_cluster :]
            separations[cells] = np.minimum(separations[cells], minima)

    if separations is not None:
        separations = np.minimum(separations, separations.T)  # fills the lower triangle
    sizes = clusters.labels.sizes.astype(float)
    n_ordered_pairs = np.maximum(sizes * (sizes - 1), 1)
    return _PairStatistics(within_sums / n_ordered_pairs, diameters, min_separation, separations)
