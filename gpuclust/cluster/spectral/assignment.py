"""From eigenvalues to a count of clusters, and from coordinates to labels."""

import heapq

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.linalg import qr

from gpuclust._backend import Array, constant, namespace, read_scalars, serial_blas, to_host
from gpuclust._data import ResidentRows
from gpuclust._linalg.eigensolver import Operator
from gpuclust._linalg.spanning_tree import spanning_edges
from gpuclust._ops.distances import Metric, paired_squared_distances
from gpuclust._ops.nearest import nearest
from gpuclust._ops.normalize import l2_normalize
from gpuclust.cluster.kmeans.starts import rough_centres

# Added to each 1 - eigenvalue, as a fraction of the largest, lest the ratio of two that are both
# about 0 decide. Of 311 labelled tables, most were counted right from 0.001 to 0.002.
_SOFTENING = 0.002
_COMPONENT_SOFTENING = 0.0004  # a group with no edge to any other is the surer sign of a cluster
_CANDIDATES = 8  # thresholds of each kind


def count_clusters(values: Array, normalised: bool) -> int:
    """At least 2, where the eigenvalues have their widest gap.

    Normalised ones are taken as distances from 1, and by their ratios: a long cluster has many
    eigenvalues near 1, yet all are many times farther than those that stand for clusters.
    """
    if len(values) < 3:
        return len(values)
    if not normalised:
        return int(np.argmax(-np.diff(values)[1:])) + 2
    slack = np.maximum(1 - values[1:], 0)
    softening = np.where(slack[:-1] == 0, _COMPONENT_SOFTENING, _SOFTENING) * slack[-1] + 1e-300
    return int(np.argmax((slack[1:] + softening) / (slack[:-1] + softening))) + 2


def by_kmeans(coordinates: Array, count: int, n_init: int, rng: np.random.Generator) -> Array:
    """The best of ``n_init`` runs on rows scaled to length 1 (Ng, Jordan and Weiss, 2001)."""
    xp, points = namespace(coordinates), l2_normalize(coordinates)

    def inertia(centres: Array) -> float:
        return read_scalars(
            xp.sum(paired_squared_distances(points, centres, nearest(points, centres)))
        )[0]

    runs = (rough_centres(ResidentRows(points), count, rng) for _ in range(n_init))
    return nearest(points, min(runs, key=inertia) if n_init > 1 else next(runs))


@serial_blas()
def by_pivoted_qr(eigenvectors: Array) -> Array:
    """Turn the axes toward the most independent rows (Damle, Minden and Ying, 2019).

    The vectors are orthonormal. Scaled by D^-1/2, their pivots would be the rows of least degree,
    which hold mostly the solver's error.
    """
    rows = to_host(eigenvectors)
    pivots = qr(rows.T, mode="r", pivoting=True)[1][: rows.shape[1]]
    left, _, right = np.linalg.svd(rows[pivots].T)
    return np.argmax(np.abs(rows @ (left @ right)), axis=1).astype(np.int32)


def best_threshold(vector: Array, affinity: Operator) -> float:
    """Among the widest gaps and the quantiles of a host vector, the one of least normalised cut.

    Gaps count on a logarithmic scale too, since a raw kernel's leading vector is about 0 outside
    one cluster and falls off steeply within it.
    """
    values = np.unique(vector)
    if len(values) == 1:
        return float(values[0])
    logarithms = np.log(np.maximum(values, 1e-7 * np.abs(values).max()))
    widest = [np.argsort(np.diff(scale))[-_CANDIDATES:] for scale in (values, logarithms)]
    quantiles = np.linspace(0, len(values) - 2, 2 * _CANDIDATES - 1).astype(int)
    places = np.unique(np.concatenate([*widest, quantiles]))
    thresholds = (values[places] + values[places + 1]) / 2

    above = (vector[:, None] > thresholds).astype(float)
    pulls = to_host(affinity.multiply(constant(np.c_[np.ones(len(vector)), above], affinity.like)))
    degrees, cuts = pulls[:, 0], np.einsum("ij,ij->j", 1 - above, pulls[:, 1:])
    volumes = np.maximum(np.abs(np.einsum("i,sij->sj", degrees, [above, 1 - above])), 1e-300)
    return float(thresholds[np.argmin(cuts * np.sum(1 / volumes, axis=0))])


def join_components(components: Array, count: int, X: Array | None) -> Array:
    """Labels for a graph of ``count`` or more components, where eigenvectors say no more.

    Near and small components are joined first. Without the rows, all but the largest are.
    """
    sizes = np.bincount(components)
    if X is None or len(sizes) == count:
        ranks = np.argsort(np.argsort(-sizes, kind="stable"))
        return np.minimum(ranks, count - 1)[components].astype(np.int32)

    rounds = spanning_edges(X, Metric(), components)
    firsts, seconds, squares = map(np.concatenate, zip(*rounds, strict=True))
    ends = components[firsts].tolist(), components[seconds].tolist()
    heap = [(0.0, *edge) for edge in zip(np.sqrt(squares).tolist(), *ends, strict=True)]
    heapq.heapify(heap)
    sets = DisjointSet(range(len(sizes)))
    while sets.n_subsets > count:
        stated, gap, a, b = heapq.heappop(heap)
        a, b = sets[a], sets[b]
        if (cost := gap * min(sizes[a], sizes[b])) > stated:  # costs only ever rise
            heapq.heappush(heap, (cost, gap, a, b))
        elif sets.merge(a, b):
            sizes[sets[a]] = sizes[a] + sizes[b]
    roots = [sets[component] for component in range(len(sizes))]
    return np.unique(roots, return_inverse=True)[1][components].astype(np.int32)


def adopt_isolated(coordinates: Array, isolated: Array, X: Array) -> Array:
    """A row that is tied to no other takes the place of the nearest that is."""
    xp, flags = namespace(X), to_host(isolated)
    if not flags.any():
        return coordinates
    sources, tied = np.arange(len(flags)), np.flatnonzero(~flags)
    lone, others = (xp.take(X, constant(rows, X), axis=0) for rows in (sources[flags], tied))
    sources[flags] = tied[to_host(nearest(lone, others))]
    return xp.take(coordinates, constant(sources, X), axis=0)
