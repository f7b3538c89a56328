"""The classical clustering toolbox, on NumPy or CuPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuclust.exceptions import BackendFallbackWarning, JobTooLargeError

if TYPE_CHECKING:
    from gpuclust import metrics
    from gpuclust._config import show_config
    from gpuclust.features.pca import PCA
    from gpuclust.features.vdm import VDMEncoder
    from gpuclust.hierarchy.agglomerative import AgglomerativeClustering
    from gpuclust.hierarchy.linkage import linkage
    from gpuclust.mixtures.bernoulli import BernoulliMixture
    from gpuclust.mixtures.gaussian import GaussianMixture
    from gpuclust.mixtures.identifiability import identifiability
    from gpuclust.persistence import load, save
    from gpuclust.prototypes.competitive import CompetitiveLearning
    from gpuclust.prototypes.fuzzy import FuzzyCMeans
    from gpuclust.prototypes.kmeans import KMeans
    from gpuclust.prototypes.lvq import LVQ
    from gpuclust.prototypes.minibatch import MiniBatchKMeans
    from gpuclust.prototypes.scatter_clustering import ScatterClustering
    from gpuclust.prototypes.som import SelfOrganizingMap
    from gpuclust.selection import sweep
    from gpuclust.spectral.estimator import SpectralClustering
    from gpuclust.spectral.kernel_eigh import kernel_eigh

__version__ = "0.1.0"
__all__ = [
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
    "linkage",
    "load",
    "metrics",
    "save",
    "show_config",
    "sweep",
]

# Loaded on first use, so that importing the package does not import scikit-learn.
_HOMES = {
    "AgglomerativeClustering": "hierarchy.agglomerative",
    "BernoulliMixture": "mixtures.bernoulli",
    "CompetitiveLearning": "prototypes.competitive",
    "FuzzyCMeans": "prototypes.fuzzy",
    "GaussianMixture": "mixtures.gaussian",
    "KMeans": "prototypes.kmeans",
    "LVQ": "prototypes.lvq",
    "MiniBatchKMeans": "prototypes.minibatch",
    "PCA": "features.pca",
    "ScatterClustering": "prototypes.scatter_clustering",
    "SelfOrganizingMap": "prototypes.som",
    "SpectralClustering": "spectral.estimator",
    "VDMEncoder": "features.vdm",
    "identifiability": "mixtures.identifiability",
    "kernel_eigh": "spectral.kernel_eigh",
    "linkage": "hierarchy.linkage",
    "load": "persistence",
    "save": "persistence",
    "show_config": "_config",
    "sweep": "selection",
}


def __getattr__(name: str) -> Any:
    if name in ("metrics", "plot"):
        return import_module(f"gpuclust.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")
    return getattr(import_module(f"gpuclust.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
