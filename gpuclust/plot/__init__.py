"""The plots that these methods are read by. They need the ``plot`` extra.

Each draws on ``ax``, or on a new figure, and returns the axes. Arrays may be on a GPU.
"""

from gpuclust.plot.density import condensed_tree
from gpuclust.plot.models import dendrogram, explained_variance, hits, spectrum, sweep, u_matrix
from gpuclust.plot.samples import clusters, mixture, silhouette

__all__ = [
    "clusters",
    "condensed_tree",
    "dendrogram",
    "explained_variance",
    "hits",
    "mixture",
    "silhouette",
    "spectrum",
    "sweep",
    "u_matrix",
]
