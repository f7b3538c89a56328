"""Agglomerative clustering, with SciPy's `linkage`."""

from gpuclust.cluster.hierarchy.tree import linkage

__all__ = ["linkage"]
