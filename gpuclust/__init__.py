"""The classical clustering toolbox, on NumPy or CuPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpuclust.exceptions import BackendFallbackWarning, JobTooLargeError

if TYPE_CHECKING:
    from gpuclust import metrics
    from gpuclust._config import show_config
    from gpuclust.features.pca import PCA
    from gpuclust.features.vdm import VDMEncoder
    from gpuclust.mixtures.bernoulli import BernoulliMixture
    from gpuclust.mixtures.gaussian import GaussianMixture
    from gpuclust.mixtures.identifiability import identifiability
    from gpuclust.prototypes.fuzzy import FuzzyCMeans
    from gpuclust.prototypes.kmeans import KMeans
    from gpuclust.selection import sweep

__version__ = "0.1.0"
__all__ = [
    "PCA",
    "BackendFallbackWarning",
    "BernoulliMixture",
    "FuzzyCMeans",
    "GaussianMixture",
    "JobTooLargeError",
    "KMeans",
    "VDMEncoder",
    "identifiability",
    "metrics",
    "show_config",
    "sweep",
]

# Loaded on first use, so that importing the package does not import scikit-learn.
_HOMES = {
    "BernoulliMixture": "mixtures.bernoulli",
    "FuzzyCMeans": "prototypes.fuzzy",
    "GaussianMixture": "mixtures.gaussian",
    "KMeans": "prototypes.kmeans",
    "PCA": "features.pca",
    "VDMEncoder": "features.vdm",
    "identifiability": "mixtures.identifiability",
    "show_config": "_config",
    "sweep": "selection",
}


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("gpuclust.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpuclust' has no attribute {name!r}")
    return getattr(import_module(f"gpuclust.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
