"""Synthetic tables, from the easiest for row-skipping bounds to the hardest."""

from typing import Any

import numpy as np

from gpuclust._backend import Array

KINDS = ("blobs", "embedding", "noise")
# Clusters far smaller than their distance from the middle, which defeat a low-precision product.
CLIFFS = ("tight", "cities", "incomes")


def make_table(kind: str, n_rows: int, width: int, n_clusters: int, dtype: Any = "f4") -> Array:
    """Well-separated blobs; weak clusters under a decaying, rotated spectrum; or no structure.

    The cliffs are 8 tight blobs, 20 small cities on a globe, and an income beside columns of ages.
    """
    rng = np.random.default_rng(0)

    def normal(count: int) -> Array:
        return rng.standard_normal((count, width), np.float32)

    X = normal(n_rows)
    if kind == "blobs":
        X += (2 * normal(n_clusters))[rng.integers(n_clusters, size=n_rows)]
    elif kind == "embedding":
        X += (0.7 * normal(4 * n_clusters))[rng.integers(4 * n_clusters, size=n_rows)]
        X = X @ (
            np.linalg.qr(normal(width))[0] / np.sqrt(np.arange(1, width + 1, dtype="f4"))[:, None]
        )
    elif kind == "tight":
        X += (10 * normal(8))[rng.integers(8, size=n_rows)]
    elif kind == "cities":
        X = 0.2 * X + rng.uniform(-60, 60, (20, width))[rng.integers(20, size=n_rows)]
    elif kind == "incomes":
        X = 45 + 15 * X
        X[:, 0] = rng.lognormal(10.5, 0.8, n_rows)
    return X.astype(dtype, copy=False)


def some_rows(X: Array, count: int) -> Array:
    return X[np.random.default_rng(1).choice(len(X), count, replace=False)]
