"""The spectral clustering estimator."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClusterMixin

from gpuclust._backend import Array, Workload, constant, namespace, read, to_host
from gpuclust._checks import Seed, as_generator, count_rows, one_of, real_number, whole_number
from gpuclust._estimator import Estimator
from gpuclust._job import Job
from gpuclust._ops.duplicates import distinct_rows
from gpuclust._progress import progress_bar
from gpuclust.metrics.precomputed import check_sparse_symmetric, check_symmetric
from gpuclust.spectral import assignment
from gpuclust.spectral.affinity import connectivity_graph, locally_scaled_graph, resolve_gamma
from gpuclust.spectral.embedding import (
    Affinity,
    Embedder,
    Embedding,
    rbf_affinity,
    sparse_affinity,
    stored_affinity,
)

_GRAPHS = {"auto": locally_scaled_graph, "nearest_neighbors": connectivity_graph}
_AFFINITIES = (*_GRAPHS, "rbf", "precomputed")
_ASSIGNMENTS = ("kmeans", "cluster_qr", "threshold")
_USUAL_TOL = 1e-4


class _Nodes(NamedTuple):
    """What is clustered: the rows, or for a graph only the distinct ones."""

    affinity: Affinity
    X: Array | None
    of_row: Array | None = None


class SpectralClustering(ClusterMixin, Estimator):
    """Find clusters of any shape from the leading eigenvectors of the rows' affinities.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        "auto" reads a count from 2 to ``max_clusters`` from the eigenvalues.
    affinity : {"auto", "rbf", "nearest_neighbors", "precomputed"}, default="auto"
        "auto" is a locally scaled kernel on a neighbour graph, or "rbf" if not ``normalize``.
        "rbf" is the exact dense kernel, stored only if small. "precomputed" may be sparse too.
    gamma : float or "auto", default="auto"
        For "rbf".
    n_neighbors : int, default=10
        For the graphs.
    normalize : bool, default=True
        Use D^-1/2 W D^-1/2, with the diagonal of W removed. Otherwise W itself.
    assign_labels : {"kmeans", "cluster_qr", "threshold"}, default="kmeans"
        "threshold" makes two clusters from one eigenvector: the first if not ``normalize``, and
        otherwise the second, as the first is flat.
    threshold : float, optional
        Rows above it get label 1. By default, the value that makes the least normalised cut.
    n_components : int, optional
        How many eigenvectors k-means sees. By default, one for each cluster.
    max_clusters : int, default=20
    eigen_tol : float or "auto", default="auto"
        The most that an eigenvector's residual may be, as a share of the largest eigenvalue.
    random_state : int, Generator, RandomState or None
    verbose : bool, default=False
    eigen_solver, n_init, n_jobs
        Have no effect: there is one solver, and k-means uses relocation instead of restarts.
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
    n_clusters_ : int
    eigenvalues_ : array
        Of the matrix used, descending. With ``n_clusters="auto"``, all that were compared.
    embedding_ : array of shape (n_samples, n_components)
    affinity_matrix_ : sparse array or None
        The graph, among the distinct rows in order of appearance. None for a dense affinity.
    gamma_, threshold_ : float or None
        The values used, where they apply.
    n_iter_ : int
        Products with the affinity matrix.
    backend_, kernels_ : str
    """

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        affinity: str = "auto",
        gamma: float | str = "auto",
        n_neighbors: int = 10,
        normalize: bool = True,
        assign_labels: str = "kmeans",
        threshold: float | None = None,
        n_components: int | None = None,
        max_clusters: int = 20,
        eigen_tol: float | str = "auto",
        eigen_solver: str | None = None,
        n_init: int = 10,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: bool | int = False,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.affinity = affinity
        self.gamma = gamma
        self.n_neighbors = n_neighbors
        self.normalize = normalize
        self.assign_labels = assign_labels
        self.threshold = threshold
        self.n_components = n_components
        self.max_clusters = max_clusters
        self.eigen_tol = eigen_tol
        self.eigen_solver = eigen_solver
        self.n_init = n_init
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of X, or the nodes of a precomputed affinity."""
        kind, count = one_of("affinity", self.affinity, _AFFINITIES), self._fixed_count()
        tol = _USUAL_TOL if self.eigen_tol == "auto" else real_number("eigen_tol", self.eigen_tol)
        most = count or whole_number("max_clusters", self.max_clusters, least=2) + 1
        wanted = max(most, whole_number("n_components", self.n_components or 1))
        rng, graph = as_generator(self.random_state), None
        if kind == "precomputed" and scipy.sparse.issparse(X):
            graph = scipy.sparse.csr_array(X, dtype=float, copy=True)
            graph.eliminate_zeros()
            check_sparse_symmetric(graph)
            X = graph.sum(axis=1)[:, None]  # a column to stand for it in the checks of every fit
        with (
            self._fitting(X, None, self._workload(count_rows(X))) as job,
            progress_bar(self.verbose, "eigenvectors", "residual") as progress,
        ):
            job.require_rows("n_clusters", count or 1)
            self.gamma_: float | None = None
            self.threshold_: float | None = None
            nodes = (
                self._of_precomputed(job, graph) if kind == "precomputed" else self._of_rows(job)
            )
            size = nodes.affinity.operator.size
            if (count or 1) > size:
                raise ValueError(f"X has only {size} distinct rows, fewer than n_clusters={count}.")
            embedder = Embedder(min(wanted, size), tol, rng, progress)
            found = (embedder.normalised if self.normalize else embedder.raw)(nodes.affinity)
            found = self._with_isolated_placed(found, nodes)
            self.n_clusters_ = count or assignment.count_clusters(
                found.values[:most], self.normalize
            )
            coordinates = found.coordinates[:, : min(self.n_components or self.n_clusters_, size)]
            labels = self._assign(found, coordinates, nodes, rng)
            if nodes.of_row is not None:
                labels, coordinates = to_host(labels)[nodes.of_row], coordinates[nodes.of_row]
            self.labels_, self.embedding_ = job.give(labels), job.give(coordinates)
            self.eigenvalues_, self.n_iter_ = job.give(found.values.copy()), found.n_products
            self.affinity_matrix_ = nodes.affinity.graph
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.sparse = self.affinity == "precomputed"
        return tags

    @property
    def _uses_rbf(self) -> bool:
        return self.affinity == "rbf" or (self.affinity == "auto" and not self.normalize)

    def _workload(self, n_rows: int) -> Workload:
        if self.affinity == "precomputed":
            return Workload("pairs", 1, passes=10)
        return Workload("pairs", n_rows, passes=10) if self._uses_rbf else Workload("tree", n_rows)

    def _fixed_count(self) -> int | None:
        count = None if self.n_clusters == "auto" else whole_number("n_clusters", self.n_clusters)
        if one_of("assign_labels", self.assign_labels, _ASSIGNMENTS) != "threshold":
            return count
        if count not in (None, 2):
            raise ValueError(f'assign_labels="threshold" needs n_clusters=2, not {count}.')
        return 2

    def _of_rows(self, job: Job) -> _Nodes:
        X = job.X if job.suits_float32 else job.widened().X
        if self._uses_rbf:
            self.gamma_ = resolve_gamma(self.gamma, X)
            return _Nodes(rbf_affinity(X, self.gamma_), X)
        rows, inverse = distinct_rows(X)
        X = namespace(X).take(X, constant(rows, X), axis=0) if len(rows) < len(inverse) else X
        graph = _GRAPHS[self.affinity](X, whole_number("n_neighbors", self.n_neighbors, least=2))
        return _Nodes(sparse_affinity(graph), X, inverse)

    def _of_precomputed(self, job: Job, graph: Array) -> _Nodes:
        if graph is None:
            check_symmetric(job.X)
        if self.normalize and read(job.site.xp.min(job.X) if graph is None else graph.min())[0] < 0:
            raise ValueError(
                "A precomputed affinity must not be negative, unless normalize=False. For "
                "distances D, pass exp(-gamma * D**2)."
            )
        self.n_features_in_ = job.X.shape[0]
        return _Nodes(stored_affinity(job.X) if graph is None else sparse_affinity(graph), None)

    def _with_isolated_placed(self, found: Embedding, nodes: _Nodes) -> Embedding:
        if found.isolated is None or found.coordinates.shape[0] == 1:
            return found
        if to_host(found.isolated).all():
            advice = f"gamma={self.gamma_:g} is too large" if self.gamma_ else "check the affinity"
            raise ValueError(f'No row has any affinity to another: {advice}. Try gamma="auto".')
        if nodes.X is None:
            return found
        placed = assignment.adopt_isolated(found.coordinates, found.isolated, nodes.X)
        return found._replace(coordinates=placed)

    def _assign(
        self, found: Embedding, coordinates: Array, nodes: _Nodes, rng: np.random.Generator
    ) -> Array:
        count = self.n_clusters_
        if found.components is not None and self.threshold is None:
            tied = np.count_nonzero(np.bincount(found.components) > 1)
            if tied >= count:
                return assignment.join_components(found.components, count, nodes.X)
        if self.assign_labels == "kmeans":
            return assignment.by_kmeans(coordinates, count, rng)
        if self.assign_labels == "cluster_qr":
            return assignment.by_pivoted_qr(found.coordinates[:, :count])
        vector = to_host(found.coordinates)[:, int(self.normalize)]
        if self.threshold is None:
            self.threshold_ = assignment.best_threshold(vector, nodes.affinity.operator)
        else:
            self.threshold_ = real_number("threshold", self.threshold, least=-np.inf)
        return (vector > self.threshold_).astype(np.int32)
