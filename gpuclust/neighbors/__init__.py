"""Exact nearest neighbours."""

from gpuclust.neighbors.graph import kneighbors_graph

__all__ = ["kneighbors_graph"]
