"""Agglomerative clustering, with SciPy's `linkage`.

`linkages` holds the formulas, and `tree` picks the algorithm for each linkage and kind of input.
"""

from gpuclust.cluster.hierarchy.tree import linkage

__all__ = ["linkage"]
