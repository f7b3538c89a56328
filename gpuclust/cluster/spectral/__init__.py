"""Clustering by the leading eigenvectors of an affinity matrix.

`clustering` joins the three stages: `affinity` (with `graphs`), `embedding` and `assignment`.
"""
