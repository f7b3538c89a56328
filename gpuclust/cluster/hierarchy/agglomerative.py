"""The agglomerative clustering estimator."""

from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend import Array, Device, to_host
from gpuclust._core.estimator import Estimator
from gpuclust._core.iteration import progress_bar
from gpuclust._core.validation import check_integer, check_option, check_real
from gpuclust.cluster.hierarchy.dendrogram import cut_by_count, cut_by_distance
from gpuclust.cluster.hierarchy.linkages import LINKAGES
from gpuclust.cluster.hierarchy.tree import build_tree, linkage_metric, linkage_workload
from gpuclust.metrics.metric import as_options


class AgglomerativeClustering(ClusterMixin, Estimator):
    """Merge the two nearest clusters again and again, and cut the tree that this makes.

    Parameters
    ----------
    n_clusters : int or None, default=2
        The number of clusters to cut the tree into. None if ``distance_threshold`` is given.
    metric : str, default="euclidean"
        One of the metrics of `pairwise_distances`, or "precomputed".
    metric_params : dict, optional
        The metric's ``p``, ``VI`` or ``V``.
    memory : optional
        Has no effect, as `cut` reuses the tree without a cache.
    connectivity : None
        Constraints are not supported.
    compute_full_tree : bool or "auto", default="auto"
        Has no effect, as the whole tree is always built.
    linkage : {"ward", "single", "complete", "average", "weighted", "centroid", "median"}
        The distance between two clusters, by default "ward". That and the last two need a
        Euclidean metric, and take a precomputed table to be so.
    distance_threshold : float, optional
        Clusters this far apart or farther are not merged.
    compute_distances : bool, default=False
        Has no effect, as the heights are always kept.
    verbose : bool, default=False
        Show a progress bar.
    backend : {"auto", "numpy", "cupy"}, default="auto"
        Where to compute. Results are the same kind of array as X.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        The cluster of each row, numbered in the order in which the clusters first appear.
    linkage_matrix_ : array of shape (n_samples - 1, 4)
        The whole tree, in SciPy's format.
    children_ : array of shape (n_samples - 1, 2)
        The two clusters of each merge.
    distances_ : array of shape (n_samples - 1,)
        The height of each merge.
    n_clusters_ : int
        The number of clusters in ``labels_``.
    n_leaves_ : int
        The number of rows.
    n_connected_components_ : int
        Always 1, as there are no constraints.
    backend_, kernels_ : str
        The backend that ran the fit, and whether it used "fused" or "portable" code.

    References
    ----------
    J. H. Ward (1963). Hierarchical grouping to optimize an objective function. Journal of the
    American Statistical Association 58(301).

    F. Murtagh (1983). A survey of recent advances in hierarchical clustering algorithms. The
    Computer Journal 26(4).

    D. Muellner (2011). Modern hierarchical, agglomerative clustering algorithms. arXiv:1109.2378.

    Examples
    --------
    >>> from gpuclust import AgglomerativeClustering
    >>> X = [[0.0], [1.0], [5.0], [7.0]]
    >>> AgglomerativeClustering(2).fit_predict(X)
    array([0, 0, 1, 1])
    """

    labels_: Annotated[Array, "n_merges + 1"]
    linkage_matrix_: Annotated[Array, "n_merges, 4"]
    children_: Annotated[Array, "n_merges, 2"]
    distances_: Annotated[Array, "n_merges"]
    n_clusters_: int
    n_leaves_: int
    n_connected_components_: int

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        memory: Any = None,
        connectivity: None = None,
        compute_full_tree: bool | str = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
        verbose: bool | int = False,
        backend: str = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.metric_params = metric_params
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances
        self.verbose = verbose
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the whole tree, and cut it.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            The rows, or their square distances with ``metric="precomputed"``.
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> from gpuclust import AgglomerativeClustering
        >>> AgglomerativeClustering(linkage="single").fit([[0.0], [1.0], [5.0], [7.0]]).distances_
        array([1., 2., 4.])
        """
        method = check_option("linkage", self.linkage, LINKAGES)
        if self.connectivity is not None:
            raise ValueError(
                "connectivity is not supported. Use scikit-learn for constrained merges."
            )
        with (
            self._fit_context(X, None, linkage_workload(X, method, self.metric)) as context,
            progress_bar(self.verbose, "linkage", "cost") as progress,
        ):
            _check_cut(self.n_clusters, self.distance_threshold, context.n_samples)
            metric = linkage_metric(context, method, self.metric, **as_options(self.metric_params))
            matrix = build_tree(context, LINKAGES[method], metric, progress)
            labels = _cut(matrix, self.n_clusters, self.distance_threshold)
            self._set_fitted(
                context,
                labels_=labels,
                linkage_matrix_=matrix,
                children_=matrix[:, :2].astype(np.int64),
                distances_=matrix[:, 2].copy(),
                n_clusters_=int(labels.max()) + 1,
                n_leaves_=context.n_samples,
                n_connected_components_=1,
            )
        return self

    def cut(
        self, n_clusters: int | None = None, *, distance_threshold: float | None = None
    ) -> Array:
        """Return the labels for another number of clusters or threshold, without fitting again.

        Parameters
        ----------
        n_clusters : int, optional
            The exact number of clusters.
        distance_threshold : float, optional
            Clusters this far apart or farther are not merged. Give this or ``n_clusters``.

        Returns
        -------
        array of shape (n_samples,)
            The cluster of each row, numbered in the order in which the clusters first appear.

        Examples
        --------
        >>> from gpuclust import AgglomerativeClustering
        >>> model = AgglomerativeClustering(linkage="single").fit([[0.0], [1.0], [5.0], [7.0]])
        >>> model.cut(3)
        array([0, 0, 1, 2])
        >>> model.cut(distance_threshold=3)
        array([0, 0, 1, 1])
        """
        check_is_fitted(self, "linkage_matrix_")
        _check_cut(n_clusters, distance_threshold, self.n_leaves_)
        labels = _cut(to_host(self.linkage_matrix_), n_clusters, distance_threshold)
        return Device.of(self.linkage_matrix_).put(labels)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags


def _check_cut(n_clusters: int | None, threshold: float | None, n_samples: int) -> None:
    """Raise unless just one of the count and the threshold is given, and it is valid."""
    if (n_clusters is None) == (threshold is None):
        raise ValueError("Give one of n_clusters and distance_threshold, and None for the other.")
    if threshold is not None:
        check_real("distance_threshold", threshold)
    elif check_integer("n_clusters", n_clusters) > n_samples:
        raise ValueError(f"n_samples={n_samples} should be >= n_clusters={n_clusters}.")


def _cut(matrix: Array, n_clusters: int | None, threshold: float | None) -> Array:
    """Return the labels from a host linkage matrix, for a count or threshold that is checked."""
    if threshold is not None:
        return cut_by_distance(matrix, threshold)
    assert n_clusters is not None
    return cut_by_count(matrix, n_clusters)
