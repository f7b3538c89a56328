"""The agglomerative clustering estimator."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils.validation import check_is_fitted

from gpuclust._backend import Array, Device, to_host
from gpuclust._core.estimator import Estimator
from gpuclust._core.iteration import progress_bar
from gpuclust._core.validation import check_integer, check_option, check_real
from gpuclust.cluster.hierarchy.dendrogram import cut_by_count, cut_by_distance
from gpuclust.cluster.hierarchy.rules import LINKAGES
from gpuclust.cluster.hierarchy.tree import build_tree, linkage_metric, linkage_workload


class AgglomerativeClustering(ClusterMixin, Estimator):
    """Merge the two nearest clusters again and again, and cut the tree that this makes.

    Parameters
    ----------
    n_clusters : int or None, default=2
        None if ``distance_threshold`` is given.
    metric : str, default="euclidean"
        One of `pairwise_distances`, or "precomputed".
    metric_params : dict, optional
        Its ``p`` or ``VI``.
    linkage : {"ward", "single", "complete", "average", "weighted", "centroid", "median"}
        "ward" and the last two need a Euclidean metric, and take a precomputed table to be so.
    distance_threshold : float, optional
        Clusters this far apart or farther are not merged.
    connectivity : None
        Constraints are not supported.
    memory, compute_full_tree, compute_distances
        Have no effect, as the whole tree and its heights are always kept.
    verbose : bool, default=False
    backend : {"auto", "numpy", "cupy"}, default="auto"

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Numbered in the order in which the clusters first appear.
    linkage_matrix_ : array of shape (n_samples - 1, 4)
        In SciPy's format.
    children_, distances_ : array
        Its first two columns, and its third.
    n_clusters_, n_leaves_, n_connected_components_ : int
    backend_, kernels_ : str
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
        """Build the whole tree, and cut it."""
        method = check_option("linkage", self.linkage, LINKAGES)
        if self.connectivity is not None:
            raise ValueError(
                "connectivity is not supported. Use scikit-learn for constrained merges."
            )
        with (
            self._fitting(X, None, linkage_workload(X, method, self.metric)) as context,
            progress_bar(self.verbose, "linkage", "cost") as progress,
        ):
            self.n_leaves_, self.n_connected_components_ = context.X.shape[0], 1
            self._check_cut(self.n_clusters, self.distance_threshold)
            metric = linkage_metric(context, method, self.metric, **self._metric_options())
            matrix = build_tree(context, LINKAGES[method], metric, progress)
            self.linkage_matrix_ = context.to_output(matrix)
            self.children_ = context.to_output(matrix[:, :2].astype(np.int64))
            self.distances_ = context.to_output(matrix[:, 2].copy())
            self.labels_ = self.cut(self.n_clusters, distance_threshold=self.distance_threshold)
            self.n_clusters_ = int(to_host(self.labels_).max()) + 1
        return self

    def cut(
        self, n_clusters: int | None = None, *, distance_threshold: float | None = None
    ) -> Array:
        """The labels for another count or threshold, without fitting again."""
        check_is_fitted(self, "linkage_matrix_")
        self._check_cut(n_clusters, distance_threshold)
        matrix, output_device = to_host(self.linkage_matrix_), Device.of(self.linkage_matrix_)
        if distance_threshold is not None:
            return output_device.put(cut_by_distance(matrix, distance_threshold))
        return output_device.put(cut_by_count(matrix, n_clusters or 1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags

    def _metric_options(self) -> dict[str, Any]:
        options = {} if self.metric_params is None else self.metric_params
        if not isinstance(options, Mapping) or set(options) - {"p", "VI"}:
            raise TypeError(f'metric_params must be a dict of "p" or "VI", not {options!r}.')
        return dict(options)

    def _check_cut(self, n_clusters: int | None, threshold: float | None) -> None:
        if (n_clusters is None) == (threshold is None):
            raise ValueError(
                "Give one of n_clusters and distance_threshold, and None for the other."
            )
        if threshold is not None:
            check_real("distance_threshold", threshold)
        elif check_integer("n_clusters", n_clusters) > self.n_leaves_:
            raise ValueError(f"n_samples={self.n_leaves_} should be >= n_clusters={n_clusters}.")
