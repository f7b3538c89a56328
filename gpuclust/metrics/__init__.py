"""Distances, and indices that judge a partition."""

from gpuclust.metrics.dbcv import dbcv_score
from gpuclust.metrics.distances import pairwise_distances, pairwise_distances_chunked, rbf_kernel
from gpuclust.metrics.external import (
    adjusted_rand_score,
    fowlkes_mallows_score,
    majority_labels,
    normalized_mutual_info_score,
    pair_counts,
    pair_jaccard_score,
    rand_score,
)
from gpuclust.metrics.geometry import cluster_geometry, davies_bouldin_score, dunn_score
from gpuclust.metrics.scatter import calinski_harabasz_score, scatter_criteria, scatter_matrices
from gpuclust.metrics.silhouette import silhouette_samples, silhouette_score

__all__ = [
    "adjusted_rand_score",
    "calinski_harabasz_score",
    "cluster_geometry",
    "davies_bouldin_score",
    "dbcv_score",
    "dunn_score",
    "fowlkes_mallows_score",
    "majority_labels",
    "normalized_mutual_info_score",
    "pair_counts",
    "pair_jaccard_score",
    "pairwise_distances",
    "pairwise_distances_chunked",
    "rand_score",
    "rbf_kernel",
    "scatter_criteria",
    "scatter_matrices",
    "silhouette_samples",
    "silhouette_score",
]
