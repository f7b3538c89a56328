"""Principal component analysis."""

from gpuclust.decomposition.pca import PCA

__all__ = ["PCA"]
