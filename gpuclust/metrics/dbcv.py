"""Density-based clustering validation (Moulavi and colleagues, 2014), for rows in D dimensions:

    core(x)     = (the mean of d(x, y) ** -D over the other rows y of its cluster) ** (-1 / D)
    sparseness  = the longest inner edge of a cluster's spanning tree under mutual reachability
    separation  = the least mutual reachability from its inner rows to those of another cluster
    validity    = (separation - sparseness) / max(separation, sparseness)

A row is inner if it is no leaf of that tree, and an edge if both its ends are.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, as_float64, namespace, to_host
from gpuclust._core.validation import check_option, check_real
from gpuclust._linalg.spanning_tree import spanning_edges, without_cycles
from gpuclust._ops.chunked import by_rows
from gpuclust._ops.distances import distances
from gpuclust._ops.neighbours import MutualReachability, Rules
from gpuclust.metrics.clusters import open_clusters
from gpuclust.metrics.metric import NAMES
from gpuclust.metrics.searches import take_rows, thinned
from gpuclust.metrics.spaces import DenseDistances, Points, Space


class _Skeleton(NamedTuple):
    """What the index needs of one cluster."""

    inner_rows: Array
    cores: Array  # of those rows
    sparseness: float


def dbcv_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    VI: Any = None,
    V: Any = None,
    n_dimensions: float | None = None,
    backend: str = "auto",
) -> float:
    """Compute the DBCV index, which judges clusters of any shape by their density, with noise.

    The time grows as the square of each cluster's size, and the memory only as the rows.

    Parameters
    ----------
    X : array of shape (n_samples, n_features) or (n_samples, n_samples)
        The samples, or their distances if ``metric="precomputed"``.
    labels : array of shape (n_samples,)
        The cluster of each sample. A negative number is noise, and so is a cluster of one sample.
    metric : str, default="euclidean"
        A metric of `pairwise_distances`, or "precomputed".
    p : float, optional
        The order of the "minkowski" metric, from 1/8 to infinity. By default it is 2.
    VI : array of shape (n_features, n_features), optional
        The inverse covariance of the "mahalanobis" metric. By default it is that of all the rows.
    V : array of shape (n_features,), optional
        The variances of the "seuclidean" metric. By default they are those of all the rows.
    n_dimensions : float, optional
        The exponent of the density, by default n_features. Precomputed distances need it.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. "auto" chooses by where the data is and by the size of the job.

    Returns
    -------
    float
        The mean validity of the samples' clusters, from -1 to 1, in which noise counts as 0. Higher
        is better.

    References
    ----------
    D. Moulavi, P. A. Jaskowiak, R. J. G. B. Campello, A. Zimek and J. Sander (2014). Density-based
    clustering validation. Proceedings of SDM.

    Examples
    --------
    >>> from gpuclust.metrics import dbcv_score
    >>> round(dbcv_score([[0], [1], [10], [11], [50]], [0, 0, 1, 1, -1]), 3)
    0.711
    """
    check_option("metric", metric, (*NAMES, "precomputed"))
    if metric == "precomputed" and n_dimensions is None:
        raise ValueError("With precomputed distances, give the rows' number of n_dimensions.")
    with open_clusters(X, labels, backend, metric, all_pairs=True, p=p, VI=VI, V=V) as clusters:
        X, encoded = clusters.context.X, clusters.labels
        exponent = (
            X.shape[1] if n_dimensions is None else check_real("n_dimensions", n_dimensions, 1)
        )
        is_cluster = ~encoded.is_noise & (encoded.sizes > 1)
        if is_cluster.sum() < 2:
            raise ValueError(
                f"DBCV needs 2 clusters of at least 2 rows each, but there are {is_cluster.sum()}."
            )
        space: Points | DenseDistances = DenseDistances(X)
        if clusters.metric:
            space = Points(
                clusters.metric.embed(X, namespace(X).float64), clusters.metric.base_metric
            )

        by_cluster = np.split(
            np.argsort(encoded.codes, kind="stable"), np.cumsum(encoded.sizes)[:-1]
        )
        skeletons = [
            _skeleton(space, by_cluster[code], exponent) for code in np.flatnonzero(is_cluster)
        ]
        separations = _separations(space, skeletons)

    sparseness = np.array([skeleton.sparseness for skeleton in skeletons])
    larger = np.maximum(separations, sparseness)
    validities = (separations - sparseness) / np.where(larger > 0, larger, 1)
    return float(validities @ encoded.sizes[is_cluster] / len(encoded.codes))


def _subspace(space: Points | DenseDistances, rows: Array) -> Points | DenseDistances:
    """Return the space of only these rows."""
    if isinstance(space, Points):
        return Points(take_rows(space.X, rows), space.metric)
    return DenseDistances(take_rows(take_rows(space.table, rows).T, rows).T)


def _all_points_cores(cluster: Points | DenseDistances, exponent: float) -> Array:
    """Return each row's core distance. Rows that equal it are left out of the sum."""
    X = cluster.X if isinstance(cluster, Points) else cluster.table
    xp, n_samples = namespace(X), cluster.n_samples

    def of_rows(rows: Array) -> Array:
        table = distances(rows, X, cluster.metric) if isinstance(cluster, Points) else rows
        table = xp.where(table > 0, as_float64(table), xp.inf)
        # Powers are taken relative to the nearest row's, so that none overflows.
        nearest = xp.min(table, axis=1)
        nearest = xp.where(nearest < xp.inf, nearest, 0.0)
        sums = xp.sum((nearest[:, None] / table) ** exponent, axis=1)
        return nearest * (xp.maximum(sums, 1.0) / (n_samples - 1)) ** (-1 / exponent)

    return to_host(by_rows(of_rows, X, xp.float64, values_per_row=n_samples // 4))


def _skeleton(space: Points | DenseDistances, members: Array, exponent: float) -> _Skeleton:
    """Return a cluster's inner rows and sparseness. If it has no inner edge, all of it counts."""
    cores = _all_points_cores(_subspace(space, members), exponent)
    # Many edges tie, and the tree's leaves depend on which is taken. Ties go to the lowest index,
    # so in this order they go to the densest row, whatever the order of X.
    order = np.argsort(cores, kind="stable")
    cluster, kept = thinned(_subspace(space, members[order]), 2)
    members, cores = members[order][kept.rows], cores[order][kept.rows]

    edges = spanning_edges(cluster, cores=cluster.to_costs(cores))
    firsts, seconds, costs = without_cycles(edges, cluster.n_samples)
    is_inner = np.bincount(np.r_[firsts, seconds]) > 1
    is_inner_edge = is_inner[firsts] & is_inner[seconds]
    longest = costs.max(where=is_inner_edge | ~is_inner_edge.any(), initial=0)
    is_inner |= ~is_inner.any()
    return _Skeleton(members[is_inner], cores[is_inner], float(cluster.to_distances(longest)))


def _separations(space: Points | DenseDistances, skeletons: list[_Skeleton]) -> Array:
    """Return each cluster's least mutual reachability to another, between inner rows."""
    inner: Space = _subspace(space, np.concatenate([skeleton.inner_rows for skeleton in skeletons]))
    cores = np.concatenate([skeleton.cores for skeleton in skeletons])
    sizes = [len(skeleton.cores) for skeleton in skeletons]
    groups = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    rules = Rules(cost=MutualReachability(inner.to_costs(cores)), groups=groups)
    costs = inner.neighbours(np.arange(len(groups)), 1, rules).costs[:, 0]
    return inner.to_distances(np.minimum.reduceat(costs, np.cumsum(sizes) - sizes))
