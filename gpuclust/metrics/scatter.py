"""Scatter matrices, and the criteria that are built on them (Duda, Hart and Stork, 10.7)."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuclust._backend import Array, namespace, read, require_memory, to_host
from gpuclust._ops.scatter import scatter
from gpuclust._rows import Block
from gpuclust.metrics.clusters import Clusters, open_clusters

_SINGULAR = 1e-12  # as an eigenvalue of the correlations within clusters


class ScatterMatrices(NamedTuple):
    within: Array
    between: Array
    total: Array


class ScatterCriteria(NamedTuple):
    """A better partition has a higher ``invariant``, and lower values of all the others."""

    trace: float  # tr S_W, the squared error
    determinant: float  # det S_W, which can overflow
    log_determinant: float
    invariant: float  # tr(S_W^-1 S_B)
    trace_ratio: float  # tr(S_T^-1 S_W)
    determinant_ratio: float  # det S_W / det S_T


def scatter_matrices(
    X: Any, labels: Any, *, sample_weight: Any = None, backend: str = "auto"
) -> ScatterMatrices:
    """The (d, d) float64 sums of squares within clusters, between them, and in all."""
    with open_clusters(X, labels, backend, sample_weight=sample_weight) as clusters:
        within, between = _within_and_between(clusters)
        return ScatterMatrices(*map(clusters.job.give, (within, between, within + between)))


def scatter_criteria(
    X: Any, labels: Any, *, sample_weight: Any = None, backend: str = "auto"
) -> ScatterCriteria:
    """The trace, determinant and invariant criteria. Raises ValueError if S_W is singular."""
    with open_clusters(X, labels, backend, sample_weight=sample_weight) as clusters:
        within, between = map(to_host, _within_and_between(clusters))
    (n_rows, width), scales = clusters.rows.shape, np.sqrt(within.diagonal())
    if n_rows - clusters.count < width:
        _singular(f"{n_rows} rows in {clusters.count} clusters cannot span {width} columns")
    if len(flat := np.flatnonzero(scales == 0)):
        _singular(f"columns {flat.tolist()} are constant within every cluster")
    strengths, axes = np.linalg.eigh(within / np.outer(scales, scales))
    if strengths[0] < _SINGULAR:
        involved = np.flatnonzero(np.abs(axes[:, 0]) > 1e-3).tolist()
        _singular(f"columns {involved} are collinear within the clusters")

    whitening = axes / np.sqrt(strengths) / scales[:, None]
    ratios = np.maximum(np.linalg.eigvalsh(whitening.T @ between @ whitening), 0)
    ratios[: max(width - clusters.count + 1, 0)] = 0  # S_B has rank k - 1 at most
    log_determinant = float(np.log(strengths).sum() + 2 * np.log(scales).sum())
    with np.errstate(over="ignore"):
        return ScatterCriteria(
            trace=float(within.trace()),
            determinant=float(np.exp(log_determinant)),
            log_determinant=log_determinant,
            invariant=float(ratios.sum()),
            trace_ratio=float(np.sum(1 / (1 + ratios))),
            determinant_ratio=math.exp(-np.log1p(ratios).sum()),
        )


def calinski_harabasz_score(
    X: Any, labels: Any, *, sample_weight: Any = None, backend: str = "auto"
) -> float:
    """tr S_B over tr S_W, each by its degrees of freedom; higher is better.

    Weights count as repeated rows.
    """
    with open_clusters(X, labels, backend, sample_weight=sample_weight) as clusters:
        clusters.require_several("the Calinski-Harabasz index")
        (means, sums), xp = clusters.means(), clusters.job.site.xp
        offsets = _weighted_offsets(means, sums.weights)
        within, between, n = read(xp.sum(sums.squares), xp.sum(offsets**2), xp.sum(sums.weights))
    ratio = between and (between / within if within > 0 else math.inf)
    return ratio * (n - clusters.count) / (clusters.count - 1)


def _weighted_offsets(means: Array, weights: Array) -> Array:
    """Rows whose Gram matrix is S_B."""
    xp = namespace(means)
    offsets = means - means[:1, :]
    return (offsets - weights @ offsets / xp.sum(weights)) * xp.sqrt(weights)[:, None]


def _within_and_between(clusters: Clusters) -> tuple[Array, Array]:
    X, width = clusters.rows.like, clusters.rows.shape[1]
    require_memory(32 * width**2, X, f"The scatter of {width:,} columns", "Use fewer columns.")
    means, sums = clusters.means()
    offsets = _weighted_offsets(means, sums.weights)
    return clusters.rows.fold(_scatter_within, means), offsets.T @ offsets


def _scatter_within(block: Block, means: Array) -> Array:
    return scatter(block.X, means, block.labels, block.weights)


def _singular(cause: str) -> None:
    raise ValueError(
        f"The within-cluster scatter is singular: {cause}. Drop columns, or reduce them with PCA. "
        "scatter_matrices still gives the matrices."
    )
