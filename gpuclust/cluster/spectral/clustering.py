"""Spectral clustering: an affinity matrix, its leading eigenvectors, and labels from those."""

from typing import NamedTuple

import numpy as np

from gpuclust._backend import Array, constant, namespace, read_scalars, to_host
from gpuclust._core.iteration import Progress
from gpuclust._linalg.eigensolver import require_solver_memory
from gpuclust._ops.duplicates import distinct_rows
from gpuclust.cluster.spectral import assignment
from gpuclust.cluster.spectral.affinity import (
    Affinity,
    rbf_affinity,
    resolve_gamma,
    sparse_affinity,
    stored_affinity,
)
from gpuclust.cluster.spectral.embedding import Embedder, Embedding
from gpuclust.cluster.spectral.graphs import (
    connectivity_graph,
    density_weighted_graph,
    require_graph_memory,
)
from gpuclust.metrics.precomputed import check_symmetric, is_rounding

GRAPHS = {"auto": density_weighted_graph, "nearest_neighbors": connectivity_graph}


class Settings(NamedTuple):
    """The checked parameters of a `SpectralClustering`."""

    affinity: str  # "auto" only where that means the graph
    gamma: float | str
    n_neighbors: int
    normalize: bool
    n_clusters: int | None  # None to read it from the eigenvalues
    max_clusters: int
    n_components: int | None
    assign_labels: str
    n_init: int
    threshold: float | None
    eigen_tol: float

    @property
    def n_eigenvectors(self) -> int:
        """How many to find. Choosing n_clusters takes one more, to see the last eigengap."""
        return max(self.n_clusters or self.max_clusters + 1, self.n_components or 1)


class Nodes(NamedTuple):
    """What is clustered: the rows, or for a neighbour graph only the distinct ones."""

    affinity: Affinity
    X: Array | None = None  # (n_nodes, n_features), unless the affinity is precomputed
    node_of_sample: Array | None = None  # (n_samples,), for a neighbour graph
    gamma: float | None = None  # of an RBF kernel


class Clustering(NamedTuple):
    """The result of a fit, for every sample."""

    labels: Array  # (n_samples,)
    coordinates: Array  # (n_samples, n_components)
    eigenvalues: Array
    n_clusters: int
    threshold: float | None
    n_products: int


def spectral_clustering(
    nodes: Nodes, settings: Settings, rng: np.random.Generator, progress: Progress
) -> Clustering:
    """Embed the nodes by their affinity's leading eigenvectors, and cluster them there."""
    n_vectors = min(settings.n_eigenvectors, nodes.affinity.operator.size)
    embedder = Embedder(n_vectors, settings.eigen_tol, rng, progress)
    if settings.normalize:
        embedding = _with_isolated_placed(embedder.normalised(nodes.affinity), nodes)
    else:
        embedding = embedder.raw(nodes.affinity)

    n_clusters = settings.n_clusters or assignment.n_clusters_by_eigengap(
        embedding.eigenvalues[: settings.max_clusters + 1], settings.normalize
    )
    coordinates = embedding.coordinates[:, : settings.n_components or n_clusters]
    threshold = settings.threshold
    if threshold is None and _has_enough_components(embedding, n_clusters):
        labels = assignment.join_components(embedding.components, n_clusters, nodes.X)
    elif settings.assign_labels == "kmeans":
        labels = assignment.by_kmeans(coordinates, n_clusters, settings.n_init, rng)
    elif settings.assign_labels == "cluster_qr":
        eigenvectors = embedding.coordinates[:, :n_clusters] * embedding.root_degrees
        labels = assignment.by_pivoted_qr(eigenvectors)
    else:
        column = 1 if settings.normalize else 0  # the first normalised coordinate is constant
        vector = to_host(embedding.coordinates)[:, column]
        if threshold is None:
            threshold = assignment.best_threshold(vector, nodes.affinity.operator)
        labels = (vector > threshold).astype(np.int32)

    if nodes.node_of_sample is not None:
        labels = to_host(labels)[nodes.node_of_sample]
        coordinates = coordinates[nodes.node_of_sample]
    eigenvalues = embedding.eigenvalues.copy()
    return Clustering(labels, coordinates, eigenvalues, n_clusters, threshold, embedding.n_products)


def nodes_of_rows(X: Array, settings: Settings) -> Nodes:
    """Return the rows with their RBF kernel, or the distinct rows with their neighbour graph."""
    if settings.affinity == "rbf":
        _require_feasible(settings, X.shape[0], like=X, is_graph=False)
        gamma = resolve_gamma(settings.gamma, X)
        return Nodes(rbf_affinity(X, gamma), X, gamma=gamma)
    distinct, node_of_sample = distinct_rows(X)
    require_graph_memory(len(distinct), settings.n_neighbors)
    _require_feasible(settings, len(distinct), like=distinct, is_graph=True)  # on the host
    if len(distinct) < X.shape[0]:
        X = namespace(X).take(X, constant(distinct, X), axis=0)
    graph = GRAPHS[settings.affinity](X, settings.n_neighbors)
    return Nodes(sparse_affinity(graph), X, node_of_sample)


def nodes_of_table(table: Array, settings: Settings) -> Nodes:
    """Check a dense precomputed affinity, and return its nodes."""
    _require_feasible(settings, table.shape[0], like=table, is_graph=False)
    check_symmetric(table)
    if settings.normalize:
        _check_not_negative(table)
    return Nodes(stored_affinity(table))


def nodes_of_graph(graph: Array, settings: Settings) -> Nodes:
    """Check the signs of a symmetric precomputed affinity in CSR form, and return its nodes."""
    _require_feasible(settings, graph.shape[0], like=graph.data, is_graph=True)
    if settings.normalize and np.any(graph.data < 0):
        _check_not_negative(np.append(graph.data, 0.0)[:, None])
        graph = graph.maximum(0)
    return Nodes(sparse_affinity(graph))


def _check_not_negative(entries: Array) -> None:
    """Raise if a table's minimum is below 0 by more than rounding."""
    (min_entry,) = read_scalars(namespace(entries).min(entries))
    if min_entry < 0 and not is_rounding(min_entry, entries):
        raise ValueError(
            "A precomputed affinity must not be negative, unless normalize=False. For "
            "distances D, pass exp(-gamma * D**2)."
        )


def _require_feasible(settings: Settings, n_nodes: int, like: Array, is_graph: bool) -> None:
    """Refuse more eigenvectors than exist, or than fit on the device of ``like``."""
    require_solver_memory(
        n_nodes,
        min(settings.n_eigenvectors, n_nodes),
        like,
        "Lower n_clusters, n_components or max_clusters.",
        dear_products=not (is_graph and settings.normalize),
    )
    wanted = {"n_clusters": settings.n_clusters, "n_components": settings.n_components}
    for name, value in wanted.items():
        if value is not None and value > n_nodes:
            raise ValueError(f"X has only {n_nodes} distinct rows, fewer than {name}={value}.")


def _with_isolated_placed(embedding: Embedding, nodes: Nodes) -> Embedding:
    """Move isolated nodes to their nearest connected rows, or raise if there are none of those."""
    if embedding.coordinates.shape[0] == 1:
        return embedding
    if to_host(embedding.is_isolated).all():
        advice = f"gamma={nodes.gamma:g} is too large" if nodes.gamma else "check the affinity"
        raise ValueError(f'No row has any affinity to another: {advice}. Try gamma="auto".')
    if nodes.X is None:
        return embedding
    placed = assignment.place_isolated(embedding.coordinates, embedding.is_isolated, nodes.X)
    return embedding._replace(coordinates=placed)


def _has_enough_components(embedding: Embedding, n_clusters: int) -> bool:
    """Return whether a graph has at least ``n_clusters`` components of more than one node."""
    if embedding.components is None:
        return False
    return bool(np.count_nonzero(np.bincount(embedding.components) > 1) >= n_clusters)
