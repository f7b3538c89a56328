"""From eigenvalues to a number of clusters, and from coordinates to labels."""

import heapq

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.linalg import qr

from gpuclust._backend import Array, constant, namespace, read_scalars, serial_blas, to_host
from gpuclust._data import ResidentRows
from gpuclust._linalg.eigensolver import Operator
from gpuclust._linalg.spanning_tree import spanning_edges
from gpuclust._ops.distances import paired_squared_distances
from gpuclust._ops.nearest import nearest
from gpuclust._ops.normalize import l2_normalize
from gpuclust.cluster.kmeans.starts import rough_centres
from gpuclust.metrics.spaces import Points

# These change results.
# Added to each 1 - eigenvalue, as a fraction of the largest, lest the ratio of two that are both
# about 0 decide. Of 311 labelled tables, most were counted right from 0.001 to 0.002.
_OFFSET = 0.002
_COMPONENT_OFFSET = 0.0004  # a group with no edge to any other is the surer sign of a cluster
_N_CANDIDATES = 8  # thresholds of each kind; with the degrees they make one product of 32 columns
_LOG_FLOOR = 1e-7  # of a vector's largest entry; smaller ones are within float32's rounding
_TINY = 1e-300  # stands for 0 in a divisor


def n_clusters_by_eigengap(eigenvalues: Array, normalised: bool) -> int:
    """Return the number of eigenvalues before their widest gap, leaving out the first gap.

    Normalised ones are taken as those of the Laplacian, 1 - eigenvalue, and by their ratios: a long
    cluster has many near 0, yet all are many times larger than those that stand for clusters.
    """
    if len(eigenvalues) < 3:
        return len(eigenvalues)
    if normalised:
        laplacian = np.maximum(1 - eigenvalues[1:], 0)
        offsets = np.where(laplacian[:-1] == 0, _COMPONENT_OFFSET, _OFFSET) * laplacian[-1] + _TINY
        eigengaps = (laplacian[1:] + offsets) / (laplacian[:-1] + offsets)
    else:
        eigengaps = -np.diff(eigenvalues[1:])
    return int(np.argmax(eigengaps)) + 2


def by_kmeans(coordinates: Array, n_clusters: int, n_init: int, rng: np.random.Generator) -> Array:
    """Return the best labels of ``n_init`` runs on unit rows (Ng, Jordan and Weiss, 2001)."""
    xp = namespace(coordinates)
    points = l2_normalize(coordinates)

    def inertia(centres: Array) -> float:
        squared_distances = paired_squared_distances(points, centres, nearest(points, centres))
        return read_scalars(xp.sum(squared_distances))[0]

    runs = (rough_centres(ResidentRows(points), n_clusters, rng) for _ in range(n_init))
    centres = min(runs, key=inertia) if n_init > 1 else next(runs)
    return nearest(points, centres)


@serial_blas()
def by_pivoted_qr(eigenvectors: Array) -> Array:
    """Return each row's largest axis, once the axes are turned to the most independent rows.

    This is the method of Damle, Minden and Ying (2019). The vectors must be orthonormal. Scaled by
    D^-1/2, their pivots would be the rows of lowest degree, which hold mostly the solver's error.
    """
    rows = to_host(eigenvectors)
    n_clusters = rows.shape[1]
    pivots = qr(rows.T, mode="r", pivoting=True)[1][:n_clusters]
    left, _, right = np.linalg.svd(rows[pivots].T)
    rotation = left @ right
    return np.argmax(np.abs(rows @ rotation), axis=1).astype(np.int32)


def best_threshold(vector: Array, affinity: Operator) -> float:
    """Return the candidate threshold of a host vector that makes the smallest normalised cut.

    That is cut(A, B) / vol(A) + cut(A, B) / vol(B), for the sides A and B (Shi and Malik, 2000).
    """
    values = np.unique(vector)
    if len(values) == 1:
        return float(values[0])
    thresholds = _candidate_thresholds(values)
    above = (vector[:, None] > thresholds).astype(float)
    below = 1 - above

    columns = constant(np.c_[np.ones(len(vector)), above], affinity.like)
    products = to_host(affinity.multiply(columns))
    degrees, affinity_to_above = products[:, 0], products[:, 1:]
    cuts = np.einsum("ij,ij->j", below, affinity_to_above)
    volumes = np.maximum(np.abs(np.einsum("i,sij->sj", degrees, [above, below])), _TINY)
    normalised_cuts = cuts * np.sum(1 / volumes, axis=0)
    return float(thresholds[np.argmin(normalised_cuts)])


def _candidate_thresholds(values: Array) -> Array:
    """Return midpoints of sorted distinct values: at their widest gaps, and at some quantiles.

    Gaps count on a logarithmic scale too, since a raw kernel's leading vector is about 0 outside
    one cluster and falls off steeply within it.
    """
    logarithms = np.log(np.maximum(values, _LOG_FLOOR * np.abs(values).max()))
    widest = np.argsort(np.diff(values))[-_N_CANDIDATES:]
    widest_in_logs = np.argsort(np.diff(logarithms))[-_N_CANDIDATES:]
    quantiles = np.linspace(0, len(values) - 2, 2 * _N_CANDIDATES - 1).astype(int)
    places = np.unique(np.concatenate([widest, widest_in_logs, quantiles]))
    return (values[places] + values[places + 1]) / 2


def join_components(components: Array, n_clusters: int, X: Array | None) -> Array:
    """Return labels for a graph of ``n_clusters`` or more components, which eigenvectors tie on.

    Components are joined along their minimum spanning tree, in order of their distance times the
    smaller size. Without the rows X, all but the largest are joined into one.
    """
    sizes = np.bincount(components)
    if X is None or len(sizes) == n_clusters:
        ranks = np.argsort(np.argsort(-sizes, kind="stable"))
        return np.minimum(ranks, n_clusters - 1)[components].astype(np.int32)

    firsts, seconds, squares = spanning_edges(Points(X), components).renumbered(components)
    edges = zip(np.sqrt(squares).tolist(), firsts.tolist(), seconds.tolist(), strict=True)
    # Costs only rise as components grow, so the heap holds lower bounds, mended as they come up.
    heap = [(0.0, *edge) for edge in edges]
    heapq.heapify(heap)
    sets = DisjointSet(range(len(sizes)))
    while sets.n_subsets > n_clusters:
        lower_bound, distance, a, b = heapq.heappop(heap)
        a, b = sets[a], sets[b]
        cost = distance * min(sizes[a], sizes[b])
        if cost > lower_bound:
            heapq.heappush(heap, (cost, distance, a, b))
        elif sets.merge(a, b):
            sizes[sets[a]] = sizes[a] + sizes[b]
    roots = [sets[component] for component in range(len(sizes))]
    return np.unique(roots, return_inverse=True)[1][components].astype(np.int32)


def place_isolated(coordinates: Array, is_isolated: Array, X: Array) -> Array:
    """Return the coordinates, with each isolated row given those of the nearest connected one."""
    is_isolated = to_host(is_isolated)
    if not is_isolated.any():
        return coordinates
    xp = namespace(X)
    isolated, connected = np.flatnonzero(is_isolated), np.flatnonzero(~is_isolated)
    isolated_rows = xp.take(X, constant(isolated, X), axis=0)
    connected_rows = xp.take(X, constant(connected, X), axis=0)
    sources = np.arange(len(is_isolated))
    sources[isolated] = connected[to_host(nearest(isolated_rows, connected_rows))]
    return xp.take(coordinates, constant(sources, X), axis=0)
