"""The silhouette: how much nearer each sample is to its own cluster than to the next."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from gpuclust._backend import Array, Device, constant, namespace, read_scalars
from gpuclust._core.validation import Seed, as_table, check_integer, to_host_float64
from gpuclust._data import ResidentRows, Rows
from gpuclust.metrics.clusters import Clusters, open_clusters
from gpuclust.metrics.labels import Labels, encode
from gpuclust.metrics.precomputed import check_square

# These change results.
_MIN_SAMPLED_PER_CLUSTER = 5  # enough for a mean distance to a small cluster


def silhouette_samples(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    p: float | None = None,
    VI: Any = None,
    V: Any = None,
    backend: str = "auto",
) -> Array:
    """Compute the silhouette ``(b - a) / max(a, b)`` of each sample.

    Here a is the sample's mean distance to the rest of its cluster, and b is its mean distance to
    the nearest other cluster.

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
    array of shape (n_samples,)
        The silhouettes, from -1 to 1. A sample that is alone in its cluster gets 0.

    References
    ----------
    P. J. Rousseeuw (1987). Silhouettes: a graphical aid to the interpretation and validation of
    cluster analysis. Journal of Computational and Applied Mathematics 20.

    Examples
    --------
    >>> from gpuclust.metrics import silhouette_samples
    >>> silhouette_samples([[0], [1], [5]], [0, 0, 1])
    array([0.8 , 0.75, 0.  ])
    """
    with open_clusters(X, labels, backend, metric, all_pairs=True, p=p, VI=VI, V=V) as clusters:
        context = clusters.context
        return context.to_output(context.to_device(_silhouettes(clusters)))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Seed = None,
    p: float | None = None,
    VI: Any = None,
    V: Any = None,
    backend: str = "auto",
) -> float:
    """Compute the mean of `silhouette_samples`.

    Parameters
    ----------
    X : array of shape (n_samples, n_features) or (n_samples, n_samples)
        The samples, or their distances if ``metric="precomputed"``.
    labels : array of shape (n_samples,)
        The cluster of each sample. Labels may be of any type.
    metric : str, default="euclidean"
        A metric of `pairwise_distances`, or "precomputed".
    sample_size : int, optional
        Score a random subset of this size. By default the score is exact, and its time grows as
        the square of n_samples.
    random_state : int, Generator, RandomState or None, default=None
        Draws that subset, which is scikit-learn's for the same seed.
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
        The mean silhouette, from -1 to 1. Higher is better.

    References
    ----------
    P. J. Rousseeuw (1987). Silhouettes: a graphical aid to the interpretation and validation of
    cluster analysis. Journal of Computational and Applied Mathematics 20.

    Examples
    --------
    >>> from gpuclust.metrics import silhouette_score
    >>> round(silhouette_score([[0], [1], [10], [11]], [0, 0, 1, 1]), 3)
    0.9
    """
    if sample_size is not None:
        X, labels = _random_subset(X, labels, metric, sample_size, random_state)
    with open_clusters(X, labels, backend, metric, all_pairs=True, p=p, VI=VI, V=V) as clusters:
        return mean_silhouette(clusters)


def mean_silhouette(clusters: Clusters) -> float:
    """Return the exact mean silhouette of clusters that were opened for all pairs."""
    return read_scalars(clusters.context.device.xp.mean(_silhouettes(clusters)))[0]


def sampled_silhouette(
    rows: Rows, labels: Labels, sample_size: int, seed: int, backend: str, **metric_options: Any
) -> float:
    """Return the mean silhouette of a uniform sample of the rows, or of all if they are no more.

    A cluster that the sample nearly misses adds more rows, which are measured against but not
    averaged. ``metric_options`` are ``metric`` and its parameters.
    """
    n_samples = len(labels.codes)
    if sample_size >= n_samples:
        X = rows.block.X if isinstance(rows, ResidentRows) else rows.take(np.arange(n_samples))
        return silhouette_score(X, labels.codes, backend=backend, **metric_options)

    rng = np.random.default_rng(seed)
    sample = rng.choice(n_samples, sample_size, replace=False)
    n_sampled = np.bincount(labels.codes[sample], minlength=len(labels.sizes))
    shortfalls = np.minimum(labels.sizes, _MIN_SAMPLED_PER_CLUSTER) - n_sampled
    parts = [sample]
    for code in np.flatnonzero(shortfalls > 0):
        unsampled = np.setdiff1d(np.flatnonzero(labels.codes == code), sample, assume_unique=True)
        parts.append(rng.choice(unsampled, shortfalls[code], replace=False))
    chosen = np.concatenate(parts)

    X = rows.take(chosen)
    if metric_options.get("metric") == "precomputed":
        X = namespace(X).take(X, constant(chosen, X), axis=1)
    silhouettes = silhouette_samples(X, labels.codes[chosen], backend=backend, **metric_options)
    return float(to_host_float64(silhouettes)[:sample_size].mean())


def _silhouettes(clusters: Clusters) -> Array:
    """Return the float64 (n_samples,) silhouettes, on the device of the rows."""
    clusters.check_n_clusters("the silhouette")
    X = clusters.context.X
    xp = namespace(X)
    sizes = clusters.labels.sizes.astype(float)
    silhouettes = []
    indexes = []
    for chunk in clusters.distance_chunks(upper_triangle=False):
        n_others = constant(sizes[chunk.codes] - 1, X)
        a = xp.sum(xp.where(chunk.is_own, chunk.sums, 0.0), axis=0) / xp.maximum(n_others, 1.0)
        mean_distances = chunk.sums / constant(sizes, X)[:, None]
        b = xp.min(xp.where(chunk.is_own, xp.inf, mean_distances), axis=0)
        larger = xp.maximum(a, b)
        is_defined = (n_others > 0) & (larger > 0)
        silhouettes.append((b - a) / xp.where(is_defined, larger, xp.inf))  # otherwise 0
        indexes.append(chunk.indexes)
    original_order = np.argsort(np.concatenate(indexes))
    return xp.take(xp.concat(silhouettes), constant(original_order, X))


def _random_subset(
    X: Any, labels: Any, metric: str, sample_size: int, random_state: Seed
) -> tuple[Array, Array]:
    """Return ``sample_size`` rows and their label codes, drawn as scikit-learn draws them."""
    X = as_table(X)
    xp = namespace(X)
    if metric == "precomputed":
        check_square(X)
    codes = encode(labels, "labels", X.shape[0]).codes
    is_generator = isinstance(random_state, np.random.Generator)
    rng: Any = random_state if is_generator else check_random_state(random_state)
    chosen = rng.permutation(len(codes))[: check_integer("sample_size", sample_size)]
    with Device.of(X).active():
        X = xp.take(X, constant(chosen, X), axis=0)
        if metric == "precomputed":
            X = xp.take(X, constant(chosen, X), axis=1)
    return X, codes[chosen]
