"""Scatter matrices, and the criteria that are built on them (Duda, Hart and Stork, 10.7).

S_W is the scatter within clusters, S_B that between them, and S_T = S_W + S_B the total.
"""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy.linalg.lapack import dgejsv

from gpuclust._backend import Array, namespace, read_scalars, require_memory, to_host
from gpuclust._data import Block
from gpuclust._ops.scatter import scatter
from gpuclust.metrics.clusters import Clusters, open_clusters

# These change results.
# The inverse of a smaller eigenvalue of the within-cluster correlations keeps under four digits.
_SINGULAR_EIGENVALUE = 1e-12
# eigvalsh errs by 1e-16 of the largest eigenvalue, so above this the small ones need another way.
_MAX_EIGVALSH_VALUE = 1e6
_MIN_LOADING = 1e-3  # a column with less in the null vector of S_W is not named as collinear


class ScatterMatrices(NamedTuple):
    """The result of `scatter_matrices`.

    Attributes
    ----------
    within : array of shape (n_features, n_features)
        S_W, the scatter of the samples about the means of their clusters.
    between : array of shape (n_features, n_features)
        S_B, the scatter of those means about the overall mean, weighted by cluster size.
    total : array of shape (n_features, n_features)
        S_T, their sum.
    """

    within: Array
    between: Array
    total: Array


class ScatterCriteria(NamedTuple):
    """The result of `scatter_criteria`.

    A better partition has a higher ``invariant``, and lower values of all the others.

    Attributes
    ----------
    trace : float
        tr S_W, the sum of squared errors.
    determinant : float
        det S_W, which can overflow.
    log_determinant : float
        Its natural logarithm, which cannot.
    invariant : float
        tr(S_W^-1 S_B).
    trace_ratio : float
        tr(S_T^-1 S_W).
    determinant_ratio : float
        det S_W / det S_T.
    """

    trace: float
    determinant: float
    log_determinant: float
    invariant: float
    trace_ratio: float
    determinant_ratio: float


def scatter_matrices(
    X: Any, labels: Any, *, sample_weight: Any = None, backend: str = "auto"
) -> ScatterMatrices:
    """Compute the within-cluster, between-cluster and total scatter matrices.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The samples.
    labels : array of shape (n_samples,)
        The cluster of each sample. Labels may be of any type.
    sample_weight : array of shape (n_samples,), optional
        A weight of 2 counts a sample twice.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. "auto" chooses by where the data is and by the size of the job.

    Returns
    -------
    ScatterMatrices
        ``within``, ``between`` and ``total``, each float64 of shape (n_features, n_features).

    References
    ----------
    R. O. Duda, P. E. Hart and D. G. Stork (2001). Pattern Classification, 2nd edition, chapter 10.

    Examples
    --------
    >>> from gpuclust.metrics import scatter_matrices
    >>> matrices = scatter_matrices([[0], [2], [10], [12]], [0, 0, 1, 1])
    >>> matrices.within, matrices.between
    (array([[4.]]), array([[100.]]))
    """
    with open_clusters(X, labels, backend, sample_weight=sample_weight) as clusters:
        within, between, _, _ = _measure_scatter(clusters)
        to_output = clusters.context.to_output
        return ScatterMatrices(to_output(within), to_output(between), to_output(within + between))


def scatter_criteria(
    X: Any, labels: Any, *, sample_weight: Any = None, backend: str = "auto"
) -> ScatterCriteria:
    """Compute the trace, determinant and invariant criteria of a partition.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The samples.
    labels : array of shape (n_samples,)
        The cluster of each sample. Labels may be of any type.
    sample_weight : array of shape (n_samples,), optional
        A weight of 2 counts a sample twice.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. "auto" chooses by where the data is and by the size of the job.

    Returns
    -------
    ScatterCriteria
        ``trace`` (tr S_W), ``determinant`` and ``log_determinant`` (of S_W), ``invariant``
        (tr S_W^-1 S_B), ``trace_ratio`` (tr S_T^-1 S_W) and ``determinant_ratio``
        (det S_W / det S_T). Higher is better for ``invariant``, and lower for the others.

    Raises
    ------
    ValueError
        If S_W is singular. The message names the columns at fault.

    References
    ----------
    H. P. Friedman and J. Rubin (1967). On some invariant criteria for grouping data. Journal of
    the American Statistical Association 62.

    Examples
    --------
    >>> from gpuclust.metrics import scatter_criteria
    >>> criteria = scatter_criteria([[0], [2], [10], [12]], [0, 0, 1, 1])
    >>> criteria.trace, round(criteria.invariant, 6)
    (4.0, 25.0)
    """
    with open_clusters(X, labels, backend, sample_weight=sample_weight) as clusters:
        within, between, means, weights = map(to_host, _measure_scatter(clusters))
    n_samples, n_clusters = clusters.count_with_weight()
    n_features = len(within)
    if n_samples - n_clusters < n_features:
        _raise_singular(
            f"{n_samples} rows in {n_clusters} clusters cannot span {n_features} columns"
        )
    whitening, log_determinant = _whitening(within)

    # The invariant criteria are all functions of the eigenvalues of S_W^-1 S_B.
    eigenvalues = np.maximum(np.linalg.eigvalsh(whitening.T @ between @ whitening), 0)
    n_zeros = max(n_features - (n_clusters - 1), 0)  # S_B has rank n_clusters - 1 at most
    eigenvalues[:n_zeros] = 0
    if eigenvalues[-1] > _MAX_EIGVALSH_VALUE:
        has_weight = weights > 0
        scales = np.sqrt(within.diagonal())
        contrasts = _orthogonal_contrasts(means[has_weight], weights[has_weight], scales)
        eigenvalues = _jacobi_singular_values(contrasts @ whitening, n_features) ** 2

    with np.errstate(over="ignore"):
        return ScatterCriteria(
            trace=float(within.trace()),
            determinant=float(np.exp(log_determinant)),
            log_determinant=log_determinant,
            invariant=float(eigenvalues.sum()),
            trace_ratio=float(np.sum(1 / (1 + eigenvalues))),
            determinant_ratio=math.exp(-np.log1p(eigenvalues).sum()),
        )


def calinski_harabasz_score(
    X: Any, labels: Any, *, sample_weight: Any = None, backend: str = "auto"
) -> float:
    """Compute the variance ratio ``(tr S_B / (k - 1)) / (tr S_W / (n - k))``.

    Here n is the number of samples, and k the number of clusters.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The samples.
    labels : array of shape (n_samples,)
        The cluster of each sample. Labels may be of any type.
    sample_weight : array of shape (n_samples,), optional
        A weight of 2 counts a sample twice.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. "auto" chooses by where the data is and by the size of the job.

    Returns
    -------
    float
        The index. Higher is better. It is infinite for separate clusters with no spread.

    References
    ----------
    T. Calinski and J. Harabasz (1974). A dendrite method for cluster analysis. Communications in
    Statistics 3.

    Examples
    --------
    >>> from gpuclust.metrics import calinski_harabasz_score
    >>> round(calinski_harabasz_score([[0], [2], [10], [12]], [0, 0, 1, 1]), 6)
    50.0
    """
    with open_clusters(X, labels, backend, sample_weight=sample_weight) as clusters:
        clusters.check_n_clusters("the Calinski-Harabasz index")
        xp = clusters.context.device.xp
        means, sums = clusters.means()
        between_factor = _between_factor(means, sums.weights)
        trace_within, trace_between, total_weight = read_scalars(
            xp.sum(sums.squares), xp.sum(between_factor**2), xp.sum(sums.weights)
        )
    if trace_between == 0:
        return 0.0
    ratio = trace_between / trace_within if trace_within > 0 else math.inf
    _, n_clusters = clusters.count_with_weight()
    return ratio * (total_weight - n_clusters) / (n_clusters - 1)


class _Scatter(NamedTuple):
    """The float64 second moments of a partition."""

    within: Array  # (n_features, n_features)
    between: Array  # (n_features, n_features)
    means: Array  # (n_clusters, n_features)
    weights: Array  # (n_clusters,)


def _measure_scatter(clusters: Clusters) -> _Scatter:
    """Return S_W and S_B with the clusters' means and weights, from two passes over the rows."""
    n_features = clusters.context.n_features
    require_memory(
        32 * n_features**2,  # four float64 matrices
        clusters.rows.like,
        f"The scatter of {n_features:,} columns",
        "Use fewer columns.",
    )
    means, sums = clusters.means()
    within = clusters.rows.map_reduce(_scatter_within, means)
    between_factor = _between_factor(means, sums.weights)
    return _Scatter(within, between_factor.T @ between_factor, means, sums.weights)


def _scatter_within(block: Block, means: Array) -> Array:
    """Return the block's part of S_W."""
    return scatter(block.X, means, block.labels, block.weights)


def _between_factor(means: Array, weights: Array) -> Array:
    """Return F of shape (n_clusters, n_features) such that S_B is ``F.T @ F``."""
    xp = namespace(means)
    heaviest = xp.argmax(weights, keepdims=True)  # a cluster of weight 0 may be far off
    offsets = means - xp.take(means, heaviest, axis=0)
    centred = offsets - weights @ offsets / xp.sum(weights)
    return centred * xp.sqrt(weights)[:, None]


def _whitening(within: Array) -> tuple[Array, float]:
    """Return W such that ``W.T @ S_W @ W`` is the identity, and log det S_W, or raise."""
    scales = np.sqrt(within.diagonal())
    constant_columns = np.flatnonzero(scales == 0).tolist()
    if constant_columns:
        _raise_singular(f"columns {constant_columns} are constant within every cluster")
    # Correlations keep features in unlike units from costing digits.
    eigenvalues, eigenvectors = np.linalg.eigh(within / np.outer(scales, scales))
    if eigenvalues[0] < _SINGULAR_EIGENVALUE:
        collinear_columns = np.flatnonzero(np.abs(eigenvectors[:, 0]) > _MIN_LOADING).tolist()
        _raise_singular(f"columns {collinear_columns} are collinear within the clusters")
    log_determinant = float(np.log(eigenvalues).sum() + 2 * np.log(scales).sum())
    return eigenvectors / np.sqrt(eigenvalues) / scales[:, None], log_determinant


def _orthogonal_contrasts(means: Array, weights: Array, scales: Array) -> Array:
    """Return F with S_B equal to ``F.T @ F``, in which a far cluster makes only one row large.

    The clusters are bisected recursively along their widest feature, in units of ``scales``. Each
    row is the weighted difference between the means of the two sides of one split.
    """
    contrasts = []
    pending = [np.arange(len(means))]
    while pending:
        group = pending.pop()
        offsets = means[group] - means[group[0]]
        widest = offsets[:, np.argmax(np.ptp(offsets, axis=0) / scales)]
        is_low = widest < (widest.min() + widest.max()) / 2
        if not is_low.any():
            continue
        low, high = group[is_low], group[~is_low]
        low_mean = np.average(offsets[is_low], axis=0, weights=weights[low])
        high_mean = np.average(offsets[~is_low], axis=0, weights=weights[high])
        norm = np.sqrt(1 / weights[low].sum() + 1 / weights[high].sum())
        contrasts.append((high_mean - low_mean) / norm)
        pending += [low, high]
    return np.array(contrasts)


def _jacobi_singular_values(matrix: Array, n_values: int) -> Array:
    """Return the singular values, padded with zeros to ``n_values``.

    Jacobi's method keeps the digits of the small ones, however much the rows differ in size.
    """
    tall = matrix if len(matrix) > matrix.shape[1] else matrix.T
    # The options ask for full pivoting, no vectors, and no flushing or perturbing of small values.
    values, _, _, work, *_ = dgejsv(tall, joba=2, jobu=3, jobv=3, jobr=0, jobp=1)
    scale = work[0] / work[1]
    return np.pad(values * scale, (0, n_values - len(values)))


def _raise_singular(cause: str) -> NoReturn:
    """Raise the error for a singular S_W, which names its cause."""
    raise ValueError(
        f"The within-cluster scatter is singular: {cause}. Drop columns, or reduce them with PCA. "
        "scatter_matrices still gives the matrices."
    )
