"""The classical clustering toolbox, on NumPy or CuPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuclust.exceptions import BackendFallbackWarning, JobTooLargeError

if TYPE_CHECKING:
    from gpuclust import metrics
    from gpuclust._core.config import show_config
    from gpuclust._persistence import load, save
    from gpuclust.cluster import (
        DBSCAN,
        HDBSCAN,
        LVQ,
        AgglomerativeClustering,
        CompetitiveLearning,
        FuzzyCMeans,
        KMeans,
        MiniBatchKMeans,
        ScatterClustering,
        SelfOrganizingMap,
        SpectralClustering,
        kernel_eigh,
        linkage,
    )
    from gpuclust.decomposition import PCA
    from gpuclust.mixture import BernoulliMixture, GaussianMixture, identifiability
    from gpuclust.model_selection import sweep
    from gpuclust.neighbors import kneighbors_graph
    from gpuclust.preprocessing import VDMEncoder

__version__ = "0.1.0"
__all__ = [
    "DBSCAN",
    "HDBSCAN",
    "LVQ",
    "PCA",
    "AgglomerativeClustering",
    "BackendFallbackWarning",
    "BernoulliMixture",
    "CompetitiveLearning",
    "FuzzyCMeans",
    "GaussianMixture",
    "JobTooLargeError",
    "KMeans",
    "MiniBatchKMeans",
    "ScatterClustering",
    "SelfOrganizingMap",
    "SpectralClustering",
    "VDMEncoder",
    "identifiability",
    "kernel_eigh",
    "kneighbors_graph",
    "linkage",
    "load",
    "metrics",
    "save",
    "show_config",
    "sweep",
]

# Loaded on first use, so that importing the package does not import scikit-learn.
_MODULES = {
    "AgglomerativeClustering": "cluster",
    "BernoulliMixture": "mixture",
    "CompetitiveLearning": "cluster",
    "DBSCAN": "cluster",
    "FuzzyCMeans": "cluster",
    "GaussianMixture": "mixture",
    "HDBSCAN": "cluster",
    "KMeans": "cluster",
    "LVQ": "cluster",
    "MiniBatchKMeans": "cluster",
    "PCA": "decomposition",
    "ScatterClustering": "cluster",
    "SelfOrganizingMap": "cluster",
    "SpectralClustering": "cluster",
    "VDMEncoder": "preprocessing",
    "identifiability": "mixture",
    "kernel_eigh": "cluster",
    "kneighbors_graph": "neighbors",
    "linkage": "cluster",
    "load": "_persistence",
    "save": "_persistence",
    "show_config": "_core.config",
    "sweep": "model_selection",
}
_SUBPACKAGES = (
    "cluster",
    "decomposition",
    "metrics",
    "mixture",
    "model_selection",
    "neighbors",
    "plot",
    "preprocessing",
)


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"gpuclust.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")
    return getattr(import_module(f"gpuclust.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
