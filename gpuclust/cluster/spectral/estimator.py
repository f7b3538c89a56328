"""The spectral clustering estimator."""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClusterMixin

from gpuclust._backend import Array, Workload, constant, namespace, read_scalars, to_host
from gpuclust._core.context import Context
from gpuclust._core.estimator import Estimator
from gpuclust._core.iteration import progress_bar
from gpuclust._core.validation import Seed, as_generator, count_rows
from gpuclust._linalg.eigensolver import require_solver_memory
from gpuclust._ops.duplicates import distinct_rows
from gpuclust.cluster.spectral import assignment
from gpuclust.cluster.spectral.affinity import (
    connectivity_graph,
    density_weighted_graph,
    require_graph_memory,
    resolve_gamma,
)
from gpuclust.cluster.spectral.embedding import (
    Affinity,
    Embedder,
    Embedding,
    rbf_affinity,
    sparse_affinity,
    stored_affinity,
)
from gpuclust.cluster.spectral.settings import MAX_CLUSTERS, N_NEIGHBORS, Settings, checked_settings
from gpuclust.metrics.precomputed import check_sparse_symmetric, check_symmetric, is_rounding

_GRAPHS = {"auto": density_weighted_graph, "nearest_neighbors": connectivity_graph}


class _Nodes(NamedTuple):
    """What is clustered: the rows, or for a graph only the distinct ones."""

    affinity: Affinity
    X: Array | None
    of_row: Array | None = None


class SpectralClustering(ClusterMixin, Estimator):
    """Find clusters of any shape from the leading eigenvectors of the rows' affinities.

    A parameter that does not apply to the chosen method is refused, unless it has its default.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        "auto" reads a count from 2 to ``max_clusters`` from the eigenvalues.
    affinity : {"auto", "rbf", "nearest_neighbors", "precomputed"}, default="auto"
        "auto" is a neighbour graph whose edges weaken where rows are sparse, or "rbf" if ``gamma``
        is a number or ``normalize`` is False. "rbf" is the exact dense kernel, stored only if
        small. "precomputed" may be sparse too.
    gamma : float or "auto", default="auto"
        Of the RBF kernel, exp(-gamma d^2).
    n_neighbors : int, default=10
        Of each row in a graph; all other rows, if there are fewer.
    normalize : bool, default=True
        Use D^-1/2 W D^-1/2, with the diagonal of W removed. Otherwise W itself.
    assign_labels : {"kmeans", "cluster_qr", "threshold"}, default="kmeans"
        "threshold" makes two clusters from one eigenvector: the first if not ``normalize``, and
        otherwise the second, as the first is flat.
    threshold : float, optional
        Rows above it get label 1. By default, the value that makes the least normalised cut.
    n_components : int, optional
        The columns of ``embedding_``, which k-means clusters. By default, one for each cluster.
    max_clusters : int, default=20
        The largest count that ``n_clusters="auto"`` considers. If set, it bounds a given count too.
    eigen_tol : float or "auto", default="auto"
        The most that an eigenvector's residual may be, as a fraction of the largest eigenvalue.
    eigen_solver : {"arpack", "lobpcg", "amg"}, optional
        scikit-learn's routes to the same eigenvectors. One solver serves for all.
    n_init : int or "auto", default="auto"
        Runs of k-means, of which the best is kept. "auto" is one, as each run relocates its
        badly placed centres.
    n_jobs : int, optional
        Changes no result. The thread count follows threadpoolctl and ``OMP_NUM_THREADS``.
    random_state : int, Generator, RandomState or None
        For the starting vectors and k-means.
    verbose : bool, default=False
        Show the eigensolver's progress.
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

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, _ = make_moons(1000, noise=0.1, random_state=0)
    >>> SpectralClustering("auto", random_state=0).fit(X).n_clusters_
    2
    """

    labels_: Annotated[Array, "n_samples"]
    embedding_: Annotated[Array, "n_samples, n_components"]
    eigenvalues_: Annotated[Array, "n_eigenvalues"]
    affinity_matrix_: Annotated[Array | None, "n_nodes, n_nodes"]
    n_clusters_: int
    gamma_: float | None
    threshold_: float | None
    n_iter_: int

    def __init__(
        self,
        n_clusters: int | str = 8,
        *,
        affinity: str = "auto",
        gamma: float | str = "auto",
        n_neighbors: int = N_NEIGHBORS,
        normalize: bool = True,
        assign_labels: str = "kmeans",
        threshold: float | None = None,
        n_components: int | None = None,
        max_clusters: int = MAX_CLUSTERS,
        eigen_tol: float | str = "auto",
        eigen_solver: str | None = None,
        n_init: int | str = "auto",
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
        settings, rng, graph = checked_settings(self), as_generator(self.random_state), None
        if settings.affinity == "precomputed" and scipy.sparse.issparse(X):
            graph = scipy.sparse.csr_array(X, dtype=float, copy=True)
            graph.eliminate_zeros()
            check_sparse_symmetric(graph)
            X = graph.sum(axis=1)[:, None]  # a column to stand for it in the checks of every fit
        with (
            self._fitting(X, None, _workload(settings.affinity, count_rows(X))) as context,
            progress_bar(self.verbose, "eigenvectors", "residual") as progress,
        ):
            context.require_rows("n_clusters", settings.n_clusters or 1)
            self.gamma_ = None
            self.threshold_ = None
            if settings.affinity == "precomputed":
                nodes = self._of_precomputed(context, graph, settings)
            else:
                nodes = self._of_rows(context, settings)
            n_vectors = min(settings.n_eigenvectors, nodes.affinity.operator.size)
            embedder = Embedder(n_vectors, settings.eigen_tol, rng, progress)
            found = (embedder.normalised if self.normalize else embedder.raw)(nodes.affinity)
            found = self._with_isolated_placed(found, nodes)
            self.n_clusters_ = settings.n_clusters or assignment.count_clusters(
                found.values[: settings.max_clusters + 1], self.normalize
            )
            coordinates = found.coordinates[:, : settings.n_components or self.n_clusters_]
            labels = self._assign(found, coordinates, nodes, settings, rng)
            if nodes.of_row is not None:
                labels, coordinates = to_host(labels)[nodes.of_row], coordinates[nodes.of_row]
            self.labels_, self.embedding_ = (
                context.to_output(labels),
                context.to_output(coordinates),
            )
            self.eigenvalues_, self.n_iter_ = (
                context.to_output(found.values.copy()),
                found.n_products,
            )
            self.affinity_matrix_ = nodes.affinity.graph
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.sparse = self.affinity == "precomputed"
        return tags

    def _of_rows(self, context: Context, settings: Settings) -> _Nodes:
        X = context.X if context.suits_float32() else context.in_float64().X
        if settings.affinity == "rbf":
            _require_feasible(settings, X.shape[0], X)
            self.gamma_ = resolve_gamma(self.gamma, X)
            return _Nodes(rbf_affinity(X, self.gamma_), X)
        rows, inverse = distinct_rows(X)
        require_graph_memory(len(rows), settings.n_neighbors)
        _require_feasible(settings, len(rows), rows, is_graph=True)
        X = namespace(X).take(X, constant(rows, X), axis=0) if len(rows) < len(inverse) else X
        graph = _GRAPHS[settings.affinity](X, settings.n_neighbors)
        return _Nodes(sparse_affinity(graph), X, inverse)

    def _of_precomputed(self, context: Context, graph: Array, settings: Settings) -> _Nodes:
        like = context.X if graph is None else graph.data
        _require_feasible(settings, context.X.shape[0], like, is_graph=graph is not None)
        if graph is None:
            check_symmetric(context.X)
        entries = context.X if graph is None else np.append(graph.data, 0.0)[:, None]
        least = min(read_scalars(namespace(entries).min(entries))[0], 0.0)
        if self.normalize and not is_rounding(least, entries):
            raise ValueError(
                "A precomputed affinity must not be negative, unless normalize=False. For "
                "distances D, pass exp(-gamma * D**2)."
            )
        if self.normalize and least and graph is not None:
            graph = graph.maximum(0)
        self.n_features_in_ = context.X.shape[0]
        return _Nodes(stored_affinity(context.X) if graph is None else sparse_affinity(graph), None)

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
        self,
        found: Embedding,
        coordinates: Array,
        nodes: _Nodes,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Array:
        count = self.n_clusters_
        if found.components is not None and settings.threshold is None:
            tied = np.count_nonzero(np.bincount(found.components) > 1)
            if tied >= count:
                return assignment.join_components(found.components, count, nodes.X)
        if self.assign_labels == "kmeans":
            return assignment.by_kmeans(coordinates, count, settings.n_init, rng)
        if self.assign_labels == "cluster_qr":
            return assignment.by_pivoted_qr(found.coordinates[:, :count] * found.root_degrees)
        vector = to_host(found.coordinates)[:, int(self.normalize)]
        if settings.threshold is None:
            self.threshold_ = assignment.best_threshold(vector, nodes.affinity.operator)
        else:
            self.threshold_ = settings.threshold
        return (vector > self.threshold_).astype(np.int32)


def _workload(affinity: str, n_rows: int) -> Workload:
    if affinity in _GRAPHS:
        return Workload("tree", n_rows)
    return Workload("pairs", n_rows if affinity == "rbf" else 1, passes=10)


def _require_feasible(
    settings: Settings, n_nodes: int, like: Array, is_graph: bool = False
) -> None:
    """Refuse more eigenvectors than can fit or exist, before any affinity is computed."""
    require_solver_memory(
        n_nodes,
        min(settings.n_eigenvectors, n_nodes),
        like,
        "Lower n_clusters, n_components or max_clusters.",
        dear_products=not (is_graph and settings.normalize),
    )
    for name in ("n_clusters", "n_components"):
        if (count := getattr(settings, name) or 1) > n_nodes:
            raise ValueError(f"X has only {n_nodes} distinct rows, fewer than {name}={count}.")
