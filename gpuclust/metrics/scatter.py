"""Scatter matrices, and the criteria that are built on them (Duda, Hart and Stork, 10.7)."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dgejsv

from gpuclust._backend import Array, namespace, read_scalars, require_memory, to_host
from gpuclust._data import Block
from gpuclust._ops.scatter import scatter
from gpuclust.metrics.clusters import Clusters, open_clusters

_SINGULAR = 1e-12  # as an eigenvalue of the correlations within clusters
_LARGEST_PLAIN_RATIO = 1e6  # the others are rounded by about 1e-16 of the largest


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
        within, between, *_ = _scatter_of(clusters)
        return ScatterMatrices(
            *map(clusters.context.to_output, (within, between, within + between))
        )


def scatter_criteria(
    X: Any, labels: Any, *, sample_weight: Any = None, backend: str = "auto"
) -> ScatterCriteria:
    """The trace, determinant and invariant criteria. Raises ValueError if S_W is singular."""
    with open_clusters(X, labels, backend, sample_weight=sample_weight) as clusters:
        within, between, means, weights = map(to_host, _scatter_of(clusters))
    n_rows, n_clusters = clusters.count_weighted()
    width, scales = len(within), np.sqrt(within.diagonal())
    if n_rows - n_clusters < width:
        _singular(f"{n_rows} rows in {n_clusters} clusters cannot span {width} columns")
    if len(flat := np.flatnonzero(scales == 0)):
        _singular(f"columns {flat.tolist()} are constant within every cluster")
    strengths, axes = np.linalg.eigh(within / np.outer(scales, scales))
    if strengths[0] < _SINGULAR:
        involved = np.flatnonzero(np.abs(axes[:, 0]) > 1e-3).tolist()
        _singular(f"columns {involved} are collinear within the clusters")

    whitening = axes / np.sqrt(strengths) / scales[:, None]
    ratios = np.maximum(np.linalg.eigvalsh(whitening.T @ between @ whitening), 0)
    ratios[: max(width - n_clusters + 1, 0)] = 0  # S_B has rank k - 1 at most
    if ratios[-1] > _LARGEST_PLAIN_RATIO:
        contrasts = _contrasts(means[weights > 0], weights[weights > 0], scales)
        ratios = _graded_singular_values(contrasts @ whitening, width) ** 2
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
        (means, sums), xp = clusters.means(), clusters.context.device.xp
        offsets = _weighted_offsets(means, sums.weights)
        within, between, n = read_scalars(
            xp.sum(sums.squares), xp.sum(offsets**2), xp.sum(sums.weights)
        )
    ratio = between and (between / within if within > 0 else math.inf)
    _, n_clusters = clusters.count_weighted()
    return ratio * (n - n_clusters) / (n_clusters - 1)


def _weighted_offsets(means: Array, weights: Array) -> Array:
    """Rows whose Gram matrix is S_B."""
    xp = namespace(means)
    heaviest = xp.argmax(weights, keepdims=True)  # a cluster of no weight may be anywhere
    offsets = means - xp.take(means, heaviest, axis=0)
    return (offsets - weights @ offsets / xp.sum(weights)) * xp.sqrt(weights)[:, None]


def _contrasts(means: Array, weights: Array, scales: Array) -> Array:
    """Other rows whose Gram matrix is S_B, of which only one holds the gap to an extreme value.

    The clusters are halved again and again, and each row is the difference between two halves.
    """
    rows, groups = [], [np.arange(len(means))]
    while groups:
        group = groups.pop()
        offsets = means[group] - means[group[0]]
        widest = offsets[:, np.argmax(np.ptp(offsets, axis=0) / scales)]
        is_low = widest < (widest.min() + widest.max()) / 2
        if not is_low.any():
            continue
        halves = is_low, ~is_low
        low, high = (np.average(offsets[h], axis=0, weights=weights[group[h]]) for h in halves)
        rows.append((high - low) / np.sqrt(sum(1 / weights[group[h]].sum() for h in halves)))
        groups += [group[half] for half in halves]
    return np.array(rows)


def _graded_singular_values(matrix: Array, count: int) -> Array:
    """Padded with zeros. Jacobi's method keeps the small ones, however the rows differ in size."""
    tall = matrix if len(matrix) > matrix.shape[1] else matrix.T
    # The options ask for full pivoting, no vectors, and no flushing or perturbing of small values.
    values, _, _, work, *_ = dgejsv(tall, joba=2, jobu=3, jobv=3, jobr=0, jobp=1)
    return np.pad(values * (work[0] / work[1]), (0, count - len(values)))


def _scatter_of(clusters: Clusters) -> tuple[Array, Array, Array, Array]:
    """S_W and S_B, and the clusters' means and weights."""
    X, width = clusters.rows.like, clusters.rows.shape[1]
    require_memory(32 * width**2, X, f"The scatter of {width:,} columns", "Use fewer columns.")
    means, sums = clusters.means()
    offsets = _weighted_offsets(means, sums.weights)
    return (
        clusters.rows.map_reduce(_scatter_within, means),
        offsets.T @ offsets,
        means,
        sums.weights,
    )


def _scatter_within(block: Block, means: Array) -> Array:
    return scatter(block.X, means, block.labels, block.weights)


def _singular(cause: str) -> None:
    raise ValueError(
        f"The within-cluster scatter is singular: {cause}. Drop columns, or reduce them with PCA. "
        "scatter_matrices still gives the matrices."
    )
