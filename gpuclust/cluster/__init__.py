"""Clustering estimators and functions."""

from gpuclust.cluster.density.dbscan import DBSCAN
from gpuclust.cluster.density.hdbscan import HDBSCAN
from gpuclust.cluster.hierarchy import linkage
from gpuclust.cluster.hierarchy.agglomerative import AgglomerativeClustering
from gpuclust.cluster.kmeans.estimator import KMeans
from gpuclust.cluster.kmeans.fuzzy import FuzzyCMeans
from gpuclust.cluster.kmeans.minibatch import MiniBatchKMeans
from gpuclust.cluster.kmeans.scatter_estimator import ScatterClustering
from gpuclust.cluster.neural.competitive import CompetitiveLearning
from gpuclust.cluster.neural.lvq import LVQ
from gpuclust.cluster.neural.som import SelfOrganizingMap
from gpuclust.cluster.spectral.embedding import kernel_eigh
from gpuclust.cluster.spectral.estimator import SpectralClustering

__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "LVQ",
    "AgglomerativeClustering",
    "CompetitiveLearning",
    "FuzzyCMeans",
    "KMeans",
    "MiniBatchKMeans",
    "ScatterClustering",
    "SelfOrganizingMap",
    "SpectralClustering",
    "kernel_eigh",
    "linkage",
]
