"""The spectral clustering estimator, and the checks of its parameters."""

from numbers import Integral
from typing import Annotated, Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClusterMixin
from sklearn.utils import check_scalar

from gpuclust._backend import Array, Workload
from gpuclust._core.estimator import Estimator
from gpuclust._core.iteration import progress_bar
from gpuclust._core.validation import (
    Seed,
    as_generator,
    check_integer,
    check_option,
    check_real,
    count_rows,
)
from gpuclust.cluster.spectral.clustering import (
    GRAPHS,
    Settings,
    nodes_of_graph,
    nodes_of_rows,
    nodes_of_table,
    spectral_clustering,
)
from gpuclust.cluster.spectral.embedding import EXPECTED_PRODUCTS
from gpuclust.metrics.precomputed import check_sparse_symmetric

# These change results.
_MAX_CLUSTERS = 20  # each one more that "auto" considers costs an eigenvector
_EIGEN_TOL = 1e-4  # labels need few digits, and the eigengap tightens this where it is narrow

_AFFINITIES = ("auto", "nearest_neighbors", "rbf", "precomputed")
_ASSIGNMENTS = ("kmeans", "cluster_qr", "threshold")
_EIGEN_SOLVERS = ("arpack", "lobpcg", "amg")


class SpectralClustering(ClusterMixin, Estimator):
    """Find clusters of any shape from the leading eigenvectors of the rows' affinities.

    A parameter that does not apply to the chosen method is refused, unless it has its default.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        The number of clusters. "auto" picks one from 2 to ``max_clusters``, by the eigengap.
    affinity : {"auto", "rbf", "nearest_neighbors", "precomputed"}, default="auto"
        "auto" is a neighbour graph whose edges weaken where rows are sparse, or "rbf" if ``gamma``
        is a number or ``normalize`` is False. "rbf" is the exact dense kernel, stored only if
        small. "precomputed" may be sparse too.
    gamma : float or "auto", default="auto"
        The inverse squared width of the RBF kernel, exp(-gamma d^2). "auto" is 1 over the median
        squared distance to the sqrt(m)-th neighbour among m sampled distinct rows.
    n_neighbors : int, default=10
        The neighbours of each row in a graph, or all other rows if there are fewer.
    normalize : bool, default=True
        Use D^-1/2 W D^-1/2, with the diagonal of W removed. Otherwise W itself.
    assign_labels : {"kmeans", "cluster_qr", "threshold"}, default="kmeans"
        How coordinates become labels. "threshold" makes two clusters from one eigenvector: the
        first if not ``normalize``, and otherwise the second, as the first is constant.
    threshold : float, optional
        Rows above it get label 1. By default, the value that makes the smallest normalised cut.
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
        Draws the starting vectors and the starts of k-means.
    verbose : bool, default=False
        Show the eigensolver's progress.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. Results are the same kind of array as X.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        The cluster of each row.
    n_clusters_ : int
        The number of clusters, as given or found.
    eigenvalues_ : array of shape (n_eigenvalues,)
        Those of the matrix used, descending. With ``n_clusters="auto"``, all that were compared.
    embedding_ : array of shape (n_samples, n_components)
        Each row's coordinates along the leading eigenvectors.
    affinity_matrix_ : sparse array or None
        The graph, among the distinct rows in order of appearance. None for a dense affinity.
    gamma_, threshold_ : float or None
        The values used, where they apply.
    n_iter_ : int
        The number of products with the affinity matrix.
    backend_, kernels_ : str
        The backend that ran the fit, and whether it used "fused" or "portable" code.

    References
    ----------
    J. Shi and J. Malik (2000). Normalized cuts and image segmentation. IEEE Transactions on Pattern
    Analysis and Machine Intelligence 22(8).

    A. Y. Ng, M. I. Jordan and Y. Weiss (2001). On spectral clustering: analysis and an algorithm.
    Advances in Neural Information Processing Systems 14.

    L. Zelnik-Manor and P. Perona (2004). Self-tuning spectral clustering. Advances in Neural
    Information Processing Systems 17.

    A. Damle, V. Minden and L. Ying (2019). Simple, direct and efficient multi-way spectral
    clustering. Information and Inference 8(1).

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from gpuclust import SpectralClustering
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
        n_neighbors: int = 10,
        normalize: bool = True,
        assign_labels: str = "kmeans",
        threshold: float | None = None,
        n_components: int | None = None,
        max_clusters: int = _MAX_CLUSTERS,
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
        """Cluster the rows of X, or the nodes of a precomputed affinity.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows, or with ``affinity="precomputed"`` a symmetric matrix, dense or sparse.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from gpuclust import SpectralClustering
        >>> W = [[0, 1, 0, 0], [1, 0, 0.1, 0], [0, 0.1, 0, 1], [0, 0, 1, 0]]
        >>> SpectralClustering(2, affinity="precomputed").fit(W).eigenvalues_.round(2)
        array([1.  , 0.91])
        """
        settings = self._checked_settings()
        rng = as_generator(self.random_state)
        is_precomputed = settings.affinity == "precomputed"
        graph = None
        if is_precomputed and scipy.sparse.issparse(X):
            graph = _checked_graph(X)
            X = graph.sum(axis=1)[:, None]  # its degrees stand for it in the checks of every fit
        with (
            self._fit_context(X, None, _workload(settings.affinity, count_rows(X))) as context,
            progress_bar(self.verbose, "eigenvectors", "residual") as progress,
        ):
            context.require_rows("n_clusters", settings.n_clusters or 1)
            if graph is not None:
                nodes = nodes_of_graph(graph, settings)
            elif is_precomputed:
                nodes = nodes_of_table(context.X, settings)
            else:
                nodes = nodes_of_rows(context.in_safe_dtype().X, settings)
            clustering = spectral_clustering(nodes, settings, rng, progress)
            self._set_fitted(
                context,
                labels_=clustering.labels,
                embedding_=clustering.coordinates,
                eigenvalues_=clustering.eigenvalues,
                affinity_matrix_=nodes.affinity.graph,
                n_clusters_=clustering.n_clusters,
                gamma_=nodes.gamma,
                threshold_=clustering.threshold,
                n_iter_=clustering.n_products,
                n_features_in_=context.n_samples if is_precomputed else context.n_features,
            )
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.sparse = self.affinity == "precomputed"
        return tags

    def _checked_settings(self) -> Settings:
        """Return the parameters, checked alone and against each other."""
        check_scalar(self.normalize, "normalize", (bool, np.bool_))
        if self.eigen_solver is not None:
            check_option("eigen_solver", self.eigen_solver, _EIGEN_SOLVERS)
        if self.n_jobs is not None:
            check_scalar(self.n_jobs, "n_jobs", Integral)
        n_components = self.n_components
        if n_components is not None:
            n_components = check_integer("n_components", n_components)
        max_clusters = check_integer("max_clusters", self.max_clusters, minimum=2)
        assign_labels = check_option("assign_labels", self.assign_labels, _ASSIGNMENTS)
        tol = _EIGEN_TOL if self.eigen_tol == "auto" else check_real("eigen_tol", self.eigen_tol)
        return Settings(
            affinity=self._checked_affinity(),
            gamma=self.gamma,
            n_neighbors=check_integer("n_neighbors", self.n_neighbors, minimum=2),
            normalize=bool(self.normalize),
            n_clusters=self._checked_n_clusters(max_clusters),
            max_clusters=max_clusters,
            n_components=n_components,
            assign_labels=assign_labels,
            n_init=1 if self.n_init == "auto" else check_integer("n_init", self.n_init),
            threshold=self._checked_threshold(),
            eigen_tol=tol,
        )

    def _checked_affinity(self) -> str:
        """Return the affinity that the parameters select, and refuse those that it cannot use."""
        affinity = check_option("affinity", self.affinity, _AFFINITIES)
        reason = f"affinity={affinity!r}"
        if affinity == "auto" and (self.gamma != "auto" or not self.normalize):
            affinity = "rbf"
            reason = "affinity='rbf', which a numeric gamma or normalize=False selects"
        if affinity != "rbf":
            self._refuse_changed(reason, "gamma")
        if affinity not in GRAPHS:
            self._refuse_changed(reason, "n_neighbors")
        return affinity

    def _checked_n_clusters(self, max_clusters: int) -> int | None:
        """Return the number of clusters, or None if the eigenvalues are to decide it."""
        if self.n_clusters == "auto":
            return 2 if self.assign_labels == "threshold" else None
        n_clusters = check_integer("n_clusters", self.n_clusters)
        if n_clusters > max_clusters and max_clusters != _MAX_CLUSTERS:
            raise ValueError(
                f"n_clusters={n_clusters} is above max_clusters={max_clusters}. Leave one out."
            )
        if self.assign_labels == "threshold" and n_clusters != 2:
            raise ValueError(f'assign_labels="threshold" needs n_clusters=2, not {n_clusters}.')
        return n_clusters

    def _checked_threshold(self) -> float | None:
        """Return the threshold if one is given, and refuse it where it has no use."""
        if self.assign_labels != "threshold":
            self._refuse_changed(f"assign_labels={self.assign_labels!r}", "threshold")
        if self.threshold is None:
            return None
        return check_real("threshold", self.threshold, minimum=-np.inf)


def _checked_graph(matrix: Any) -> Array:
    """Return a float64 CSR copy of a sparse affinity, or raise unless it is symmetric."""
    graph = scipy.sparse.csr_array(matrix, dtype=float, copy=True)
    graph.eliminate_zeros()
    check_sparse_symmetric(graph)
    return graph


def _workload(affinity: str, n_samples: int) -> Workload:
    """Describe the job, for the choice of backend."""
    if affinity in GRAPHS:
        return Workload("tree", n_samples)
    return Workload("pairs", n_samples if affinity == "rbf" else 1, passes=EXPECTED_PRODUCTS)
