"""Clustering by the leading eigenvectors of an affinity matrix."""
